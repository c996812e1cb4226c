"""The training screen: curves, progress, and held-out sentences as the model learns them."""

from functools import partial
from statistics import fmean

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual_plotext import PlotextPlot

from probedeck.console.app.choosing import run_choices
from probedeck.console.app.dialogs import Checklist
from probedeck.console.app.page import KeyBar, Page
from probedeck.console.app.sheet import Sheet
from probedeck.console.app.status import Notice, StatusBar
from probedeck.console.text import one_line
from probedeck.console.views import word_diff
from probedeck.engine import finetune, runs
from probedeck.engine.devices import gibibytes
from probedeck.engine.textmetrics import exact_match
from probedeck.errors import ProbedeckError
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder

MOST_POINTS = 200
_MARKERS = ("braille", "x", "o", "+", "*")


def thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Means of neighbouring steps, so that a long history draws as fast as a short one."""
    size = -(-len(points) // MOST_POINTS) or 1
    chunks = (points[start : start + size] for start in range(0, len(points), size))
    return [(chunk[-1][0], fmean(value for _, value in chunk)) for chunk in chunks]


class Training(Page):
    AUTO_FOCUS = "#samples"
    HELP = (
        "Held-out sentences are shown as a diff against their target: [-missing-] and {+surplus+}. "
        "Validation runs at the end of each epoch, and its BLEU picks the best checkpoint."
    )
    BINDINGS = [
        Binding("p", "pause", "pause", tooltip="Save a checkpoint and pause"),
        Binding("r", "resume", "resume", tooltip="Go on from the last checkpoint"),
        Binding("o", "overlay", "overlay", tooltip="Draw other finetunes too"),
        Binding(
            "v", "evaluation", "predictions", tooltip="Browse the best checkpoint's test results"
        ),
        Binding("escape,q", "dismiss", "back"),
        Binding("b", "step(-1)", "earlier", tooltip="The sentences at an earlier step"),
        Binding("n", "step(1)", "later", tooltip="The sentences at a later step"),
    ]

    def __init__(self, folder: RunFolder) -> None:
        super().__init__()
        self.folder = folder
        self._logs = {folder.id: folder.table("history")}
        self._drawn: object = None
        self._back = 0

    def compose(self) -> ComposeResult:
        yield StatusBar()
        yield Notice()
        with Horizontal(id="plots"):
            yield PlotextPlot(id="loss", classes="pane")
            yield PlotextPlot(id="validation", classes="pane")
        yield Sheet("samples")
        yield KeyBar()

    def on_mount(self) -> None:
        self.query_one("#loss").border_title = "Training loss"
        self.query_one("#validation").border_title = "Validation"
        self._tick()
        self.set_interval(1.0, self._tick)

    def _tick(self) -> None:
        try:
            state, spec = self.folder.state(), self.folder.spec
            logs = {name: log.after() for name, log in self._logs.items()}
        except ProbedeckError as error:
            self.deck.complain(error)
            self.dismiss()
            return
        now = state, self._back, {name: len(log) for name, log in logs.items()}
        if now == self._drawn:
            return
        self._drawn = now
        histories = {name: finetune.history(log) for name, log in logs.items()}
        own = histories[self.folder.id]
        memory = next((gibibytes(e["memory"]) for e in reversed(own) if "memory" in e), None)
        self.query_one(StatusBar).set(
            [spec["settings"]["model"], memory, spec["study"], self.folder.id], state
        )
        self.query_one(Notice).show_state(state, spec.get("caveat"))
        losses = {
            n: thinned([(e["step"], e["loss"]) for e in h if "loss" in e])
            for n, h in histories.items()
        }
        self._plot("#loss", losses)
        alone = len(histories) == 1
        measures = (
            {"BLEU": ("bleu", 1), "exact %": ("exact_match", 100)}
            if alone
            else {"BLEU": ("bleu", 1)}
        )
        curves = {
            title if alone else name: [
                (e["step"], scale * e["validation"][key]) for e in history if "validation" in e
            ]
            for name, history in histories.items()
            for title, (key, scale) in measures.items()
        }
        self._plot("#validation", curves)
        best = state.model.get("best")
        self.query_one("#validation").border_subtitle = (
            f"best BLEU {best['bleu']:.1f} at {best['step']}" if best else "at each epoch's end"
        )
        self._show_samples([entry for entry in own if "samples" in entry])

    def _plot(self, selector: str, curves: dict[str, list[tuple[int, float]]]) -> None:
        plot = self.query_one(selector, PlotextPlot)
        plot.plt.clear_data()
        plot.plt.frame(False)
        for index, (label, points) in enumerate(curves.items()):
            if points:
                steps, values = zip(*points, strict=True)
                marker = _MARKERS[(index + (len(points) == 1)) % len(_MARKERS)]
                plot.plt.plot(
                    steps, values, label=label if len(curves) > 1 else None, marker=marker
                )
        if last := max((points[-1][0] for points in curves.values() if points), default=0):
            plot.plt.xlim(0, last)
            plot.plt.xticks(sorted({last * part // 4 for part in range(5)}))
        plot.refresh()

    def _show_samples(self, glimpses: list[Doc]) -> None:
        pane = self.query_one(Sheet)
        self._back = max(0, min(self._back, len(glimpses) - 1))
        if not glimpses:
            pane.border_title = "Held-out sentences"
            return
        glimpse, lines = glimpses[-1 - self._back], []
        for sample in glimpse["samples"]:
            output, right = sample["output"], exact_match(sample["output"], sample["target"])
            copied = not right and len(output.split()) > 1 and sample["input"].endswith(output)
            mark = ("✓ ", "green") if right else ("✗ ", "red")
            lines.append(Text("  " + one_line(sample["input"]), "dim"))
            lines.append(
                Text.assemble(
                    mark, word_diff(sample["target"], output), ("  copied" * copied, "magenta")
                )
            )
        pane.border_title = f"Held-out sentences at step {glimpse['step']:,}"
        pane.show(Text("\n").join(lines))

    def action_step(self, step: int) -> None:
        self._back -= step
        self._tick()

    def action_pause(self) -> None:
        self.deck.background(partial(runs.halt, self.desk.store, self.folder, "paused"))

    def action_resume(self) -> None:
        self.deck.background(partial(runs.start, self.desk.store, self.folder))

    def action_overlay(self) -> None:
        others = [
            pair
            for pair in run_choices(self.desk.store, ("finetune",))
            if pair[0] != self.folder.id
        ]

        def chosen(indexes: list[int]) -> None:
            folders = [self.folder, *(self.desk.store.find(others[index][0]) for index in indexes)]
            self._logs = {folder.id: folder.table("history") for folder in folders}
            self._tick()

        self.deck.open_dialog(
            Checklist("Overlay", [(label, key in self._logs) for key, label in others]), chosen
        )

    def action_evaluation(self) -> None:
        if best := finetune.evaluations(self.desk.store, self.folder).get("best"):
            self.deck.background(partial(self.desk.open, best), lambda _: self.dismiss())
        else:
            self.deck.tell("The evaluation starts when training ends.")
