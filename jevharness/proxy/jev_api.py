"""A home's deciders behind TypeSafe's Jev API, so that one model serves many agents."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from jevharness.calibration.prices import CHARACTERS_PER_TOKEN
from jevharness.config import Point
from jevharness.config.file import load_config
from jevharness.conversation import Json
from jevharness.deciders.question import NO, YES, Question, checked
from jevharness.deciders.registry import make_deciders
from jevharness.errors import ConfigError
from jevharness.points.questions import MAX_OPTIONS, ask
from jevharness.proxy.bodies import UnreadableBody, decompressed
from jevharness.runtime.failures import Failures
from jevharness.runtime.pacing import off_loop
from jevharness.storage import Home
from jevharness.storage.installation import Installation, Installed
from jevharness.storage.journal import Journal

ASK = "/v1/systemone"
MODELS = "/v1/models"
MAX_QUESTIONS = 64
MAX_BYTES = 2**20

Content = str | dict[str, Any] | list[Any]


class Refused(Exception):
    def __init__(self, status: int, detail: object) -> None:
        self.status = status
        self.detail = detail


class Noul(BaseModel):
    type: Literal["noul"]
    instructions: Content | None = None
    criteria: dict[Literal["true", "false"], Content | None] | None = None

    def options(self) -> dict[str, Content | None]:
        return {YES: (self.criteria or {}).get("true"), NO: (self.criteria or {}).get("false")}

    def answer(self, chances: dict[str, float]) -> Json:
        return {"noul": chances[YES] / (chances[YES] + chances[NO])}


class Choice(BaseModel):
    type: Literal["choice"]
    instructions: Content | None = None
    criteria: dict[str, Content | None] = Field(min_length=1, max_length=MAX_OPTIONS)

    def options(self) -> dict[str, Content | None]:
        return self.criteria

    def answer(self, chances: dict[str, float]) -> Json:
        best = next(iter(chances))
        return {"choice": best, "confidence": chances[best], "probabilities": chances}


class Score(BaseModel):
    type: Literal["score"]
    instructions: Content | None = None
    criteria: list[Content] = Field(min_length=1, max_length=MAX_OPTIONS)

    def options(self) -> dict[str, Content | None]:
        return {str(level): meaning for level, meaning in enumerate(self.criteria)}

    def answer(self, chances: dict[str, float]) -> Json:
        score = sum(int(level) * chance for level, chance in chances.items()) / sum(chances.values())
        return {"score": score, "confidence": max(chances.values()), "legend": self.options(), "probabilities": chances}


class Asked(BaseModel):
    model_config = ConfigDict(extra="ignore")

    model: str
    state: Content
    questions: dict[str, Annotated[Noul | Choice | Score, Field(discriminator="type")]] = Field(
        min_length=1, max_length=MAX_QUESTIONS
    )
    assets: None = None
    """No decider here reads images."""


class JevAPI:
    """Waits for the models when it is made, so that one that cannot be loaded stops the command."""

    def __init__(self, home: str | None, offered: Sequence[str], max_body: int) -> None:
        self._offered = [load_config({"points": {"action": {"decider": n}}}).points.action.decider for n in offered]
        self._max_body = min(max_body, MAX_BYTES)
        self._failures = Failures()
        self._lock = threading.Lock()
        folder = Home(home)
        self._installed = Installed(folder, self._failures)
        # It records nothing, so there is no maintenance to do.
        self._installed.follow(Journal(folder, self._failures, lambda _: None))
        self._installed.open()
        self._serving = self._with_offered(self._installed.last)
        for named in self._serving.deciders.values():
            named.patient()
        self._started = time.strftime("%Y-%m-%d")

    def _with_offered(self, installed: Installation) -> Installation:
        return replace(installed, deciders=make_deciders(installed.config, self._offered))

    def serves(self, request: Request, relays: bool) -> bool:
        """The list of models is the upstream's, if there is one."""
        path = request.scope["path"]
        return bool(path == ASK or (path == MODELS and request.method == "GET" and not relays))

    async def handle(self, request: Request, body: bytes) -> Response:
        if request.scope["path"] == MODELS:
            about = {"description": "A decider served by jevharness.", "release_date": self._started}
            return JSONResponse({"models": [{"name": name, **about} for name in self._offered]})
        try:
            # A web page can post a form to loopback, but not JSON.
            if request.method != "POST" or not request.headers.get("content-type", "").startswith("application/json"):
                raise Refused(415, "Send a POST with content-type: application/json. Images are not read.")
            return JSONResponse(await off_loop(self._answer, body, request.headers.get("content-encoding")))
        except Refused as refused:
            return JSONResponse({"detail": refused.detail}, refused.status)

    def _answer(self, body: bytes, encoding: str | None) -> Json:
        asked = _parsed(body, encoding, self._max_body)
        # The official client asks for jev-latest unless it is told otherwise.
        model = self._offered[0] if asked.model.startswith("jev-") and asked.model not in self._offered else asked.model
        if model not in self._offered:
            raise Refused(404, f"There is no model {asked.model!r:.100}. Use {' or '.join(self._offered)}.")
        installed = self._now()
        state, rules = _state(asked.state)
        by_point: dict[str, dict[str, Question]] = {}
        points = installed.config.points.by_name
        for name, given in asked.questions.items():
            point = name if name in points else name.rpartition("_")[0]
            options = {option: _text(note) for option, note in given.options().items()}
            question, _ = ask("action", Point(), state, options, _text(given.instructions) or "Which fits best?")
            questions = by_point.setdefault(point if point in points else "", {})
            questions[name] = replace(question, point=point, rules=rules)
        answers = {}
        for point, questions in by_point.items():
            for name, chances in zip(questions, self._ask(installed, model, point, [*questions.values()]), strict=True):
                answers[name] = {"type": asked.questions[name].type, **asked.questions[name].answer(chances)}
        usage = {"input_tokens": len(asked.model_dump_json()) // CHARACTERS_PER_TOKEN, "output_tokens": len(answers)}
        return {"model": model, "answers": answers, "usage": usage}

    def _now(self) -> Installation:
        with self._lock:
            try:
                if (installed := self._installed.now()).broken:
                    raise ConfigError("it cannot be read")
                if installed.stamp != self._serving.stamp:
                    self._serving = self._with_offered(installed)
            except ConfigError as error:
                self._failures.note("configuration", error)
                raise Refused(503, "The server's jevharness.yaml is broken. See its log.") from None
            return self._serving

    def _ask(
        self, installed: Installation, model: str, point: str, questions: list[Question]
    ) -> list[dict[str, float]]:
        answerer, *_ = installed.answerer(point, Point(mode="cascade", decider=model))
        if answerer is None:
            known = ", ".join(installed.model.points if installed.model else ()) or "none so far"
            raise Refused(
                422, f"The learned decider answers only questions named after a point that it learned: {known}."
            )
        try:
            return checked(questions, answerer.answer(questions))
        except Exception as error:
            self._failures.note("decider", error)
            if isinstance(error, TimeoutError):
                raise Refused(529, "The decider missed its deadline_ms. Try again, or raise it.") from None
            # A remote decider's error can quote a key.
            raise Refused(503, f"The decider failed ({type(error).__name__}). See the server's log.") from None


def _parsed(body: bytes, encoding: str | None, most: int) -> Asked:
    try:
        body = decompressed(body, encoding, most + 1)
    except UnreadableBody as error:
        raise Refused(error.status, str(error)) from None
    if len(body) > most:
        raise Refused(400, {"error_type": "max_tokens_exceeded", "message": f"The request is over {most:,} bytes."})
    try:
        return Asked.model_validate_json(body)
    except ValidationError as error:
        problems = error.errors()[:5]
        raise Refused(
            422, [{"loc": ["body", *e["loc"]], "msg": e["msg"], "type": e["type"]} for e in problems]
        ) from None


def _state(state: Content) -> tuple[str, str]:
    """The text, and the rules that our own client sends beside it if asked to."""
    if isinstance(state, dict) and state.keys() == {"rules", "state"}:
        return _text(state["state"]), _text(state["rules"])
    return _text(state), ""


def _text(content: object) -> str:
    if content is None:
        return ""
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
