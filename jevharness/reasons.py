"""Why a step was, or was not, answered locally."""

from enum import StrEnum


class Reason(StrEnum):
    ACCEPTED = "accepted"
    OFF = "off"
    NO_MODEL = "no_model"
    OTHER_AGENT = "other_agent"
    SHADOW = "shadow"
    UNPROVEN = "unproven"
    DEMOTED = "demoted"
    TOO_LARGE = "too_large"
    REDACTED_CHAIN = "redacted_chain"
    LONG_CHAIN = "long_chain"
    UNCHECKED_KEY = "unchecked_key"
    CONTROL = "control"
    REQUEST_FORBIDS = "request_forbids"
    UNKNOWN_FIELD = "unknown_field"
    PROVIDER_RULE = "provider_rule"
    PROVIDER_REFUSED = "provider_refused"
    UNKNOWN_CHAIN = "unknown_chain"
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
    SUSPENDED = "suspended"
    UNFAMILIAR_REQUEST = "unfamiliar_request"
    UNFAMILIAR_RESULT = "unfamiliar_result"
    UNFAMILIAR_SOURCE = "unfamiliar_source"
    TOO_MANY_CALLS = "too_many_calls"
    UNTRUSTED_VALUE = "untrusted_value"
    SCHEMA = "schema"
    PART_OF_A_STEP = "part_of_a_step"
    NO_ROOM = "no_room"
    UNSURE = "unsure"
    APPROVED = "approved"
    REJECTED = "rejected"
    NOTHING_PROPOSED = "nothing_proposed"
    VETOED = "vetoed"
    FAILURE = "failure"


MEANINGS = {
    Reason.ACCEPTED: "sure enough, and allowed",
    Reason.OFF: "jevharness is switched off",
    Reason.NO_MODEL: "no model is installed",
    Reason.OTHER_AGENT: "the model does not know these tools",
    Reason.SHADOW: "shadow mode only records",
    Reason.UNPROVEN: "this profile does not meet the bound yet",
    Reason.DEMOTED: "drift has put this in shadow",
    Reason.TOO_LARGE: "the request is over the size limit",
    Reason.REDACTED_CHAIN: "a stored response cannot be continued from redacted text",
    Reason.LONG_CHAIN: "the chain's new items are too long for a response's id to carry",
    Reason.UNCHECKED_KEY: "the upstream has not accepted the caller's key",
    Reason.CONTROL: "the episode is in the control group",
    Reason.REQUEST_FORBIDS: "a local reply would not obey the request",
    Reason.UNKNOWN_FIELD: "the request has a field or item that the agent's recorded requests did not",
    Reason.PROVIDER_RULE: "a rule of the provider's forbids a local step",
    Reason.PROVIDER_REFUSED: "this LLM has rejected a local step within the last hour",
    Reason.UNKNOWN_CHAIN: "the conversation began outside this journal",
    Reason.NOT_OUR_TURN: "the history ends with the assistant, or a call has no result",
    Reason.STEP_LIMIT: "the limit on local steps was reached",
    Reason.NO_CANDIDATE: "there was no likely candidate",
    Reason.NOT_CALIBRATED: "no threshold is proven for this",
    Reason.TOOL_UNSURE: "not sure enough of the tool",
    Reason.ARGUMENT_UNSURE: "not sure enough of the arguments",
    Reason.NOT_READ_ONLY: "the tool is not declared read-only",
    Reason.ASKS_FIRST: "the agent usually speaks to the user first",
    Reason.REPEAT: "the call was made already",
    Reason.OUT_OF_ORDER: "a tool that nearly always comes first has not succeeded yet",
    Reason.SUSPENDED: "a changed tool or a sentence in the request may bear on this tool",
    Reason.UNFAMILIAR_REQUEST: "the user's words are unlike those in the logs",
    Reason.UNFAMILIAR_RESULT: "a result is unlike those that the agent went on from",
    Reason.UNFAMILIAR_SOURCE: "an argument does not stand where the agent took it from",
    Reason.TOO_MANY_CALLS: "the agent never called this tool more often in one turn",
    Reason.UNTRUSTED_VALUE: "an argument is a URL, command or query that the user did not write",
    Reason.SCHEMA: "the arguments do not fit the schema",
    Reason.PART_OF_A_STEP: "the LLM would be asked for the rest of the step anyway",
    Reason.NO_ROOM: "a better call took the reply's only place",
    Reason.UNSURE: "not sure enough",
    Reason.APPROVED: "the guard approved",
    Reason.REJECTED: "the guard rejected it",
    Reason.NOTHING_PROPOSED: "the guard was given nothing to judge",
    Reason.VETOED: "a hook vetoed it",
    Reason.FAILURE: "jevharness or its decider failed",
}

UNFAMILIAR = (
    Reason.SUSPENDED,
    Reason.UNFAMILIAR_REQUEST,
    Reason.UNFAMILIAR_RESULT,
    Reason.UNFAMILIAR_SOURCE,
    Reason.TOO_MANY_CALLS,
)
"""A sure call was held back for something that the logs did not show. New episodes can show it."""
