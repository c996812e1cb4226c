"""What a few telling requests show about a whole run, before any weights are loaded."""

import re
from unicodedata import east_asian_width

from probedeck.engine.backends.local.inference.passages import LINE_BREAK
from probedeck.engine.backends.local.inference.plain import alone_past
from probedeck.engine.backends.local.model.sources import TrainedAs, training_of
from probedeck.engine.backends.local.tokens.encoding import Encoder
from probedeck.engine.core.backend import Request
from probedeck.engine.core.chat import messages
from probedeck.engine.core.nested_options import nested
from probedeck.engine.core.thinking import marks_in
from probedeck.errors import InputError
from probedeck.prompts.continuations import SLOT, going_on
from probedeck.store.run import ModelFacts

_DEPARTURES = {
    "base": "on other weights than its base model has now. Put those back",
    "quantize": "with --quantize {}. Run it the same way",
    "chat": "with --chat {}. Run it the same way",
    "thinking": "with --thinking {}. Run it the same way",
}


def check_kind(encoder: Encoder, request: Request) -> None:
    """Whether this kind of model can answer this kind of item."""
    name, kind = encoder.checkpoint.name, encoder.kind
    pairs = request.kind in ("pair", "passage")
    if kind == "masked" and not pairs and encoder.settings.mode != "score":
        raise InputError(
            f"{name} is a masked model, which cannot write. Mark the gap in the prompt with "
            "{{ slot }}, and use --mode score."
        )
    if encoder.settings.masking != "token" and not pairs:
        raise InputError("--masking is for minimal pairs and passages. Leave it out.")
    if encoder.settings.chat == "on" and SLOT in request.prompt:
        raise InputError(
            "A prompt with {{ slot }} is plain text. Leave out --chat on, or put the slot in a "
            "model turn's prefill."
        )
    if encoder.chats(request) and encoder.format and encoder.format.thinks_unmarked:
        raise InputError(
            f"{name} thinks before it answers, and its chat template shows no way to stop "
            "that. Use --mode generate without --thinking off."
        )
    if kind == "seq2seq" and pairs:
        raise InputError(
            f"{name} is a seq2seq model, which gives no probability to a bare sentence. "
            "Choose a causal or masked model."
        )


def way_of_running(encoder: Encoder, request: Request) -> TrainedAs:
    found: TrainedAs = {"base": encoder.checkpoint.base_revision}
    found["quantize"] = encoder.settings.quantize or "left out"
    if request.kind not in ("pair", "passage"):
        found["chat"] = "on" if encoder.chat else "off"
        found["thinking"] = "on" if encoder.thinking and encoder.thinking.budget else "off"
    return found


def departures(encoder: Encoder, request: Request) -> list[str]:
    """Warnings of the ways in which this run differs from the model's training."""
    trained = training_of(encoder.checkpoint.name)
    return [
        f"This model was trained {_DEPARTURES[name].format(trained[name])} to get the "
        "finetune's results."
        for name, value in way_of_running(encoder, request).items()
        if trained.get(name, value) != value
    ]


def facts(encoder: Encoder, examples: list[Request]) -> ModelFacts:
    """For the signature: what is really done, whatever `auto` or the tokenizer might suggest."""
    starts = {_has_start(encoder, request) for request in examples}
    chats = any(map(encoder.chats, examples))
    thinking = encoder.thinking if chats else None
    budget = thinking.budget if thinking and not all(each.prefill for each in examples) else 0
    return {
        "bos": starts.pop() if len(starts) == 1 else "where-no-prompt",
        "chat": chats,
        "thinking": ("on" if budget else "off") if thinking else None,
        "thinking_tokens": budget or None,
        "date": encoder.template.date if chats and encoder.template else None,
    }


def _has_start(encoder: Encoder, request: Request) -> bool:
    if encoder.bos or encoder.kind != "causal" or encoder.settings.bos == "off":
        return bool(encoder.bos)
    if encoder.template and encoder.chats(request):
        return encoder.template.writes_bos
    return (request.kind == "passage" or not going_on(request.flat)[0]) and bool(encoder.start)


