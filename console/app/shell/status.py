"""The lines at the top: what is open, how far it has come, and what went wrong."""

from collections.abc import Iterable, Sized

from rich.text import Text
from textual.widget import Widget
from textual.widgets import Static

from probedeck.console.app.shell.session import Session, lost_weights
from probedeck.console.app.widgets.lines import cell
from probedeck.console.text import one_line, plain, progress_text, short_path
from probedeck.engine.runs.results import Results
from probedeck.store.run import RunState


def _more(others: Sized) -> str:
    return f" +{len(others)}" if others else ""


class StatusBar(Widget):
    def __init__(self) -> None:
        super().__init__(id="status")
        self._parts: list[str] = []
        self._state: RunState | str = ""

    def set(self, parts: Iterable[str | None], state: RunState | str) -> None:
        shown = [short_path(one_line(part)) for part in parts if part], state
        if shown != (self._parts, self._state):
            self._parts, self._state = shown
            self.refresh()

    def show(self, session: Session, results: Results | None) -> None:
        if results:
            spec, model = results.spec, results.state.model
            if (device := spec.settings.device) != "auto":
                model = model | {"device": device}
            hardware = " ".join(str(model[key]) for key in ("device", "dtype") if key in model)
            parts = spec.study, results.label, spec.template, spec.settings.mode
            self.set([*parts, hardware, results.folder.id], results.state)
            return
        source, selection = session.prompts_from, session.selection
        what = f"prompts of {source.folder.id}" if source else session.study.name
        filters = " ".join(f"{name}={','.join(levels)}" for name, levels in selection.where.items())
        model_names = session.settings.model + _more(session.more_models)
        templates = None if source else session.template + _more(session.more_templates)
        sample = f"sample of {selection.sample:,}" if selection.sample else None
        place = None if session.settings.device == "auto" else session.settings.device
        runs = session.run_count
        start = f"r starts {runs} runs" if runs > 1 else "r starts the run"
        self.set(
            [what, model_names, templates, session.settings.mode, place, sample, filters], start
        )

    def render(self) -> Text:
        state, width = self._state, self.size.width
        right = Text(state if isinstance(state, str) else progress_text(state), "bold")
        if isinstance(state, RunState) and state.items:
            size = 24 if width >= 120 else 0 if len(right) > 36 else 8
            done = size * (state.completed + state.errors) // state.items
            colour = "green" if state.status == "done" else "cyan" if state.live else "yellow"
            right = Text.assemble(("━" * done, colour), ("─" * (size - done), "dim"), " ", right)
        left = cell(" " + " · ".join(self._parts), width - right.cell_len - 2)
        left.stylize("bold cyan", 1, 1 + len(self._parts[0]) if self._parts else 1)
        return Text.assemble(left, " ", right)


class Notice(Static):
    def __init__(self) -> None:
        super().__init__(id="notice")
        self._shown = Text()

    def set(self, lines: list[Text]) -> None:
        text = Text("\n").join(lines)
        if text != self._shown:
            self._shown, self.display = text, bool(lines)
            self.update(text)

    def show_state(self, state: RunState, *caveats: str | None) -> None:
        lines = [plain(f"⚠ {text}", "yellow") for text in [*state.warnings[-2:], *caveats] if text]
        if state.reason:
            reason = state.reason if state.bad_input else f"{state.reason} r resumes."
            lines.insert(0, plain(reason, "bold red"))
        self.set(lines)

    def show(self, results: Results | None) -> None:
        if results:
            lost = "This step's weights are not kept: new prompts go to the best checkpoint."
            spec = results.spec
            self.show_state(results.state, spec.caveat, lost if lost_weights(spec) else None)
        else:
            self.set([])
