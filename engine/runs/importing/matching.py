"""Holding imported rows against a study's design and its rule for the gold."""

from collections import Counter

from probedeck.engine.runs.importing.rows import Entry
from probedeck.errors import InputError
from probedeck.prompts.item import item_id, spell
from probedeck.prompts.selection import Selection
from probedeck.prompts.study import Cell, Study
from probedeck.prompts.studyfile import built_in_names, parse_study, read_source


class Matcher:
    def __init__(self, study: Study) -> None:
        self.study = study
        self._cells = study.select(Selection())
        self._by_levels: dict[str, str | None] = {}
        for key, cell in self._cells.items():
            levels = self._levels(cell)
            self._by_levels[levels] = None if levels in self._by_levels else key
        self._derived: dict[str, Cell] = {}

    def _levels(self, values: Cell) -> str:
        return item_id({name: spell(values.get(name)).casefold() for name in self.study.levels})

    def match(self, entry: Entry) -> str | None:
        if entry.has_id and entry.item.id in self._cells:
            return entry.item.id
        return self._by_levels.get(self._levels(entry.item.factors))

    def context(self, key: str) -> Cell:
        if key not in self._derived:
            self._derived[key] = self.study.context(self._cells[key])
        return self._derived[key]

    def contradictions(self, entries: list[Entry]) -> str | None:
        """A warning if the file's golds are not the ones that the study derives."""
        compared, wrong = 0, Counter[str]()
        in_group: Counter[str] = Counter()
        all_two_way = True
        for entry in entries:
            if entry.item.gold is None or (key := self.match(entry)) is None:
                continue
            context = self.context(key)
            group = "".join(f" with {n}={spell(context[n])}" for n in self.study.group_by[:1])
            compared, in_group[group] = compared + 1, in_group[group] + 1
            if entry.item.gold != context["gold"]:
                wrong[group] += 1
                options = context["options"]
                all_two_way &= len(options) == 2 and entry.item.gold in options
        if not wrong:
            return None
        text = f"The gold contradicts the rule of the {self.study.name} study"
        text += f" in {wrong.total():,} of {compared:,} rows"
        inverted = [group for group in wrong if all_two_way and wrong[group] == in_group[group]]
        return text + "".join(f": the labels are inverted in every row{g}" for g in inverted) + "."

    def adopt(self, entry: Entry, file: str) -> None:
        """Give the entry the study's id, gold and factors. Its other columns become notes."""
        item, key = entry.item, self.match(entry)
        if key is None:
            shown = ", ".join(f"{n}={spell(item.factors.get(n)) or '?'}" for n in self.study.levels)
            raise InputError(
                f"{file}, line {entry.line}: no single item of {self.study.name} has {shown}. "
                "Add or correct those columns, or import without --study."
            )
        wording = next(iter(self.study.templates.values()))
        own = self.study.item(key, self._cells[key], wording)
        entry.notes |= {n: value for n, value in item.factors.items() if n not in own.factors}
        if item.gold not in (None, own.gold):
            entry.notes["file_gold"] = item.gold
        if set(item.options) != set(own.options):
            item.options = own.options
        item.id, item.gold, item.factors = own.id, own.gold, own.factors
        item.kind, item.label, item.predicts = own.kind, own.label, own.predicts
        item.details |= self.study.grading.details(own.kind, self.context(key))


def known_study(entries: list[Entry]) -> Study | None:
    """The built-in study whose factors the rows have, and whose levels the first row has."""
    factors = entries[0].item.factors
    fitting = []
    for name in built_in_names():
        source = read_source(name)
        top = source.parse()
        if "data" not in top and set(top["factors"]) <= set(factors):
            study = parse_study(source)
            if all(spell(factors[n]) in map(spell, levels) for n, levels in study.levels.items()):
                fitting.append(study)
    return max(fitting, key=lambda study: len(study.levels), default=None)
