"""What a local model makes of one prompt: its tokens, and what it expects next."""

import math
from dataclasses import replace
from typing import Any

import torch

from probedeck.engine.backends.local.inference.decoding import Writing, written
from probedeck.engine.backends.local.inference.plain import PlainPath, decoder_start
from probedeck.engine.backends.local.inference.scoring import (
    TOP_TOKENS,
    likeliest_tokens,
    pieces,
    score,
)
from probedeck.engine.backends.local.tokens.encoding import Encoder
from probedeck.engine.core.backend import Request
from probedeck.engine.core.nested_options import shared_length
from probedeck.prompts.continuations import SLOT

GLANCE = 64
"""The most tokens that are written for the view of a prompt."""


def tokenization(encoder: Encoder, requests: list[Request]) -> dict[str, int]:
    """Facts about a sample of items that the prompt checks need."""
    asked = [replace(each, continuations={}) for each in requests]
    scored = encoder.encode(asked, scoring=True)
    before = encoder.inputs(
        [each.text if encoder.chat else each.text.rstrip(" ") for each in scored]
    )
    continued = encoder.kind != "masked" and requests[0].kind != "passage"
    spanning = (len(e.context) < len(ids) for e, ids in zip(scored, before, strict=True))
    # A start that all the options share, such as "the", favours none of them.
    options = ((own, shared_length(own)) for each in scored if (own := each.continuations))
    firsts = [[tokens[start] for tokens in own if tokens[start:]] for own, start in options]
    choices = encoder.kind != "masked" and requests[0].kind == "choice"
    return {
        "longest_option": max((len(t) for each in scored for t in each.continuations), default=0),
        "spanning": sum(spanning) if continued else 0,
        "sharing_first_token": sum(len(set(own)) < len(own) for own in firsts) if choices else 0,
        "chat_template_unused": bool(encoder.tokenizer.chat_template) and not encoder.chat,
    }


def view_prompt(encoder: Encoder, path: PlainPath, request: Request, limit: int) -> dict[str, Any]:
    tokenizer, model = encoder.tokenizer, path.model
    has_slot = SLOT in request.flat or encoder.kind == "masked"
    fills = has_slot and request.kind not in ("pair", "passage")
    cloze = replace(request, options=[], continuations={})
    (prompt,) = encoder.encode([cloze if fills else request], scoring=fills)
    if request.kind == "passage" and encoder.kind == "causal":
        (whole,) = encoder.encode([request], scoring=True)
        prompt.context = whole.context + whole.continuations[0]
    special = set(tokenizer.all_special_ids)
    seen: dict[str, Any] = {
        "text": prompt.text,
        "tokens": [
            {"id": token, "text": text, "special": token in special}
            for token, text in zip(prompt.context, pieces(tokenizer, prompt.context), strict=True)
        ],
        "top": [],
        "options": [],
    }
    with torch.inference_mode():
        (scored,) = encoder.encode([request], scoring=True)
        if request.options or (request.texts and encoder.settings.mode == "score"):
            rows, sums = scored.continuations, map(sum, score(path, [scored], 32)[0])
            seen["options"] = [
                {"option": option, "tokens": pieces(tokenizer, ids), "probability": math.exp(total)}
                for option, ids, total in zip(request.texts, rows, sums, strict=False)
            ]
        if fills:
            top = likeliest_tokens(path, score(path, [prompt], 32)[0])
            seen["top"] = [(token, math.exp(value)) for token, value in top]
        if has_slot or not prompt.context:
            return seen
        inputs = {"input_ids": torch.tensor([prompt.context], device=model.device)}
        if encoder.kind == "seq2seq":
            inputs["decoder_input_ids"] = torch.tensor([decoder_start(model)], device=model.device)
        following = model(**inputs).logits[0, -1, : len(tokenizer)].float().softmax(-1)
        values, ids = following.topk(min(TOP_TOKENS, len(following)))
        # A glance at a prompt should not wait for a long thought or reply.
        brief = prompt.thinking and replace(prompt.thinking, budget=0)
        (reply,) = path.write([replace(prompt, thinking=brief)], Writing(min(limit, GLANCE)))
    seen["top"] = list(zip(pieces(tokenizer, ids.tolist()), values.tolist(), strict=True))
    response = written(tokenizer, model.dtype, reply)
    seen["output"] = response.get("output") or response.get("thinking", "")
    if request.options and scored.text == prompt.text:
        firsts = list({tokens[0] for tokens in scored.continuations[: len(request.options)]})
        seen["option_mass"] = following[firsts].sum().item()
    return seen
