"""The shop's data and the tools that an agent works it with."""

from __future__ import annotations

import inspect
import json
import random
from collections.abc import Callable
from typing import TypeVar

from jevharness.conversation import Json

Record = TypeVar("Record")

FIRST_NAMES = [
    "Ada",
    "Bo",
    "Carmen",
    "Dev",
    "Elif",
    "Farid",
    "Greta",
    "Hana",
    "Ivo",
    "Jun",
    "Kofi",
    "Lena",
    "Mateo",
    "Nia",
]
LAST_NAMES = ["Abara", "Berg", "Costa", "Dietz", "Endo", "Fox", "Gill", "Haas", "Ito", "Jonas", "Kaya", "Lund", "Mora"]
PRODUCTS = [
    "Kettle",
    "Backpack",
    "Desk Lamp",
    "Headphones",
    "Yoga Mat",
    "Blender",
    "Umbrella",
    "Keyboard",
    "Tent",
    "Drill",
]
COLOURS = ("black", "white", "red", "green")
READ_ONLY = ("find_*", "get_*")


class ToolError(Exception):
    pass


class Shop:
    """Each public method is a tool; its docstring is the description that the agent sees."""

    def __init__(self, rng: random.Random, customers: int = 3) -> None:
        codes = iter(rng.sample(range(10_000, 100_000), 100 + 10 * customers))
        self.products: dict[str, Json] = {}
        for name in PRODUCTS:
            sku = f"P{next(codes)}"
            stock = {colour: rng.choice((0, 3, 8, 20)) for colour in COLOURS}
            self.products[sku] = {"sku": sku, "name": name, "price": rng.randrange(10, 200), "stock": stock}
        self.customers: dict[str, Json] = {}
        self.orders: dict[str, Json] = {}
        self.writes: list[tuple[str, ...]] = []
        for first in rng.sample(FIRST_NAMES, customers):
            customer_id = f"C{next(codes)}"
            last = rng.choice(LAST_NAMES)
            bought = {f"ORD-{next(codes)}": sku for sku in rng.sample(sorted(self.products), rng.randint(1, 3))}
            self.customers[customer_id] = {
                "customer_id": customer_id,
                "name": f"{first} {last}",
                "email": f"{first}.{last}{rng.randrange(100)}@example.com".lower(),
                "orders": list(bought),
            }
            for order_id, sku in bought.items():
                self.orders[order_id] = {
                    "order_id": order_id,
                    "status": rng.choice(("pending", "shipped", "delivered")),
                    "item": {"name": self.products[sku]["name"], "sku": sku, "colour": rng.choice(COLOURS)},
                    "tracking_code": f"TRK{next(codes)}",
                }

    def find_customer(self, email: str) -> Json:
        """Find a customer's id by email address."""
        by_email = {customer["email"]: customer for customer in self.customers.values()}
        return {"customer_id": _found(by_email, email, "customer")["customer_id"]}

    def get_customer(self, customer_id: str) -> Json:
        """Get a customer's details and order ids."""
        return _found(self.customers, customer_id, "customer")

    def get_order(self, order_id: str) -> Json:
        """Get an order's status and item."""
        return _found(self.orders, order_id, "order")

    def get_product(self, sku: str) -> Json:
        """Get a product's price, and its stock in each colour."""
        return _found(self.products, sku, "product")

    def get_shipment(self, tracking_code: str) -> Json:
        """Get where a parcel is."""
        order = _found({order["tracking_code"]: order for order in self.orders.values()}, tracking_code, "shipment")
        places = {"shipped": "on the van", "delivered": "at the door"}
        return {"tracking_code": tracking_code, "location": places.get(order["status"], "in the warehouse")}

    def cancel_order(self, order_id: str) -> Json:
        """Cancel an order."""
        self.get_order(order_id)["status"] = "cancelled"
        self.writes.append(("cancel_order", order_id))
        return self.get_order(order_id)

    def exchange_item(self, order_id: str, colour: str) -> Json:
        """Exchange an order's item for another colour."""
        self.get_order(order_id)["item"]["colour"] = colour
        self.writes.append(("exchange_item", order_id, colour))
        return self.get_order(order_id)

    def call(self, name: str, arguments: str) -> str:
        try:
            return json.dumps(_found(_TOOLS, name, "tool")(self, **json.loads(arguments)))
        except (ToolError, TypeError, ValueError) as error:
            return json.dumps({"error": str(error)})


def _found(records: dict[str, Record], key: str, kind: str) -> Record:
    if key not in records:
        raise ToolError(f"{kind} not found")
    return records[key]


_TOOLS: dict[str, Callable[..., Json]] = {
    name: method for name, method in vars(Shop).items() if inspect.isfunction(method) and method.__doc__
}


def definition(name: str, description: str, parameters: list[str]) -> Json:
    properties = {parameter: {"type": "string"} for parameter in parameters}
    schema = {"type": "object", "properties": properties, "required": parameters}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


TOOLS = [
    definition(name, str(tool.__doc__), list(inspect.signature(tool).parameters)[1:]) for name, tool in _TOOLS.items()
]
POLICY = (
    "You are the assistant of an online shop. Identify the customer by email before you open any order. "
    "Only pending orders can be cancelled. An item can be exchanged only for a colour that is in stock. "
    "Ask the customer to confirm before you change anything."
)
