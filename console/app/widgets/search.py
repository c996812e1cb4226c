"""The search box of the main screen and the review screen."""

from probedeck.console.app.widgets.dialogs import Form
from probedeck.engine.analysis.search import VERDICTS, Test, parse_search
from probedeck.engine.runs.results import Results


def search_form(results: Results, query: str) -> Form[tuple[str, Test]]:
    note = "Words, FACTOR=LEVEL, rule=cut-off, error=copied, or verdict=" + "|".join(VERDICTS)
    return Form("Search", {"/": query}, lambda v: (v["/"], parse_search(v["/"], results)), note)
