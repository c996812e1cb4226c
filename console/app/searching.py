"""The search box of the board and the review screen."""

from probedeck.console.app.dialogs import Form
from probedeck.engine.results import Results
from probedeck.engine.search import VERDICTS, Test, parse_search


def search_form(results: Results, query: str) -> Form[tuple[str, Test]]:
    note = "Words, FACTOR=LEVEL, rule=cut-off, error=copied, or verdict=" + "|".join(VERDICTS)
    return Form("Search", {"/": query}, lambda v: (v["/"], parse_search(v["/"], results)), note)
