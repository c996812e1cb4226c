"""The training screen: losses, probes, and held-out examples as the model learns them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from rich.table import Table
from rich.text import Text
from textual.containers import Horizontal
from textual.widget import Widget
from textual.widgets import Static

from probedeck.console.app.keys import Key
from probedeck.console.app.screens.training import curves
from probedeck.console.app.screens.training.curves import Course, Look, Probed
from probedeck.console.app.screens.training.step_chart import StepChart, flowed
from probedeck.console.app.shell.app import Shell, flow
from probedeck.console.app.shell.page import Page, Start, idle_controls
from probedeck.console.app.shell.pickers import ask_groups
from probedeck.console.app.widgets.dialogs import Checklist, Confirm, Picker
from probedeck.console.app.widgets.text_panes import TextPane
from probedeck.console.app.wording import in_console
from probedeck.console.text import EXAMPLE_TITLE, marked_example, one_line, plain
from probedeck.console.token_views import word_diff
from probedeck.engine.analysis.training_history import groups_of
from probedeck.engine.core.backend import Request
from probedeck.engine.runs.finding import evaluations, listed
from probedeck.engine.runs.finetune import settings_for_use
from probedeck.engine.runs.results import Results
from probedeck.engine.services import runs
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.golds import exact_match
from probedeck.store.run import RunFolder, Status

WINDOWS = (1, 5, 20, 100)
"""How many steps the training loss may be averaged over."""
MOST_SURPLUS = 6
"""Words of an output beyond its target's length. One that rambles must not hide the others."""
SPLITS = {"validation": "Validation items", "test": "Held-out items"}


@flow
async def open_training(app: Shell, folder: RunFolder) -> None:
    def read() -> Course:
        course = Course(folder)
        course.refresh()
        with suppress(ProbedeckError):  # The screen reads again, and then says what is wrong.
            course.probes = course.read_probes(app.session.store, {})
        return course

    app.push_screen(Training([await app.prepare(read, "opening")]))


