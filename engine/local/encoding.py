"""From a request to the exact tokens that the model gets."""

from dataclasses import dataclass, field
from typing import Any

from probedeck.engine.backend import Request
from probedeck.engine.local.checkpoint import Checkpoint
from probedeck.errors import InputError

Tokens = list[int]


def shared_length(rows: list[Tokens]) -> int:
    """How many tokens all the rows start with."""
    low, high = min(rows), max(rows)
    return next((n for n, token in enumerate(low) if token != high[n]), len(low))


@dataclass(slots=True)
class Encoded:
    request: Request
    text: str
    context: Tokens
    continuations: list[Tokens] = field(default_factory=list)
    """In score mode, each option's tokens."""

    @property
    def length(self) -> int:
        return len(self.context) + max(map(len, self.continuations), default=0)


class Encoder:
    def __init__(self, checkpoint: Checkpoint, chat: str) -> None:
        tokenizer = self.tokenizer = checkpoint.tokenizer
        self.kind = checkpoint.kind
        has_template = bool(tokenizer.chat_template) and self.kind == "causal"
        if chat == "on" and not has_template:
            raise InputError(f"{checkpoint.name} has no chat template. Leave out --chat on.")
        self.chat = has_template and chat != "off"
        bos = tokenizer.bos_token_id
        self.bos: Tokens = [bos] if bos is not None and tokenizer("a").input_ids[0] == bos else []

    def text(self, request: Request) -> str:
        if not self.chat or request.kind == "pair":
            return request.flat
        messages = [{"role": "system", "content": request.system}] if request.system else []
        messages.append({"role": "user", "content": request.prompt})
        try:
            return str(
                self.tokenizer.apply_chat_template(
                    messages, tokenize=False, add_generation_prompt=True
                )
            )
        except Exception as error:  # The template is the model's own program.
            raise InputError(
                f"The model's chat template fails: {error}. Drop the system prompt, or use "
                "--chat off."
            ) from None

    def encode(self, requests: list[Request], scoring: bool) -> list[Encoded]:
        texts = [self.text(request) for request in requests]
        encoded = [
            Encoded(request, text, context)
            for request, text, context in zip(requests, texts, self.inputs(texts), strict=True)
        ]
        if scoring and self.kind == "causal":
            self._continue_prompts(encoded)
        elif scoring:
            self._tokenize_options(encoded)
        for each in encoded:
            each.context = each.context or self._start()
        return encoded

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

    def _tokenize(self, texts: list[str], special: bool) -> list[Tokens]:
        options: dict[str, Any] = {"return_attention_mask": False, "verbose": False}
        distinct, rows = list(dict.fromkeys(texts)), []
        for start in range(0, len(distinct), 256):  # The tokenizer keeps much more than the ids.
            part = distinct[start : start + 256]
            rows += self.tokenizer(part, add_special_tokens=special, **options).input_ids
        return list(map(dict(zip(distinct, rows, strict=True)).__getitem__, texts))

    def _start(self) -> Tokens:
        """What the first token of a sentence is conditioned on."""
        for token in (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id):
            if token is not None:
                return [token]
        raise InputError("This model has no start token, so it needs a prompt that is not empty.")

    def _continue_prompts(self, encoded: list[Encoded]) -> None:
        """Tokenize prompt and option together, as the model would meet them in running text."""
        joined = []
        for each in encoded:
            bare = not each.text or each.text.endswith(" ")
            gap = "" if bare or (self.chat and each.request.kind != "pair") else " "
            joined += [each.text + gap + option for option in each.request.options]
        wholes = iter(self.inputs(joined))
        for each in encoded:
            rows = [next(wholes) for _ in each.request.options]
            context = each.context
            if each.text.endswith(" ") and not self.chat:
                (context,) = self.inputs([each.text.rstrip(" ")])
            # If a token spans the boundary, every option is scored from before that token.
            shared = shared_length([context, *(row[:-1] for row in rows)])
            each.context, each.continuations = context[:shared], [row[shared:] for row in rows]

    def _tokenize_options(self, encoded: list[Encoded]) -> None:
        options = list({option: None for each in encoded for option in each.request.options})
        rows = self._tokenize(options, special=self.kind == "masked")
        tokens = dict(zip(options, rows, strict=True))
        for each in encoded:
            each.continuations = [tokens[option] for option in each.request.options]
