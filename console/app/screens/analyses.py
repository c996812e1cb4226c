"""Tables, figures and tests: of several runs together, and of the run on the main screen."""

from collections.abc import Callable, Sequence
from functools import partial

from rich.console import Group
from rich.text import Text

from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.widgets.dialogs import Field, Form, Picker
from probedeck.console.app.widgets.live_figures import LiveFigures
from probedeck.console.app.widgets.text_panes import WIDEST
from probedeck.console.plots import draw_chart
from probedeck.console.text import draw_table
from probedeck.engine.analysis.charts import region_chart, scatter_chart, usual_chart
from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.correlation import correlate
from probedeck.engine.analysis.heuristics import bias, heuristics
from probedeck.engine.analysis.layouts import wide
from probedeck.engine.analysis.regression.tables import regress
from probedeck.engine.analysis.render.chart import Chart
from probedeck.engine.analysis.render.figure import save_chart
from probedeck.engine.analysis.render.table import Table
from probedeck.engine.analysis.report import error_table, report
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.writeup import page
from probedeck.engine.core.spec import spec_of
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.runs.finding import open_results
from probedeck.engine.runs.results import Results, Row
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where, parse_where
from probedeck.store.run import RunFolder

WHERE = "FACTOR=LEVEL; FACTOR=LEVEL,LEVEL"


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _where(text: str) -> Where:
    return parse_where(filter(str.strip, text.split(";")))


async def _fill_in(app: Shell, title: str, fields: dict[str, Field]) -> list[str]:
    """What was typed, in the order of the fields."""
    return await app.ask(Form(title, fields, lambda typed: [t.strip() for t in typed.values()]))


def _show_chart(
    app: Shell, title: str, chart: Chart, table: Table, with_table: bool = True
) -> None:
    drawn = draw_chart(chart, min(WIDEST, app.size.width) - 6)
    content = Group(drawn, Text(""), draw_table(table)) if with_table else drawn
    title, write = f"{title} (saves as .pdf, .svg or .png)", partial(save_chart, chart)
    app.show(title, content, table.render("markdown"), "figure.pdf", write)


def opened(app: Shell, folders: Sequence[RunFolder]) -> list[Results]:
    return [open_results(app.session.store, folder) for folder in folders]


@flow
async def table(app: Shell, folders: Sequence[RunFolder]) -> None:
    """Runs by conditions, each tested against the first with the same items."""
    long = await app.compute(lambda: side_by_side(opened(app, folders), tests=True), "tabulating")
    app.show_table(wide(long), long)


@flow
async def figure(
    app: Shell,
    folders: Sequence[RunFolder],
    by: list[str] | None = None,
    measure: str | None = None,
) -> None:
    found = await app.compute(
        lambda: side_by_side(opened(app, folders), by, measure=measure), "drawing"
    )
    _show_chart(app, "Figure", usual_chart(found), found, with_table=False)


def write_up(app: Shell, folders: Sequence[RunFolder]) -> None:
    app.offer_to_save("writeup.html", lambda path: page.write_up(opened(app, folders), path))


@flow
async def paired_test(app: Shell, first: RunFolder, second: RunFolder) -> None:
    shared = [name for name in spec_of(first).group_by if name in spec_of(second).group_by]
    fields = {
        "by": Field(",".join(shared[:1]), "factors to group by"),
        "pair on": Field("", "the item's id, unless you name factors"),
        "where first": Field("", WHERE),
        "where second": Field("", WHERE),
    }
    by, on, where_first, where_second = await _fill_in(app, "Paired test", fields)

    def test() -> Table:
        one, other = opened(app, [first, second])
        wheres = _where(where_first), _where(where_second)
        return compare(one, other, _words(by), wheres, _words(on))

    app.show_table(await app.compute(test, "comparing"))


