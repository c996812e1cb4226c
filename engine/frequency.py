"""Counting *NP VERB NP to V* in a corpus, for the control study's verbs, in constant memory.

There is no parser: closed word classes decide what can be an object and what can follow *to*.
"""

import gzip
import io
import json
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import orjson

from probedeck.errors import InputError
from probedeck.prompts.constituency.corpus import lemma_of
from probedeck.prompts.selection import Selection
from probedeck.prompts.studyfile import load_study
from probedeck.prompts.textfile import is_text, stream_encoding
from probedeck.store.files import Doc

LONGEST_LINE = 1 << 24
LONGEST_OBJECT = 7
_LONGEST_SENTENCE = 2000
"""Characters. A longer one is not joined to its continuation, so that memory stays constant."""
_WIDEST_WRAP = 132
_JSON_START = re.compile(r"(?:.*\n){0,3}[ \t\[]*+\{\s*+[\"']")
"""Also in a list or under a comment, where it must be refused and not counted as prose."""
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!Mr\.)(?<!Ms\.)(?<!Dr\.)(?<!Mrs\.)[\"”']?\s+(?=[\"“']?[A-Z])|\n"
)
_TOKEN = re.compile(r"[\w'’-]+(?:\.\w+)*|\S")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_DETERMINERS = _words(
    "the a an this that these those my your his its our their some any no every each another"
)
_PRONOUNS = _words(
    "me you him her it us them myself yourself himself herself itself ourselves themselves"
)
_PREPOSITIONS = _words(
    "of by for about in on at from with into onto over under up down out off back away forward "
    "through around as than after before between against toward towards without"
)
_CLAUSE_WORDS = _words(
    "i he she we they is are was were be been am has have had do does did will would can could "
    "should must may might how what where when why who whom which whether if because but so not "
    "never 's 're 'm 'll 'd want wants wanted need needs needed going"
)
_NEVER_VERBS = (_DETERMINERS | _PRONOUNS | _PREPOSITIONS | _CLAUSE_WORDS) - _words(
    "be have do want need back forward"
) | _words(
    "all one two three both many more most much other new such tears death school bed town "
    "prison jail court church college dinner lunch everyone anyone someone people zero"
)
_VERBS_THAT_LOOK_INFLECTED = _words(
    "bring sing ring swing cling spring feed proceed succeed exceed need speed shed"
)


@dataclass
class Counts:
    by_verb: Counter[str]
    classes: dict[str, str]
    sentences: int = 0
    examples: list[Doc] = field(default_factory=list)

    def to_doc(self) -> Doc:
        totals = {
            name: sum(n for verb, n in self.by_verb.items() if self.classes[verb] == name)
            for name in ("object", "subject")
        }
        return {
            "sentences": self.sentences,
            **totals,
            "by_verb": dict(self.by_verb),
            "examples": self.examples,
        }


def _inflections(past: str) -> set[str]:
    lemma = lemma_of(past)
    third = lemma + ("es" if lemma.endswith(("s", "sh", "ch")) else "s")
    return {past, lemma, third, lemma.removesuffix("e") + "ing"}


@cache
def _verb_classes() -> dict[str, str]:
    cells = load_study("control").select(Selection(where={"construction": ["object", "subject"]}))
    return dict(sorted({str(c["verb"]): str(c["construction"]) for c in cells.values()}.items()))


def count_control(
    paths: Iterable[Path],
    limit: int | None = None,
    examples: int = 2,
    on_progress: Callable[[int], None] = lambda _: None,
) -> Counts:
    """`examples` is per verb. `on_progress` gets the bytes read from the files so far."""
    classes = _verb_classes()
    forms = {form: verb for verb in classes for form in _inflections(verb.split()[0])}
    mentions = re.compile(rf"\b(?:{'|'.join(forms)})\b", re.I)
    counts = Counts(Counter(dict.fromkeys(classes, 0)), classes)
    for sentence in _sentences(paths, on_progress):
        if counts.sentences == limit:
            break
        counts.sentences += 1
        for verb in _matches(sentence, forms) if mentions.search(sentence) else ():
            counts.by_verb[verb] += 1
            if counts.by_verb[verb] <= examples:
                counts.examples.append({"verb": verb, "sentence": sentence[:400]})
    return counts


