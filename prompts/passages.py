"""A passage is a text whose own tokens are scored. Its words and regions are spans of it."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from math import fsum, isfinite
from typing import Any, NamedTuple

Regions = dict[str, list[int]]
"""For each region, in order, its first character and the one after its last."""
Spans = Sequence[Sequence[int]]
_WORD = re.compile(r"\S+")
_CLINGING = tuple(",.;:!?)]”。，、；：！？）")


def join_regions(context: str, texts: Mapping[str, str]) -> tuple[str, Regions]:
    """The regions after the context, with a space between two. Punctuation gets none before
    it, unless it is written with one."""
    passage, regions = context, {}
    for name, text in texts.items():
        clings, text = text.startswith(_CLINGING), text.strip()
        if text and passage[-1:].strip() and not clings:
            passage += " "
        regions[name] = [len(passage), len(passage) + len(text)]
        passage += text
    return passage, regions


class Part(NamedTuple):
    """A token, word or region, with its surprisal."""

    text: str
    bits: float | None
    tokens: int
    """How many of its tokens have a score."""
    columns: Mapping[str, Any] = {}


def tokens_of(record: Mapping[str, Any], most: int | None = None) -> list[Part]:
    (scored,) = record["surprisals"].values()
    return [Part(text, bits, int(bits is not None)) for text, bits in scored[:most]]


def word_spans(text: str) -> Spans:
    return [word.span() for word in _WORD.finditer(text)]


def words_of(record: Mapping[str, Any]) -> list[Part]:
    """A word has no surprisal if it starts the text and nothing predicts its first token."""
    text = record["prompt"]
    listed = record.get("details", {}).get("words") or [(*span, {}) for span in word_spans(text)]
    found = _bits_within(record, [word[:2] for word in listed])
    return [
        Part(text[start:end], fsum(known) if own and known == own else None, len(known), columns)
        for (start, end, columns), own in zip(listed, found, strict=True)
        for known in [[bits for bits in own if bits is not None]]
    ]


def regions_of(record: Mapping[str, Any]) -> dict[str, Part]:
    """As in SyntaxGym, an empty region counts 0, and so does a token that nothing predicts."""
    regions: Regions = record.get("regions", {})
    found = _bits_within(record, list(regions.values()))
    parts = {}
    for (name, (start, end)), own in zip(regions.items(), found, strict=True):
        known = [bits for bits in own if bits is not None]
        total = fsum(known) if own or start == end else None
        parts[name] = Part(record["prompt"][start:end], total, len(known))
    return parts


def is_scored(record: Mapping[str, Any]) -> bool:
    """Whether a record from outside has all that its words and regions are read from."""
    try:
        parts = [*words_of(record), *regions_of(record).values(), *tokens_of(record)]
        return all(
            isinstance(p.text, str) and isinstance(p.columns, dict) and isfinite(p.bits or 0)
            for p in parts
        )
    except (AttributeError, LookupError, TypeError, ValueError):
        return False


def span_numbers(text: str, offsets: Spans, spans: Spans) -> list[int | None]:
    """A token lies where its first visible character does. White space goes with what follows."""
    ends, numbers = [end for _, end in spans], []
    for start, _ in offsets:
        while text[start : start + 1].isspace():
            start += 1
        index = bisect_right(ends, start)
        numbers.append(index if index < len(spans) and spans[index][0] <= start else None)
    return numbers


def _bits_within(record: Mapping[str, Any], spans: Spans) -> list[list[float | None]]:
    found: list[list[float | None]] = [[] for _ in spans]
    numbers = span_numbers(record["prompt"], record["offsets"], spans)
    for token, number in zip(tokens_of(record), numbers, strict=True):
        if number is not None:
            found[number].append(token.bits)
    return found
