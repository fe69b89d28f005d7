"""A real LLM under a spending cap: an OpenAI-compatible server, or any provider through litellm."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

import openai

from jevharness.calibration.costs import billed_dollars
from jevharness.calibration.prices import price_of
from jevharness.config import Price
from jevharness.conversation import Json, TokenUsage
from jevharness.errors import JevharnessError
from jevharness.formats.chat import CHAT
from jevharness.pipeline.repair import is_rejection
from jevharness.runtime.extras import needs

OPENAI_URL = "https://api.openai.com/v1"
MAX_REPLY_TOKENS = 2048
MIN_CHARACTERS_PER_TOKEN = 2
FREE = Price(input=0, output=0)


class CapReached(JevharnessError):
    pass


class Rejected(JevharnessError):
    """The provider found fault with the request itself."""


@dataclass
class RealLLM:
    name: str
    base_url: str | None = None
    key_variable: str | None = None
    """The environment variable that holds the key."""
    max_cost: float = 5
    prices: dict[str, Price] = field(default_factory=dict)
    through_litellm: bool = False
    calls: int = 0
    tokens: int = 0
    spent: float = 0

    def __post_init__(self) -> None:
        """What the first call would fail on fails now: a bad URL, or a missing key, price or extra."""
        if self.through_litellm and not find_spec("litellm"):
            raise JevharnessError(needs("litellm", f"--llm {self.name}"))
        self._api_key = self._find_key()
        self.price = self._find_price()
        self._most = 0.0
        """What the call that is under way can cost. It is charged if the server reports no usage."""

    @cached_property
    def url(self) -> str:
        url = self.base_url or _openai_url()
        if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
            raise JevharnessError(f"{url!r} is not a base URL. Give one like http://localhost:11434/v1.")
        return url

    @property
    def destination(self) -> str:
        """Without any password that the URL holds."""
        if self.through_litellm and not self.base_url:
            return f"{self.name.partition('/')[0]}, through litellm"
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    @property
    def is_on_this_machine(self) -> bool:
        if self.through_litellm and not self.base_url:
            return False
        return urlsplit(self.url).hostname in ("localhost", "127.0.0.1", "::1")

    def _find_price(self) -> Price:
        if price := price_of(self.name, self.prices):
            return price
        if self.is_on_this_machine:
            return FREE
        raise JevharnessError(f"--max-cost needs a price for {self.name}. Add one under `prices` in the YAML.")

    @cached_property
    def client(self) -> openai.OpenAI:
        """It counts each call that reaches the server, however it is wrapped."""
        # A proxy in the environment could not reach a server on loopback.
        http = openai.DefaultHttpxClient(trust_env=not self.is_on_this_machine, event_hooks={"response": [self._read]})
        return openai.OpenAI(base_url=self.url, api_key=self._api_key or "none", http_client=http)

    def __call__(self, request: Mapping[str, Any], client: openai.OpenAI | None = None) -> Json:
        """`client` is a wrapped copy of this one's."""
        dearest = TokenUsage(CHAT.parse(request).size // MIN_CHARACTERS_PER_TOKEN, 0, MAX_REPLY_TOKENS)
        self._most = billed_dollars(dearest, self.price)
        if self.spent + self._most > self.max_cost:
            raise CapReached(f"Stopped at ${self.spent:.2f}. Run it again with a higher --max-cost.")
        try:
            if self.through_litellm:
                return self._ask_litellm(request)
            reply = (client or self.client).chat.completions.create(**request, **self._limit())
        except openai.OpenAIError as error:
            if is_rejection(error):
                raise Rejected(f"{self.destination} rejected a request: {str(error)[:300]}") from None
            raise JevharnessError(f"{self.destination} failed: {str(error)[:300]}") from None
        if not getattr(reply, "choices", None):
            raise JevharnessError(f"{self.destination} did not answer as a Chat Completions server does.")
        return dict(reply.model_dump(warnings=False))

    def _limit(self) -> Json:
        if self.price == FREE:
            return {}
        # OpenAI's reasoning models refuse the older name, and many other servers know no other.
        is_openai = (urlsplit(self.url).hostname or "").endswith((".openai.com", ".azure.com"))
        return {"max_completion_tokens" if is_openai else "max_tokens": MAX_REPLY_TOKENS}

    def _find_key(self) -> str | None:
        """OpenAI's key goes to no other server unless the user names it."""
        is_openai = self.url.rstrip("/") in (OPENAI_URL, _openai_url().rstrip("/"))
        variable = self.key_variable or ("OPENAI_API_KEY" if is_openai and not self.through_litellm else None)
        if variable and not os.environ.get(variable) and (self.key_variable or not self.is_on_this_machine):
            raise JevharnessError(f"Set {variable} to the key for {self.destination}.")
        return os.environ.get(variable) if variable else None

    def _ask_litellm(self, request: Mapping[str, Any]) -> Json:
        import litellm

        reply = litellm.completion(
            **request, api_base=self.base_url, api_key=self._api_key, max_tokens=MAX_REPLY_TOKENS, num_retries=2
        )
        body: Json = reply.model_dump(warnings=False)
        self._count(body)
        return body

    def _read(self, response: Any) -> None:
        if response.is_success and "json" in response.headers.get("content-type", ""):
            response.read()
            if (body := response.json()).get("choices"):
                self._count(body)

    def _count(self, body: Json) -> None:
        usage = CHAT.parse_reply(body).usage
        self.calls += 1
        self.tokens += usage.prompt + usage.completion
        self.spent += billed_dollars(usage, self.price) if usage.prompt else self._most


def _openai_url() -> str:
    return os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
