"""What a new study takes a table's columns for, beyond their roles. Here a guess can be seen and
mended, which in an import or a finetune it could not."""

from collections.abc import Sequence
from itertools import chain
from math import isqrt
from operator import contains, eq

from probedeck.prompts.tables.roles import MOST, TEXTS, Columns, Roles, is_an_id

_RIGHT = {"gold", "correct", "expected", "answer", "truth"}


class Guesses(Columns):
    def likely_gold(self) -> str | None:
        """By its name, or else by the options that hold it."""
        named = (n for n in self.names if _RIGHT & set(n.split("_")) and not is_an_id(n))
        held = (n for n in self.names[::-1] if self._holding(n, self.names))
        return next(chain(self.golds([], False), named, held), None)

    def stimulus(self, roles: Roles) -> list[str]:
        """What a first prompt shows. Beside a question, a word that the text has, or that often
        is the gold, could only give the answer away."""
        gold = roles.key.gold
        texts = [name for name in roles.prompt if name in TEXTS or self._is_prose(name)]
        asks = "question" in texts or any(map(self._asks, texts))

        def tells(name: str) -> bool:
            is_gold = bool(gold) and self._share(eq, gold or "", name) > (0.25 if texts else MOST)
            return is_gold or (asks and self._is_in(texts, name))

        shown = [name for name in roles.prompt if name in texts or not tells(name)]
        return sorted(shown, key=lambda name: name != "instruction" and self._asks(name))

    def conditions(self, roles: Roles, shown: Sequence[str]) -> list[str]:
        """A study's first factors. They have few levels, and are no ids, no answers, no fillers of
        the text, such as its names, and no other spelling of one another."""
        answers = {
            each for n in (roles.key.gold, *roles.key.columns) if n for each in self.folded(n)
        }
        taken = [name for name in self.names if is_an_id(name)]
        for name in sorted(
            roles.factors, key=lambda n: (self._is_number(n), -len(self.texts(n)[0]))
        ):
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

    def _is_in(self, texts: Sequence[str], name: str) -> bool:
        is_word = not self._is_number(name)
        return is_word and any(self._share(contains, text, name) > MOST for text in texts)

    def _is_prose(self, name: str) -> bool:
        return self._asks(name) or 2 * sum(t.count(" ") > 3 for t in self.texts(name)) > self.size