class Training(Page):
    AUTO_FOCUS = "#test"
    CSS = """
    Training #figures { height: auto; padding: 0 1; }
    Training #plots { height: 1fr; }
    Training #samples { height: 14; }
    Training.narrow #samples { height: 6; }
    Training #samples TextPane { width: 1fr; }
    Training.narrow #second { width: 1.4fr; }
    Training.narrow #third, Training .unused { display: none; }
    Training.zoomed .pane, Training.zoomed #samples { display: none; }
    Training.zoomed .pane.whole { display: block; }
    """
    HELP = (
        "Outputs are shown as a diff against their target: [-missing-] and {+surplus+}. Validation "
        "items choose the best checkpoint, and held-out items are those of the final test. "
        "Press b and n to choose a step. The legends give each line's value there, and enter "
        "opens that step's probe as a run."
    )
    BINDINGS = [
        Key.PREVIOUS.bind("step(-1)", "Look at an earlier step", "earlier"),
        Key.NEXT.bind("step(1)", "Look at a later step", "later"),
        Key.OPEN.bind("open_probe", "Open this step's probe as a run", "probe"),
        Key.CHART.bind("chart", "Change what is drawn beside the loss"),
        Key.PAUSE.bind("halt('paused')", "Save a checkpoint and pause"),
        Key.RUN.bind("resume", "Go on from the last checkpoint", "resume"),
        Key.FINISH.bind("finish", "End the training now, and evaluate it"),
        Key.ANALYSE.bind("evaluation", "Browse the best checkpoint's test results", "results"),
        Key.COMPARE.bind("overlay", "Draw other finetunes' curves over these"),
        Key.TOKENS.bind("example", "Show which tokens of an example carry the loss"),
        Key.SETTINGS.bind("settings", "Show how this finetune was set up"),
        Key.BACK.bind("dismiss"),
        Key.CANCEL.bind("halt('cancelled')", "Cancel the finetune for good"),
        Key.LOG_SCALE.bind("log", "Put the loss on a log scale, or back"),
        Key.SMOOTH.bind("smooth", "Average the loss over more steps"),
        Key.ZOOM.bind("zoom", "Give each chart the whole screen in turn"),
        Key.MEASURE.bind("measure", "Choose the probe's measure"),
        Key.GROUP.bind("group", "Choose the probe's groups"),
    ]

    def __init__(self, courses: list[Course], step: int | None = None, subject: int = 0) -> None:
        """The courses after the first are overlays."""
        super().__init__()
        self.folder, self._own, self._courses = courses[0].folder, courses[0], courses
        self._looks = {label: probed.look for label, probed in self._own.probes.items()}
        self._probes_read_at: object = None
        self._reading = self._log = False
        self._window, self._subject = WINDOWS[0], subject
        self._zoom: str | None = None
        self._step = step
        """None follows the training."""

    def body(self) -> Iterable[Widget]:
        plots = Horizontal(StepChart("loss"), StepChart("second"), StepChart("third"), id="plots")
        samples = Horizontal(*map(TextPane, SPLITS), id="samples")
        return self.notice, Static(id="figures"), plots, samples

    def on_mount(self) -> None:
        self.call_after_refresh(self._tick)
        self.follow(self._tick, 1.0)

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    def idle_keys(self) -> set[Key]:
        own = self._own
        idle = idle_controls([own.state]) | (
            set() if own.probes else {Key.OPEN, Key.MEASURE, Key.GROUP}
        )
        return idle | {Key.FINISH if own.state.status == "done" else Key.ANALYSE}

    def _tick(self) -> None:
        try:
            news = [course.refresh() for course in self._courses]
        except ProbedeckError as error:
            self.app.complain(error)
            self.dismiss()
            return
        if any(news):
            self._draw()
        stage = [(each.folder.id, each.stage) for each in self._courses], dict(self._looks)
        if stage != self._probes_read_at and not self._reading:
            self._probes_read_at, self._reading = stage, True
            self._read_probes(list(self._courses), stage[1])

    @flow
    async def _read_probes(self, courses: list[Course], looks: dict[str, Look]) -> None:
        store = self.session.store
        try:
            found = await self.background(lambda: [c.read_probes(store, looks) for c in courses])
        except InputError:
            self._looks = {}  # An overlay's probe may lack the factor or the measure.
            raise
        finally:
            self._reading = False
        for course, probes in zip(courses, found, strict=True):
            course.probes = probes
        self._draw()

    def _draw(self) -> None:
        own, courses = self._own, curves.labelled(self._courses)
        spec, state = own.spec, own.state
        rank = spec.recipe and spec.recipe.lora
        parts = [spec.settings.model, f"LoRA {rank}" if rank else None, spec.study, self.folder.id]
        self.status.set(parts, state)
        self.notice.show_state(state, spec.caveat)
        figures = [Text.assemble((f"{name} ", "dim"), value) for name, value in own.figures()]
        lines = flowed(figures, self.size.width - 2)
        self.query_one("#figures", Static).update(Text("\n").join(lines))
        subjects = self._subjects()
        drawings = [curves.loss_drawing(courses, self._window, self._log)]
        drawings += [curves.drawing_of(each, courses, self._window) for each in subjects[:2]]
        last = max(course.log[-1]["step"] if course.log else 0 for course in self._courses)
        # The speed is in the top line, and takes room from the loss only when it is asked for.
        shown = [each for each in subjects if self._subject or each[1] != "tokens_per_second"]
        for place, name in enumerate(("#second", "#third")):
            self.query_one(name).set_class(place >= len(shown), "unused")
        for chart, drawing in zip(self.query(StepChart), drawings, strict=False):
            chart.draw(drawing, last, self._step)
        self._show_samples()
        self.key_bar.refresh()

    def _subjects(self) -> list[tuple[str, str]]:
        """In the order in which they are drawn."""
        subjects = curves.subjects(self._courses)
        first = self._subject % len(subjects)
        return subjects[first:] + subjects[:first]

    def _show_samples(self) -> None:
        glimpses = self._own.glimpses
        step = self._step if self._step in glimpses else max(glimpses, default=0)
        parts: dict[str, list[dict[str, str]]] = {}
        for sample in glimpses.get(step, []):
            parts.setdefault(sample.get("split", "validation"), []).append(sample)
        room = self.size.width // max(1, len(parts)) - 8
        self.query_one("#samples").set_class(not parts, "unused")
        for split, title in SPLITS.items():
            pane, lines = self.query_one(f"#{split}", TextPane), []
            for sample in (samples := parts.get(split, [])):
                text = one_line(sample["input"])  # Prompts often differ only towards their ends.
                lines.append(Text("  " + (f"…{text[-room:]}" if len(text) > room else text), "dim"))
                lines.append(_judged(sample))
            right = sum(exact_match(each["output"], each["target"]) for each in samples)
            pane.border_title = f"{title} at step {step:,}"
            pane.border_subtitle = f"{right} of {len(samples)} exact"
            pane.set_class(not samples, "unused")
            pane.show(Text("\n").join(lines))

    def action_step(self, direction: int) -> None:
        if steps := sorted(self._own.glimpses):
            shown = self._own.log[-1]["step"] if self._step is None else self._step
            now = steps.index(shown) if shown in steps else len(steps)
            place = max(0, now + direction)
            self._step = steps[place] if place < len(steps) else None
            self._draw()

    def action_chart(self) -> None:
        self._subject += 1
        self._draw()

    def action_log(self) -> None:
        self._log = not self._log
        self._draw()

    def action_smooth(self) -> None:
        self._window = WINDOWS[(WINDOWS.index(self._window) + 1) % len(WINDOWS)]
        self._draw()

    def action_zoom(self) -> None:
        order = ("second", "loss", None)
        self._zoom = order[(order.index(self._zoom) + 1) % len(order)]
        self.set_class(self._zoom is not None, "zoomed")
        for chart in self.query(StepChart):
            chart.set_class(chart.id == self._zoom, "whole")

    def _probe(self) -> tuple[str, Probed]:
        """The one that is drawn first."""
        for kind, label in self._subjects():
            if kind == "probe":
                return label, self._own.probes[label]
        raise InputError(
            "This finetune has no probe. To add one, name a study under “probe” when you start it."
        )

    def _look_at(self, label: str, look: Look) -> None:
        self._looks[label] = look
        self._subject = curves.subjects(self._courses).index(("probe", label))
        self._tick()

    @flow
    async def action_measure(self) -> None:
        label, probed = self._probe()
        name = await self.app.ask(Picker("Measure, or a formula", list(probed.offered), free=True))
        self._look_at(label, replace(probed.look, measure=name))

    @flow
    async def action_group(self) -> None:
        label, probed = self._probe()

        def checked(by: list[str]) -> Look:
            groups_of(Results(probed.runs[min(probed.runs)]), probed.measure, by)
            return replace(probed.look, by=tuple(by))

        self._look_at(label, await ask_groups(self.app, probed.factors, probed.by, checked))

    def _open(self, run: RunFolder) -> None:
        self.app.open_run(run, partial(Training, self._courses, self._step, self._subject))

    def action_open_probe(self) -> None:
        _, probed = self._probe()
        earlier = [step for step in probed.runs if self._step is None or step <= self._step]
        self._open(probed.runs[max(earlier, default=min(probed.runs))])

    def action_evaluation(self) -> None:
        if best := evaluations(self.session.store, self.folder).get("best"):
            self._open(best)
        else:
            self.app.tell("The evaluation starts when training ends.")

    def action_halt(self, status: Status) -> None:
        self.halt(self.folder, status, "finetune", f"{Key.FINISH} can still evaluate it.")

    @flow
    async def action_finish(self) -> None:
        if self._own.state.status != "done":
            text = Text("It is evaluated as it is now, and cannot be trained further.")
            await self.app.ask(Confirm("End the training?", text))
            await self.background(partial(runs.finish, self.session.store, self.folder))

    @flow
    async def action_resume(self) -> None:
        await self.background(partial(runs.start, self.session.store, self.folder))

    def action_example(self) -> None:
        if not (parts := self._own.state.model.get("example")):
            raise InputError("There is no example to show until the model has loaded.")
        self.app.show(EXAMPLE_TITLE, text := marked_example(parts), text.plain)

    def action_settings(self) -> None:
        """A column for each finetune that is drawn."""
        columns = [course.settings() for course in self._courses]
        names = dict.fromkeys(name for own in columns for name, value in own.items() if value)
        rows = [["run", *(course.folder.id for course in self._courses)]]
        rows += [[name, *(own.get(name, "") for own in columns)] for name in names]
        rows += [["warning", in_console(text)] for text in self._own.state.warnings]
        table = Table.grid(padding=(0, 2))
        for name, *values in rows:
            table.add_row(Text(name, "dim"), *map(plain, values))
        self.app.show("Settings", table, "\n".join(map("\t".join, rows)))

    @flow
    async def action_overlay(self) -> None:
        store, own, choices = self.session.store, self._own, {}
        finetunes = [run for run, spec in reversed(listed(store)) if spec.kind == "finetune"]
        if not (others := {run.id: Course(run) for run in finetunes if run.id != self.folder.id}):
            raise InputError("This store holds no other finetune.")
        for run, course in others.items():
            course.state = course.folder.state()
            choices[run] = f"{run}  {[*curves.labelled([own, course])][1]}"
        drawn = [course.folder.id for course in self._courses]
        title = "Overlay: how each differs from this"
        chosen = await self.app.ask(Checklist(title, choices, drawn))
        self._courses, self._probes_read_at = [own, *(others[run] for run in chosen)], None
        self._tick()

    def playground_start(self) -> Start:
        own, best = self._own, self.folder.path / "best"
        model = str(best) if best.is_dir() else own.spec.settings.model
        samples = next(iter(own.glimpses.values()), [])
        prompt = samples[0]["input"] if samples else ""
        return Start(Request("", prompt, []), settings_for_use(own.spec, own.state.model, model))


def _judged(sample: dict[str, str]) -> Text:
    output, right = sample["output"], exact_match(sample["output"], sample["target"])
    copied = not right and len(output.split()) > 1 and sample["input"].endswith(output)
    mark = ("✓ ", "green") if right else ("✗ ", "red")
    most = len(sample["target"].split()) + MOST_SURPLUS
    if len(words := output.split()) > most:
        output = " ".join([*words[:most], "…"])
    diff = word_diff(sample["target"].strip(), output)
    return Text.assemble(mark, diff, ("  copied" if copied else "", "magenta"))
