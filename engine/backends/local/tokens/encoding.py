"""From a request to the exact tokens that the model gets."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import Any

from probedeck.engine.backends.local.model.checkpoint import UNLIMITED, Checkpoint
from probedeck.engine.backends.local.tokens.chat_template import Template, Thinking
from probedeck.engine.backends.local.tokens.continuing import place
from probedeck.engine.backends.local.tokens.masking import Masked, mask, with_offsets
from probedeck.engine.core.backend import Request
from probedeck.engine.core.chat import SWITCHES, ChatFormat
from probedeck.engine.core.settings import DEFAULT_THINKING_TOKENS, Settings
from probedeck.engine.core.thinking import TAG
from probedeck.errors import InputError
from probedeck.prompts.continuations import SLOT
from probedeck.prompts.passages import word_spans

Tokens = list[int]


@dataclass(slots=True)
class Encoded:
    request: Request
    text: str
    context: Tokens
    """Empty only without a start token. For a masked model, the longest input."""
    continuations: list[Tokens] = field(default_factory=list)
    """In score mode, the tokens of each of the request's texts."""
    thinking: Thinking | None = None
    """In generate mode, for a reasoning model."""
    problem: str | None = None
    """Why these tokens cannot stand for the request."""
    offsets: list[tuple[int, int]] = field(default_factory=list)
    """Where a passage's tokens, which are its one continuation, lie in its text."""
    masked: list[Masked] = field(default_factory=list)
    """For a masked model, each continuation in its place."""
    sentinel: Tokens = field(default_factory=list)
    """What a span-filling model writes before the span."""
    room: int = UNLIMITED
    """How many tokens can be written before the model's context is full."""

    @property
    def length(self) -> int:
        return len(self.context) + max(map(len, self.continuations), default=0)

    def steps(self, limit: int) -> int:
        """The most tokens that may be written, if the answer may have `limit`."""
        return min(self.room, limit + (self.thinking.budget if self.thinking else 0))


