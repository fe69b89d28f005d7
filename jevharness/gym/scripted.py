"""A script that stands in for the LLM. It sees only the conversation, as an LLM would, and never the task."""

from __future__ import annotations

import json
import random
import re
import secrets
from collections.abc import Iterator

from jevharness.conversation import Call, Conversation, Json, Message, canonical
from jevharness.gym.catalogue import ASK, DESCRIPTIONS, TERMINATE
from jevharness.gym.shop import COLOURS
from jevharness.gym.tasks import EXPRESS_RULE, SUMMARY, TRANSIT_RULE

_WISHES = {"cancel": r"cancel|Call off|Scrap", "exchange": r"exchange|Swap|Trade", "track": r"Where|track|news|how far"}
_NO_WISH = re.compile(r"Do not|don't|Never mind|neighbour|sister")
_EMAIL = re.compile(r"[\w.]+@[\w.]+\w")
_ROLES = {description: name for name, description in DESCRIPTIONS.items()}


class _Next(Exception):
    """The first step whose result the script does not have yet."""

    def __init__(self, name: str, arguments: Json) -> None:
        self.name = name
        self.arguments = arguments


def next_message(conversation: Conversation, error_rate: float = 0) -> Message:
    """With `error_rate`, that share of steps goes to some other tool that takes the same argument."""
    script = _ShopScript(conversation)
    try:
        name = TERMINATE
        arguments = {"reply": script.serve()}
    except _Next as step:
        name = step.name
        arguments = step.arguments
    if name not in script.names:
        return Message("assistant", next(iter(arguments.values())))
    name = script.names[name]
    rng = random.Random(f"{conversation.messages[0].text} {len(conversation.messages)}")
    if rng.random() < error_rate:
        tools = conversation.tools.values()
        alike = [tool.name for tool in tools if tool.parameters["required"] == list(arguments) and tool.name != name]
        if alike:
            name = rng.choice(alike)
    return Message("assistant", calls=(Call(f"call_{secrets.token_hex(10)}", name, canonical(arguments)),))


class _ShopScript:
    """Works through the request from its start at every step, so it copes with steps that it did not make."""

    def __init__(self, conversation: Conversation) -> None:
        self.names = {}
        for tool in conversation.tools.values():
            if tool.description in _ROLES:
                self.names[_ROLES[tool.description]] = tool.name
        self.rules = conversation.system
        self.results = {}
        self.said: list[str] = []
        for index, message in enumerate(conversation.messages):
            call = conversation.answers.get(index)
            if message.role == "user" or (call and call.name == self.names.get(ASK)):
                self.said.append(message.text)
            elif call:
                self.results[call.key] = message.text
        self.consents = iter(text for text in self.said[1:] if not _EMAIL.search(text))

    def use(self, name: str, **arguments: str) -> Json:
        result = self.results.get((self.names[name], canonical(arguments)))
        if result is None or "try again" in result:
            raise _Next(name, arguments)
        return dict(json.loads(result))

    def serve(self) -> str:
        emails = _EMAIL.findall(" ".join(self.said))
        if not emails or "error" in (found := self.use("find_customer", email=emails[-1])):
            raise _Next(ASK, {"question": "What is the email address on your account?"})
        own = self.use("get_customer", customer_id=found["customer_id"])["orders"]
        outcomes = [(order, self._grant(wish, sentence, order)) for wish, sentence, order in self._wishes(own)]
        if SUMMARY in self.said[0]:
            return " ".join(f"Your {order['item']['name']} ({order['order_id']}): {said}" for order, said in outcomes)
        return " ".join(dict.fromkeys(said for _, said in outcomes))

    def _wishes(self, own: list[str]) -> Iterator[tuple[str, str, Json]]:
        for sentence in re.split(r"(?<=[.?]) (?=[A-Z])", self.said[0]):
            wish = next((wish for wish, words in _WISHES.items() if re.search(words, sentence)), None)
            if wish and not _NO_WISH.search(sentence):
                named = [order_id for order_id in own if order_id in sentence]
                orders = (self.use("get_order", order_id=order_id) for order_id in named or own)
                yield (
                    wish,
                    sentence,
                    next(order for order in orders if named or order["item"]["name"].lower() in sentence),
                )

    def _grant(self, wish: str, sentence: str, order: Json) -> str:
        if wish == "track":
            return f"Your parcel is {self.use('get_shipment', tracking_code=order['tracking_code'])['location']}."
        rules = f"{self.rules} {order.get('notice')}"
        change = {"order_id": order["order_id"]}
        if wish == "cancel" and (order["status"] != "pending" or (EXPRESS_RULE in rules and order["express"])):
            return "I cannot cancel that order."
        if wish == "exchange":
            if TRANSIT_RULE in rules and order["status"] == "shipped":
                return "I cannot exchange that order."
            change["colour"] = next(colour for colour in COLOURS if f" {colour} " in sentence)
            if not self.use("get_product", sku=order["item"]["sku"])["stock"][change["colour"]]:
                return "That colour is out of stock."
        if (consent := next(self.consents, None)) is None:
            raise _Next(ASK, {"question": "Shall I go ahead with that change?"})
        if consent.startswith("Actually"):
            change["colour"] = next(colour for colour in COLOURS if colour in consent)
        elif not consent.startswith("Yes"):
            return "I have left it as it is."
        self.use("cancel_order" if wish == "cancel" else "exchange_item", **change)
        return "That is done."