def _matches(sentence: str, forms: dict[str, str]) -> Iterator[str]:
    tokens = _TOKEN.findall(sentence)
    words = [token.lower() for token in tokens]
    for index, word in enumerate(words):
        if word not in forms or index == 0:
            continue
        particle = forms[word].split()[1:]
        start = index + 1 + len(particle)
        is_noun = words[index - 1] in (_DETERMINERS - {"this", "that"}) or words[
            index - 1 : index + 1
        ] == ["in", "order"]
        window = words[start : start + LONGEST_OBJECT + 2]
        if is_noun or words[index + 1 : start] != particle or "to" not in window:
            continue
        to = start + window.index("to")
        if _is_object(words[start:to]) and _starts_with_verb(tokens[to + 1 : to + 3]):
            yield forms[word]


def _is_object(words: list[str]) -> bool:
    while words and (words[-1] in ("not", "never") or words[-1].endswith("ly")) and len(words) > 1:
        words = words[:-1]
    if not words or words[0] in _PREPOSITIONS | {"that", "and", "or"}:
        return False
    if words[0] in _PRONOUNS - {"her"}:
        return words[1:] in ([], ["all"], ["both"], ["again"]) or words[1] in ("and", "or")
    adverb = len(words) == 1 and words[0].endswith("ly") and words[0] != "family"
    return not adverb and all(
        word[0].isalnum() and word not in _CLAUSE_WORDS and word not in _PRONOUNS - {"her"}
        for word in words
        if word != "'s"
    )


def _starts_with_verb(tokens: list[str]) -> bool:
    if len(tokens) > 1 and tokens[0] in ("not", "never"):
        tokens = tokens[1:]
    word = tokens[0] if tokens else ""
    if not word.islower() or not word[0].isalpha() or word in _NEVER_VERBS:
        return False
    inflected = re.search(r"(ing|ed|[^su]s|tion|ness|ity)$", word) and word != "mention"
    return word in _VERBS_THAT_LOOK_INFLECTED or not inflected


def _sentences(paths: Iterable[Path], on_progress: Callable[[int], None]) -> Iterator[str]:
    done = 0
    for path in paths:
        try:
            with path.open("rb") as raw:
                packed = raw.peek(2).startswith(b"\x1f\x8b")
                data = io.BufferedReader(gzip.GzipFile(fileobj=raw)) if packed else raw
                sentences = filter(None, map(str.strip, _read_sentences(path, data)))
                number = 0
                for number, sentence in enumerate(sentences, 1):
                    yield sentence
                    if number % 5000 == 0 and raw.seekable():
                        on_progress(done + raw.tell())
            if not number:
                raise InputError(f"{path} has no text. Check that it is the right file.")
            done += path.stat().st_size
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or "the gzip data is damaged or incomplete"
            raise InputError(f"Cannot read {path}: {reason}. Check the file.") from None


def _read_sentences(path: Path, data: "io.BufferedReader[Any]") -> Iterator[str]:
    start = data.peek(400)[:400]
    if not is_text(start):
        raise InputError(
            f"{path} is not plain text, JSON Lines or a gzip of either. Unpack it, or save it as "
            "plain text (UTF-8)."
        )
    encoding = stream_encoding(start)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    file = io.TextIOWrapper(data, encoding, errors)
    lines = iter(lambda: file.readline(LONGEST_LINE), "")
    is_json = _JSON_START.match(start.decode(encoding, "replace"))
    unfinished = ""
    for number, line in enumerate(lines, 1):
        cut = len(line) == LONGEST_LINE and not line.endswith("\n")
        line = _mended(line)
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


def _mended(line: str) -> str:
    """One spelling of each accent, since a stray byte or a combining mark would split a word."""
    if line.isascii():
        return line
    line = _STRAY_BYTE.sub(
        lambda stray: stray[0].encode(errors="surrogateescape").decode("cp1252", "replace"), line
    )
    return unicodedata.normalize("NFC", line.lstrip("\ufeff"))


def _json_text(path: Path, number: int, line: str) -> str:
    try:
        try:
            text = orjson.loads(line)["text"]
        except orjson.JSONDecodeError:
            # Python also writes NaN, and half of an emoji where a page was cut through one.
            text = json.loads(line)["text"].encode(errors="replace").decode()
        return unicodedata.normalize("NFC", text)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f'{path}, line {number}: expected JSON with a "text" field, as in C4. Save one whole '
            "object a line, and nothing else."
        ) from None
