"""The LLM behind the gym's agent: the scripted stand-in, or any other through litellm under a spending cap."""

from __future__ import annotations

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from jevharness.calibration.prices import CHARACTERS_PER_TOKEN, price_of
from jevharness.config import Price
from jevharness.conversation import Json
from jevharness.errors import JevharnessError
from jevharness.formats.chat import CHAT
from jevharness.gym.scripted import next_message
from jevharness.runtime.extras import needs

SCRIPTED = "scripted"
MAX_REPLY_TOKENS = 2048


@dataclass
class LLM:
    name: str = SCRIPTED
    error_rate: float = 0.005
    api_base: str | None = None
    max_cost: float = 5
    prices: dict[str, Price] = field(default_factory=dict)
    calls: int = 0
    tokens: int = 0
    spent: float = 0

    def __call__(self, request: Json) -> Json:
        self.calls += 1
        if self.name != SCRIPTED:
            return self._ask(request)
        conversation = CHAT.parse(request)
        message = next_message(conversation, self.error_rate)
        self.tokens += (conversation.size + message.size) // CHARACTERS_PER_TOKEN
        return CHAT.render(request, message)

    def _ask(self, request: Json) -> Json:
        try:
            import litellm
        except ImportError:
            raise JevharnessError(needs("litellm", "--llm")) from None
        price = price_of(request["model"], self.prices)
        if price is None and urlsplit(self.api_base or "").hostname in ("localhost", "127.0.0.1", "::1"):
            price = Price(input=0, output=0)
        if price is None:
            raise JevharnessError(
                f"--max-cost needs a price for {request['model']}. Add one under `prices` in --config."
            )
        # The dearest that this call can be, taking a token as two characters.
        most = (CHAT.parse(request).size / 2 * price.input + MAX_REPLY_TOKENS * price.output) / 1e6
        if self.spent + most > self.max_cost:
            raise JevharnessError(f"Stopped at ${self.spent:.2f}. Run it again with a higher --max-cost to go on.")
        try:
            reply = litellm.completion(**request, api_base=self.api_base, max_tokens=MAX_REPLY_TOKENS, num_retries=2)
        except Exception as error:
            raise JevharnessError(f"The LLM failed: {str(error)[:300]} Run it again to go on.") from None
        body: Json = reply.model_dump(warnings=False)
        usage = CHAT.parse_reply(body).usage
        self.tokens += usage.prompt + usage.completion
        self.spent += (usage.prompt * price.input + usage.completion * price.output) / 1e6
        return body
