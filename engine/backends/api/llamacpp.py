"""Exact scores from llama.cpp, which echoes no prompt but can be made to write any token.

It reports a token's log-probability from before the bias that forced it."""

import codecs
import math
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic import BaseModel

from probedeck.engine.backends.api import providers
from probedeck.engine.backends.api.billing import Usage
from probedeck.engine.backends.api.calling import Caller
from probedeck.engine.backends.api.replies import Position, Reply
from probedeck.engine.backends.api.transport import Fault, Unanswerable
from probedeck.engine.core.backend import Request
from probedeck.engine.core.chat import (
    TRIAL_QUESTION,
    TRIAL_TOKENS,
    ChatFormat,
    Messages,
    messages,
)
from probedeck.engine.core.nested_options import shared_length
from probedeck.errors import InputError
from probedeck.prompts.continuations import around, going_on

Listed = dict[int, tuple[str, float]]
"""Tokens by id, each with its text and log-probability."""
OVERWHELMING_BIAS = 1000
LIST_LENGTHS = (500, 10_000_000)
"""For a token that cannot be forced: first a likely stretch, then the whole vocabulary."""


class Properties(BaseModel):
    chat_template: str = ""
    bos_token: str = ""
    eos_token: str = ""


class Piece(BaseModel):
    id: int
    piece: str | list[int]
    """Its bytes, where it holds only part of a character."""


class Tokenized(BaseModel):
    tokens: list[Piece]


class Rendered(BaseModel):
    prompt: str


class LlamaCpp:
    def __init__(self, caller: Caller) -> None:
        self.settings, self._caller, self._send = caller.settings, caller, caller.transport.send
        self._root = (self.settings.base_url or "").removesuffix("/v1")
        self._properties: Properties | None = None
        self._format: ChatFormat | None = None
        self._looked = not providers.takes_extra_requests(self.settings)
        self._looking = threading.Lock()

    def is_there(self) -> bool:
        """Whether a reply has shown llama.cpp, and its own routes can be reached."""
        with self._looking:
            if self._caller.is_llama_cpp and not self._looked:
                self._look()
                self._looked = True
        return self._properties is not None

    def _look(self) -> None:
        try:
            found = self._send(f"{self._root}/props", None, Properties)
        except Fault as fault:
            if fault.status and fault.status < 500:  # A proxy lets only OpenAI's routes through.
                return
            raise
        if self.settings.endpoint == "chat" and found.chat_template:
            # As for a local run, this refuses what the template cannot honour.
            learn = partial(ChatFormat, found.chat_template, self._render, self.settings)
            chat = learn()
            self._format = learn(trial=self._trial(chat)) if chat.in_doubt else chat
        if self._format or (self.settings.endpoint == "completions" and found.eos_token):
            self._properties = found

    def _trial(self, chat: ChatFormat) -> str:
        """Read from the tokens, since the reply's text leaves special ones out."""
        prompt = [each.id for each in self._tokenize(chat.prompt(messages(TRIAL_QUESTION)))]
        reply = self._complete(prompt, max_tokens=TRIAL_TOKENS, logprobs=1)
        return "".join(each.token for each in reply.choice.logprobs.content)

    def opens_thinking(self) -> bool | None:
        """Whether the chat template ends inside a block of thinking, if that can be known."""
        return self._format.opened if self.is_there() and self._format else None

    def caveats(self) -> list[str]:
        template = self._properties.chat_template if self.is_there() and self._properties else ""
        return ["dated-template"] if self._format and "strftime_now" in template else []

    def _render(self, turns: Messages, for_reply: bool, variables: dict[str, Any]) -> str:
        if not for_reply:  # Else it would continue the last turn instead of rendering it.
            turns = [*turns, *messages(".")]
        body = {"messages": turns, "chat_template_kwargs": variables}
        try:
            return self._send(f"{self._root}/apply-template", body, Rendered).prompt
        except Fault as fault:
            if for_reply or fault.status not in (400, 500):
                raise
            raise InputError(
                "The server's chat template cannot go on from this reply. Run the model locally."
            ) from fault

    def _tokenize(self, text: str, special: bool = True) -> list[Piece]:
        body = {"content": text, "add_special": special, "with_pieces": True}
        return self._send(f"{self._root}/tokenize", body, Tokenized).tokens

    def score(self, request: Request, usage: Usage) -> dict[str, list[Position]]:
        """Prompt and option are tokenized together, just as in a local run."""
        assert self._properties is not None
        chat = self._format
        text = chat.prompt(request.messages, request.prefill) if chat else request.flat
        gap = chat.lead if chat and not request.prefill else None
        context = going_on(text)[0] if gap is None else text
        # Two line breaks may be one token only at a text's end.
        ends_line = gap is None and context.endswith("\n")
        own = self._tokenize(context + "x")[:-1] if ends_line else self._tokenize(context)
        rows = [self._tokenize(around(text, each, gap)[0] + each) for each in request.texts]
        ids = [[each.id for each in row] for row in (own, *(row[:-1] for row in rows))]
        shared = shared_length(ids)
        start = self._properties.bos_token or self._properties.eos_token
        before = ids[0][:shared] or [self._tokenize(start, special=False)[-1].id]
        known: dict[tuple[int, ...], Listed] = {}
        scores: dict[str, list[Position]] = {each: [] for each in request.texts}
        for steps, row in zip(scores.values(), rows, strict=True):
            so_far = tuple(before)
            for piece, spelled in zip(row[shared:], _texts(row[shared:]), strict=True):
                after = known.setdefault(so_far, {})
                if piece.id not in after:
                    after |= self._next(so_far, piece, usage)
                logprob = after[piece.id][1] if piece.id in after else math.nan
                top = dict(sorted([*after.values(), (spelled, logprob)], key=lambda pair: pair[1]))
                steps.append(Position(spelled, logprob, top))
                so_far += (piece.id,)
        return scores

    def _next(self, tokens: tuple[int, ...], wanted: Piece, usage: Usage) -> Listed:
        """The likeliest next tokens, with `wanted` among them."""
        if isinstance(wanted.piece, str):
            return self._force(tokens, wanted.id, 20, usage)
        # It reports nothing after writing part of a character, so find that token in a list.
        harmless = self._tokenize("a", special=False)[-1].id
        for length in LIST_LENGTHS:
            if wanted.id in (found := self._force(tokens, harmless, length, usage)):
                break
        return found

    def _force(self, prompt: tuple[int, ...], token: int, top: int, usage: Usage) -> Listed:
        bias = [[token, OVERWHELMING_BIAS]]
        reply = self._complete(prompt, max_tokens=1, logprobs=top, logit_bias=bias)
        usage.input += len(prompt)
        usage.output += 1
        for chosen in reply.choice.logprobs.content[:1]:
            listed = (*chosen.top_logprobs, chosen)
            return {
                t.id: (t.token, t.logprob)
                for t in listed
                if t.id is not None and t.logprob is not None
            }
        raise Unanswerable("llama.cpp gave no log-probabilities for one of the options' tokens.")

    def _complete(self, prompt: Sequence[int], **fields: Any) -> Reply:
        body = {"model": providers.model_name(self.settings), "prompt": prompt, "temperature": 0}
        return self._send(
            "/completions", (self.settings.request_fields or {}) | body | fields, Reply
        )


def _texts(pieces: list[Piece]) -> list[str]:
    """A character goes to the token that completes it."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    return [
        decoder.decode(each.piece.encode() if isinstance(each.piece, str) else bytes(each.piece))
        for each in pieces
    ]
