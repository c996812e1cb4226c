"""Tables, figures and tests: of several runs together, and of the run on the main screen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rich.console import Group
from rich.text import Text

from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.widgets.choice import Choice
from probedeck.console.app.widgets.dialogs import Field, Form, Picker
from probedeck.console.app.widgets.live_figures import LiveFigures
from probedeck.console.app.widgets.text_panes import WIDEST
from probedeck.console.plots import draw_chart
from probedeck.console.text import draw_table
from probedeck.engine.analysis.charts import (
    KINDS,
    RELIABILITY,
    chart_across,
    region_chart,
    scatter_chart,
)
from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.correlation import correlate
from probedeck.engine.analysis.heuristics import bias, heuristics
from probedeck.engine.analysis.presenting import By, Maker, presented, tabulated
from probedeck.engine.analysis.regression.tables import regress
from probedeck.engine.analysis.render.chart import Chart
from probedeck.engine.analysis.render.figure import save_chart
from probedeck.engine.analysis.render.style import Style
from probedeck.engine.analysis.render.table import Table
from probedeck.engine.analysis.report import error_table, report
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.writeup import page
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.runs.finding import open_results
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError
from probedeck.prompts.formulas.records import is_judged
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where, parse_names, parse_where
from probedeck.store.run import RunFolder

WHERE = "FACTOR=LEVEL; FACTOR=LEVEL,LEVEL"
_BY = "factors to group by"
_OF_ANY = {
    "by": "columns or formulas to group by; default: the study's",
    "measures": "names, formulas or NAME=FORMULA, with commas between them",
    "rename": "OLD -> NEW; OLD -> NEW, for models, measures, factors and levels",
    "title": "",
    "caption": "in place of the notes",
    "LaTeX label": "such as tab:main",
    "where": WHERE,
}
_OF_FIGURES: dict[str, str | list[str]] = {
    "over": "for a curve: a column, a formula, parameters or checkpoint",
    "kind": ["", *KINDS, RELIABILITY],
    "size": "in inches, such as 3.3x2.5",
}
_OF_ONE = _OF_ANY | {"by": "columns or formulas"}
_OF_PAIRS = _OF_ONE | {
    "pair on": "the item's id, unless you name factors",
    "where first": WHERE,
    "where second": WHERE,
}
_CONTRAST = {
    "contrast": "a factor with two levels; two for their interaction",
    "by": _BY,
    "where": WHERE,
    "on": "the columns that make an item, if the study does not say",
}
Hints = Mapping[str, str | list[str]]
"""By label, what a field takes, or its choices."""
Typed = dict[str, str]
"""By the field's label."""
Viewer = Callable[[Typed], Callable[..., None]]
"""Works something out from what was typed, and returns the function that shows it."""


def _where(text: str) -> Where:
    return parse_where(filter(str.strip, text.split(";")))


def _field(value: str, hint: str | list[str]) -> Field | Choice:
    return Field(value, hint) if isinstance(hint, str) else Choice(value, "", lambda _: hint)


async def _fill_in(app: Shell, title: str, hints: Hints, /, **given: str) -> list[str]:
    """What was typed, in the order of the fields. Those that are `given` start with a text."""
    fields = {name: _field(given.get(name, ""), hint) for name, hint in hints.items()}
    return await app.ask(Form(title, fields, lambda typed: [t.strip() for t in typed.values()]))


def _show_chart(
    app: Shell,
    title: str,
    chart: Chart,
    table: Table,
    style: Style | None = None,
    **more: Callable[[], object],
) -> None:
    """A figure that cannot be edited has its table below it."""
    drawn = draw_chart(chart, min(WIDEST, app.size.width) - 6)
    content = drawn if more else Group(drawn, Text(""), draw_table(table))
    title = f"{title} (saves as .pdf, .svg, .png or .tex)"
    write = partial(save_chart, chart, style=style)
    app.show(title, content, table.render("markdown"), "figure.pdf", write, 0, **more)


def opened(app: Shell, folders: Sequence[RunFolder]) -> list[Results]:
    return [open_results(app.session.store, folder) for folder in folders]


