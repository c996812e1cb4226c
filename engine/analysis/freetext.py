"""Metrics and error analyses for free-text items."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import zip_longest
from statistics import fmean
from typing import Any

from rapidfuzz.distance import Levenshtein

from probedeck.engine.analysis.render.table import Figures
from probedeck.engine.analysis.summary import ratio
from probedeck.engine.core.textmetrics import spaced, unigram_bleu
from probedeck.engine.measures.observations import Observation
from probedeck.engine.runs.results import Row
from probedeck.prompts.corpora.constituency import mistakes
from probedeck.prompts.golds import exact_match, golds_of, same_text

ERROR_KINDS = ("copied", "first-word-copied", "repetition")


class _NoWordNet:
    def synsets(self, word: str) -> list[object]:
        return []


@cache
def _wordnet() -> Any:
    """Without NLTK's server, Debian's wordnet-base and wordnet-sense-index will do. Copy
    /usr/share/wordnet to ~/nltk_data/corpora, and add a file `lexnames` there with 45 lines, from
    `00 lex0 0` to `44 lex44 0`."""
    from nltk.corpus import wordnet

    try:
        wordnet.synsets("sofa")
    except (LookupError, OSError):
        return _NoWordNet()
    return wordnet


def has_wordnet() -> bool:
    return not isinstance(_wordnet(), _NoWordNet)


def note() -> str:
    text = (
        "ED is the edit distance in characters, BLEU is unigram BLEU, and chrF is an F-score of "
        "character n-grams. The copy columns are what a model would score by repeating its input."
    )
    lack = " METEOR ignores synonyms, because WordNet is not installed."
    return text if has_wordnet() else text + lack


@lru_cache(maxsize=65536)
def meteor(output: str, reference: str) -> float:
    from nltk.translate.meteor_score import single_meteor_score

    return 100 * float(single_meteor_score(reference.split(), output.split(), wordnet=_wordnet()))


def _source(row: Row) -> str:
    return str(row.doc.get("details", {}).get("source", row.doc["prompt"]))


def _scores(
    outputs: list[str], golds: list[list[str]], match: str, weights: list[float]
) -> dict[str, float]:
    """Each output is held against its closest gold; BLEU-4 and chrF pool them in their own way."""
    from sacrebleu import BLEU, CHRF

    def mean(measure: Callable[[str, str], float], best: Callable[..., float] = max) -> float:
        pairs = zip(outputs, golds, strict=True)
        return fmean([best(measure(text, gold) for gold in own) for text, own in pairs], weights)

    references = list(zip_longest(*golds))
    split = [[gold and spaced(gold) for gold in each] for each in references]
    unspaced = any(spaced(gold) != gold for own in golds for gold in own)
    bleu4 = BLEU(force=True, tokenize="zh" if unspaced else None)
    return {
        "exact_match": mean(lambda output, gold: same_text(output, gold, match)),
        "edit_distance": mean(Levenshtein.distance, min),
        "bleu": mean(lambda output, gold: unigram_bleu(spaced(output), spaced(gold))),
        "meteor": mean(lambda output, gold: meteor(spaced(output), spaced(gold))),
        "bleu4": bleu4.corpus_score(list(map(spaced, outputs)), split).score,
        "chrf": CHRF().corpus_score(outputs, references).score,
    }


def metrics(seen: Sequence[Observation]) -> Figures | None:
    """Means over every item that has an output. A blank one scores as the empty text."""
    done = [each for each in seen if each.status == "done" and each.doc["gold"] is not None]
    rows, weights = [each.row for each in done if each.row], [each.weight for each in done]
    if not rows:
        return None
    references, match = [golds_of(row.doc) for row in rows], rows[0].match
    return {
        **_scores([row.answer or "" for row in rows], references, match, weights),
        "meteor_wordnet": has_wordnet(),
        "copy_baseline": _scores(list(map(_source, rows)), references, match, weights),
        "errors": error_analysis(rows),
    }


def _words(text: str) -> list[str]:
    return re.findall(r"[\w'-]+", text)


def _starts_differently(row: Row) -> bool:
    return _words(_source(row))[:1] != _words(row.doc["gold"] or "")[:1]


def _is_of_constituents(row: Row) -> bool:
    return "phrases" in row.doc.get("details", {})


def possible_kinds(rows: Sequence[Row]) -> list[str]:
    return [*ERROR_KINDS, *(mistakes.KINDS if rows and _is_of_constituents(rows[0]) else ())]


def error_kinds(row: Row) -> list[str]:
    gold, is_text = row.doc["gold"], not row.doc["options"] and row.doc.get("kind") != "number"
    if gold is None or not is_text or row.verdict != "wrong":
        return []
    output, source = row.answer or "", _source(row)
    made = _words(output)
    surplus = set(Counter(made) - Counter(_words(gold)))
    repeated = {word for word in surplus if made.count(word) > 1}
    found = {
        "copied": exact_match(output, source),
        "first-word-copied": _starts_differently(row) and made[:1] == _words(source)[:1],
        "repetition": bool(repeated),
    }
    if _is_of_constituents(row):
        found |= mistakes.kinds(row.doc, made, surplus, repeated)
    return [kind for kind, present in found.items() if present]


def error_analysis(rows: Sequence[Row]) -> dict[str, float | None]:
    kinds = Counter(kind for row in rows for kind in error_kinds(row))
    shares = {k.replace("-", "_"): ratio(kinds[k], len(rows)) for k in possible_kinds(rows)}
    shares["first_word_copied"] = ratio(
        kinds["first-word-copied"], sum(map(_starts_differently, rows))
    )
    if _is_of_constituents(rows[0]):
        shares |= mistakes.figures([(row.doc, row.answer or "") for row in rows], exact_match)
    return shares
