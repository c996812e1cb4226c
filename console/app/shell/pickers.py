"""What several screens ask for: models, groups, and a search of records."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from probedeck.console.app.shell.app import Shell
from probedeck.console.app.widgets.dialogs import Checklist, question
from probedeck.console.app.widgets.live_figures import Found
from probedeck.console.text import short_path
from probedeck.engine.analysis.search import VERDICTS
from probedeck.engine.runs.finding import described
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.selection import parse_names
from probedeck.store.store import Store

T = TypeVar("T")
MODEL_TITLE = "Model: a hub name, a folder, openai:NAME or ai21:NAME"
SMALL_MODELS = (
    *("google/flan-t5-small", "google/flan-t5-base", "gpt2"),
    *("EleutherAI/gpt-neo-125m", "HuggingFaceTB/SmolLM2-135M-Instruct"),
)


def model_choices(store: Store) -> dict[str, str]:
    """Models that have answered here, newest first, then checkpoints and some small ones."""
    found: dict[str, str] = {}
    for run, spec in described(reversed(store.runs())):
        with suppress(ProbedeckError):
            if spec.kind == "finetune" and (best := run.path / "best").is_dir():
                found[str(best)] = f"finetune {run.name or run.id} of {spec.settings.model}"
            elif (
                spec.kind == "run"
                and not spec.unbundled
                and spec.role != "probe"
                and run.saved_state().completed
            ):
                found.setdefault(spec.settings.model, short_path(spec.settings.model))
    return found | {name: name for name in SMALL_MODELS}


async def ask_until_right(
    app: Shell, title: str, typed: str, note: str, work: Callable[[str], T]
) -> T:
    """For a text whose mistakes show only in slow work."""
    form = question(title, typed, note)
    while True:
        typed = await app.ask(form)
        try:
            return await app.compute(partial(work, typed), "reading the records")
        except InputError as error:
            form = question(title, typed, note)
            form.complain(error)


async def ask_search(app: Shell, query: str, results: Results) -> Found:
    note = "Words or a formula; COLUMN=LEVEL, rule=cut-off, error=copied, verdict="
    note += "|".join(VERDICTS)
    return await ask_until_right(app, "Search", query, note, partial(Found.of, results))


async def ask_groups(
    app: Shell, columns: Iterable[str], by: Sequence[str], work: Callable[[list[str]], T]
) -> T:
    choices = {name: name for name in (*columns, *by)} | {"": "a formula…"}
    ticked = await app.ask(Checklist("Group by", choices, by))
    if "" not in ticked:
        return await app.compute(partial(work, ticked), "grouping")
    note = "Columns or formulas, with commas between them, such as bin(len(output), 10)"
    return await ask_until_right(
        app, "Group by", ", ".join(ticked), note, lambda typed: work(parse_names(typed))
    )
