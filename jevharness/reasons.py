"""Why a step was, or was not, answered locally."""

from enum import StrEnum


class Reason(StrEnum):
    ACCEPTED = "accepted"
    OFF = "off"
    NO_MODEL = "no_model"
    OTHER_AGENT = "other_agent"
    SHADOW = "shadow"
    UNPROVEN = "unproven"
    CONTROL = "control"
    REQUEST_FORBIDS = "request_forbids"
    NOT_OUR_TURN = "not_our_turn"
    STEP_LIMIT = "step_limit"
    NO_CANDIDATE = "no_candidate"
    NOT_CALIBRATED = "not_calibrated"
    TOOL_UNSURE = "tool_unsure"
    ARGUMENT_UNSURE = "argument_unsure"
    NOT_READ_ONLY = "not_read_only"
    ASKS_FIRST = "asks_first"
    REPEAT = "repeat"
    OUT_OF_ORDER = "out_of_order"
    UNTRUSTED_VALUE = "untrusted_value"
    SCHEMA = "schema"
    NO_ROOM = "no_room"
    FAILURE = "failure"
