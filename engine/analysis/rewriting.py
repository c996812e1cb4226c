"""Metrics and error analyses for free-text items, as the constituency study defines them."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from statistics import fmean
from typing import Any

from rapidfuzz.distance import Levenshtein

from probedeck.engine.analysis.tally import ratio
from probedeck.engine.results import Row
from probedeck.engine.textmetrics import exact_match, unigram_bleu
from probedeck.prompts.constituency.grammar import PREPOSITIONS
from probedeck.store.files import Doc

ERROR_KINDS = ("copied", "first-word-copied", "boundary", "repetition", "stray-preposition")


class _NoWordNet:
    def synsets(self, word: str) -> list[object]:
        return []


@cache
def _wordnet() -> Any:
    from nltk.corpus import wordnet

    try:
        wordnet.synsets("sofa")
    except (LookupError, OSError):
        return _NoWordNet()
    return wordnet


def has_wordnet() -> bool:
    return not isinstance(_wordnet(), _NoWordNet)


def note() -> str:
    text = "ED is in characters and BLEU is unigram BLEU. Copy scores the input as the output."
    return text if has_wordnet() else f"{text} METEOR is without WordNet, which is not installed."


@lru_cache(maxsize=65536)
def meteor(output: str, reference: str) -> float:
    from nltk.translate.meteor_score import single_meteor_score

    return 100 * float(single_meteor_score(reference.split(), output.split(), wordnet=_wordnet()))


def _source(row: Row) -> str:
    return str(row.doc.get("details", {}).get("source", row.doc["prompt"]))


def _scores(outputs: list[str], references: list[str]) -> Doc:
    from sacrebleu import BLEU

    measures: dict[str, Callable[[str, str], float]] = {
        "exact_match": exact_match,
        "edit_distance": Levenshtein.distance,
        "bleu": unigram_bleu,
        "meteor": meteor,
    }
    means = {name: fmean(map(measure, outputs, references)) for name, measure in measures.items()}
    return means | {"bleu4": BLEU(force=True).corpus_score(outputs, [references]).score}


def metrics(rows: Sequence[Row]) -> Doc | None:
    """Means over every item that has an output. A blank one scores as the empty text."""
    rows = [row for row in rows if row.verdict != "error"]
    if not rows:
        return None
    references = [row.doc["gold"] for row in rows]
    return {
        **_scores([row.answer or "" for row in rows], references),
        "meteor_wordnet": has_wordnet(),
        "copy_baseline": _scores(list(map(_source, rows)), references),
        "errors": error_analysis(rows),
    }


def _words(text: str) -> list[str]:
    return re.findall(r"[\w'-]+", text)


def _starts_differently(row: Row) -> bool:
    return _words(_source(row))[:1] != _words(row.doc["gold"])[:1]


def error_kinds(row: Row) -> list[str]:
    if row.verdict != "wrong" or row.doc["options"]:
        return []
    output, source = row.answer or "", _source(row)
    made = _words(output)
    surplus = Counter(made) - Counter(_words(row.doc["gold"]))
    spaced = f" {' '.join(made)} "
    phrases = row.doc.get("details", {}).get("phrases", {})
    found = (
        exact_match(output, source),
        _starts_differently(row) and made[:1] == _words(source)[:1],
        any(head in made and f" {phrase} " not in spaced for head, phrase in phrases.items()),
        any(word not in PREPOSITIONS for word in surplus),
        any(word in PREPOSITIONS for word in surplus),
    )
    return [kind for kind, present in zip(ERROR_KINDS, found, strict=True) if present]


def error_analysis(rows: Sequence[Row]) -> Doc:
    kinds = Counter(kind for row in rows for kind in error_kinds(row))
    shares = {kind.replace("-", "_"): ratio(kinds[kind], len(rows)) for kind in ERROR_KINDS}
    shares["first_word_copied"] = ratio(
        kinds["first-word-copied"], sum(map(_starts_differently, rows))
    )
    partitive = [row.verdict == "correct" for row in rows if row.factors.get("pseudopartitive")]
    # Which locative preposition is wanted cannot be read off a with-sentence.
    blind = [
        exact_match(
            *(re.sub(r"\b(onto|into|in|over)\b", "_", t) for t in (r.answer or "", r.doc["gold"]))
        )
        for r in rows
        if r.factors.get("target") == "LOC"
    ]
    return shares | {
        "pseudopartitive_items": len(partitive),
        "pseudopartitive_exact_match": ratio(sum(partitive), len(partitive)),
        "preposition_blind_exact_match": ratio(sum(blind), len(blind)),
    }
