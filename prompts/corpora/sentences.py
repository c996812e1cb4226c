"""The sentences of a corpus of any size, in plain text or JSON Lines, in constant memory."""

import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from probedeck.errors import InputError, warn_user
from probedeck.prompts.files.limits import MIB
from probedeck.prompts.files.text import encoding_of, unpacked, unpacking

LONGEST_LINE = 1 << 24
_LONGEST_SENTENCE = 2000
"""Characters. A longer one is not joined to its continuation, so that memory stays constant."""
_WIDEST_WRAP = 132
_JSON_START = re.compile(r"(?:.*\n){0,3}[ \t\[]*+\{\s*+[\"']")
"""Also in a list or under a comment, where it must be refused and not counted as prose."""
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!Mr\.)(?<!Ms\.)(?<!Dr\.)(?<!Mrs\.)[\"”']?\s+(?=[\"“']?[A-Z])|\n"
)


def stream_sentences(
    paths: Iterable[Path], on_progress: Callable[[int], None], encoding: str | None = None
) -> Iterator[str]:
    done = 0
    for path in paths:
        with unpacking(path), path.open("rb") as raw:
            data = io.BufferedReader(unpacked(raw), MIB)  # type: ignore[type-var]
            sentences, number = filter(None, map(str.strip, _sentences(path, data, encoding))), 0
            for number, sentence in enumerate(sentences, 1):
                yield sentence
                if number % 5000 == 0 and raw.seekable():
                    on_progress(done + raw.tell())
        if not number:
            raise InputError(f"{path} has no text. Check that it is the right file.")
        done += path.stat().st_size


def _sentences(path: Path, data: "io.BufferedReader[Any]", stated: str | None) -> Iterator[str]:
    if ".conllu" in path.suffixes:
        raise InputError(f"{path} has one word a line. Save its sentences as plain text first.")
    # Only the start is judged, and one in ASCII may go on in UTF-8.
    encoding = encoding_of(path, data.peek(), stated, warn_user).replace("ascii", "utf-8")
    start = data.peek().decode(encoding, "replace")
    file = io.TextIOWrapper(data, encoding, "replace")
    lines = iter(lambda: file.readline(LONGEST_LINE), "")
    is_json = _JSON_START.match(start[:400].lstrip("\ufeff"))
    unfinished = ""
    for number, line in enumerate(lines, 1):
        cut = len(line) == LONGEST_LINE and not line.endswith("\n")
        # One spelling of each accent, since a combining mark would split a word.
        line = unicodedata.normalize("NFC", line.lstrip("\ufeff"))
        if (is_json and line.strip()) or line.startswith('{"text"'):
            if cut:
                raise InputError(
                    f"{path}, line {number}: longer than the limit of {LONGEST_LINE:,} "
                    "characters. Save one document a line."
                )
            yield from _SENTENCE_END.split(_json_text(path, number, line))
            continue
        if unfinished.endswith("\n"):
            # A wrapped sentence, as in books and mail, begins in capitals and goes on without.
            if unfinished.lstrip(" \t\"“'")[:1].isupper() and line.lstrip()[:1].islower():
                unfinished, line = unfinished.rstrip() + " ", line.lstrip()
            else:
                yield unfinished
                unfinished = ""
        *whole, unfinished = _SENTENCE_END.split(unfinished + line.removesuffix("\n"))
        yield from whole
        ended = len(line) > _WIDEST_WRAP or unfinished.rstrip().endswith((".", "!", "?"))
        if len(unfinished) > _LONGEST_SENTENCE or (ended and not cut):
            yield unfinished
            unfinished = ""
        elif not cut:
            unfinished += "\n"
    yield unfinished


def _json_text(path: Path, number: int, line: str) -> str:
    try:
        # Half of an emoji is left where a page was cut through one.
        text = json.loads(line)["text"].encode(errors="replace").decode()
        return unicodedata.normalize("NFC", text)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f'{path}, line {number}: expected JSON with a "text" field, as in C4. Save one whole '
            "object a line, and nothing else."
        ) from None
