"""What customers want, how they say it, and what counts as serving them."""

from __future__ import annotations

import random
from dataclasses import dataclass

from jevharness.gym.shop import COLOURS, Shop

_REQUESTS = {
    "track": ("Where is {order}?", "I am still waiting for {order}. Can you track it?", "Please track {order}."),
    "cancel": ("Please cancel {order}.", "I no longer need {order}. Can you cancel it?", "I want to cancel {order}."),
    "exchange": (
        "Can I exchange {order} for a {colour} one?",
        "I would like to exchange {order}: {colour} would be better.",
    ),
}
_EMAILS = ("My email is {email}.", "You can find me under {email}.", "It's {email}, thanks.")


@dataclass
class Task:
    shop: Shop
    opening: str
    identification: str
    writes: list[tuple[str, ...]]
    """The changes to the shop that the policy calls for."""
    fact: str
    """What the agent's last message must mention."""

    def answer(self, said: str) -> str | None:
        """The customer's next message, or None if the conversation is over."""
        if not said.endswith("?"):
            return None
        return self.identification if "email" in said else "Yes, go ahead."

    def succeeded(self, last_said: str) -> bool:
        return self.shop.writes == self.writes and self.fact in last_said


def make_task(seed: str) -> Task:
    rng = random.Random(seed)
    shop = Shop(rng)
    customer = rng.choice(list(shop.customers.values()))
    order = shop.orders[rng.choice(customer["orders"])]
    order_id, item = order["order_id"], order["item"]
    wish, colour = rng.choice(list(_REQUESTS)), rng.choice([each for each in COLOURS if each != item["colour"]])
    named = f"order {order_id}" if rng.random() < 0.5 else f"my {item['name'].lower()}"
    opening = rng.choice(_REQUESTS[wish]).format(order=named, colour=colour)
    identification = rng.choice(_EMAILS).format(email=customer["email"])
    if rng.random() < 0.6:
        opening += " " + identification
    writes: list[tuple[str, ...]] = []
    if wish == "track":
        fact = shop.get_shipment(order["tracking_code"])["location"]
    elif wish == "cancel" and order["status"] == "pending":
        writes, fact = [("cancel_order", order_id)], "is done"
    elif wish == "exchange" and shop.products[item["sku"]]["stock"][colour]:
        writes, fact = [("exchange_item", order_id, colour)], "is done"
    else:
        fact = "cannot"
    return Task(shop, opening, identification, writes, fact)
