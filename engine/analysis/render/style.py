"""The user's own names, title, caption and size, for any table or figure."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import cycle

from probedeck.engine.analysis.render.table import Column, Figures, Table
from probedeck.errors import InputError, suggest, warn_user
from probedeck.prompts.item import spell
from probedeck.prompts.selection import parse_names
from probedeck.prompts.values.headings import stored_heading

INCHES = 1, 40
_NEVER_RENAMED = ("against", "unit", "version")
_PART_OF_TITLE = re.compile(r"(?:^|(?<= [·−] )|(?<=: )).+?(?= [·−] |: |$)")


def binned(formula: str) -> tuple[str, float] | None:
    """The X and the width of `bin(X, WIDTH)`."""
    if found := re.fullmatch(r"bin\((.*)\)", formula.strip()):
        with suppress(ValueError):
            inner, width = parse_names(found[1])
            return inner, float(width)
    return None


def _inches(size: str | tuple[float, float]) -> tuple[float, float]:
    with suppress(ValueError, TypeError):
        width, height = map(float, re.split("[x×,]", size) if isinstance(size, str) else size)
        if all(INCHES[0] <= side <= INCHES[1] for side in (width, height)):
            return width, height
    raise InputError(
        f"Cannot draw at the size {size!r}. Give a width and a height of {INCHES[0]} to "
        f"{INCHES[1]} inches, as in 3.3x2.5."
    )


def _of_factor(old: str, factors: list[str], others: list[str]) -> str:
    """FACTOR or FACTOR=LEVEL, with the factor spelled as the table has it."""
    name, sign, level = old.partition("=")
    return old if old in others else stored_heading(name, factors) + sign + level


@dataclass
class Style:
    rename: Mapping[str, str] = field(default_factory=dict)
    """For a model, run, template, measure, column, factor, level, or FACTOR=LEVEL."""
    title: str | None = None
    caption: str | None = None
    latex_label: str | None = None
    size: str | tuple[float, float] | None = None

    def __post_init__(self) -> None:
        self.rename = {spell(old): str(new) for old, new in self.rename.items()}
        self._met: dict[str, None] = {}
        self._shown: list[str] = []
        if self.latex_label and not re.fullmatch(r"[\w:./+-]+", self.latex_label, re.ASCII):
            raise InputError(f"LaTeX cannot take the label {self.latex_label!r}. Try tab:main.")
        self.inches = _inches(self.size) if self.size else None

    def name(self, *spellings: str) -> str:
        """The user's name for the first of these that has one, or else the last."""
        self._met |= dict.fromkeys(spellings)
        return next((self.rename[s] for s in spellings if s in self.rename), spellings[-1])

    def warn_of_unused(self) -> None:
        """A name that nothing has had so far may be mistyped."""
        for old in (old for old in self.rename if old not in self._met):
            known = [name for name in self._met if "=" in name and "=" in old] or self._shown
            choices = filter(None, dict.fromkeys(known or self._met))
            warn_user(f"Nothing here is called {old!r}. {suggest(old, choices)}")

    def applied(self, table: Table) -> Table:
        """For showing. Rows that have no group stand under `all`."""
        words = [each.path[0] for each in table.columns if each.show is spell]
        factors = [each.path[1] for each in table.columns if each.path[0] == "factors"]
        levels = [spell(v) for row in table.rows for v in row.get("factors", {}).values()]
        own = [*levels, *(row.get("measure", "") for row in table.rows), *self._met]
        sides = table.rows[0].get("contrast", {}) if table.rows else {}
        named = [*factors, *sides]
        self.rename = {_of_factor(old, named, own): new for old, new in self.rename.items()}
        cells = (row.get(key) for row in table.rows for key in ("model", "template", "measure"))
        self._shown += [*filter(None, cells), *levels, *(each.title for each in table.shown)]
        has_all = any(row.get("factors") == {} for row in table.rows)
        rows = [self._row(row, words, factors, has_all) for row in table.rows]
        for key in ("factors", "measure"):
            before, after = ({repr(row.get(key)) for row in own} for own in (table.rows, rows))
            if len(after) < len(before) or len({*map(self.name, factors)}) < len(factors):
                raise InputError("Two groups or measures would have one name. Rename one of them.")
        title = _PART_OF_TITLE.sub(lambda found: self._model(found[0]), table.title)
        title = self.name("accuracy", title) if title == "Accuracy" else title
        # A note about one run or measure begins with its name.
        halves = ((type(note), *note.partition(": ")) for note in table.notes)
        notes = [kind((self._model(a) if at else a) + at + b) for kind, a, at, b in halves]
        notes = [self._contrast(note, sides) for note in notes]
        return replace(
            table,
            title=title if self.title is None else self.title,
            columns=list(map(self._column, table.columns)),
            rows=rows,
            notes=notes,
            caption=self.caption,
            latex_label=self.latex_label,
        )

    def _contrast(self, note: str, sides: Mapping[str, list[str]]) -> str:
        """A contrast's levels stand only in its note, which has each factor's two in turn."""
        if not (sides and note.startswith(("The contrast of", "The interaction is"))):
            return note
        factors = cycle(name for name, levels in sides.items() for _ in levels)
        return re.sub("“(.*?)”", lambda m: f"“{self._level(next(factors), m[1], False)}”", note)

    def _model(self, name: str) -> str:
        """Tables show a model without its owner, so that is a name for it too."""
        return self.name(name, name.rpartition("/")[2], name)

    def _column(self, column: Column) -> Column:
        title = self.name(column.title)
        path = ("factors", title) if column.path[0] == "factors" else column.path
        return replace(column, title=title, path=path)

    def _row(self, row: Figures, words: list[str], factors: list[str], has_all: bool) -> Figures:
        keys = (k for k in (*words, "measure", "reference") if k not in _NEVER_RENAMED)
        own: Figures = {k: self._model(row[k]) for k in keys if isinstance(row.get(k), str)}
        if "run" in row and "model" in row:
            own["model"] = self.name(row["run"], own.get("model", "")) or None
            own["is_renamed"] = own["model"] != row["model"]
        if factors and "factors" in row:
            levels = {self.name(f): self._level(f, v, has_all) for f, v in row["factors"].items()}
            own["factors"] = levels or {self.name(factors[0]): self.name("all")}
        return row | own

    def _level(self, factor: str, level: object, has_all: bool) -> object:
        text = spell(level)
        if isinstance(level, int | float) and (found := binned(factor)):
            text = f"{level * found[1]:g}–{(level + 1) * found[1]:g}"
        elif text == "all" and has_all:
            text = "“all”"  # It is not the row of all groups.
        text = self.name(f"{factor}={spell(level)}", spell(level), self._model(text))
        return level if text == spell(level) else text
