"""Tables, figures and tests: of several runs together, and of the run on the main screen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

from rich.console import Group
from rich.text import Text

from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.widgets.choice import Choice
from probedeck.console.app.widgets.dialogs import Field, Form, Names, Picker, SeveralPicker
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
from probedeck.engine.analysis.report import contrast_order, error_table, report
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
MOST_CONTRASTED = 20
"""Levels of a factor whose pairs are listed."""
_OF_COLUMNS = ("by", "on", "pair on", "contrast", "factors", "with")
_OF_ANY = {
    "by": "columns or formulas to group by; default: the study's",
    "measures": "names, formulas or NAME=FORMULA",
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
_CONTRAST = _OF_ONE | {
    "contrast": "a factor, or F=A,B for A − B; two for their interaction",
    "on": "the columns that make an item, if the study does not say",
}
_CORRELATION = {
    "with": "a column of the data, another run, or FILE:COLUMN",
    "measure": "a name or a formula; default: the study's",
    "on": "columns to join by, or to average within",
    "by": "factors to group by",
}
Hints = Mapping[str, str | list[str]]
"""By label, what a field takes, or its choices."""
Typed = dict[str, str]
"""By the field's label."""
Viewer = Callable[[Typed], Callable[..., None]]
"""Works something out from what was typed, and returns the function that shows it."""


def _where(text: str) -> Where:
    return parse_where(filter(str.strip, text.split(";")))


def _form(title: str, hints: Hints, typed: Typed, known: Measures) -> Form[Typed]:
    def field(label: str, hint: str | list[str]) -> Field | Choice:
        value = typed.get(label, "")
        if not isinstance(hint, str):
            return Choice(value, "", lambda _: hint)
        if label in ("measure", "measures"):
            return Names(value, hint, known.offered)
        return Names(value, hint, known.columns) if label in _OF_COLUMNS else Field(value, hint)

    fields = {label: field(label, hint) for label, hint in hints.items()}
    return Form(title, fields, lambda own: {label: text.strip() for label, text in own.items()})


def _show_chart(
    app: Shell,
    title: str,
    chart: Chart,
    table: Table,
    style: Style | None = None,
    **more: Callable[[], object],
) -> None:
    """One that has no `style` is not of the table's own figures, which then stand below it."""
    drawn = draw_chart(chart, min(WIDEST, app.size.width) - 6)
    content = drawn if style else Group(drawn, Text(""), draw_table(table))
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
    app: Shell,
    folders: Sequence[RunFolder],
    viewer: Viewer,
    hints: Hints,
    typed: Typed,
    asks: str = "",
    is_open: bool = False,
) -> None:
    """Show it, with a key that changes its fields. `asks` is the title of a form that comes first.
    What is refused goes back to the form, as it was typed."""
    error: InputError | None = None
    show: Callable[..., None] | None = None
    while not show:
        if asks or error:
            known = await app.prepare(lambda: Measures(*opened(app, folders)), "reading")
            form = _form(asks or "Edit", hints, typed, known)
            if error:
                form.complain(error)
            typed |= await app.ask(form)
        try:
            show = await app.compute(partial(viewer, typed), "tabulating")
        except InputError as refused:
            error = refused
    if is_open:
        await app.pop_screen()
    show(edit=partial(_view, app, folders, viewer, hints, typed, "Edit", True))


def _tables(app: Shell, maker: Callable[[Where], Maker], is_wide: bool = False) -> Viewer:
    def viewer(typed: Typed) -> Callable[..., None]:
        measures, by, where, style = _asked(typed)
        found = tabulated(maker(where), measures, by, None)
        return partial(app.show_table, presented(found, style, is_wide))

    return viewer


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

    _view(app, folders, _tables(app, maker, is_wide=True), _OF_ANY, typed)


def figure(app: Shell, folders: Sequence[RunFolder], **typed: str) -> None:
    def viewer(typed: Typed) -> Callable[..., None]:
        measures, by, where, style = _asked(typed)
        kind, over = (typed.get(name) or None for name in ("kind", "over"))
        runs = opened(app, folders)
        found, chart = chart_across(runs, by, where, measures, kind, over, style=style)
        return partial(_show_chart, app, "Figure", chart, found, style)

    _view(app, folders, viewer, _OF_ANY | _OF_FIGURES, typed)


def write_up(app: Shell, folders: Sequence[RunFolder]) -> None:
    app.offer_to_save("writeup.html", lambda path: page.write_up(opened(app, folders), path))


def paired_test(app: Shell, first: RunFolder, second: RunFolder, title: str) -> None:
    typed = {"title": title, "measures": app.session.measure or ""}

    def maker(both: Where) -> Maker:
        one, other = opened(app, [first, second])
        ones, others = (both | _where(typed.get(f"where {n}", "")) for n in ("first", "second"))
        on = parse_names(typed.get("pair on", ""))
        return lambda measure, by: compare(one, other, by or (), (ones, others), on, measure)

    _view(app, [first, second], _tables(app, maker), _OF_PAIRS, typed)


