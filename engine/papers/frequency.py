"""Counting *NP VERB NP to V* in a corpus, for the control study's verbs, in constant memory.

There is no parser: closed word classes decide what can be an object and what can follow *to*.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypedDict

from probedeck.engine.extraction.words import word_set
from probedeck.prompts.corpora.constituency.corpus import lemma_of
from probedeck.prompts.corpora.sentences import stream_sentences
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study

LONGEST_OBJECT = 7
_TOKEN = re.compile(r"[\w'’-]+(?:\.\w+)*|\S")


_DETERMINERS = word_set(
    "the a an this that these those my your his its our their some any no every each another"
)
_PRONOUNS = word_set(
    "me you him her it us them myself yourself himself herself itself ourselves themselves"
)
_PREPOSITIONS = word_set(
    "of by for about in on at from with into onto over under up down out off back away forward "
    "through around as than after before between against toward towards without"
)
_CLAUSE_WORDS = word_set(
    "i he she we they is are was were be been am has have had do does did will would can could "
    "should must may might how what where when why who whom which whether if because but so not "
    "never 's 're 'm 'll 'd want wants wanted need needs needed going"
)
_NEVER_VERBS = (_DETERMINERS | _PRONOUNS | _PREPOSITIONS | _CLAUSE_WORDS) - word_set(
    "be have do want need back forward"
) | word_set(
    "all one two three both many more most much other new such tears death school bed town "
    "prison jail court church college dinner lunch everyone anyone someone people zero"
)
_VERBS_THAT_LOOK_INFLECTED = word_set(
    "bring sing ring swing cling spring feed proceed succeed exceed need speed shed"
)


class Counts(TypedDict):
    sentences: int
    object: int
    subject: int
    by_verb: dict[str, int]
    examples: list[dict[str, str]]


def _inflections(past: str) -> set[str]:
    lemma = lemma_of(past)
    third = lemma + ("es" if lemma.endswith(("s", "sh", "ch")) else "s")
    return {past, lemma, third, lemma.removesuffix("e") + "ing"}


def _verb_classes() -> dict[str, str]:
    cells = load_study("control").select(Selection(where={"construction": ["object", "subject"]}))
    return dict(sorted({str(c["verb"]): str(c["construction"]) for c in cells.values()}.items()))


def count_control(
    paths: Iterable[Path],
    limit: int | None = None,
    examples: int = 2,
    on_progress: Callable[[int], None] = lambda _: None,
    encoding: str | None = None,
) -> Counts:
    """`examples` is per verb. `on_progress` gets the bytes read from the files so far."""
    classes = _verb_classes()
    forms = {form: verb for verb in classes for form in _inflections(verb.split()[0])}
    mentions = re.compile(rf"\b(?:{'|'.join(forms)})\b", re.I)
    by_verb = dict.fromkeys(classes, 0)
    counts = Counts(sentences=0, object=0, subject=0, by_verb=by_verb, examples=[])
    for sentence in islice(stream_sentences(paths, on_progress, encoding), limit):
        counts["sentences"] += 1
        for verb in _matches(sentence, forms) if mentions.search(sentence) else ():
            by_verb[verb] += 1
            counts["object" if classes[verb] == "object" else "subject"] += 1
            if by_verb[verb] <= examples:
                counts["examples"].append({"verb": verb, "sentence": sentence[:400]})
    return counts


def _matches(sentence: str, forms: dict[str, str]) -> Iterator[str]:
    tokens = _TOKEN.findall(sentence)
    words = [token.lower() for token in tokens]
    for index, word in enumerate(words):
        if word not in forms or index == 0:
            continue
        particle = forms[word].split()[1:]
        start = index + 1 + len(particle)
        before = words[index - 1]
        is_noun = before in _DETERMINERS - {"this", "that"} or (before, word) == ("in", "order")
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
