"""The main screen's questions about measures: which to show, and what to set it against."""

from collections.abc import Callable
from functools import partial

from rich.console import Group
from rich.text import Text

from probedeck.console.app.screens import analyses
from probedeck.console.app.shell.app import Shell
from probedeck.console.app.widgets.dialogs import Field, Form, Picker
from probedeck.console.app.widgets.pager import Pager
from probedeck.console.plots import draw_chart
from probedeck.console.text import draw_table, one_line
from probedeck.engine.analysis.charts import region_chart, scatter_chart
from probedeck.engine.analysis.correlation import correlate
from probedeck.engine.analysis.render.chart import Chart
from probedeck.engine.analysis.render.figure import save_chart
from probedeck.engine.analysis.render.table import Table
from probedeck.engine.analysis.report import report
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.runs.results import Results, Row
from probedeck.prompts.item import spell
from probedeck.store.run import RunFolder

FORMULA = ""


def choose_measure(app: Shell, results: Results, then: Callable[[str], None]) -> None:
    def offer(measures: Measures) -> None:
        def chosen(name: str) -> None:
            if name != FORMULA:
                then(name)
                return
            hint = "such as logp(options[0]) - logp(options[1]), or bits('verb')"
            form = Form(
                "A measure", {"formula": Field("", hint)}, lambda t: measures.find(t["formula"])
            )
            app.open_dialog(form, lambda measure: then(measure.name))

        listed = [
            (name, one_line(f"{name:<16} {each.about * (each.about != name)}"))
            for name, each in measures.offered.items()
        ]
        app.open_dialog(Picker("Measure", [*listed, (FORMULA, "a formula…")]), chosen)

    app.prepare(partial(Measures, results), offer)


def _show(app: Shell, title: str, found: tuple[Chart, Table]) -> None:
    chart, table = found
    drawn = Group(draw_chart(chart, min(120, app.size.width) - 6), Text(""), draw_table(table))
    title, save = f"{title} (saves as .pdf, .svg or .png)", partial(save_chart, chart)
    app.push_screen(Pager(title, drawn, table.render("markdown"), save, "figure.pdf"))


def plot_regions(app: Shell, folder: RunFolder, row: Row) -> None:
    """For the suite, or other group, of the chosen record."""

    def work() -> tuple[Chart, Table]:
        results = Results(folder)
        by = Measures(results).conditions or results.spec.group_by
        apart = [name for name in results.spec.group_by if name not in by]
        where = {name: [spell(row.columns.get(name))] for name in apart}
        chart = region_chart(results, by, where)
        return chart, report(results, [*apart, "region", "region_name", *by], where, measure="bits")

    app.prepare(work, partial(_show, app, "Conditions by region"), "drawing")


def ask_correlation(app: Shell, folder: RunFolder, measure: str | None) -> None:
    fields = {
        "with": Field("", "a column of the data, another run, or FILE:COLUMN"),
        "measure": Field(measure or "", "a name or a formula; default: the study's"),
        "on": Field("", "columns to join by, or to average within"),
        "by": Field("", "factors to group by"),
    }

    def work(typed: dict[str, str]) -> tuple[Chart, Table]:
        by, on = analyses.words(typed["by"]), analyses.words(typed["on"])
        name = typed["measure"].strip() or None
        found = correlate(Results(folder), typed["with"].strip(), name, by, on=on)
        return scatter_chart(found), found.table

    app.open_dialog(
        Form("Correlate", fields, dict),
        lambda typed: app.prepare(
            partial(work, typed), partial(_show, app, "Correlation"), "drawing"
        ),
    )
