"""An item on one line, such that it can be told from the others: its factors, and its own words."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from rich.cells import cell_len
from rich.text import Text

from probedeck.console.app.widgets.lines import table_line, widest
from probedeck.console.text import one_line, visible
from probedeck.engine.analysis.naming import excerpt
from probedeck.prompts.conversation import opening
from probedeck.prompts.item import StoredItem, columns_of, spell

SAMPLED = 200
"""So many items set the columns."""
COMPARED = 2000
LONGEST_ITEM = 600
LONGEST_LEVEL = 12
SHORTEST_LEVEL = 4
LONGEST_HEADING = 10
LEAST_TEXT = 11
ROOM_FOR_A_FORK = 8
WORTH_CUTTING = 16
"""A shorter shared start, such as "Is the", helps more than it hides."""
_WORD = re.compile(r"[^\W\u2e80-\uffff]+\s*|\S\s*")


def _level(doc: StoredItem, name: str) -> str:
    return one_line(spell(doc["factors"].get(name)))


def _own_cells(doc: StoredItem) -> str:
    """The phrases of its data that its prompt has, in their order there."""
    prompt = opening(doc)
    cells = {each for each in columns_of(doc).values() if isinstance(each, str) and " " in each}
    shown = [each for each in cells if each in prompt]
    whole = (each for each in shown if sum(each in other for other in shown) == 1)
    return " ".join(sorted(whole, key=prompt.rfind))


class Labels:
    def __init__(self, docs: Sequence[StoredItem], with_factors: bool = True) -> None:
        sample = docs[:SAMPLED]
        prompts = {opening(doc) for doc in sample if not doc.get("label")}
        self._prompts = len(prompts)
        self._times = Counter(each for prompt in prompts for each in set(prompt.splitlines()))
        self._cuts = True
        self._cuts = len(set(map(self._own_lines, prompts))) == len(prompts)
        self._columns = self._factor_columns(sample) if with_factors else {}
        # A row's own text has no word of the template or of an example, but must tell it apart.
        cells = {(_own_cells(doc), self._levels(doc)): doc for doc in sample if "notes" in doc}
        self._by_cells = len(cells) >= len(prompts) and all(text for text, _ in cells)
        self._known: set[tuple[str, tuple[str, ...]]] = set()
        self._rivals = lru_cache(512)(self._texts_with)
        self._excerpt = lru_cache(512)(self._telling_words)
        self.add(docs[:COMPARED])

    def add(self, docs: Sequence[StoredItem]) -> None:
        """More items that a label must differ from."""
        self._known |= {(self._text(doc), self._levels(doc)) for doc in docs}
        self._rivals.cache_clear()
        self._excerpt.cache_clear()

    @staticmethod
    def _factor_columns(docs: Sequence[StoredItem]) -> dict[str, tuple[int, int]]:
        """Those that vary and that no label spells out, fewest levels first. Each has the least
        width that tells its levels apart, and its full one."""
        found = []
        for name in docs[0]["factors"] if docs else ():
            levels = {_level(doc, name) for doc in docs}
            is_spelt = all(_level(doc, name) in (doc.get("label") or "") for doc in docs)
            widths = range(SHORTEST_LEVEL, LONGEST_LEVEL + 1)
            telling = [w for w in widths if len({each[: w - 1] for each in levels}) == len(levels)]
            if telling and len(levels) > 1 and not is_spelt:
                least = widest(levels, 2, telling[0])
                full = widest(levels, min(len(name), 6), LONGEST_LEVEL)
                found.append((len(levels), name, (min(least, full), full)))
        return {name: widths for _, name, widths in sorted(found, key=lambda each: each[0])}

    def _own_lines(self, prompt: str) -> str:
        """Instructions and demonstrations come first, and recur in more prompts than an item's."""
        lines = [each for each in prompt.splitlines() if each.strip()]
        lines = [each for each in lines if self._times[each] < self._prompts] or lines
        if not (self._cuts and lines):
            return " ".join(lines)
        most = 2 * min(self._times[each] for each in lines) + 1
        rare = [n for n, each in enumerate(lines) if self._times[each] <= most]
        starts = [n for n in rare if n - 1 not in rare]
        text = " ".join(lines[starts[0] :])
        return text if len(text) <= LONGEST_ITEM else " ".join(lines[starts[-1] :])

    def _text(self, doc: StoredItem) -> str:
        text = doc.get("label") or (self._by_cells and _own_cells(doc))
        text = text or self._own_lines(opening(doc))
        return (text or " | ".join(doc["options"]) or doc["gold"] or "").strip()

    def _levels(self, doc: StoredItem) -> tuple[str, ...]:
        return tuple(_level(doc, name) for name in self._columns)

    def _texts_with(self, levels: tuple[str, ...]) -> list[str]:
        return sorted({text for text, own in self._known if own[: len(levels)] == levels})

    def _forks(self, words: list[str], levels: tuple[str, ...]) -> set[int]:
        """The words at which some of the texts that began as this one does go another way."""
        forks, texts, start = set(), self._rivals(levels), ""
        low, high = 0, len(texts)
        for place, word in enumerate(words):
            start, before = start + word, high - low
            low = bisect_left(texts, start, low, high)
            high = bisect_right(texts, start + "\U0010ffff", low, high)
            if high - low < before:
                forks.add(place)
            if high - low < 2:
                break
        return forks or {0}

    def _telling_words(self, text: str, width: int, shown: tuple[str, ...]) -> str:
        if not (words := _WORD.findall(text)):
            return ""
        forks = self._forks(words, ())
        if len(forks) * ROOM_FOR_A_FORK > width:  # Then leave to the factors what they tell apart.
            forks = self._forks(words, shown)
        shared = "".join(words[: min(forks)])
        if len(shared) > WORTH_CUTTING or shared.rstrip().endswith(":"):
            words, forks = words[min(forks) :], {fork - min(forks) for fork in forks}
        if cell_len(text := "".join(words)) > width:
            while (
                cell_len(text := excerpt(words, forks, width, cell_len)) > width and len(forks) > 1
            ):
                forks.remove(min(forks))  # The last one parts it from the text most like it.
        return visible(text).replace("\n", "↵")

    def _widths(self, width: int) -> list[int]:
        """Of the factors that fit, and last of the text."""
        room, widths = min(max(width // 2, LONGEST_LEVEL + 4), width - LEAST_TEXT), list[int]()
        for least, _ in self._columns.values():
            if room <= least:
                break
            widths, room = [*widths, least], room - least - 1
        if len(widths) == len(self._columns):
            for place, (least, full) in reversed(list(enumerate(self._columns.values()))):
                if full - least <= room:
                    widths[place], room = full, room - full + least
        for place, name in enumerate([*self._columns][: len(widths)]):  # What is left, to headings.
            more = max(0, min(room, min(len(name), LONGEST_HEADING) - widths[place]))
            widths[place], room = widths[place] + more, room - more
        return [*widths, max(1, width - sum(widths) - len(widths))]

    def header(self, width: int) -> Text:
        widths = self._widths(width)
        return table_line([*map(one_line, [*self._columns][: len(widths) - 1]), "item"], widths)

    def of(self, doc: StoredItem, width: int) -> Text:
        widths = self._widths(width)
        levels = self._levels(doc)[: len(widths) - 1]
        text = self._excerpt(self._text(doc), widths[-1], levels)
        return table_line([*(Text(level, "cyan") for level in levels), text], widths)
