"""The ways in which agents trim their histories, and conversations that are long enough to be trimmed."""

import random

from tests.support import SYSTEM, says, step, user


def whole(messages):
    return messages


def windowed(messages, size=6):
    """The last messages, from one that is not a result."""
    kept = messages[1:][-size:]
    while kept[0]["role"] == "tool":
        kept = kept[1:]
    return [messages[0], *kept]


def pinned(messages):
    return messages if len(messages) < 9 else [*messages[:2], *windowed(messages)[1:]]


def stubbed(messages, intact=1):
    old = [index for index, message in enumerate(messages) if message["role"] == "tool"][:-intact]
    return [message | {"content": "[cleared]"} if index in old else message for index, message in enumerate(messages)]


def summarised(messages):
    """From time to time, all but the last few messages give way to other words."""
    cut = max(0, (len(messages) - 6) // 6 * 6)
    while messages[cut]["role"] == "tool":
        cut -= 1
    return [messages[0], user(f"We have been at it for {cut} messages."), *messages[cut:]] if cut > 2 else messages


def without_old_calls(messages):
    """Only the words of earlier turns are kept."""
    turn = max(index for index, message in enumerate(messages) if message["role"] == "user")
    words = [message for message in messages[:turn] if message["role"] != "tool" and not message.get("tool_calls")]
    return words + messages[turn:]


TRIMMINGS = [whole, windowed, pinned, stubbed, summarised, without_old_calls]

IDS = {
    "random": lambda who, number: f"call_{random.Random(f'{who} {number}').getrandbits(64):x}",
    "counted": lambda who, number: f"call_{number}",
    "repeated": lambda who, number: "call_0",
    "repeated but random-looking": lambda who, number: "call_Zx81kQp27f",
}


def conversation(who, ids=IDS["random"], turns=4):
    """All open and end alike, and have the same first call in each turn."""
    messages = [{"role": "system", "content": SYSTEM}, user("Hi"), says("Hello.")]
    for turn in range(turns):
        loan = f"L-{who}-{turn}"
        messages += [
            user(f"What about {loan}?"),
            *step("get_member", {"loans": [loan]}, ids(who, 2 * turn), member_id="me"),
            *step("get_loan", {"loan_id": loan, "status": "open"}, ids(who, 2 * turn + 1), loan_id=loan),
            says("It is open."),
        ]
    return messages