@flow
async def analyse(app: Shell, shown: LiveFigures, row: Row) -> None:
    """Offer what suits the run on show, grouped as it is. `row` is the chosen record."""
    folder, by, measure = shown.results.folder, shown.by, app.session.measure or ""
    grouped, factors = ", ".join(by), list(shown.results.levels())

    # Each opens the run anew, because the main screen's own copy grows while it is worked out.
    async def tabulate(make: Callable[[Results], Table]) -> None:
        app.show_table(await app.compute(lambda: make(Results(folder)), "tabulating"))

    def view(hints: Hints, typed: Typed, asks: str = "", chance: bool = False) -> None:
        def maker(where: Where) -> Maker:
            contrast, on = (parse_names(typed.get(name, "")) for name in ("contrast", "on"))
            run, cluster = Results(folder), typed.get("cluster")
            return lambda own, by: report(run, by or (), where, cluster, chance, own, contrast, on)

        _view(app, [folder], _tables(app, maker), hints, typed, asks)

    def ask(
        title: str, show: Callable[..., Callable[..., None]], hints: Hints, **typed: str
    ) -> None:
        _view(app, [folder], lambda own: show(app, Results(folder), own), hints, typed, title)

    item, has_gold = row.item, row.item.gold is not None
    suits = {
        "Report": True,
        "Does it follow a shortcut, such as the first option?": item.kind != "passage",
        "Test against chance": is_judged(row.doc),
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
            view(_OF_ONE, {"by": grouped, "measures": measure})
        case "Does it follow a shortcut, such as the first option?":
            ask("Shortcuts", _heuristics, {"where": WHERE})
        case "Test against chance":
            view(_OF_ONE, {"by": grouped}, chance=True)
        case "Clustered intervals":
            usual = {"by": ", ".join(by[:-1]), "cluster": "".join(by[-1:]), "measures": measure}
            view({"by": "", "cluster": factors, **_OF_ONE}, usual, name)
        case "Bias by position and name":
            await tabulate(bias)
        case "Regression":
            model = ", ".join(by[:1])
            model = model if shown.measure.against_gold else f"{shown.measure.name} ~ {model or 1}"
            hints: Hints = {
                "factors": "factors, or correct ~ a*b + (1|item)",
                "cluster": ["", "item", *factors],
            }
            ask(name, _regression, hints, factors=model)
        case "Kinds of error (free text)":
            await tabulate(lambda run: error_table(report(run, by)))
        case "Figure":
            figure(app, [folder], by=grouped, measures=measure)
        case "Reliability curve":
            figure(app, [folder], kind=RELIABILITY)
        case "Paired difference or interaction":
            view(_CONTRAST, await _choose_contrast(app, shown.results) | {"measures": measure})
        case "Correlate, with a scatter plot":
            ask("Correlate", _correlation, _CORRELATION, measure=measure)
        case "Conditions by region":
            _show_chart(app, name, *await app.prepare(partial(_regions, folder, row), "drawing"))


def _contrasts(run: Results) -> dict[str, tuple[str, str]]:
    """Each with its factor, and the filter that leaves its two levels."""
    found, items = {}, run.items_of(run.items)
    for name, levels in run.levels().items():
        cells = set(zip(items, (doc["factors"].get(name) for doc in run.items), strict=True))
        can_pair = len(cells) > len(set(items)) or not run.item_by
        own = contrast_order(levels)
        for low, high in combinations(own, 2) if can_pair and len(own) <= MOST_CONTRASTED else ():
            found[f"{name}: {high} − {low}"] = name, f"{name}={low}; {name}={high}"
    return found


async def _choose_contrast(app: Shell, run: Results) -> Typed:
    pairs = await app.prepare(partial(_contrasts, run), "reading")
    title = "Which difference? Mark those of two factors for their interaction"
    chosen = await app.ask(SeveralPicker(title, list(pairs), free=True))
    names, filters = zip(*(pairs.get(each, (each, "")) for each in chosen), strict=True)
    return {"contrast": ", ".join(names), "where": "; ".join(filter(None, filters))}


def _heuristics(app: Shell, run: Results, typed: Typed) -> Callable[..., None]:
    return partial(app.show_table, heuristics(run, _where(typed["where"])))


def _regression(app: Shell, run: Results, typed: Typed) -> Callable[..., None]:
    model = typed["factors"] if "~" in typed["factors"] else parse_names(typed["factors"])
    return partial(app.show_table, regress([run], model, cluster=typed["cluster"] or None))


def _correlation(app: Shell, run: Results, typed: Typed) -> Callable[..., None]:
    by, on = parse_names(typed["by"]), parse_names(typed["on"])
    found = correlate(run, typed["with"], typed["measure"] or None, by, on=on)
    return partial(_show_chart, app, "Correlation", scatter_chart(found), found.table)


def _regions(folder: RunFolder, row: Row) -> tuple[Chart, Table]:
    """For the suite, or other group, of the chosen record."""
    results = Results(folder)
    by = Measures(results).conditions or results.spec.group_by
    apart = [name for name in results.spec.group_by if name not in by]
    where = {name: [spell(row.columns.get(name))] for name in apart}
    chart = region_chart(results, by, where)
    return chart, report(results, [*apart, "region", "region_name", *by], where, measure="bits")
