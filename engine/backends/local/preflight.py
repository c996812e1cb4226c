"""What a few telling requests show about a whole run, before any weights are loaded."""

import re
from unicodedata import east_asian_width

from probedeck.engine.backends.local.inference.passages import LINE_BREAK
from probedeck.engine.backends.local.model.checkpoint import Checkpoint
from probedeck.engine.backends.local.model.sources import training_of
from probedeck.engine.backends.local.model.traits import alone_past
from probedeck.engine.backends.local.tokens.encoding import Encoder
from probedeck.engine.core.backend import Doc, Request
from probedeck.engine.core.chat import messages
from probedeck.engine.core.options import nested
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.thinking import marks_in

OF_ADAPTERS = ("base", "quantize")
_DEPARTURES = {
    "base": "on other weights than its base model has now. Put those back",
    "quantize": "with --quantize {}. Run it so",
    "chat": "with --chat {}. Run it so",
    "thinking": "with --thinking {}. Run it so",
}


def manner(checkpoint: Checkpoint, encoder: Encoder, request: Request, settings: Settings) -> Doc:
    """What a finetuned model must meet again to give the results of its finetune."""
    found = {"base": checkpoint.base[1], "quantize": settings.quantize or "left out"}
    if request.kind not in ("pair", "passage"):
        found["chat"] = "on" if encoder.chat else "off"
        found["thinking"] = "on" if encoder.thinking and encoder.thinking.budget else "off"
    return found


def departures(
    checkpoint: Checkpoint, encoder: Encoder, request: Request, settings: Settings
) -> list[str]:
    """Warnings of the ways in which this run differs from the model's training."""
    trained = training_of(checkpoint.name)
    return [
        f"This model was trained {_DEPARTURES[name].format(trained[name])} to get the "
        "finetune's results."
        for name, value in manner(checkpoint, encoder, request, settings).items()
        if trained.get(name, value) != value
    ]


def facts(encoder: Encoder, examples: list[Request], settings: Settings) -> Doc:
    """For the signature: what is really done, whatever `auto` or the tokenizer might suggest."""
    starts = {_has_start(encoder, request, settings) for request in examples}
    chats = any(map(encoder.chats, examples))
    thinking = encoder.thinking if chats else None
    return {
        "bos": starts.pop() if len(starts) == 1 else "where-no-prompt",
        "chat": chats,
        "thinking": thinking and ("on" if thinking.budget else "off"),
        "thinking_tokens": (thinking and thinking.budget) or None,
        "date": encoder.template.date if chats and encoder.template else None,
    }


def _has_start(encoder: Encoder, request: Request, settings: Settings) -> bool:
    if encoder.bos or encoder.kind != "causal" or settings.bos == "off":
        return bool(encoder.bos)
    if encoder.template and encoder.chats(request):
        return encoder.template.writes_bos
    return (request.kind == "passage" or not request.flat.strip(" ")) and bool(encoder.start)


def chat_mistakes(encoder: Encoder, examples: list[Request], settings: Settings) -> list[str]:
    """Warnings of what the chat template will take otherwise than the user can have meant."""
    chats, template = list(filter(encoder.chats, examples)), encoder.template
    if not chats or not template:
        return []
    given, turns = settings.template_args or {}, messages(chats[0].prompt, chats[0].system)
    found = [
        f"The chat template ignores --template-arg {name} with these prompts. Leave it out."
        for name in given
        if template.ignores(name, turns, given)
    ]
    special = (t.content for t in encoder.tokenizer.added_tokens_decoder.values() if t.special)
    text = "\n".join(request.flat for request in chats)
    if mark := next((each for each in special if each in text), None):
        found.append(
            f"A prompt holds {mark}, which the model reads as its special token inside the user's "
            "turn. If the prompt spells out its own turns, use --chat off."
        )
    return found


def lost_text(encoder: Encoder, examples: list[Request]) -> str:
    """Some of what the tokenizer cannot spell in the prompts, quoted."""
    lost = dict.fromkeys(encoder.unspellable(request.flat) for request in examples)
    return ", ".join([repr(part) for part in lost if part][:5])


def corrections(
    checkpoint: Checkpoint, encoder: Encoder, examples: list[Request], settings: Settings
) -> list[str]:
    """The ways in which these requests are put differently from how earlier versions put them.

    They enter the cache's name, so that old responses serve only where they were right."""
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
        "long-positions": longest > alone_past(checkpoint.config.get_text_config()),
        "masked-words": settings.masking == "within-word"
        and (examples[0].kind == "passage" or "W" in map(east_asian_width, "".join(options))),
        "nested-options": scoring
        and any(
            nested(dict(zip(each.request.options, each.continuations, strict=True)))
            for each in encoded
            if each.request.kind == "choice"
        ),
        "reply-spelling": chat and scoring and chat.lead,
        "target-tokens": scoring and encoder.own_target_tokens,
        "thinking": chat and (chat.changes_prompt or chat.thinks),
        "unknown-tokens": any(encoder.unspellable(option, target=True) for option in options),
    }
    return [name for name, value in applies.items() if value]


def _is_unusual(encoder: Encoder) -> bool:
    """Whether taking marks from the template's source, with one spelling, gave other responses."""
    assert encoder.format and encoder.template
    chat, named = encoder.format, marks_in(encoder.template.source)
    if not chat.marks or not named:
        return chat.marks != named
    opening, close = chat.marks.open, chat.marks.close
    usual = f"{opening}\n\n{close}\n\n" if close.startswith("<") else opening + close
    return (
        close != named.close
        or (chat.changes_prompt and bool(re.search(r"\w[:|]\w", close)))
        or (chat.adds_block and not chat.prompt("?").endswith(usual))
    )
