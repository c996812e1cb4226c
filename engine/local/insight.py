"""What a local model makes of one prompt: its tokens, and what it expects next."""

import math
from typing import Any

import torch

from probedeck.engine.backend import Doc, Request
from probedeck.engine.local.encoding import Encoder
from probedeck.engine.local.plain import decoder_start

TOP_TOKENS = 10


def pieces(tokenizer: Any, ids: list[int]) -> list[str]:
    """Each token's text, with the leading space that decoding it alone may drop."""
    texts = [tokenizer.decode([token], clean_up_tokenization_spaces=False) for token in ids]
    marked = (name.startswith("▁") for name in tokenizer.convert_ids_to_tokens(ids))
    return [
        f" {text}" if mark and not text.startswith(" ") else text
        for text, mark in zip(texts, marked, strict=True)
    ]


def tokenization(encoder: Encoder, requests: list[Request]) -> Doc:
    """Facts about a sample of items that the prompt checks need."""
    scored = encoder.encode(requests, scoring=True)
    before = encoder.inputs(
        [each.text if encoder.chat else each.text.rstrip(" ") for each in scored]
    )
    firsts = [[tokens[0] for tokens in each.continuations if tokens] for each in scored]
    choices = encoder.kind != "masked" and requests[0].kind == "choice"
    return {
        "longest_option": max((len(t) for each in scored for t in each.continuations), default=0),
        "spanning": sum(len(e.context) < len(ids) for e, ids in zip(scored, before, strict=True)),
        "sharing_first_token": sum(len(set(own)) < len(own) for own in firsts) if choices else 0,
        "chat_template_unused": bool(encoder.tokenizer.chat_template) and not encoder.chat,
    }


def insight(encoder: Encoder, path: Any, request: Request, limit: int) -> Doc:
    tokenizer, model = encoder.tokenizer, path.model
    (prompt,) = encoder.encode([request], scoring=False)
    special = set(tokenizer.all_special_ids)
    seen: Doc = {
        "text": prompt.text,
        "tokens": [
            {"id": token, "text": text, "special": token in special}
            for token, text in zip(prompt.context, pieces(tokenizer, prompt.context), strict=True)
        ],
        "top": [],
        "options": [],
    }
    with torch.inference_mode():
        if request.options:
            (scored,) = encoder.encode([request], scoring=True)
            seen["options"] = [
                {
                    "option": option,
                    "tokens": pieces(tokenizer, ids),
                    "probability": math.exp(sum(scores)),
                }
                for option, ids, scores in zip(
                    request.options, scored.continuations, path.score([scored])[0], strict=True
                )
            ]
        if encoder.kind == "masked":
            return seen
        inputs = {"input_ids": torch.tensor([prompt.context], device=model.device)}
        if encoder.kind == "seq2seq":
            inputs["decoder_input_ids"] = torch.tensor([decoder_start(model)], device=model.device)
        following = model(**inputs).logits[0, -1, : len(tokenizer)].float().softmax(-1)
        values, ids = following.topk(min(TOP_TOKENS, len(following)))
        (written,) = path.generate([prompt], limit, 0.0)
    seen["top"] = list(zip(pieces(tokenizer, ids.tolist()), values.tolist(), strict=True))
    seen["output"] = tokenizer.decode(written.tokens, skip_special_tokens=True)
    if request.options:
        firsts = list({tokens[0] for tokens in scored.continuations})
        seen["option_mass"] = following[firsts].sum().item()
    return seen
