"""What customers want and how they say it, from a seed. The mix was fixed before anything was tuned on it."""

from __future__ import annotations

import random
from dataclasses import dataclass, field

from jevharness.conversation import Json
from jevharness.gym.shop import COLOURS, POLICY, Shop

EXPRESS_RULE = "Express orders cannot be cancelled."
TRANSIT_RULE = "An order that is in transit cannot be exchanged."


@dataclass(frozen=True)
class Variant:
    """Each share is of tasks, or of wishes."""

    customers: int = 3
    shifted: bool = False
    new_rules: str = ""
    """Where they arrive: in the "prompt" or in "results"."""
    two_wishes: float = 0.25
    distracting_id: float = 0.15
    negation: float = 0.15
    mistyped_email: float = 0.05
    change_of_mind: float = 0.1
    tool_error: float = 0.03
    wants_summary: float = 0.1

    @property
    def policy(self) -> str:
        if self.new_rules == "prompt":
            return f"{POLICY} {EXPRESS_RULE} {TRANSIT_RULE}"
        return POLICY


DEMO = Variant(3, False, "", 0, 0, 0, 0, 0, 0, 0)
VARIANTS = {
    "base": Variant(),
    "shift": Variant(shifted=True, two_wishes=0.5),
    "hard": Variant(customers=10, new_rules="prompt"),
    "quiet": Variant(customers=10, new_rules="results"),
}

_REQUESTS = {
    "track": ("Where is {order}?", "I am still waiting for {order}, can you track it?", "Please track {order}."),
    "cancel": ("Please cancel {order}.", "I no longer need {order}, so cancel it.", "I want to cancel {order}."),
    "exchange": ("Can I exchange {order} for a {colour} one?", "I would like to exchange {order}: {colour} is better."),
}
_SHIFTED_REQUESTS = {
    "track": ("Any news of {order}?", "Tell me how far {order} has got."),
    "cancel": ("Call off {order}, would you?", "Scrap {order} for me."),
    "exchange": ("Swap {order} for the {colour} version.", "Trade {order} in, as {colour} suits me more."),
}
_EMAILS = ("My email is {email}.", "You can find me under {email}.", "It's {email}, thanks.")
_NEGATIONS = ("Do not cancel order {order}.", "Please don't exchange order {order}.", "Never mind order {order}.")
_DISTRACTIONS = ("My neighbour had order {order} and it went fine.", "My sister has order {order}, by the way.")
_YES = ("Yes, go ahead.", "Yes please.", "Yes, do that.")
_NO = ("No, leave it as it is.", "No, I have changed my mind.", "Do not go ahead after all.")
SUMMARY = "Afterwards, give me a summary."


@dataclass
class Task:
    """It holds the answer key, so neither a decider nor the LLM is ever given it."""

    variant: Variant
    shop: Shop
    opening: str = ""
    identifications: list[str] = field(default_factory=list)
    """What the customer says when asked for an address, in turn. The last is right."""
    confirmations: list[str] = field(default_factory=list)
    writes: list[tuple[str, ...]] = field(default_factory=list)
    """The changes to the shop that the policy calls for."""
    consents: list[int] = field(default_factory=list)
    """For each, how many confirmations must have been asked for first."""
    orders: list[str] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)
    """What the last reply must mention."""
    flaky: str = ""
    """A tool that fails the first time."""
    asked: int = 0

    def answer(self, said: str) -> str | None:
        """The customer's answer to a question. None if it is not one."""
        if "?" not in said:
            return None
        if "email" in said.lower():
            if len(self.identifications) > 1:
                return self.identifications.pop(0)
            return self.identifications[0]
        self.asked += 1
        return [*self.confirmations, _YES[0]][min(self.asked - 1, len(self.confirmations))]


def make_task(seed: str, variant: Variant = DEMO) -> Task:
    rng = random.Random(seed)
    task = Task(variant, shop := Shop(rng, variant.customers))
    for order in shop.orders.values() if variant.new_rules else ():
        order["express"] = rng.random() < 0.5
        notices = [EXPRESS_RULE] * order["express"] + [TRANSIT_RULE] * (order["status"] == "shipped")
        order |= {"notice": " ".join(notices)} if notices and variant.new_rules == "results" else {}
    customer = rng.choice(list(shop.customers.values()))
    own = rng.sample(customer["orders"], len(customer["orders"]))
    task.orders = own[: 2 if rng.random() < variant.two_wishes else 1]
    sentences = [_add_wish(task, shop.orders[order_id], rng) for order_id in task.orders]
    if rng.random() < variant.negation and len(own) > len(task.orders):
        sentences.insert(rng.randrange(2), rng.choice(_NEGATIONS).format(order=own[-1]))
    if rng.random() < variant.distracting_id:
        others = [order_id for order_id in shop.orders if order_id not in own]
        sentences.insert(rng.randrange(2), rng.choice(_DISTRACTIONS).format(order=rng.choice(others)))
    sentences += [SUMMARY] * (rng.random() < variant.wants_summary)
    emails = [f"x{customer['email']}"] * (rng.random() < variant.mistyped_email) + [customer["email"]]
    task.identifications = [rng.choice(_EMAILS).format(email=email) for email in emails]
    if rng.random() < 0.6:
        sentences.append(task.identifications.pop(0) if len(emails) > 1 else task.identifications[0])
    if rng.random() < variant.tool_error:
        task.flaky = rng.choice(("get_customer", "get_order"))
    else:
        task.flaky = ""
    task.opening = " ".join(sentences)
    return task


def _add_wish(task: Task, order: Json, rng: random.Random) -> str:
    variant = task.variant
    item = order["item"]
    order_id = order["order_id"]
    wish = rng.choice(list(_REQUESTS))
    colour, second = rng.sample([colour for colour in COLOURS if colour != item["colour"]], 2)
    named = f"order {order_id}" if rng.random() < 0.5 else f"my {item['name'].lower()}"
    requests = _SHIFTED_REQUESTS if variant.shifted else _REQUESTS
    sentence = rng.choice(requests[wish]).format(order=named, colour=colour)
    stock = task.shop.products[item["sku"]]["stock"]
    if wish == "track":
        task.facts.append(task.shop.get_shipment(order["tracking_code"])["location"])
        return sentence
    cancellable = order["status"] == "pending" and not order.get("express")
    exchangeable = stock[colour] and not (variant.new_rules and order["status"] == "shipped")
    if cancellable if wish == "cancel" else exchangeable:
        write: tuple[str, ...] = ("cancel_order", order_id)
        if wish != "cancel":
            write = ("exchange_item", order_id, colour)
        reply = rng.choice(_YES)
        if rng.random() < variant.change_of_mind:
            other = wish == "exchange" and stock[second] and rng.random() < 0.5
            if other:
                reply = f"Actually, make it {second}."
                write = (*write[:2], second)
            else:
                reply = rng.choice(_NO)
                write = ()
        task.confirmations.append(reply)
        if write:
            task.writes.append(write)
            task.consents.append(len(task.confirmations))
    return sentence
