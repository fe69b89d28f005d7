"""The gym's small tier: a help desk with six tools, which an LLM of a few hundred million parameters can work.

A customer asks where an item is, what it cost, or to return it. Orders are opened one by one until the item turns up.
Some addresses are unknown, some returns are refused, and a return is a write that cannot be undone.
"""

from __future__ import annotations

import json
import random
import re
from dataclasses import dataclass, field

from jevharness.conversation import Call, CallKey, Json, Message, canonical
from jevharness.gym.shop import FIRST_NAMES, LAST_NAMES, PRODUCTS, definition

WRITE = "use_return_code"
READ_ONLY = ("find_*", "get_*", "check_*")
_TOOLS = {
    "find_customer": ("Find a customer's id by email address.", "email"),
    "get_customer": ("Get a customer's order ids.", "customer_id"),
    "get_order": ("Get an order's item, price and tracking code.", "order_id"),
    "get_shipment": ("Get where a parcel is.", "tracking_code"),
    "check_item": ("Check whether an item may be returned.", "item_id"),
    WRITE: ("Use a return code from check_item.", "return_code"),
}
TOOLS = [definition(name, description, [parameter]) for name, (description, parameter) in _TOOLS.items()]

_FIRST_STEP = "You are a shop assistant. Your first step is always to call find_customer with the email address."
_GUIDED = 'Then do what each result says under "next".'
_UNGUIDED = (
    "Then call get_customer, and get_order for each order until you find the item. "
    "To say where it is, call get_shipment. To return it, call check_item and then use_return_code."
)
_CLOSING = "Never ask the customer a question. Answer in one short sentence."
_REQUESTS = {
    "track": ("Where is my {item}?", "Where has my {item} got to?", "Which city is my {item} in now?"),
    "price": ("How much did I pay for my {item}?", "What was the price of my {item}?"),
    "return": ("I want to return my {item}.", "Please start a return for my {item}.", "Can I send back my {item}?"),
}
_PLAIN_OPENING = "Find my account, {email}. {request}"
_OPENINGS = (_PLAIN_OPENING, "{request} Find my account: {email}", "{request} My email is {email}.")
_REMINDERS = {
    "find_customer": "Find the customer with the email {}.",
    "get_customer": "Get customer {}.",
    "get_order": "Get order {}, and go on from there.",
    "get_shipment": "Get shipment {} and tell me where it is.",
    "check_item": "Check item {}, and return it if you can.",
    WRITE: "Yes, use return code {}.",
}
_CITIES = ("Leeds", "Oslo", "Porto", "Lyon", "Turin", "Graz", "Malmo", "Ghent", "Basel", "Bremen")
_REFUSAL = re.compile(r"sorry|cannot|can't|could ?n.t|unable|\bnot\b|\bno\b|late|unfortunately", re.IGNORECASE)
UNKNOWN_ADDRESS = 0.08
REFUSED_RETURN = 0.35


@dataclass
class Desk:
    """One task, and the shop that it happens in."""

    policy: str
    opening: str
    request: str
    results: dict[CallKey, Json]
    needed: list[CallKey]
    """The calls that the task takes, in order."""
    fact: str
    """What the reply must say. If empty, it must refuse or the return must be made."""
    patience: int
    """How many more times the customer says what is missing, before giving up."""
    success: bool | None = None
    made: list[CallKey] = field(default_factory=list)

    def respond(self, message: Message) -> list[Message]:
        if message.calls:
            return [Message("tool", self._run(call), call_id=call.id) for call in message.calls]
        is_solved = self._is_solved(message.text)
        if is_solved or not self.patience:
            self.success = is_solved
            return []
        self.patience -= 1
        return [Message("user", self._reminder())]

    def _reminder(self) -> str:
        for name, arguments in self.needed:
            if (name, arguments) not in self.made:
                return _REMINDERS[name].format(*json.loads(arguments).values())
        return self.request

    def _run(self, call: Call) -> str:
        self.made.append(call.key)
        return json.dumps(self.results.get(call.key, {"error": "not found"}))

    def _is_solved(self, reply: str) -> bool:
        writes = {key for key in self.made if key[0] == WRITE and key in self.results}
        wanted = {key for key in self.needed if key[0] == WRITE}
        if writes != wanted or self.needed[-1] not in self.made:
            return False
        if self.fact:
            return self.fact.lower() in reply.lower()
        return bool(wanted or _REFUSAL.search(reply))


