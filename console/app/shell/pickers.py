"""What several screens ask for: runs, models, and a search of records."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from probedeck.console.app.widgets.dialogs import Form
from probedeck.console.app.widgets.record_columns import short_model
from probedeck.console.text import progress_text, short_path
from probedeck.engine.analysis.search import VERDICTS, Test, parse_search
from probedeck.engine.core.model import Model
from probedeck.engine.runs.finding import described, listed
from probedeck.engine.runs.results import Results
from probedeck.errors import ProbedeckError
from probedeck.store.store import Store

MODEL_TITLE = "Model: a hub name, a folder, openai:NAME or ai21:NAME"
SMALL_MODELS = (
    *("google/flan-t5-small", "google/flan-t5-base", "gpt2"),
    *("EleutherAI/gpt-neo-125m", "HuggingFaceTB/SmolLM2-135M-Instruct"),
)


def run_choices(store: Store, kinds: tuple[str, ...], study: str = "") -> dict[str, str]:
    """Those of this study first, then live ones, then the newest."""
    found = []
    for run, spec in reversed(listed(store)):
        with suppress(ProbedeckError):
            if spec.kind in kinds:
                state = run.state()
                parts = [
                    spec.study,
                    "finetune" if spec.kind == "finetune" else spec.template or spec.kind,
                    *(["scored"] if spec.settings.mode == "score" else []),
                    run.name or short_model(Model.of(spec, state).label),
                    progress_text(replace(state, activity=None, rate=None)),
                ]
                place = spec.study != study, not state.live
                found.append((place, run.id, f"{run.id}  {' · '.join(parts)}"))
    return {run_id: label for _, run_id, label in sorted(found, key=lambda entry: entry[0])}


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


class Search(NamedTuple):
    query: str = ""
    test: Test = bool
    """Without a query, every record passes."""

    @classmethod
    def of(cls, query: str, results: Results) -> "Search":
        return cls(query, parse_search(query, results)) if query else cls()

    def form(self, results: Results) -> Form["Search"]:
        """For changing it."""
        note = "Words, FACTOR=LEVEL, rule=cut-off, error=copied, or verdict=" + "|".join(VERDICTS)
        return Form("Search", {"/": self.query}, lambda typed: self.of(typed["/"], results), note)
