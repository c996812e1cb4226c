"""The cue words of `cues.toml` and of a study, as regular expressions."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import groupby, product
from pathlib import Path

from probedeck.prompts.study.rules import CUE_KINDS

_SPELLINGS = {" ": r"[\s_]+", "'": "['’]", "*": r"\w*"}
# Letters of the scripts that put spaces between words, and so have word boundaries.
_SPACED = r"[A-Za-zÀ-ÖØ-öø-ʯ\u0370-\u05ff\u0620-\u064a\u0900-\u0963\u1e00-\u1fff]"
_EDGE = rf"(?!(?<={_SPACED}){_SPACED})"
START = r"(?-i:(?![ \d,.]|(?<=[A-Za-z])[a-z]))"
"""For the head of a pattern that is searched for: rules out most places at little cost."""


@cache
def _built_in() -> dict[str, list[str]]:
    return tomllib.loads(Path(__file__).with_name("cues.toml").read_text(encoding="utf-8"))


class Cues:
    """`cues(r"<answer>\\s*<link>")` is that pattern with each <kind> standing for its words."""

    def __init__(self, extra: Mapping[str, Sequence[str]]) -> None:
        self._extra = extra
        self._compiled: dict[str, re.Pattern[str]] = {}
        self._any_of = cache(lambda kind: f"(?-i:{_EDGE}{_trie(self._phrases(kind))}{_EDGE})")
        self._stems: dict[tuple[tuple[str, ...], bool], list[str]] = {}

    def __call__(self, pattern: str) -> re.Pattern[str]:
        if pattern not in self._compiled:
            whole = re.sub(rf"<({'|'.join(CUE_KINDS)})>", lambda m: self._any_of(m[1]), pattern)
            self._compiled[pattern] = re.compile(whole, re.I)
        return self._compiled[pattern]

    def may_hold(self, text: str, *kinds: str) -> bool:
        """A test that costs a tenth of a search, and spares most patterns from being compiled."""
        key = kinds, text.isascii()
        if key not in self._stems:
            phrases = [phrase for kind in kinds for phrase in self._phrases(kind)]
            usable = [phrase for phrase in phrases if phrase.isascii() or not text.isascii()]
            stems = {max(re.split("[ '*]", phrase), key=len) for phrase in usable}
            self._stems[key] = [s for s in stems if not any(o in s for o in stems - {s})]
        return any(map(text.replace("İ", "i").lower().__contains__, self._stems[key]))

    def _phrases(self, kind: str) -> set[str]:
        entries = [*_built_in()[kind], *self._extra.get(kind, ())]
        if kind == "choice":  # A study's own answer phrase may well include its link.
            entries += self._extra.get("answer", ())
        return {
            " ".join(words).replace("’", "'").replace("İ", "i").lower()
            for entry in entries
            for words in product(*(word.split("|") for word in entry.split()))
        } - {""}


def _either_case(letter: str) -> str:
    """Spelled out, because `re` passes over a branch at a glance only if it heeds case."""
    capital = {"i": "Iİ"}.get(letter) or letter.upper()[: len(letter.upper()) == 1]
    return f"[{letter}{capital}]" if capital not in ("", letter) else re.escape(letter)


def _trie(phrases: Iterable[str], last: str = "") -> str:
    """Alternatives that share their beginnings, so that a long list costs no more than a short."""
    branches = []
    for first, group in groupby(sorted(phrases, reverse=True), key=lambda phrase: phrase[:1]):
        if first:
            rest = _trie([phrase[1:] for phrase in group], first)
            wild = first != "*" or last.isalpha()
            branches.append(((wild and _SPELLINGS.get(first)) or _either_case(first)) + rest)
        else:
            branches.append("")
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"


BUILT_IN = Cues({})
"""Shared, so that each pattern is compiled once."""
