"""The tools that an agent is offered: 7 core, 1 that asks the user, 31 look-alikes, 29 irrelevant, and terminate."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from jevharness.conversation import Json
from jevharness.gym.shop import TOOLS, definition

ASK = "ask_user"
TERMINATE = "terminate"
DESCRIPTIONS = {tool["function"]["name"]: tool["function"]["description"] for tool in TOOLS} | {
    ASK: "Ask the customer a question, and get the answer.",
    TERMINATE: "End the conversation with a last reply to the customer.",
}
WRITES = ("cancel_order", "exchange_item")

_LOOK_ALIKES = {
    "email": "find_supplier find_subscriber find_former_customer",
    "customer_id": "get_customer_notes get_customer_segment get_customer_consents get_wishlist get_loyalty_points "
    "delete_customer merge_customer",
    "order_id": "get_order_draft get_order_audit get_archived_order get_purchase_order get_order_invoice "
    "cancel_order_draft cancel_subscription cancel_invoice exchange_voucher refund_order hold_order",
    "sku": "get_product_reviews get_product_manual get_supplier_stock get_price_history discontinue_product",
    "tracking_code": "get_shipment_label get_return_shipment get_customs_form cancel_shipment reroute_shipment",
}
_IRRELEVANT = """get_weather get_exchange_rate get_holiday_calendar get_staff_rota get_payslip get_meeting_room
    get_server_status get_blog_post get_ad_campaign get_press_release get_job_posting get_parking_permit
    get_energy_usage get_canteen_menu find_flight find_hotel find_recipe find_colleague book_meeting_room
    send_newsletter publish_blog_post restart_server order_stationery submit_expense approve_leave print_badge
    translate_text schedule_cleaning renew_domain""".split()
_SHIFTED = {"get": "fetch", "find": "locate", "order": "purchase", "customer": "client", "product": "article"}
_SHIFTED |= {"shipment": "parcel", "cancel": "void", "exchange": "swap", "ask": "consult", "terminate": "finish"}
READ_VERBS = ("get", "find")


class Catalogue(NamedTuple):
    tools: list[Json]
    names: dict[str, str]
    """The name in the base shop of each tool as it is offered."""

    @property
    def read_only(self) -> list[str]:
        return [offered for offered, name in self.names.items() if name.partition("_")[0] in READ_VERBS]


@cache
def catalogue(shifted: bool = False) -> Catalogue:
    others = []
    for parameter, names in _LOOK_ALIKES.items():
        for name in names.split():
            others.append((name, parameter))
    others += [(name, "reference") for name in _IRRELEVANT]
    tools = [*TOOLS, definition(ASK, DESCRIPTIONS[ASK], ["question"])]
    for name, parameter in others:
        description = name.replace("_", " ").capitalize()
        tools.append(definition(name, f"{description}.", [parameter]))
    tools.append(definition(TERMINATE, DESCRIPTIONS[TERMINATE], ["reply"]))
    base = [tool["function"]["name"] for tool in tools]
    if shifted:
        offered = list(map(_shifted_name, base))
    else:
        offered = base
    renamed = [
        tool | {"function": tool["function"] | {"name": name}} for tool, name in zip(tools, offered, strict=True)
    ]
    return Catalogue(sorted(renamed, key=lambda tool: tool["function"]["name"]), dict(zip(offered, base, strict=True)))


def _shifted_name(name: str) -> str:
    return "_".join(_SHIFTED.get(word, word) for word in name.split("_"))
