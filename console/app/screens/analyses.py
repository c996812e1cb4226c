"""Tables, figures and tests over several runs."""

from collections.abc import Sequence
from functools import partial

from probedeck.console.app.shell.app import Shell
from probedeck.console.app.widgets.dialogs import Field, Form
from probedeck.console.app.widgets.pager import Pager, table_pager
from probedeck.console.views import draw_figure
from probedeck.engine.analysis.across import side_by_side, wide
from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.render.figure import save_figure
from probedeck.engine.analysis.render.table import Table
from probedeck.engine.analysis.writeup import page
from probedeck.engine.core.spec import spec_of
from probedeck.engine.runs.finding import open_results
from probedeck.engine.runs.results import Results
from probedeck.prompts.selection import Where, parse_where
from probedeck.store.run import RunFolder


def words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def where(text: str) -> Where:
    return parse_where(filter(str.strip, text.split(";")))


def where_field() -> Field:
    return Field("", "FACTOR=LEVEL; FACTOR=LEVEL,LEVEL")


def opened(app: Shell, folders: Sequence[RunFolder]) -> list[Results]:
    return [open_results(app.session.store, folder) for folder in folders]


def shared_grouping(folders: Sequence[RunFolder]) -> list[str]:
    first, *others = (spec_of(folder).group_by for folder in folders)
    return [name for name in first if all(name in other for other in others)][:1]


def table(app: Shell, folders: Sequence[RunFolder]) -> None:
    """Runs by conditions, each tested against the first with the same items."""

    def show(long: Table) -> None:
        app.push_screen(table_pager(wide(long), app.size.width, long))

    app.compute(lambda: side_by_side(opened(app, folders), tests=True), show, "tabulating")


def write_up(app: Shell, folders: Sequence[RunFolder]) -> None:
    app.offer_to_save("writeup.html", lambda path: page.write_up(opened(app, folders), path))


def figure(
    app: Shell,
    folders: Sequence[RunFolder],
    by: list[str] | None = None,
    measure: str | None = None,
) -> None:
    def show(found: Table) -> None:
        drawn = draw_figure(found, min(120, app.size.width) - 6)
        title, save = "Figure (saves as .pdf, .svg or .png)", partial(save_figure, found)
        app.push_screen(Pager(title, drawn, found.render("markdown"), save, "figure.pdf"))

    app.compute(lambda: side_by_side(opened(app, folders), by, measure=measure), show, "drawing")


def paired_test(app: Shell, first: RunFolder, second: RunFolder) -> None:
    fields = {
        "by": Field(",".join(shared_grouping([first, second])), "factors to group by"),
        "pair on": Field("", "the item's id, unless you name factors"),
        "where first": where_field(),
        "where second": where_field(),
    }

    def test(typed: dict[str, str]) -> Table:
        one, other = opened(app, [first, second])
        wheres = where(typed["where first"]), where(typed["where second"])
        return compare(one, other, words(typed["by"]), wheres, words(typed["pair on"]))

    app.open_dialog(
        Form("Paired test", fields, dict),
        lambda typed: app.compute(partial(test, typed), app.show_table, "comparing"),
    )