def _asked(typed: Typed) -> tuple[list[str], By, Where, Style]:
    """The measures, the grouping, the filter and the style."""
    pairs = [pair.split("->", 1) for pair in typed.get("rename", "").split(";") if pair.strip()]
    if any(len(pair) < 2 for pair in pairs):
        raise InputError("Write each new name as OLD -> NEW, with semicolons between them.")
    texts = (typed.get(name) or None for name in ("title", "caption", "LaTeX label", "size"))
    style = Style({old.strip(): new.strip() for old, new in pairs}, *texts)
    measures, by, where = (typed.get(name, "") for name in ("measures", "by", "where"))
    return parse_names(measures), parse_names(by) or None, _where(where), style


@flow
async def _view(
    app: Shell, viewer: Viewer, hints: Hints, typed: Typed, edits: bool = False
) -> None:
    """Show it, with a key that changes its fields. They keep even what was refused."""
    if edits:
        typed |= zip(hints, await _fill_in(app, "Edit", hints, **typed), strict=True)
    show = await app.compute(partial(viewer, typed), "tabulating")
    if edits:
        await app.pop_screen()
    show(edit=partial(_view, app, viewer, hints, typed, True))


def _view_table(
    app: Shell,
    maker: Callable[[Where], Maker],
    typed: Typed,
    hints: Typed = _OF_ONE,
    is_wide: bool = False,
) -> None:
    def viewer(typed: Typed) -> Callable[..., None]:
        measures, by, where, style = _asked(typed)
        found = tabulated(maker(where), measures, by, None)
        return partial(app.show_table, presented(found, style, is_wide))

    _view(app, viewer, hints, typed)


def table(
    app: Shell, folders: Sequence[RunFolder], notes: Sequence[str] = (), **typed: str
) -> None:
    """Runs by conditions, each tested against the first with the same items."""

    def maker(where: Where) -> Maker:
        runs = opened(app, folders)

        def make(measure: str | None, by: By) -> Table:
            found = side_by_side(runs, by, where, measure, tests=True)
            return replace(found, notes=[*found.notes, *notes])

        return make

    _view_table(app, maker, typed, _OF_ANY, is_wide=True)


def figure(app: Shell, folders: Sequence[RunFolder], **typed: str) -> None:
    def viewer(typed: Typed) -> Callable[..., None]:
        measures, by, where, style = _asked(typed)
        kind, over = (typed.get(name) or None for name in ("kind", "over"))
        runs = opened(app, folders)
        found, chart = chart_across(runs, by, where, measures, kind, over, style=style)
        return partial(_show_chart, app, "Figure", chart, found, style)

    _view(app, viewer, _OF_ANY | _OF_FIGURES, typed)


def write_up(app: Shell, folders: Sequence[RunFolder]) -> None:
    app.offer_to_save("writeup.html", lambda path: page.write_up(opened(app, folders), path))


def paired_test(app: Shell, first: RunFolder, second: RunFolder, title: str) -> None:
    typed = {"title": title}

    def maker(both: Where) -> Maker:
        one, other = opened(app, [first, second])
        ones, others = (both | _where(typed.get(f"where {n}", "")) for n in ("first", "second"))
        on = parse_names(typed.get("pair on", ""))
        return lambda measure, by: compare(one, other, by or (), (ones, others), on, measure)

    _view_table(app, maker, typed, _OF_PAIRS)


