"""Each continuation's tokens, as a causal, masked or seq2seq model would meet them in its place."""

from typing import TYPE_CHECKING

from probedeck.engine.backends.local.tokens.masking import Masked, mask
from probedeck.engine.core.nested_options import shared_length
from probedeck.errors import InputError
from probedeck.prompts.continuations import SLOT, SPANNING, around, lone_blank

if TYPE_CHECKING:
    from probedeck.engine.backends.local.tokens.encoding import Encoded, Encoder

SENTINEL = "<extra_id_0>"
"""Marks the first span that a model such as T5 is to fill."""


def place(encoder: "Encoder", encoded: list["Encoded"]) -> None:
    """Give each a row of tokens for each of its texts. A cloze test needs one in any case."""
    if encoder.kind == "causal":
        _continue_prompts(encoder, encoded)
    for each in encoded:
        if encoder.kind == "masked":
            _mask(encoder, each)
        elif encoder.kind == "seq2seq":
            _as_targets(encoder, each)
        if each.request.is_cloze and not each.continuations:
            each.continuations = [[encoder.tokenizer.eos_token_id or 0]]


def _cannot_fill(encoder: "Encoder") -> InputError:
    return InputError(
        f"{encoder.checkpoint.name} cannot read the text after {{{{ slot }}}}. End the prompt "
        "there, or choose a masked model such as BERT or a span-filling one such as T5."
    )


def _continue_prompts(encoder: "Encoder", encoded: list["Encoded"]) -> None:
    joined = [
        around(each.text, text, gap)[0] + text
        for each in encoded
        for gap in [encoder.gap(each.request)]
        for text in each.request.texts
    ]
    wholes = iter(encoder.inputs(joined))
    for each in encoded:
        request, contexts = each.request, [each.context]
        rows = [next(wholes) for _ in request.texts]
        if around(each.text)[1]:
            raise _cannot_fill(encoder)
        whole, each.text = each.text, each.text.partition(SLOT)[0]
        if request.is_open or encoder.gap(request) is None:
            if (bare := each.text.rstrip(" ")) != whole:
                contexts = encoder.inputs([bare])
            if each.text.endswith("\n"):  # Two of them may be one token only at a text's end.
                contexts.insert(0, encoder.inputs([each.text + "x"])[0][:-1])
        starts = [row[:-1] for row in rows]
        context = next((c for c in contexts if shared_length([c, *starts]) == len(c)), contexts[-1])
        # If a token spans the boundary, every option is scored from before that token.
        shared = shared_length([context, *starts])
        each.context, each.continuations = context[:shared], [row[shared:] for row in rows]
        if request.is_open and shared < len(context):
            each.problem = SPANNING


def _in_place(encoder: "Encoder", each: "Encoded", within_word: bool) -> list[Masked]:
    """Except in a pair, each token is hidden with all that follow it in its continuation."""
    found, is_pair = [], each.request.kind == "pair"
    for text in each.request.texts:
        before, after = around(each.text, text)
        as_one_word = () if is_pair else [(0, len(before + text + after))]
        one = mask(encoder.tokenizer, before, text, after, within_word or not is_pair, as_one_word)
        for start, end in one.offsets if not is_pair else ():
            if (before[start:] + after[: max(0, end - len(before + text))]).strip():
                each.problem = SPANNING
        found.append(one)
    each.continuations = [one.scored for one in found]
    return found


def _mask(encoder: "Encoder", each: "Encoded") -> None:
    request, token = each.request, encoder.tokenizer.mask_token
    each.masked = _in_place(encoder, each, encoder.settings.masking == "within-word")
    if request.kind != "pair":
        blank = token if token in each.text else request.is_cloze and lone_blank(each.text)
        if blank and SLOT not in each.text:
            raise InputError(
                f"The prompt holds {blank}, but answers would go at its end. Write {{{{ slot }}}} "
                f"in its place, as in {{{{ sentence | replace('{blank}', slot) }}}}."
            )
        before, after = around(each.text)
        each.text = before + token + after
        if request.is_cloze and 1 not in map(len, each.continuations):
            (ids,) = encoder.inputs([before.rstrip(" ") + token + after])
            hidden = encoder.tokenizer.mask_token_id
            place = [n for n, one in enumerate(ids) if one == hidden][before.count(token)]
            each.masked.append(Masked(ids, [[place]], []))
            each.continuations.append([hidden])
    each.context = max((one.tokens for one in each.masked), key=len)


def _as_targets(encoder: "Encoder", each: "Encoded") -> None:
    before, after = around(each.text)
    if not after:
        each.continuations = list(map(encoder.as_target, each.request.texts))
    elif SENTINEL not in encoder.tokenizer.get_added_vocab():
        raise _cannot_fill(encoder)
    elif SENTINEL in each.text:
        raise InputError(f"{{{{ slot }}}} becomes {SENTINEL}. Take that out of the prompt.")
    else:
        _in_place(encoder, each, True)
        each.sentinel = [encoder.tokenizer.convert_tokens_to_ids(SENTINEL)]
    if SLOT in each.text:
        each.text = before + SENTINEL + after if after else before.rstrip(" ")
        (each.context,) = encoder.inputs([each.text])
