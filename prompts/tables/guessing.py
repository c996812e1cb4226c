"""What a new study takes a table's columns for, beyond their roles. Here a guess can be seen and
mended, which in an import or a finetune it could not."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from math import isqrt
from operator import contains, eq

from probedeck.errors import InputError
from probedeck.prompts.golds import has_words
from probedeck.prompts.tables.answerkey import AnswerKey
from probedeck.prompts.tables.roles import MOST, TEXTS, Columns, Roles, is_an_id
from probedeck.prompts.values.cells import meaning
from probedeck.prompts.values.headings import plain_name

_RIGHT = re.compile(r"(?:^|_)(?:gold|correct|expected|truth|answer(?=$|_text|_key))(?:_|$)")
"""An `answer_type` or an `answer_length` is only about the answer."""
_WRONG = re.compile(r"(?:^|_)(?:distract[eo]r|foil|(?:wrong|incorrect)_answer)_?\d*$")
_PAIR = ({"good", "grammatical", "acceptable"}, {"bad", "ungrammatical", "unacceptable"})
_BLANK = re.compile(r"_+|\[MASK]|<mask>", re.I)
_NUMBERING = re.compile(r"[_.-]?(?:id|no\.?|nr|num|number|idx|index|#)$")
_STIMULI = ("item", "stimulus", "stim", "story", "scenario", "vignette", "passage")
_SETS = ("set", "itemset", "pair", "family", "frame", "context", "sentence", "text")
_SESSIONS = ("subject", "subj", "participant", "list", "block", "trial", "order")
_REMARKS = ("notes", "comments", "remarks")
_UPKEEP = re.compile(
    r"(?:^|_)(?:author|writer|annotator|coder|reviewer|initial|by|checked|note|comment|remark)"
    r"s?\??$"
)
"""Columns about the making of the table. An `author_gender` may well be a factor."""
FEWEST_ITEMS = 3


def _stem(name: str) -> str:
    """What a column counts: `story` for `story_#`, `storyid` and `main_story_no`."""
    return _NUMBERING.sub("", name).rpartition("_")[2]


class Guesses(Columns):
    def likely_gold(self) -> str | None:
        """By its name, or else by the options that hold it."""
        named = (n for n in self.names if _RIGHT.search(n) and not is_an_id(n))
        held = (n for n in self.names[::-1] if self._holding(n, self.names))
        return next(chain(self.golds([], False), named, held), None)

    def minimal_pair(self) -> list[str] | None:
        """The columns of the good and the bad sentence."""
        words = {n: plain_name(n).split("_") for n in self.names if self._is_phrase(n)}
        found = [[name for name in words if marks & {*words[name]}] for marks in _PAIR]
        return [names[0] for names in found] if all(found) else None

    def beside_distractors(self, gold: str | None) -> list[str] | None:
        """The options of a table that keeps the right one in a column, and the wrong in others."""
        wrong = sorted(n for n in self.names if _WRONG.search(n) and self._is_flat(n))
        if not gold or not wrong or self._is_number(gold) != all(map(self._is_number, wrong)):
            return None
        is_apart = all(len(set(self.texts(n))) > 2 and not self._share(eq, gold, n) for n in wrong)
        return [gold, *wrong] if is_apart else None

    def stimulus(self, roles: Roles) -> list[str]:
        """What a first prompt shows. Beside a question, a word that the text has, or that often
        is the gold, could only give the answer away."""
        gold = roles.key.gold
        texts = [name for name in roles.prompt if name in TEXTS or self._is_prose(name)]
        asks = "question" in texts or any(map(self._asks, texts))

        def tells(name: str) -> bool:
            is_gold = bool(gold) and self._share(eq, gold or "", name) > (0.25 if texts else MOST)
            return is_gold or (asks and self._is_in(texts, name) and not is_asked_about(name))

        def is_asked_about(name: str) -> bool:
            """As in "Is the word a verb?", which says nothing without it."""
            questions = (set(self.folded(each)) for each in texts)
            return any(len(q) == 1 and name in re.findall(r"\w+", min(q)) for q in questions)

        shown = [name for name in roles.prompt if name in texts or not tells(name)]
        shown = [name for name in shown if not (gold and self._solves(name, shown, roles.key))]
        shown = [name for name in shown if not self._numbers_rows(name)]
        own = [name for name in shown if name not in _REMARKS] or shown
        return sorted(own, key=lambda name: name != "instruction" and self._asks(name))

    def _solves(self, name: str, shown: Sequence[str], key: AnswerKey) -> bool:
        """Whether it is a cloze's whole sentence, or holds the gold and comes after both that and
        the question, as a remark does. The story that a question is about comes earlier."""
        own, golds = self.texts(name), key.written
        with suppress(InputError):  # The user is yet to say how they are read, or to mend them.
            golds = key.golds
        firsts = ["".join(each[:1]) for each in golds]
        for other in (self.texts(each) for each in shown if each != name):
            filled = map(str.join, firsts, (_BLANK.split(text, 1) for text in other))
            if sum(map(eq, filled, own)) > MOST * self.size and other != own:
                return True
        place, asked = self.names.index, [each for each in shown if self._asks(each)] or shown[:1]
        is_late = place(name) > max(map(place, [key.gold or "", *asked])) and name not in TEXTS
        return is_late and sum(map(has_words, own, firsts)) > MOST * self.size

    def completed(self, roles: Roles, shown: list[str], factors: Sequence[str]) -> list[str]:
        """With the conditions that the user calls no factors, if without them rows that look
        alike would have different golds."""

        def clashes(names: Sequence[str]) -> int:
            seen = list(zip(*map(self.texts, [*names, *roles.key.columns]), strict=True))
            return len(set(zip(seen, map(tuple, roles.key.written), strict=True))) - len(set(seen))

        left = [n for n in roles.factors if n not in (*shown, *factors)]
        left = [n for n in left if roles.key.gold and self._share(eq, roles.key.gold, n) <= 0.25]
        for name in list(left):
            rest = [each for each in left if each != name]
            left = rest if clashes([*shown, *rest]) == clashes([*shown, *left]) else left
        return [*left, *shown]

    def unlabelled(self, roles: Roles, shown: list[str], factors: Sequence[str]) -> list[str]:
        """Without the factors that only label what the rest shows. A sentence in parts keeps
        every part, even one that varies with a factor alone."""
        parts = {*self._parts(roles, shown)} - {*factors}
        shown = [name for name in self.names if name in (*shown, *parts)] if parts else shown
        for name in (n for n in factors if n in roles.factors):
            rest = [each for each in shown if each != name]
            counts = {len(set(zip(*map(self.texts, own), strict=True))) for own in (rest, shown)}
            shown = rest if len(counts) == 1 else shown
        return shown

    def _parts(self, roles: Roles, shown: Sequence[str]) -> list[str]:
        """The columns of a sentence that is cut into regions."""
        is_whole = roles.key.gold or any(name in TEXTS or self._is_prose(name) for name in shown)
        parts = list(filter(self._is_phrase, {*shown, *roles.factors}))
        return parts if len(parts) > 2 and not is_whole else []

    def conditions(self, roles: Roles, shown: Sequence[str]) -> list[str]:
        """A study's first factors. They have few levels, and are no ids, no answers, no fillers of
        the text, such as its names, and no other spelling of one another."""
        answers = {
            each for n in (roles.key.gold, *roles.key.columns) if n for each in self.folded(n)
        }
        taken = [name for name in self.names if is_an_id(name)]
        named = (n for n in roles.factors if not (_UPKEEP.search(n) or self._numbers_stimuli(n)))
        # Of columns that vary together, a label comes before a piece of the stimulus.
        pieces = {n for n in roles.factors if self._is_phrase(n) and self._is_in(shown, n)}
        pieces.update(self._parts(roles, shown))
        rank = {n: (self._is_number(n), n in pieces, -len(self.texts(n)[0])) for n in named}
        for name in sorted(rank, key=rank.__getitem__):
            own = self.folded(name)
            most = 3 if self._is_in(shown, name) else max(2, isqrt(self.size))
            is_answer = set(own) <= answers and self.table.column(name).kind == "text"
            spellings = (
                len(set(own)) == len(set(other)) == len(set(zip(own, other, strict=True)))
                for other in map(self.folded, taken)
            )
            if len(set(own)) <= most and not (is_answer or any(spellings)):
                taken.append(name)
        return [name for name in roles.factors if name in taken and not is_an_id(name)]

    def item(self, roles: Roles, factors: Sequence[str], stated: Sequence[str]) -> str | None:
        """The column that the versions of one stimulus share. The less its name says, the more its
        values must show: that they are many, or that each comes once in a condition, or both."""
        found = []
        for name in self.names:
            stem, counts = _stem(name), Counter(self.texts(name))
            is_answer = name in (roles.key.gold, *roles.key.columns)
            if is_answer or stem in _SESSIONS or _UPKEEP.search(name) or not self._is_flat(name):
                continue
            recur = 2 * sum(n for n in counts.values() if n > 1) >= self.size
            if not recur or len(counts) < FEWEST_ITEMS or None in map(meaning, counts):
                continue
            others = [self.folded(each) for each in factors if each != name]
            is_crossed = len(set(zip(self.texts(name), *others, strict=True))) > MOST * self.size
            are_many = len(counts) > isqrt(self.size)
            is_named = stem in (*_STIMULI, *_SETS) and name not in stated
            is_label = is_named and not self._is_prose(name)
            if (
                name == "item"
                or self._numbers_stimuli(name)
                or (are_many and (is_named or (is_crossed and name not in factors)))
                or (is_label and is_crossed and self._is_numbered(name))
            ):
                # Where one grouping lies inside another, only the wider makes items independent.
                found.append((not is_label, not are_many, len(counts), name))
        return min(found)[-1] if found else None

    def _numbers_stimuli(self, name: str) -> bool:
        return bool(_NUMBERING.search(name)) and _stem(name) in _STIMULI and self._is_numbered(name)

    def _numbers_rows(self, name: str) -> bool:
        """A bare `number`, or a `first_number`, may be what is asked about."""
        is_named = _NUMBERING.search(name) or name in ("pair", "row", "trial")
        counts = _stem(name) in (*_STIMULI, *_SETS, *_SESSIONS, "row", "question", "q", "")
        return bool(is_named and counts) and not name.startswith("num") and self._is_numbered(name)

    def _is_numbered(self, name: str) -> bool:
        return all(re.fullmatch(r"\S*\d\S*", text) for text in self.texts(name))

    def _is_in(self, texts: Sequence[str], name: str) -> bool:
        is_word = not self._is_number(name)
        return is_word and any(self._share(contains, text, name) > MOST for text in texts)

    def _is_phrase(self, name: str) -> bool:
        texts = list(filter(None, self.texts(name)))
        return self._is_flat(name) and 2 * sum(" " in text for text in texts) > len(texts)

    def _is_prose(self, name: str) -> bool:
        return self._asks(name) or 2 * sum(t.count(" ") > 3 for t in self.texts(name)) > self.size
