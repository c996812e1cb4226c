"""The main screen's tables and figures, over the run on show and grouped as it is."""

from collections.abc import Callable
from dataclasses import dataclass

from probedeck.console.app.screens import analyses
from probedeck.console.app.screens.main import measures
from probedeck.console.app.shell.app import Shell
from probedeck.console.app.widgets.dialogs import Field, Form, Picker
from probedeck.engine.analysis.regression.tables import regress, regress_formula
from probedeck.engine.analysis.render.table import Table
from probedeck.engine.analysis.report import error_table, report
from probedeck.engine.analysis.strategies import bias, heuristics
from probedeck.engine.measures.observations import Measure
from probedeck.engine.runs.results import Results, Row
from probedeck.store.run import RunFolder


@dataclass
class Analyses:
    app: Shell
    folder: RunFolder
    by: list[str]
    measure: str | None
    """Chosen in place of the study's own."""
    shown: Measure
    row: Row
    """The chosen record."""

    def table(self, make: Callable[[Results], Table]) -> None:
        # Opened anew, because the main screen's own copy grows while the table is worked out.
        self.app.compute(lambda: make(Results(self.folder)), self.app.show_table, "working it out")

    def ask(
        self, title: str, fields: dict[str, Field], make: Callable[[Results, dict[str, str]], Table]
    ) -> None:
        self.app.open_dialog(
            Form(title, fields, dict), lambda typed: self.table(lambda run: make(run, typed))
        )

    def _contrast(self, run: Results, typed: dict[str, str]) -> Table:
        by, contrast, on = (analyses.words(typed[name]) for name in ("by", "contrast", "on"))
        where = analyses.where(typed["where"])
        return report(run, by, where, measure=self.measure, contrast=contrast, on=on)

    def offer(self) -> None:
        table, ask, by, measure = self.table, self.ask, self.by, self.measure
        factor = ",".join(by[:1])
        model = factor if self.shown.against_gold else f"{self.shown.name} ~ {factor or 1}"
        actions: dict[str, Callable[[], None]] = {
            "Report": lambda: table(lambda run: report(run, by, measure=measure)),
            "Heuristics": lambda: ask(
                "Heuristics",
                {"where": analyses.where_field()},
                lambda run, typed: heuristics(run, analyses.where(typed["where"])),
            ),
            "Against chance, with bounds": lambda: table(lambda run: report(run, by, chance=True)),
            "Clustered intervals": lambda: ask(
                "Clustered intervals",
                {"by": Field(",".join(by[:-1])), "cluster": Field("".join(by[-1:]))},
                lambda run, t: report(
                    run,
                    analyses.words(t["by"]),
                    None,
                    t["cluster"].strip() or None,
                    measure=measure,
                ),
            ),
            "Bias by position and name": lambda: table(bias),
            "Regression": lambda: ask(
                "Regression",
                {
                    "factors": Field(model, "factors, or correct ~ a*b + (1|item)"),
                    "cluster": Field("", "a factor, or item"),
                },
                _regression,
            ),
            "Kinds of error (free text)": lambda: table(lambda run: error_table(report(run, by))),
            "Figure": lambda: analyses.figure(self.app, [self.folder], by[:1], measure),
            "Paired difference or interaction": lambda: ask(
                "Contrast",
                {
                    "contrast": Field("", "a factor with two levels; two for their interaction"),
                    "by": Field("", "factors to group by"),
                    "where": analyses.where_field(),
                    "on": Field("", "the columns that make an item, if the study does not say"),
                },
                self._contrast,
            ),
            "Correlate, with a scatter plot": lambda: measures.ask_correlation(
                self.app, self.folder, measure
            ),
            "Conditions by region": lambda: measures.plot_regions(self.app, self.folder, self.row),
        }
        item = self.row.item
        has_gold = item.gold is not None
        suits = {
            "Heuristics": item.kind != "passage",
            "Against chance, with bounds": has_gold,
            "Bias by position and name": has_gold and item.options,
            "Kinds of error (free text)": has_gold and item.kind == "text",
            "Conditions by region": item.regions,
        }
        choices = [(name, name) for name in actions if suits.get(name, True)]
        picker = Picker("Analyse (for several runs, mark them under h)", choices)
        self.app.open_dialog(picker, lambda name: actions[name]())


def _regression(results: Results, typed: dict[str, str]) -> Table:
    text, cluster = typed["factors"], typed["cluster"].strip()
    if "~" in text:
        return regress_formula([results], text, cluster=cluster or None)
    return regress(results, analyses.words(text), cluster)
