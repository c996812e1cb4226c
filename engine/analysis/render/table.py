"""A table of results, and its Markdown, CSV and LaTeX."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from probedeck.engine.analysis.render import latex
from probedeck.engine.runs.export_format import csv_lines, record_cell
from probedeck.prompts.item import spell
from probedeck.store.files import Doc

FORMATS = ("markdown", "csv", "latex")
SUFFIXES = {"markdown": ".md", "csv": ".csv", "latex": ".tex"}


def count(value: int) -> str:
    return f"{value:,}"


def percent(value: float) -> str:
    return f"{value:.1%}"


def points(value: float) -> str:
    return f"{100 * value:+.1f}"


def decimal(value: float) -> str:
    return f"{value:.2f}"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


@dataclass(frozen=True)
class Column:
    title: str
    path: tuple[str, ...]
    """Where the value lies in a row."""
    show: Callable[[Any], str] = spell

    def value(self, row: Doc) -> Any:
        value: Any = row
        for key in self.path:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def text(self, row: Doc) -> str:
        value = self.value(row)
        if value is None:
            return "" if self.show is spell else "–"
        return self.show(value)


def column(key: str, show: Callable[[Any], str] = spell, title: str | None = None) -> Column:
    return Column(title or key.rpartition(".")[2].replace("_", " "), tuple(key.split(".")), show)


def factor_columns(names: Sequence[str]) -> list[Column]:
    return [Column(name, ("factors", name)) for name in names]


@dataclass
class Table:
    title: str
    columns: list[Column]
    rows: list[Doc]
    """As --json prints them."""
    notes: list[str] = field(default_factory=list)
    signatures: list[str] = field(default_factory=list)

    def cells(self) -> list[list[str]]:
        return [[each.text(row) for each in self.columns] for row in self.rows]

    def render(self, form: str) -> str:
        return {"markdown": _markdown, "csv": _csv, "latex": _latex}[form](self)


def one_line(text: str) -> str:
    return "".join(" " if unicodedata.category(c) in ("Cc", "Zl", "Zp") else c for c in text)


def _markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*|\[\]&~$]|(?<!\w)_|_(?!\w)|<(?!\d)", r"\\\g<0>", one_line(text))

    rules = ["---" if each.show is spell else "---:" for each in table.columns]
    header = [each.title for each in table.columns]
    lines = [f"| {' | '.join(map(escape, row))} |" for row in [header, rules, *table.cells()]]
    signatures = [f"- `{one_line(each).replace('`', chr(39))}`" for each in table.signatures]
    title = f"**{escape(table.title)}**" if table.title else ""
    blocks = [title, "\n".join(lines), *map(escape, table.notes), "\n".join(signatures)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _csv(table: Table) -> str:
    """Unrounded. Notes and signatures are columns, so that the file stays a rectangle."""
    extras = {"notes": " ".join(table.notes), "signature": " ; ".join(table.signatures)}
    extras = {name: text for name, text in extras.items() if text}
    header = ["_".join(part for part in each.path if part != "factors") for each in table.columns]
    rows = [[*(each.value(row) for each in table.columns), *extras.values()] for row in table.rows]
    return "".join(csv_lines([[*header, *extras], *rows], record_cell))


def _latex(table: Table) -> str:
    alignment = "".join("l" if each.show is spell else "r" for each in table.columns)
    caption = one_line(" ".join([f"{table.title}.", *table.notes]))
    header = [one_line(each.title) for each in table.columns]
    rows = [list(map(one_line, cells)) for cells in table.cells()]
    comments = [f"% {one_line(each)}" for each in table.signatures]
    return "\n".join([*comments, *latex.tables(caption, alignment, header, rows)]) + "\n"
