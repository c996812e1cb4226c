"""A table of results, and its Markdown, CSV and LaTeX."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from probedeck.engine.runs.export_format import csv_lines, record_cell
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.saving import save

FORMATS = ("markdown", "csv", "latex")
SUFFIXES = {"markdown": ".md", "csv": ".csv", "latex": ".tex"}
PICTURES = (".pdf", ".svg", ".png")
OTHER_FORMATS = {
    **dict.fromkeys(PICTURES, ", or draw a picture with `probedeck figure`"),
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".docx"), ". Spreadsheets open a .csv"),
    ".html": ", or make a page with `probedeck writeup`",
}
Figures = dict[str, Any]
"""A table's row, as --json prints it. Each table has keys of its own, which its columns name."""
ROWS_A_PAGE = 36
TEXT_WIDTH, POINTS_A_CHARACTER, POINTS_A_COLUMN = 345, 5, 12
"""Of LaTeX's article class at 10 points."""
_LATEX_RULES = {
    # pdfLaTeX would stop at these, or at pylatexenc's macros for them, which need other fonts or
    # packages, or print another letter. XeLaTeX and LuaLaTeX take them from the document's font.
    "[^ -žΑ-ΡΣ-Ωα-ω–—‘’“”…€−≤≥≠≈←-↓]|[ąĄęĘįĮųŲþÞðÐđĐŋŊ«»ŉĦħŦŧĸĿŀ¸]": lambda found: (
        rf"\ifdefined\Umathchar {found[0]}\else{{[}}U+{ord(found[0]):04X}]\fi{{}}"
    ),
    "[Űű]": r"\g<0>",  # pylatexenc would give them a single accent.
    r"[\[*]|-(?=-)": r"{\g<0>}",  # They would be an argument of \\, or make a dash.
    r"(?<![^ \[<>])-(?=\d)": "$-$",
    r"\|": r"\\textbar{}",
    "`": r"\\textasciigrave{}",
}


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
    heading: str = ""
    """In CSV, if that is not its path."""
    in_words: str | None = None
    """The key of what people are shown, where the value is an id."""
    matters: Callable[[Figures], object] | None = None
    """If given, people see the column only where this holds for some row. CSV always has it."""

    def value(self, row: Figures) -> Any:
        value: Any = row
        for key in self.path:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def text(self, row: Figures) -> str:
        value = row.get(self.in_words) if self.in_words else self.value(row)
        if value is None:
            return "" if self.show is spell else "–"
        return self.show(value)


class Interval(Column):
    """Its value is the lower end. People see both ends in one cell."""

    def text(self, row: Figures) -> str:
        high = Column("", (*self.path[:-1], self.path[-1].replace("low", "high")), self.show)
        ends = f"[{super().text(row)}, {high.text(row)}]".replace("%", "")
        return "–" if self.value(row) is None else ends


class Aside(str):
    """A note for the researcher, which a paper's caption leaves out."""


def column(
    key: str,
    show: Callable[[Any], str] = spell,
    title: str | None = None,
    matters: Callable[[Figures], object] | None = None,
) -> Column:
    title = title or key.rpartition(".")[2].replace("_", " ")
    return Column(title, tuple(key.split(".")), show, matters=matters)


def for_csv(key: str) -> Column:
    return column(key, decimal, matters=lambda _: False)


def if_any(key: str, title: str | None = None) -> Column:
    """A count that is usually 0."""
    return column(key, count, title, lambda row: row.get(key))


def factor_columns(names: Sequence[str]) -> list[Column]:
    return [Column(name, ("factors", name)) for name in names]


def interval_columns(
    show: Callable[[float], str], within: str = "", title: str = "95% interval"
) -> list[Column]:
    """`within` leads to the interval in a row, such as "paired."."""
    return [Interval(title, tuple(f"{within}ci_low".split(".")), show), for_csv(f"{within}ci_high")]


@dataclass
class Table:
    title: str
    columns: list[Column]
    rows: list[Figures]
    notes: list[str] = field(default_factory=list)
    signatures: list[str] = field(default_factory=list)
    caption: str | None = None
    """The user's own, which a document has in place of the notes."""
    latex_label: str | None = None
    long: "Table | None" = None
    """Where a cell holds several figures, the table that has one in each, for CSV."""

    @property
    def shown(self) -> list[Column]:
        return [c for c in self.columns if not c.matters or any(map(c.matters, self.rows))]

    def cells(self) -> list[list[str]]:
        shown = self.shown
        return [[each.text(row) for each in shown] for row in self.rows]

    def render(self, form: str) -> str:
        if form == "csv":
            return _csv(self.long or self)
        return {"markdown": _markdown, "latex": _latex}[form](self)