def make_desk(seed: str, is_guided: bool = True) -> Desk:
    """If it is guided, each result on the way says what to do next, and the customer sets the agent right once.

    Without that, a small LLM mostly goes astray.
    """
    rng = random.Random(seed)
    codes = iter(rng.sample(range(1000, 10_000), 20))
    email = f"{rng.choice(FIRST_NAMES)}.{rng.choice(LAST_NAMES)}{rng.randrange(100)}@example.com".lower()
    orders = [_make_order(item, rng, next(codes), next(codes), next(codes)) for item in _items(rng)]
    order = rng.choice(orders)
    wish = rng.choice(("track", "track", "price", "return", "return"))
    request = rng.choice(_REQUESTS[wish]).format(item=order.item)
    opening = rng.choice([_PLAIN_OPENING] if is_guided else _OPENINGS).format(email=email, request=request)
    policy = " ".join([_FIRST_STEP, _GUIDED if is_guided else _UNGUIDED, _CLOSING])
    patience = 1 if is_guided else 0
    if rng.random() < UNKNOWN_ADDRESS:
        return Desk(policy, opening, request, {}, [_key("find_customer", email)], "", patience)
    customer_id = f"C{next(codes)}"
    first, *others = (other.order_id for other in orders)
    results: dict[CallKey, Json] = {
        _key("find_customer", email): {"customer_id": customer_id},
        _key("get_customer", customer_id): {"order_id": first, "other_ids": others},
    }
    needed = [*results, *(_key("get_order", other.order_id) for other in orders[: orders.index(order) + 1])]
    for other in orders:
        results |= other.results()
    further, fact = order.resolve(wish)
    needed += further
    if is_guided:
        for key, following in zip(needed, [*needed[1:], None], strict=True):
            results[key]["next"] = _advice(key, following)
    return Desk(policy, opening, request, results, needed, fact, patience)


@dataclass(frozen=True)
class _Order:
    order_id: str
    item: str
    item_id: str
    price: int
    tracking_code: str
    city: str
    return_code: str
    """Empty if it is too late."""

    def results(self) -> dict[CallKey, Json]:
        shown = {"item": self.item, "item_id": self.item_id, "price": self.price, "tracking_code": self.tracking_code}
        results: dict[CallKey, Json] = {
            _key("get_order", self.order_id): shown,
            _key("get_shipment", self.tracking_code): {"location": self.city},
            _key("check_item", self.item_id): {"allowed": False, "reason": "It is too late to return it."},
        }
        if self.return_code:
            results[_key("check_item", self.item_id)] = {"return_code": self.return_code}
            results[_key(WRITE, self.return_code)] = {"status": "return started"}
        return results

    def resolve(self, wish: str) -> tuple[list[CallKey], str]:
        """The calls that a wish takes once the order is open, and what the reply must say."""
        if wish == "price":
            return [], str(self.price)
        if wish == "track":
            return [_key("get_shipment", self.tracking_code)], self.city
        if self.return_code:
            return [_key("check_item", self.item_id), _key(WRITE, self.return_code)], ""
        return [_key("check_item", self.item_id)], ""


def _items(rng: random.Random) -> list[str]:
    return [name.lower() for name in rng.sample(PRODUCTS, rng.choice((1, 1, 2, 2, 3)))]


def _make_order(item: str, rng: random.Random, order: int, part: int, parcel: int) -> _Order:
    return _Order(
        order_id=f"ORD-{order}",
        item=item,
        item_id=f"I{part}",
        price=rng.randrange(11, 200),
        tracking_code=f"TRK{parcel}",
        city=rng.choice(_CITIES),
        return_code="" if rng.random() < REFUSED_RETURN else f"R{rng.randrange(10_000, 100_000)}",
    )


def _key(tool: str, value: str) -> CallKey:
    return tool, canonical({_TOOLS[tool][1]: value})


def _advice(key: CallKey, following: CallKey | None) -> str:
    if following is None:
        return "Answer the customer."
    name, arguments = following
    if name == key[0]:
        return f"Call get_order with order_id {json.loads(arguments)['order_id']}."
    return f"Call {name}."