class Encoder:
    def __init__(
        self, checkpoint: Checkpoint, settings: Settings, trial: str | None = None
    ) -> None:
        tokenizer = self.tokenizer = checkpoint.tokenizer
        self.kind, self.checkpoint, self.settings = checkpoint.kind, checkpoint, settings
        has_template = bool(tokenizer.chat_template) and self.kind == "causal"
        if settings.chat == "on" and not has_template:
            raise InputError(f"{checkpoint.name} has no chat template. Leave out --chat on.")
        self.chat = has_template and settings.chat != "off"
        self.template = Template(tokenizer, settings.template_args or {}) if self.chat else None
        self.trial = trial if checkpoint.trial is None else checkpoint.trial
        self.format = self._format(settings)
        """The chat template as this run uses it."""
        if self.format is None:
            self.refuse_chat_settings(f"{checkpoint.name} runs without one")
        bos = tokenizer.bos_token_id
        adds = bos is not None and tokenizer("a").input_ids[0] == bos
        if settings.bos in ("on", "off") and self.kind != "causal":
            raise InputError(
                f"{checkpoint.name} is a {self.kind} model, which always gets its own special "
                "tokens. Leave out --bos."
            )
        if settings.masking != "token" and self.kind != "masked":
            raise InputError(f"{checkpoint.name} is not a masked model. Leave out --masking.")
        wanted = {"on": True, "off": False}.get(settings.bos, adds)
        self.bos: Tokens = self._start() if wanted else []
        self.start: Tokens = self._start(needed=False) if settings.bos == "auto" else self.bos
        """What stands in for an empty prompt."""
        self._unknown = tokenizer.unk_token_id
        self._unspellable_option = lru_cache(4096)(partial(self.unspellable, target=True))
        self.as_target = lru_cache(4096)(lambda text: self._tokenize([text], False, True)[0])
        self.own_target_tokens = hasattr(tokenizer, "spm_target")
        """Marian cuts each of its two languages in its own way."""

    def _format(self, settings: Settings) -> ChatFormat | None:
        if not (template := self.template):
            return None
        added = "".join(self.tokenizer.get_added_vocab())
        return ChatFormat(template.source, template.render, settings, added, self.trial)

    @cached_property
    def _format_for_answers(self) -> ChatFormat | None:
        """Without thinking, for a score or a prefill."""
        if self.settings.mode == "score":
            return self.format
        given = self.settings.template_args or {}
        others = {name: value for name, value in given.items() if name not in SWITCHES}
        return self._format(
            replace(self.settings, mode="score", thinking_tokens=None, template_args=others)
        )

    def refuse_chat_settings(self, why: str) -> None:
        settings = self.settings
        about_thinking = settings.thinking_tokens or settings.reasoning_effort
        if settings.thinking == "on" or about_thinking or settings.template_args:
            raise InputError(
                "--thinking on, --thinking-tokens, --reasoning-effort and --template-arg work "
                f"through a chat template, and {why}. Leave them out."
            )

    @cached_property
    def thinking(self) -> Thinking | None:
        if not self.format or not self.format.marks:
            return None
        room = self.checkpoint.context_length // 2
        budget = self.settings.thinking_tokens or min(DEFAULT_THINKING_TOKENS, room)
        chat, marks = self.format, self.format.marks
        after = "".join(TAG.findall(chat.after_reply)[:1])
        return Thinking(self.tokenizer, marks, chat.opened, budget if chat.thinks else 0, after)

    @cached_property
    def end_of_turn(self) -> int | None:
        """The token with which the chat template ends a reply, unless it ends a thought too."""
        if not (chat := self.format):
            return None
        added: dict[str, int] = self.tokenizer.get_added_vocab()
        first = max(filter(chat.after_reply.lstrip().startswith, added), key=len, default="")
        ends_thought = chat.thinks and chat.marks and first in chat.marks.end + chat.marks.close
        return None if ends_thought else added.get(first)

    @cached_property
    def ends(self) -> Tokens:
        """Where writing stops. Finetuned checkpoints often keep their base model's end token."""
        own = [self.end_of_turn, self.tokenizer.eos_token_id] if self.kind == "causal" else []
        return [t for t in dict.fromkeys([*self.checkpoint.end_tokens, *own]) if t is not None]

    def chats(self, request: Request) -> bool:
        """A slot in the prompt is no place in a reply, so such a prompt is plain text."""
        return self.chat and request.kind not in ("pair", "passage") and SLOT not in request.prompt

    def text(self, request: Request, scoring: bool = False) -> str:
        """The conversation up to where the model goes on: in its chat template, or plain."""
        chat = self._format_for_answers if scoring or request.prefill else self.format
        if chat is None or not self.chats(request):
            return request.flat
        text = chat.prompt(request.messages, request.prefill)
        if self.settings.bos == "off" and self.template and self.template.writes_bos:
            text = text.removeprefix(self.tokenizer.bos_token)
        return text + chat.lead.rstrip(" ") if scoring and not request.prefill else text

    def gap(self, request: Request) -> str | None:
        """The spaces before a continuation, if it starts a reply and so the chat template says."""
        if (chat := self._format_for_answers) is None or not self.chats(request) or request.prefill:
            return None
        return chat.lead[len(chat.lead.rstrip(" ")) :]

    def encode(self, requests: list[Request], scoring: bool) -> list[Encoded]:
        if scoring and requests and requests[0].kind == "passage":
            return self._encode_passages(requests)
        texts = [self.text(request, scoring) for request in requests]
        thinking = None if scoring else self.thinking
        encoded = [
            Encoded(request, text, context, thinking=None if request.prefill else thinking)
            for request, text, context in zip(requests, texts, self.inputs(texts), strict=True)
        ]
        if scoring:
            place(self, encoded)
        limit = self.checkpoint.context_length
        for each in encoded:
            each.context = each.context or self.start
            each.problem = self._problem(each) or each.problem or self._too_long(each)
            each.room = limit - len(each.context) if self.kind == "causal" else limit - 1
        return encoded

    def _encode_passages(self, requests: list[Request]) -> list[Encoded]:
        # SentencePiece puts a space before the first word unasked.
        spaced = self.tokenizer.tokenize("a")[0].startswith(("▁", "Ġ"))
        lead = " " if self.settings.leading_space and not spaced else ""
        texts, encoded = [lead + request.prompt for request in requests], []
        cut = with_offsets(self.tokenizer, texts, special=False)
        for request, tokens, offsets in zip(
            requests, cut.input_ids, cut.offset_mapping, strict=True
        ):
            start = [] if tokens[:1] == self.start else self.start
            encoded.append(each := Encoded(request, request.prompt, start, [tokens]))
            if self.kind == "masked":
                words = request.words or word_spans(request.prompt)
                moved = [[place + len(lead) for place in span] for span in words]
                within_word = self.settings.masking == "within-word"
                one = mask(self.tokenizer, "", lead + request.prompt, "", within_word, moved)
                each.masked, each.context, each.continuations = [one], one.tokens, [one.scored]
                offsets = one.offsets
            each.offsets = [(max(0, a - len(lead)), max(0, b - len(lead))) for a, b in offsets]
            if not each.continuations[0]:
                each.problem = "The text has no tokens in this model's vocabulary. Reword it."
            elif self._unknown in tokens and (lost := self.unspellable(request.prompt)):
                each.problem = (
                    f"The tokenizer cannot spell {lost!r}. Reword it, or choose another model."
                )
            else:
                # A causal model reads a passage of any length, in windows.
                too_long = self._too_long(each) if each.masked else None
                each.problem = self._weightless(each) or too_long
        return encoded

    def _problem(self, each: Encoded) -> str | None:
        request, rows = each.request, each.continuations
        if not all(rows):
            return "An option or other text has no tokens in this model's vocabulary. Reword it."
        if weightless := self._weightless(each):
            return weightless
        suspect = not rows or any(self._unknown in row for row in rows)
        for option in (request.texts if rows else request.options) if suspect else ():
            if lost := self._unspellable_option(option):
                return (
                    f"The tokenizer cannot spell {lost!r}, so the model can neither write nor "
                    f"score {option!r}. Reword it, or choose another model."
                )
        own = rows[: len(request.options)]
        if len(set(map(tuple, own))) < len(own) == len(set(request.options)):
            return "Two options are the same to this model's tokenizer. Reword one."
        sentences = request.kind != "choice" and min(map(len, own), default=0) > 1
        if self.kind == "causal" and not each.context and not sentences:
            return "The prompt is empty, and the model gets no start token. Give it some text."
        return None

    def _too_long(self, each: Encoded) -> str | None:
        answer = each.length - len(each.context) or 1  # A reply ends when the context is full.
        needed = len(each.context) + answer
        if self.kind != "causal":
            needed = max(len(each.context), answer)
        limit = self.checkpoint.context_length
        if needed <= limit:
            return None
        if each.masked:
            return f"The text's {needed:,} tokens exceed the model's {limit:,}. Shorten it."
        return (
            f"The prompt's {len(each.context):,} tokens and {answer:,} for the answer exceed the "
            f"model's context of {limit:,}. Shorten the prompt."
        )

    def _weightless(self, each: Encoded) -> str | None:
        """On a GPU, such a token would spoil the device for the rest of the process."""
        known = self.checkpoint.known_tokens
        if known and (last := max(chain(each.context, *each.continuations), default=0)) >= known:
            return (
                f"The tokenizer has a token {self.tokenizer.decode([last])!r} for which the model "
                "has no weights. Check that the two were saved together."
            )
        return None

    def unspellable(self, text: str, target: bool = False) -> str | None:
        """A part of the text for which the tokenizer has only its unknown token."""
        if not self._loses_text or not self._is_lost(text, target):
            return None
        parts = (*dict.fromkeys(text), *text.split(), text)
        return next(part for part in parts if self._is_lost(part, target))

    def _is_lost(self, text: str, target: bool) -> bool:
        (row,) = self._tokenize([text], special=False, target=target)
        return row.count(self._unknown) > text.count(self.tokenizer.unk_token)

    @cached_property
    def _loses_text(self) -> bool:
        """A tokenizer that can fall back on bytes spells even these."""
        return self.tokenizer.unk_token is not None and self._is_lost("ꙮ 𐀀 ᜀ", False)

    def inputs(self, texts: list[str]) -> list[Tokens]:
        """Tokens with the model's special ones, each exactly once even if the text spells it."""
        if self.kind != "causal":
            eos, rows = self.tokenizer.eos_token_id, self._tokenize(texts, special=True)
            rows = [row[1:] if self.bos and row[:2] == self.bos * 2 else row for row in rows]
            return [row[:-1] if row[-2:] == [eos, eos] else row for row in rows]
        return [
            row if row[: len(self.bos)] == self.bos else self.bos + row
            for row in self._tokenize(texts, special=False)
        ]

    def _tokenize(self, texts: list[str], special: bool, target: bool = False) -> list[Tokens]:
        side = "text_target" if target and self.own_target_tokens else "text"
        options: dict[str, Any] = {"return_attention_mask": False, "verbose": False}
        distinct, rows = list(dict.fromkeys(texts)), []
        for start in range(0, len(distinct), 256):  # The tokenizer keeps much more than the ids.
            options[side] = distinct[start : start + 256]
            rows += self.tokenizer(add_special_tokens=special, **options).input_ids
        return list(map(dict(zip(distinct, rows, strict=True)).__getitem__, texts))

    def _start(self, needed: bool = True) -> Tokens:
        """What the first token of a text is conditioned on."""
        for token in (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id):
            if token is not None:
                return [token]
        if needed:
            raise InputError("This model has no start token. Leave out --bos on.")
        return []
