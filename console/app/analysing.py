"""The board's tables and figures, over the run on show and grouped as it is."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from probedeck.console.app.choosing import pick_run, run_choices
from probedeck.console.app.dialogs import Checklist, Form, Pager, Picker
from probedeck.console.views import draw_figure
from probedeck.engine.analysis import compare as comparing
from probedeck.engine.analysis.figure import save_figure
from probedeck.engine.analysis.regression import regress
from probedeck.engine.analysis.report import error_table, report, side_by_side
from probedeck.engine.analysis.strategies import bias, heuristics
from probedeck.engine.analysis.table import Table
from probedeck.engine.results import Results
from probedeck.prompts.selection import parse_where
from probedeck.store.run import RunFolder

if TYPE_CHECKING:
    from probedeck.console.app.board import Board


def _shown(board: "Board") -> tuple[RunFolder, list[str]]:
    assert board.tallies is not None
    return board.tallies.results.folder, board.tallies.by


def _table(board: "Board", make: Callable[[Results], Table]) -> None:
    # Opened anew, because the board's own copy grows while the table is worked out.
    folder, _ = _shown(board)
    board.deck.background(lambda: make(Results(folder)), board.deck.show_table)


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _ask(
    board: "Board",
    title: str,
    fields: dict[str, str],
    make: Callable[[Results, dict[str, str]], Table],
) -> None:
    form = Form(title, fields, lambda typed: typed, "Filters are FACTOR=LEVEL, separated by ;")
    board.deck.open_dialog(form, lambda typed: _table(board, lambda results: make(results, typed)))


def _where(text: str) -> dict[str, list[str]]:
    return parse_where(filter(str.strip, text.split(";")))


def compare(board: "Board") -> None:
    def against(other: RunFolder) -> None:
        fields = {
            "by": ",".join(_shown(board)[1][:1]),
            "pair on": "",
            "where first": "",
            "where second": "",
        }

        def make(results: Results, typed: dict[str, str]) -> Table:
            wheres = _where(typed["where first"]), _where(typed["where second"])
            return comparing.compare(
                results, Results(other), _words(typed["by"]), wheres, _words(typed["pair on"])
            )

        _ask(board, "Compare", fields, make)

    pick_run(board, "Compare with", against, ("run", "import"))


def _figure(board: "Board") -> None:
    store, (folder, by) = board.desk.store, _shown(board)
    choices = run_choices(store, ("run", "import"))

    def show(table: Table) -> None:
        drawn = draw_figure(table, board.size.width - 6)
        title = "Figure (saves as .pdf, .svg or .png)"
        board.app.push_screen(
            Pager(title, drawn, table.render("markdown"), partial(save_figure, table), "figure.pdf")
        )

    def chosen(indexes: list[int]) -> None:
        board.deck.background(
            lambda: side_by_side([Results(store.find(choices[i][0])) for i in indexes], by[:1]),
            show,
        )

    board.deck.open_dialog(
        Checklist("Runs to draw", [(label, key == folder.id) for key, label in choices]), chosen
    )


def menu(board: "Board") -> None:
    _, by = _shown(board)
    table, ask = partial(_table, board), partial(_ask, board)
    actions: dict[str, Callable[[], None]] = {
        "Report": lambda: table(lambda results: report(results, by)),
        "Heuristics": lambda: ask(
            "Heuristics", {"where": ""}, lambda r, t: heuristics(r, _where(t["where"]))
        ),
        "Against chance, with bounds": lambda: table(
            lambda results: report(results, by, chance=True)
        ),
        "Clustered intervals": lambda: ask(
            "Clustered intervals",
            {"by": ",".join(by[:-1]), "cluster": "".join(by[-1:])},
            lambda r, t: report(r, _words(t["by"]), cluster=t["cluster"].strip()),
        ),
        "Bias by position and name": lambda: table(bias),
        "Regression": lambda: ask(
            "Regression",
            {"factors": ",".join(by[:1]), "cluster": "".join(by[1:2])},
            lambda r, t: regress(r, _words(t["factors"]), t["cluster"].strip()),
        ),
        "Kinds of error (free text)": lambda: table(
            lambda results: error_table(report(results, by))
        ),
        "Figure of several runs": lambda: _figure(board),
    }
    board.deck.open_dialog(
        Picker("Analyse", [(name, name) for name in actions]), lambda name: actions[name]()
    )
