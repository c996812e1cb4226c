"""Putting any text to a model, and watching it answer. Nothing is stored."""

import re
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, cast

from probedeck.engine.backends.api import providers
from probedeck.engine.backends.api.billing import Purse, most_tokens, output_limit
from probedeck.engine.core.backend import Channel, Event, Request
from probedeck.engine.core.records import Response
from probedeck.engine.core.settings import Settings
from probedeck.engine.process.client import Engine, OnEvent
from probedeck.engine.runs.spending import USUAL_REPLY_TOKENS, Estimate
from probedeck.engine.services.launch import Approve
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.item import Message
from probedeck.prompts.study.editing import Draft
from probedeck.prompts.study.script import Turns, blocks_of, script_of, turns_in, unused_names
from probedeck.store.store import Store

MAX_NEW_TOKENS = 128


class _Stopped(BaseException):
    """Not an Exception, which the transport would take for a fault of the server's."""


@dataclass
class Answer:
    """A prompt and what the model has written so far. Another thread may read it, or stop it."""

    prompt: str
    system: str | None = None
    model: str = ""
    """Empty for a reply that came along with a prompt, and that no model wrote here."""
    after: "Answer | None" = None
    """The exchange that it carries on."""
    prefill: str = ""
    response: Response = field(default_factory=Response)
    """`output` and perhaps `thinking`, and at the end `finish` or `error`."""
    tokens: int = 0
    activity: str | None = "starting the engine"
    warnings: list[str] = field(default_factory=list)
    stop: threading.Event = field(default_factory=threading.Event)

    @property
    def ended(self) -> bool:
        return self.stop.is_set() or "finish" in self.response or "error" in self.response

    @property
    def thread(self) -> list["Answer"]:
        """Its conversation, from the start."""
        return [*(self.after.thread if self.after else ()), self]

    @property
    def request(self) -> Request:
        earlier = []
        for each in self.thread[:-1]:
            reply = each.prefill + each.response.get("output", "")
            earlier.append(Message(role="user", content=each.prompt))
            earlier.append(Message(role="assistant", content=reply))
        asked = Request("playground", self.prompt, [], self.system, "text")
        return replace(asked, earlier=earlier, prefill=self.prefill)


def exchanges_in(request: Request) -> list[Answer]:
    """Those that come before its prompt."""
    texts, found = [each["content"] for each in request.earlier], list[Answer]()
    for prompt, reply in zip(texts[::2], texts[1::2], strict=False):
        said: Response = {"output": reply, "finish": "stop"}
        found.append(Answer(prompt, after=found[-1] if found else None, response=said))
    return found


def as_template(
    last: Answer, opening: Request, draft: Draft | None, turn: str | None, taken: list[str]
) -> Draft:
    """A conversation in which the model replies afresh. As far as it is the `opening` that
    `draft` gave at that `turn`, it is that draft, and so still differs from item to item."""
    thread, turns, system = last.thread, Turns(), _literal(last.system or "")
    begun = thread[: len(opening.earlier) // 2 + 1][-1]
    own = (begun.request.earlier, begun.prompt, begun.prefill)
    if draft and own == (opening.earlier, opening.prompt, opening.prefill):
        turns, thread = turns_in(draft.prompt), thread[len(begun.thread) :]
        ends = (n for n, each in enumerate(turns, 1) if turn and each.get("model") == turn)
        turns = turns[: next(ends, None)]
        system = draft.system if last.system == opening.system else system
    names = iter(unused_names(blocks_of(script_of(turns)), taken))
    if turns and thread and "model" not in turns[-1]:
        turns.append({"model": next(names)})
    for each in thread:
        turns.append({"user": _literal(each.prompt)})
        if not each.model:
            turns.append({"assistant": _literal(each.response["output"])})
        elif each.prefill or len(last.thread) > 1:
            turns.append({"model": next(names), "prefill": _literal(each.prefill)})
    return Draft(script_of(turns), system)


def _literal(text: str) -> str:
    return re.sub(r"\{(?=[{%#])", "{{ '{' }}", text)


class Playground:
    def __init__(self, store: Store, approve: Approve) -> None:
        self.store, self._approve = store, approve
        self.spent = 0.0
        self._approved: set[tuple[str, str | None, int | None]] = set()

    def ask(
        self, answer: Answer, settings: Settings, on_news: Callable[[], None] = lambda: None
    ) -> None:
        """Fill in `answer`, calling `on_news` after each token. A failure becomes its `error`."""

        def on_event(event: Event) -> None:
            self.spent += event.get("dollars", 0)
            if answer.stop.is_set():
                raise _Stopped
            answer.activity = event.get("activity", answer.activity)
            if "written" in event:
                (answer.response, answer.tokens), answer.activity = event["written"], None
            elif "warning" in event:
                answer.warnings.append(event["warning"])
            on_news()

        answer.model = settings.model
        try:
            with suppress(_Stopped):
                answer.response = self._respond(answer, _fitted(settings), on_event)
        except ProbedeckError as error:
            answer.response = answer.response | {"error": str(error)}
            raise
        finally:
            answer.activity = None

    def look(self, request: Request, settings: Settings) -> dict[str, Any]:
        """The prompt's tokens, and what the model expects next."""
        if settings.provider != "local":
            raise InputError("An API shows no tokens. Choose a local model for the token view.")
        settings = replace(_fitted(settings), max_new_tokens=1)
        return Engine(self.store).ask("inspect", settings, [request])

    def _respond(self, answer: Answer, settings: Settings, on_event: OnEvent) -> Response:
        # A new seed each time, so that asking again at a temperature gives another sample.
        seed = settings.seed or secrets.randbits(28)
        request = replace(answer.request, seed=seed)
        if settings.provider == "local":
            return cast(Response, Engine(self.store).ask("stream", settings, [request], on_event))
        from probedeck.engine.backends.api.backend import ApiBackend  # Slow to load.

        if settings.budget is not None:
            settings = replace(settings, budget=settings.budget - self.spent)
        self._consent(request, settings)
        return ApiBackend(Channel(on_event)).stream(request, settings)

    def _consent(self, request: Request, settings: Settings) -> None:
        most = most_tokens(request, settings)
        if settings.budget is not None and Purse(settings).worst(most) > settings.budget:
            raise InputError("The budget does not cover another request. Raise --budget to go on.")
        terms = settings.model, settings.base_url, settings.max_new_tokens
        if providers.may_cost_money(settings) and terms not in self._approved:
            likely = min(USUAL_REPLY_TOKENS, most.output)
            limit = output_limit(settings, thinks=True)
            self._approve([Estimate(settings, 1, most.input, likely, limit)])
            self._approved.add(terms)


def _fitted(settings: Settings) -> Settings:
    limit = settings.max_new_tokens or MAX_NEW_TOKENS
    writing = replace(settings.for_mode("generate"), repeats=1, until=None)
    settings = replace(writing, max_new_tokens=limit).checked()
    return settings if settings.provider == "local" else providers.checked(settings)