def save_table(table: Table, path: Path, form: str | None = None) -> None:
    """In the form that its suffix names, unless another is given."""
    forms = {suffix: name for name, suffix in SUFFIXES.items()}
    forms |= dict.fromkeys(("", ".txt", ".markdown"), "markdown")
    if (suffix := path.suffix.lower()) in OTHER_FORMATS or not (form or suffix in forms):
        advice = OTHER_FORMATS.get(suffix, "")
        raise InputError(
            f"A table cannot be saved as {suffix}. End its name in .md, .csv or .tex{advice}."
        )
    save(path, table.render(form or forms[suffix]))


def _for_readers(notes: Sequence[str]) -> list[str]:
    """Without asides, and the sentences that tell the user of a flag or a command."""
    sentences = (re.split(r"(?<=\.) (?=[A-Z`-])", n) for n in notes if not isinstance(n, Aside))
    kept = (" ".join(s for s in own if not re.search(r"(?<!\S)--\w|`", s)) for own in sentences)
    return list(filter(None, kept))


def one_line(text: str) -> str:
    return "".join(" " if unicodedata.category(c) in ("Cc", "Zl", "Zp") else c for c in text)


def _markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*|\[\]&~$]|(?<!\w)_|_(?!\w)|<(?!\d)", r"\\\g<0>", one_line(text))

    rules = ["---" if each.show is spell else "---:" for each in table.shown]
    header = [each.title for each in table.shown]
    lines = [f"| {' | '.join(map(escape, row))} |" for row in [header, rules, *table.cells()]]
    signatures = [f"- `{one_line(each).replace('`', chr(39))}`" for each in table.signatures]
    title = f"**{escape(table.title)}**" if table.title else ""
    notes = table.notes if table.caption is None else [table.caption]
    blocks = [title, "\n".join(lines), *map(escape, notes), "\n".join(signatures)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _csv(table: Table) -> str:
    """Unrounded. Notes and signatures are columns, so that the file stays a rectangle."""
    extras = {"notes": " ".join(table.notes), "signature": " ; ".join(table.signatures)}
    extras = {name: text for name, text in extras.items() if text}
    header = [c.heading or "_".join(p for p in c.path if p != "factors") for c in table.columns]
    rows = [[*(each.value(row) for each in table.columns), *extras.values()] for row in table.rows]
    return "".join(csv_lines([[*header, *extras], *rows], record_cell))


@cache
def _latex_encoder() -> Callable[[str], str]:
    from pylatexenc import latexencode

    ours = [(re.compile(pattern), spelled) for pattern, spelled in _LATEX_RULES.items()]
    rules = [latexencode.UnicodeToLatexConversionRule(latexencode.RULE_REGEX, ours), "defaults"]
    encode: Callable[[str], str] = latexencode.UnicodeToLatexEncoder(
        conversion_rules=rules, replacement_latex_protection="braces-after-macro"
    ).unicode_to_latex
    return encode


def latex_caption(table: Table) -> list[str]:
    """What the caption leaves out stays for the author, as comments."""
    title = table.title + ("" if table.title[-1:] in ".?!" else ".")
    said = _for_readers(table.notes)
    if table.caption is not None:
        said, title = [], table.caption
    lines = [f"% {one_line(note)}" for note in table.notes if note not in said]
    lines.append(rf"\caption{{{_latex_encoder()(one_line(' '.join([title, *said]).strip()))}}}")
    return [*lines, *([rf"\label{{{table.latex_label}}}"] if table.latex_label else [])]


def _latex(table: Table) -> str:
    """One float, or several where the rows need more than a page. pdfLaTeX compiles them whatever
    their text holds, and they stay on the page."""
    escape = _latex_encoder()

    def line(cells: Sequence[str]) -> str:
        return " & ".join(escape(one_line(cell)) for cell in cells) + r" \\"

    header, rows = [each.title for each in table.shown], table.cells()
    alignment = "".join("l" if each.show is spell else "r" for each in table.shown)
    sizes = (max(map(len, cells)) for cells in zip(header, *rows, strict=True))
    is_wide = sum(POINTS_A_CHARACTER * size + POINTS_A_COLUMN for size in sizes) > TEXT_WIDTH
    lines = [f"% {one_line(each)}" for each in table.signatures]
    lines.append(rf"% Needs \usepackage{{{'booktabs,graphicx' if is_wide else 'booktabs'}}}")
    for page, start in enumerate(range(0, max(1, len(rows)), ROWS_A_PAGE), 1):
        tabular = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", line(header), r"\midrule"]
        tabular += [*map(line, rows[start : start + ROWS_A_PAGE]), r"\bottomrule", r"\end{tabular}"]
        if is_wide:
            tabular.insert(0, r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%")
            tabular[-1] += "}"
        lines.append(r"\begin{table}[p]" if len(rows) > ROWS_A_PAGE else r"\begin{table}")
        lines += [r"\centering", *tabular]
        if start + ROWS_A_PAGE >= len(rows):
            lines += latex_caption(table)
        lines.append(r"\end{table}")
        if page % 10 == 0:  # LaTeX holds only so many floats at a time.
            lines.append(r"\clearpage")
    return "\n".join(lines) + "\n"
