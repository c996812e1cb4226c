"""The study's training and evaluation sets."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

from probedeck.errors import InputError
from probedeck.prompts.corpora.constituency.corpus import LEXICON_CAVEAT, Corpus, read_corpus
from probedeck.prompts.corpora.constituency.grammar import (
    BASE,
    COMPLEX,
    FAMILY,
    FRAMES,
    OTHER_FRAME,
    Event,
    Rewrite,
    head_of,
)
from probedeck.prompts.item import Factors
from probedeck.prompts.selection import grouped, in_turn, shuffled
from probedeck.prompts.tables.dataset import Data

EVALUATION_SPLITS = ("validation", "novel-words", "observed-words", "first-word")
SPLITS = ("train", *EVALUATION_SPLITS)
OBSERVED_WORDS_PAIRS = 30
_FACTORS = ["split", "target", "family", "test", "role", "verb", "pair", "pseudopartitive"]


@dataclass(frozen=True)
class Condition:
    target: str | None = None
    """None is all four, which only observed inputs allow."""
    inputs: str = "novel"
    head_words: bool = False

    def __post_init__(self) -> None:
        if self.target not in (None, *FRAMES) or self.inputs not in ("novel", "observed"):
            raise InputError("The target is DO, PO, LOC or IN, and inputs are novel or observed.")
        if self.target is None and self.inputs == "novel":
            raise InputError(
                "With novel inputs, one frame is kept out of training. Name it with --target. The "
                "frames are DO, PO, LOC and IN."
            )

    @property
    def targets(self) -> list[str]:
        return [self.target] if self.target else list(FRAMES)


def examples(
    corpus: Corpus, condition: Condition, split: str, wording: str = "plain"
) -> list[dict[str, Any]]:
    """Inputs and targets as the model meets them."""
    if split == "train":
        tasks = list(_training(corpus["train"], condition))
    else:
        tasks = [task for t in condition.targets for task in _evaluation(corpus, split, t)]
    rows = []
    for pair, plain in tasks:
        rewrite = replace(plain, wording=wording)
        shown = rewrite.heads_only() if condition.head_words else rewrite
        factors = _factors(split, pair, rewrite)
        rows.append({"input": shown.input, "target": shown.target, "factors": factors})
    return rows


def read_rows(path: Path | None, wording: str = "plain") -> Data:
    """Every evaluation item, as the rows of the built-in study."""
    corpus = read_corpus(path)
    rows = {}
    for split, target in product(EVALUATION_SPLITS, FRAMES):
        for pair, plain in _evaluation(corpus, split, target):
            rewrite = replace(plain, wording=wording)
            rows[f"{split}|{pair}|{rewrite.new_form}|{rewrite.input}"] = {
                **_factors(split, pair, rewrite),
                "source": rewrite.source,
                "input": rewrite.input,
                "head_input": rewrite.heads_only().input,
                "reference": rewrite.target,
                "phrases": rewrite.phrases,
                "details": {"source": rewrite.source, "phrases": rewrite.phrases},
            }
    return Data(rows, _FACTORS, None if path else LEXICON_CAVEAT)


def _factors(split: str, pair: int, rewrite: Rewrite) -> Factors:
    partitive = any(re.match(r"an? \w+ of \w", text) for text in rewrite.phrases.values())
    event, form = rewrite.event, rewrite.new_form
    values = (split, rewrite.new_frame, event.family, *form, event.verb, pair, partitive)
    return dict(zip(_FACTORS, values, strict=True))


def _training(events: list[Event], condition: Condition) -> Iterator[tuple[int, Rewrite]]:
    for pair, event in enumerate(events, 1):
        for frame, form in product(event.frames, COMPLEX):
            yield pair, Rewrite(event, frame, BASE, frame, form)
        for frame, form in product(event.frames, (BASE, *COMPLEX)):
            # Novel inputs: into the target only from a base sentence, out of it only from the rest.
            if condition.inputs == "observed" or (
                condition.target in event.frames and (frame == condition.target) == (form == BASE)
            ):
                yield pair, Rewrite(event, OTHER_FRAME[frame], form, frame, form)


def _evaluation(corpus: Corpus, split: str, target: str) -> Iterator[tuple[int, Rewrite]]:
    part = {"validation": "dev", "observed-words": "train"}.get(split, "test")
    events = [event for event in corpus[part] if event.family == FAMILY[target]]
    if split == "observed-words":
        events = list(islice(_recombined(events), OBSERVED_WORDS_PAIRS))
    for (pair, event), form in product(enumerate(events, 1), COMPLEX):
        if split != "first-word":
            yield pair, Rewrite(event, OTHER_FRAME[target], form, target, form)
            continue
        rewrite = Rewrite(event, target, BASE, target, form)
        if rewrite.source.split()[0] != rewrite.target.split()[0]:
            yield pair, rewrite


def _recombined(events: list[Event]) -> Iterator[Event]:
    """Training verbs, in turn, with two objects that each has not had.

    Theme, preposition and goal come together from one other training sentence, preferably of a
    verb that shares objects with this one, which keeps most results plausible.
    """

    def objects(event: Event) -> set[tuple[str, str]]:
        return {("theme", head_of(event.theme)), ("goal", head_of(event.goal))}

    by_verb = grouped(shuffled(events, 0), lambda event: event.verb)
    had = {verb: set().union(*map(objects, own)) for verb, own in by_verb.items()}

    def recombine(verb: str, seed: int) -> Iterator[Event]:
        own, themes, pairs = cycle(by_verb[verb]), set(), set()
        prepositions = {event.preposition for event in by_verb[verb]}
        donors = sorted(shuffled(events, seed), key=lambda e: -len(had[e.verb] & had[verb]))
        for theme_may_recur, donor in product((False, True), donors):
            theme, pair = head_of(donor.theme), frozenset(objects(donor))
            fits = donor.preposition in prepositions and not pair & had[verb]
            if fits and pair not in pairs and (theme_may_recur or theme not in themes):
                themes.add(theme)
                pairs.add(pair)
                yield replace(
                    next(own), theme=donor.theme, preposition=donor.preposition, goal=donor.goal
                )

    return in_turn(recombine(verb, seed) for seed, verb in enumerate(by_verb))
