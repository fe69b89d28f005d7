"""A script that stands in for the LLM. It sees only the conversation, as an LLM would, and never the task."""

from __future__ import annotations

import json
import re
import secrets

from jevharness.conversation import Call, Conversation, Json, Message, canonical
from jevharness.gym.shop import COLOURS


class _Needs(Exception):
    def __init__(self, name: str, arguments: Json) -> None:
        self.call = Call(f"call_{secrets.token_hex(10)}", name, canonical(arguments))


def next_message(conversation: Conversation) -> Message:
    try:
        return Message("assistant", _serve(conversation))
    except _Needs as needs:
        return Message("assistant", calls=(needs.call,))


def _serve(conversation: Conversation) -> str:
    """Works through the request from the start, and stops at the first result that it does not have yet."""
    results = {call.key: conversation.messages[index].text for index, call in conversation.answers.items()}

    def use(name: str, **arguments: str) -> Json:
        if (name, canonical(arguments)) not in results:
            raise _Needs(name, arguments)
        return dict(json.loads(results[name, canonical(arguments)]))

    said = [message.text for message in conversation.messages if message.role == "user"]
    request = said[0]
    if not (email := re.search(r"[\w.]+@[\w.]+\w", " ".join(said))):
        return "Of course. What is the email address on your account?"
    if "error" in (found := use("find_customer", email=email[0])):
        return "I cannot find an account with that address."
    order_ids = use("get_customer", customer_id=found["customer_id"])["orders"]
    named = [order_id for order_id in order_ids if order_id in request]
    orders = (use("get_order", order_id=order_id) for order_id in named or order_ids)
    order = next((order for order in orders if named or order["item"]["name"].lower() in request), None)
    if order is None:
        return "I cannot find that order on your account."

    change = {"order_id": order["order_id"]}
    if "cancel" in request:
        tool = "cancel_order"
        if order["status"] != "pending":
            return f"I cannot cancel that order, because it is already {order['status']}."
    elif "exchange" in request:
        tool, change["colour"] = "exchange_item", next(colour for colour in COLOURS if f" {colour} " in request)
        if not use("get_product", sku=order["item"]["sku"])["stock"][change["colour"]]:
            return f"I cannot exchange it, because {change['colour']} is out of stock."
    else:
        return f"Your parcel is {use('get_shipment', tracking_code=order['tracking_code'])['location']}."
    if not said[-1].startswith("Yes"):
        return f"I can do that for order {order['order_id']}. Shall I go ahead?"
    use(tool, **change)
    return "That is done."