@flow
async def analyse(app: Shell, shown: LiveFigures, row: Row) -> None:
    """Offer what suits the run on show, grouped as it is. `row` is the chosen record."""
    folder, by, measure = shown.results.folder, shown.by, app.session.measure

    async def tabulate(make: Callable[[Results], Table]) -> None:
        # Opened anew, because the main screen's own copy grows while the table is worked out.
        app.show_table(await app.compute(lambda: make(Results(folder)), "working it out"))

    item, has_gold = row.item, row.item.gold is not None
    suits = {
        "Report": True,
        "Heuristics": item.kind != "passage",
        "Against chance, with bounds": has_gold,
        "Clustered intervals": True,
        "Bias by position and name": has_gold and item.options,
        "Regression": True,
        "Kinds of error (free text)": has_gold and item.kind == "text",
        "Figure": True,
        "Paired difference or interaction": True,
        "Correlate, with a scatter plot": True,
        "Conditions by region": item.regions,
    }
    title = "Analyse (for several runs, mark them under h)"
    match name := await app.ask(Picker(title, filter(suits.get, suits))):
        case "Report":
            await tabulate(lambda run: report(run, by, measure=measure))
        case "Heuristics":
            (where,) = await _fill_in(app, name, {"where": Field("", WHERE)})
            await tabulate(lambda run: heuristics(run, _where(where)))
        case "Against chance, with bounds":
            await tabulate(lambda run: report(run, by, chance=True))
        case "Clustered intervals":
            fields = {"by": Field(",".join(by[:-1])), "cluster": Field("".join(by[-1:]))}
            groups, cluster = await _fill_in(app, name, fields)
            await tabulate(
                lambda run: report(run, _words(groups), None, cluster or None, measure=measure)
            )
        case "Bias by position and name":
            await tabulate(bias)
        case "Regression":
            await tabulate(await _regression(app, shown))
        case "Kinds of error (free text)":
            await tabulate(lambda run: error_table(report(run, by)))
        case "Figure":
            figure(app, [folder], by[:1], measure)
        case "Paired difference or interaction":
            await tabulate(await _contrast(app, measure))
        case "Correlate, with a scatter plot":
            await _correlate(app, folder, measure)
        case "Conditions by region":
            _show_chart(app, name, *await app.prepare(partial(_regions, folder, row), "drawing"))


async def _regression(app: Shell, shown: LiveFigures) -> Callable[[Results], Table]:
    factor = ",".join(shown.by[:1])
    usual = factor if shown.measure.against_gold else f"{shown.measure.name} ~ {factor or 1}"
    fields = {
        "factors": Field(usual, "factors, or correct ~ a*b + (1|item)"),
        "cluster": Field("", "a factor, or item"),
    }
    model, cluster = await _fill_in(app, "Regression", fields)
    asked = model if "~" in model else _words(model)
    return lambda run: regress([run], asked, cluster=cluster or None)


async def _contrast(app: Shell, measure: str | None) -> Callable[[Results], Table]:
    fields = {
        "contrast": Field("", "a factor with two levels; two for their interaction"),
        "by": Field("", "factors to group by"),
        "where": Field("", WHERE),
        "on": Field("", "the columns that make an item, if the study does not say"),
    }
    contrast, by, where, on = await _fill_in(app, "Contrast", fields)
    return lambda run: report(
        run, _words(by), _where(where), measure=measure, contrast=_words(contrast), on=_words(on)
    )


async def _correlate(app: Shell, folder: RunFolder, measure: str | None) -> None:
    fields = {
        "with": Field("", "a column of the data, another run, or FILE:COLUMN"),
        "measure": Field(measure or "", "a name or a formula; default: the study's"),
        "on": Field("", "columns to join by, or to average within"),
        "by": Field("", "factors to group by"),
    }
    other, name, on, by = await _fill_in(app, "Correlate", fields)

    def work() -> tuple[Chart, Table]:
        found = correlate(Results(folder), other, name or None, _words(by), on=_words(on))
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