@flow
async def analyse(app: Shell, shown: LiveFigures, row: Row) -> None:
    """Offer what suits the run on show, grouped as it is. `row` is the chosen record."""
    folder, by, measure = shown.results.folder, shown.by, app.session.measure or ""

    async def tabulate(make: Callable[[Results], Table]) -> None:
        # Opened anew, because the main screen's own copy grows while the table is worked out.
        app.show_table(await app.compute(lambda: make(Results(folder)), "tabulating"))

    def view(by: str, measure: str, where: str = "", **options: Any) -> None:
        def maker(where: Where) -> Maker:
            run = Results(folder)
            return lambda own, by: report(run, by or (), where, measure=own, **options)

        _view_table(app, maker, {"by": by, "measures": measure, "where": where})

    item, has_gold = row.item, row.item.gold is not None
    suits = {
        "Report": True,
        "Heuristics": item.kind != "passage",
        "Against chance, with bounds": is_judged(row.doc),
        "Clustered intervals": True,
        "Bias by position and name": has_gold and item.options,
        "Regression": True,
        "Kinds of error (free text)": has_gold and item.kind == "text",
        "Figure": True,
        "Reliability curve": is_judged(row.doc) and row.doc.get("scores"),
        "Paired difference or interaction": True,
        "Correlate, with a scatter plot": True,
        "Conditions by region": item.regions,
    }
    title = "Analyse (for several runs, mark them under h)"
    match name := await app.ask(Picker(title, filter(suits.get, suits))):
        case "Report":
            view(", ".join(by), measure)
        case "Heuristics":
            (where,) = await _fill_in(app, name, {"where": WHERE})
            await tabulate(lambda run: heuristics(run, _where(where)))
        case "Against chance, with bounds":
            view(", ".join(by), "", chance=True)
        case "Clustered intervals":
            usual = {"by": ", ".join(by[:-1]), "cluster": "".join(by[-1:])}
            hints: Hints = {"by": _BY, "cluster": list(shown.results.levels())}
            groups, cluster = await _fill_in(app, name, hints, **usual)
            view(groups, measure, cluster=cluster)
        case "Bias by position and name":
            await tabulate(bias)
        case "Regression":
            await tabulate(await _regression(app, shown))
        case "Kinds of error (free text)":
            await tabulate(lambda run: error_table(report(run, by)))
        case "Figure":
            figure(app, [folder], by="".join(by[:1]), measures=measure)
        case "Reliability curve":
            figure(app, [folder], kind=RELIABILITY)
        case "Paired difference or interaction":
            contrast, groups, where, on = await _fill_in(app, "Contrast", _CONTRAST)
            view(groups, measure, where, contrast=parse_names(contrast), on=parse_names(on))
        case "Correlate, with a scatter plot":
            await _correlate(app, folder, measure)
        case "Conditions by region":
            _show_chart(app, name, *await app.prepare(partial(_regions, folder, row), "drawing"))


async def _regression(app: Shell, shown: LiveFigures) -> Callable[[Results], Table]:
    factor = ", ".join(shown.by[:1])
    usual = factor if shown.measure.against_gold else f"{shown.measure.name} ~ {factor or 1}"
    clusters = ["", "item", *shown.results.levels()]
    hints: Hints = {"factors": "factors, or correct ~ a*b + (1|item)", "cluster": clusters}
    model, cluster = await _fill_in(app, "Regression", hints, factors=usual)
    asked = model if "~" in model else parse_names(model)
    return lambda run: regress([run], asked, cluster=cluster or None)


async def _correlate(app: Shell, folder: RunFolder, measure: str) -> None:
    hints = {
        "with": "a column of the data, another run, or FILE:COLUMN",
        "measure": "a name or a formula; default: the study's",
        "on": "columns to join by, or to average within",
        "by": _BY,
    }
    other, name, on, by = await _fill_in(app, "Correlate", hints, measure=measure)

    def work() -> tuple[Chart, Table]:
        found = correlate(Results(folder), other, name or None, parse_names(by), on=parse_names(on))
        return scatter_chart(found), found.table

    _show_chart(app, "Correlation", *await app.prepare(work, "drawing"))


def _regions(folder: RunFolder, row: Row) -> tuple[Chart, Table]:
    """For the suite, or other group, of the chosen record."""
    results = Results(folder)
    by = Measures(results).conditions or results.spec.group_by
    apart = [name for name in results.spec.group_by if name not in by]
    where = {name: [spell(row.columns.get(name))] for name in apart}
    chart = region_chart(results, by, where)
    return chart, report(results, [*apart, "region", "region_name", *by], where, measure="bits")