def chat_mistakes(encoder: Encoder, examples: list[Request]) -> list[str]:
    """Warnings of what the chat template will take otherwise than the user can have meant."""
    chats, template = list(filter(encoder.chats, examples)), encoder.template
    if not chats or not template:
        return []
    given, turns = encoder.settings.template_args or {}, chats[0].messages
    found = [
        f"The chat template ignores --template-arg {name} with these prompts. Leave it out."
        for name in given
        if template.ignores(name, turns, given)
    ]
    special = (t.content for t in encoder.tokenizer.added_tokens_decoder.values() if t.special)
    text = "\n".join(request.flat for request in chats)
    if mark := next((each for each in special if each in text), None):
        found.append(
            f"A prompt holds {mark}, which the model reads as its special token inside a "
            "turn. If the prompt spells out its own turns, use --chat off."
        )
    return found


def lost_text(encoder: Encoder, examples: list[Request]) -> list[str]:
    """A warning that quotes some of what the tokenizer cannot spell in the prompts."""
    parts = dict.fromkeys(encoder.unspellable(each.flat.replace(SLOT, "")) for each in examples)
    lost = ", ".join([repr(part) for part in parts if part][:5])
    warning = (
        f"The tokenizer cannot spell {lost}, so the model sees its unknown token there. Reword "
        "the prompts, or choose another model."
    )
    return [warning] if lost and examples[0].kind != "passage" else []


def corrections(encoder: Encoder, examples: list[Request]) -> list[str]:
    """The special handling that these requests need.

    Stored caches are named by this list, so a response made without the handling never serves."""
    checkpoint, settings = encoder.checkpoint, encoder.settings
    scoring = settings.mode == "score"
    encoded = encoder.encode(examples, scoring)
    chat = encoder.format if any(map(encoder.chats, examples)) else None
    longest = max(each.length + each.steps(settings.max_new_tokens or 0) for each in encoded)
    options = [option for request in examples for option in request.options]
    applies = {
        "date": chat and encoder.template and encoder.template.date,
        "end-tokens": not scoring and set(encoder.ends) != set(checkpoint.end_tokens),
        "learnt-marks": chat and (chat.changes_prompt or chat.thinks) and _is_unusual(encoder),
        "line-breaks": settings.boundary == "corrected"
        and any(LINE_BREAK.search(request.prompt) for request in examples),
        "line-start": scoring
        and encoder.kind == "causal"
        and any(
            each.options and each.flat.endswith("\n") and encoder.gap(each) is None
            for each in examples
        ),
        "long-positions": longest > alone_past(checkpoint.config.get_text_config()),
        "masked-words": settings.masking == "within-word"
        and (examples[0].kind == "passage" or "W" in map(east_asian_width, "".join(options))),
        "nested-options": scoring
        and any(
            nested(dict(zip(each.request.options, each.continuations, strict=False)))
            for each in encoded
            if each.request.kind == "choice" and not each.masked
        ),
        "reply-spelling": chat and scoring and chat.lead,
        "target-tokens": scoring and encoder.own_target_tokens,
        "thinking": chat and (chat.changes_prompt or chat.thinks),
        "unknown-tokens": any(encoder.unspellable(option, target=True) for option in options),
    }
    return [name for name, value in applies.items() if value]


def _is_unusual(encoder: Encoder) -> bool:
    """Whether the marks of thinking are other than the template's source suggests."""
    assert encoder.format and encoder.template
    chat, named = encoder.format, marks_in(encoder.template.source)
    if not chat.marks or not named:
        return chat.marks != named
    opening, close = chat.marks.open, chat.marks.close
    usual = f"{opening}\n\n{close}\n\n" if close.startswith("<") else opening + close
    return (
        close != named.close
        or (chat.changes_prompt and bool(re.search(r"\w[:|]\w", close)))
        or (chat.adds_block and not chat.prompt(messages("?")).endswith(usual))
    )
