"""Splitting text into words in any script, and finding the options among them."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTERS = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]++"
# Tags and LaTeX commands are decoration. Hyphens, apostrophes and decimal points stay inside a
# word, so that neither Mary-Jane, Mary's nor 3.5 holds the option Mary or 3.
_TOKEN = regex.compile(
    rf"(?P<markup></?[\w|]{{1,24}}>|\\[a-z]+)"
    rf"|(?P<word>(?:(?<!\w)[-−–](?=\d))?{_LETTERS}(?:(?:['’-]|(?<=\d)[.,](?=\d)){_LETTERS})*+"
    rf"|(?=[{_UNSPACED}])\X)|\S",
    regex.V1,
)
# The same for ASCII text, at a third of the cost.
_ASCII_TOKEN = re.compile(
    r"(?P<word>(?:(?<!\w)-(?=\d))?[A-Za-z\d]++(?:(?:['-]|(?<=\d)[.,](?=\d))[A-Za-z\d]++)*+)"
    r"|(?P<markup></?[\w|]{1,24}>|\\[a-z]+)|\S"
)


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


ARTICLES = word_set("the a an")
FUNCTION_WORDS = word_set(
    "who what which whom whose where when why how is was are were be the a an of to in on or "
    "and do does did by with for it that this question either has have had will would"
)
_ALSO_FOREIGN = word_set("a an is was of to in on or do be by for had will")
ENGLISH = (FUNCTION_WORDS - _ALSO_FOREIGN) | word_set("answer total there many much she because")
"""Common words that other languages do not have too."""
LONGEST_NAME = 4
_OF_A_CLAUSE = word_set(
    "i i'm i'll we you let let's is are was has question sure okay certainly hmm step"
)
# Options that are also everyday words count only where they stand alone.
_EVERYDAY = word_set(
    "yes no true false none both neither one a an the i it is are was were has have do does that "
    "which who and or"
)
_AFTER_STANDALONE = word_set("and nor because since as is but")
_AFTER_YES_OR_NO = word_set("it he she they the this there i we you")


class Token(NamedTuple):
    text: str
    start: int
    end: int
    is_word: bool


class Mention(NamedTuple):
    option: str
    first: int
    last: int
    """Indexes of its first token and of the one after its last."""


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'").replace("−", "-")


def tokenize(text: str, offset: int = 0) -> list[Token]:
    found = (_ASCII_TOKEN if text.isascii() else _TOKEN).finditer(text)
    return [
        Token(fold(m[0]), offset + m.start(), offset + m.end(), kind == "word")
        for m in found
        if (kind := m.lastgroup) != "markup"
    ]


def words_of(text: str) -> list[str]:
    found = (_ASCII_TOKEN if text.isascii() else _TOKEN).finditer(text)
    return [fold(match[0]) for match in found if match.lastgroup == "word"]


def end_of_line(text: str, start: int, end: int) -> int:
    return found if (found := text.find("\n", start, end)) >= 0 else end


def is_a_name(text: str) -> bool:
    """Whether it is a few words that stand for something, and no sentence, heading or preamble."""
    words = words_of(text)
    introduces = text.startswith("#") or text.rstrip("* ").endswith((*":：!！?？…,", "..."))
    return 0 < len(words) <= LONGEST_NAME and not introduces and _OF_A_CLAUSE.isdisjoint(words)


class OptionFinder:
    def __init__(self, names: Sequence[tuple[str, Sequence[str]]], by_name: bool = True) -> None:
        """Each option with its aliases. Without `by_name`, only those are looked for."""
        self.forms: dict[tuple[str, ...], str] = {}
        self.cased: dict[tuple[str, ...], list[str]] = {}
        """Options that differ in letter case alone, which only an exact match tells apart."""
        for option in dict(names) if by_name else ():
            form = _form(option)
            if form in self.forms:
                self.cased.setdefault(form, [self.forms[form]]).append(option)
            self.forms[form] = option
        extras: dict[tuple[str, ...], set[str]] = {}
        for option, aliases in names:
            for form in map(_form, (option, *aliases) if by_name else aliases):
                for variant in _variants(form):
                    extras.setdefault(variant, set()).add(option)
        for form, owners in extras.items():
            if len(owners) == 1:
                self.forms.setdefault(form, *owners)
        self._starting: dict[str, list[tuple[str, ...]]] = {}
        for form in sorted(filter(None, self.forms), key=len, reverse=True):
            self._starting.setdefault(form[0], []).append(form)
        self.words = {word for form in self.forms for word in form}
        self.longest = max(map(len, self.forms), default=0)

    def may_be_in(self, text: str) -> bool:
        """A quick test, which spares most sentences of a long reply from being split."""
        folded = fold(text)
        return any(first in folded for first in self._starting)

    def find(self, text: str, tokens: Sequence[Token]) -> list[Mention]:
        """Mentions from left to right. The longest wins: Ann Marie before Ann."""
        mentions: list[Mention] = []
        for index, token in enumerate(tokens):
            if mentions and index < mentions[-1].last:
                continue
            for form in self._starting.get(token.text, ()):
                last = index + len(form)
                if tuple([each.text for each in tokens[index:last]]) != form:
                    continue
                option = self.forms[form]
                if form in self.cased:
                    option = text[token.start : tokens[last - 1].end]
                    if option not in self.cased[form]:
                        continue
                if len(form) > 1 or _stands_alone(tokens, index):
                    mentions.append(Mention(option, index, last))
                    break
        return mentions


def _form(name: str) -> tuple[str, ...]:
    return tuple(token.text for token in tokenize(name))


def _variants(form: tuple[str, ...]) -> list[tuple[str, ...]]:
    """A name with and without its article, its full stop and the dollars of LaTeX."""
    variants = [form]
    if len(form) > 2 and form[0] == form[-1] == "$":
        variants.append(form[1:-1])
    if len(form) > 1 and form[-1] in ".!?。":
        variants.append(form[:-1])
    if len(form) == 2 and form[0].endswith("ly"):  # "agree strongly", "**strongly** agree"
        variants += [form[::-1], (form[0], "*", "*", form[1])]
    return variants + [each[1:] for each in variants if len(each) > 1 and each[0] in ARTICLES]


def _stands_alone(tokens: Sequence[Token], index: int) -> bool:
    word = tokens[index].text
    scale = [token.text for token in tokens[max(0, index - 3) : index]]
    if word.isdecimal() and (scale[-2:] == ["out", "of"] or scale[1:][-1:] == ["/"]):
        return False  # The 5 of "4 out of 5".
    if word not in _EVERYDAY or index + 1 == len(tokens):
        return True
    if not (after := tokens[index + 1]).is_word:
        # A mark that opens the next word, as in: is "are".
        opens = index + 2 < len(tokens) and tokens[index + 2].start == after.end
        return not (after.text in "*_\"“'`" and after.start > tokens[index].end and opens)
    if after.text == "or":  # Not in "a yes or no question".
        return index + 3 >= len(tokens) or tokens[index + 3].text not in ("answer", "question")
    opens_a_reply = word in ("yes", "no") and index == 0 and after.text in _AFTER_YES_OR_NO
    return after.text in _AFTER_STANDALONE or opens_a_reply


finder_for = lru_cache(maxsize=4096)(OptionFinder)
