"""What was measured in one record: its surprisals, its item's regions, and the study's measures."""

from functools import lru_cache

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from probedeck.console.text import one_line, plain
from probedeck.console.views import Interlinear, legend
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.observations import AcrossConditions, Measure, spelled
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.prompts.passages import regions_of, words_of

MOST_WORDS = 400
MOST_CONDITIONS = 12


class _Run:
    """Finds the other conditions of a record's item without a search at each key press."""

    def __init__(self, results: Results) -> None:
        self.results, self.measures = results, Measures(results)
        self._items: dict[tuple[str, ...], tuple[int, dict[str, list[Row]]]] = {}

    def siblings(self, row: Row, conditions: list[str]) -> list[Row]:
        if not conditions:
            return [row]
        names = self.measures.item_by or tuple(n for n in row.factors if n not in conditions)
        seen, items = self._items.get(names, (0, {}))
        for each in self.results.rows[seen:]:
            items.setdefault(spelled(each.columns, names), []).append(each)
        self._items[names] = len(self.results.rows), items
        return items.get(spelled(row.columns, names), [row])


_run_of = lru_cache(maxsize=4)(_Run)


def measured_views(results: Results, row: Row, whole: bool = False) -> list[RenderableType]:
    doc, parts = row.doc, list[RenderableType]()
    if "error" in doc:
        return parts
    run = _run_of(results)
    if "offsets" in doc:
        words = [(word.text, word.bits) for word in words_of(doc)]
        shown = words if whole else words[:MOST_WORDS]
        parts += [Text("Surprisal of each word  ", "bold") + legend(), Interlinear(shown)]
        if left := len(words) - len(shown):
            parts.append(Text(f"… {left:,} more words: enter shows them all", "dim"))
    elif "surprisals" in doc:
        parts.append(Text("\nSurprisal of each token  ", "bold") + legend())
        parts += map(Interlinear, doc["surprisals"].values())
    if doc.get("regions"):
        parts += [Text(""), _regions(run, row)]
    if declared := run.measures.declared:
        parts += [Text(""), *(_value(run, measure, row) for measure in declared.values())]
    return parts


def _regions(run: _Run, row: Row) -> RenderableType:
    """This record's regions by number, and their bits in each of its item's conditions."""
    conditions, own = run.measures.conditions, regions_of(row.doc)
    key = Text(" ").join(
        Text.assemble((one_line(f"{number} {name}:"), "cyan"), " ", one_line(part.text or "–", 80))
        for number, (name, part) in enumerate(own.items(), 1)
    )
    table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="cyan")
    table.add_column("bits", overflow="ellipsis")
    for number in range(1, len(own) + 1):
        table.add_column(str(number), justify="right", no_wrap=True)
    named = {
        " ".join(spell(each.columns.get(factor)) for factor in conditions): each
        for each in [*run.siblings(row, conditions)[:MOST_CONDITIONS], row]
        if "error" not in each.doc
    }
    for name, each in sorted(named.items(), key=lambda pair: pair[0]):
        regions = regions_of(each.doc)
        bits = [regions[region].bits if region in regions else None for region in own]
        figures = ("–" if value is None else f"{value:.1f}" for value in bits)
        label = Text(one_line(("▸" if each is row else " ") + name), no_wrap=True)
        table.add_row(label, *figures, style="bold" if each is row else "dim")
    return Group(key, Text(""), table)


def _value(run: _Run, measure: Measure, row: Row) -> Text:
    crossed = list(measure.crossed) if isinstance(measure, AcrossConditions) else []
    try:
        seen = measure.observe(run.siblings(row, crossed))
    except InputError as error:
        return plain(f"{measure.name}: {error}", "yellow")
    value = seen[0].value if seen else None
    own = row.doc.get("details", {}).get("predictions")
    formula = own.get(measure.name) if isinstance(own, dict) else measure.about
    if formula is None:  # It is another suite's.
        return Text(end="")
    if value is None:
        shown = Text("no value" if seen else "waits for the item's other conditions", "dim")
    elif measure.scale == "binary":
        shown = Text("✓ holds", "bold green") if value else Text("✗ fails", "bold red")
    else:
        shown = Text(f"{value:.3f} {measure.unit}".rstrip(), "bold")
    return Text.assemble(plain(f"{measure.name} ", "cyan"), shown, plain(f"  {formula}", "dim"))
