"""What the training screen draws: finetunes' logs and probes, as charts and as figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from probedeck.console.app.screens.training.step_chart import Drawing, Points, figure, smoothed
from probedeck.engine.analysis import learning
from probedeck.engine.analysis.learning import SCORE_NAMES
from probedeck.engine.backends.devices import gibibytes
from probedeck.engine.core.recipe import SCORES, Recipe
from probedeck.engine.core.spec import spec_of
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.observations import Measure
from probedeck.engine.runs import finetune
from probedeck.engine.runs.results import Results
from probedeck.prompts.item import spell
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder, RunState
from probedeck.store.store import Store

MOST_DIFFERENCES = 3
RATES = {"lr": "Learning rate", "tokens_per_second": "Tokens a second"}


@dataclass(frozen=True)
class Look:
    """How the user wants a probe drawn. None is the study's own choice."""

    measure: str | None = None
    by: tuple[str, ...] | None = None


@dataclass
class Probed:
    """One probe of one finetune, as far as it has come."""

    look: Look
    measure: Measure
    by: Sequence[str]
    offered: list[str]
    factors: list[str]
    runs: dict[int, RunFolder] = field(default_factory=dict)
    groups: dict[int, dict[str, Doc]] = field(default_factory=dict)


class Course:
    """One finetune's history."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.spec = folder, spec_of(folder)
        self.log: list[Doc] = []
        self.probes: dict[str, Probed] = {}
        self.state = RunState()
        self._table, self._entries = folder.table("history"), 0

    def refresh(self) -> bool:
        """True if there is anything new."""
        before = self.state, self._entries
        self.state, entries = self.folder.state(), self._table.after()
        if len(entries) != self._entries:
            self.log, self._entries = finetune.history(entries), len(entries)
        return before != (self.state, self._entries)

    @property
    def stage(self) -> object:
        """Changes whenever a probe may have ended: each follows a glimpse, and precedes a step."""
        glimpses = self.glimpses
        return len(glimpses), self.state.completed > max(glimpses, default=0), self.state.status

    @property
    def glimpses(self) -> dict[int, list[Doc]]:
        return {entry["step"]: entry["samples"] for entry in self.log if "samples" in entry}

    def series(self, name: str) -> Points:
        return [(entry["step"], entry[name]) for entry in self.log if name in entry]

    def scores(self, name: str) -> Points:
        scale = 100 if name == "exact_match" else 1
        found = ((e["step"], e["validation"]) for e in self.log if "validation" in e)
        return [(step, scale * scores[name]) for step, scores in found if name in scores]

    @property
    def selected_by(self) -> str:
        return SCORES[self.state.model.get("select", "bleu")]

    def read_probes(self, store: Store, looks: dict[str, Look]) -> dict[str, Probed]:
        """Slow, so for a background thread. Each point is read once for each look."""
        probes = {}
        for label, points in learning.finished_points(store, self.folder).items():
            look, known = looks.get(label, Look()), self.probes.get(label)
            if known is None or known.look != look:
                first = Results(points[0].run)
                by = learning.usual_groups(first, look.measure) if look.by is None else look.by
                offered = Measures(first)
                known = Probed(
                    look, offered.find(look.measure), by, [*offered.offered], [*first.levels()]
                )
            groups = {
                step: known.groups.get(step)
                or learning.groups_of(Results(run), known.measure, known.by)
                for _, step, run in points
            }
            runs = {step: run for _, step, run in points}
            probes[label] = replace(known, runs=runs, groups=groups)
        return probes

    def settings(self) -> dict[str, str]:
        """Everything that the finetune was given or found out, by name."""
        spec, facts = self.spec, self.state.model
        found = {
            "model": spec.settings.model,
            "revision": (facts.get("revision") or "")[:7],
            "data": spec.study,
            "template": spec.template,
            **{name: spec.extras.get(name) for name in ("held_out", "wording")},
            **spec.extras.get("condition", {}),
            "sample": spec.selection.sample if spec.selection else spec.extras.get("sample"),
            **vars(spec.recipe or Recipe()),
            **{name: facts.get(name) for name in ("dtype", "device", "quantized", "chat")},
        }
        # These are settled, or changed to save memory, once training has begun.
        for name in ("select", "accumulation", "gradient_checkpointing"):
            found[name] = facts.get(name, found[name])
        found["epochs"] = None if found["max_steps"] else found["epochs"]
        return {
            name.replace("_", "-"): f"{value:g}" if isinstance(value, float) else spell(value)
            for name, value in found.items()
        }

    def figures(self) -> list[tuple[str, str]]:
        """The latest value of each quantity."""
        latest = {name: value for entry in self.log for name, value in entry.items()}
        shown = [("loss", figure(latest["loss"]))] if "loss" in latest else []
        if losses := self.scores("loss"):
            shown.append(("validation", figure(losses[-1][1])))
        if best := self.state.model.get("best"):
            name = self.selected_by
            value = figure(best[name] * (100 if name == "exact_match" else 1), name != "loss")
            shown.append((f"best {SCORE_NAMES[name]}", f"{value} at {best['step']:,}"))
        if "lr" in latest:
            speed = smoothed(self.series("tokens_per_second")[-10:], 10)[-1][1]
            shown += [("lr", f"{latest['lr']:.2g}"), ("tok/s", f"{speed:,.0f}")]
        return shown + ([("peak", gibibytes(latest["memory"]))] if "memory" in latest else [])


def labelled(courses: Sequence[Course]) -> dict[str, Course]:
    """By name, or else by the settings in which they differ."""
    settings = [course.settings() for course in courses]
    names = dict.fromkeys(name for own in settings for name in own)
    # What a finetune finds out is blank until it has begun, and mostly follows from its model.
    found_out = ("revision", "dtype", "device", "chat", "select")
    differing = [
        name
        for name in sorted(names, key=found_out.__contains__)
        if len({own.get(name, "") for own in settings} - ({""} if name in found_out else set())) > 1
    ]
    more = ", …" * (len(differing) > MOST_DIFFERENCES)
    labels = [
        course.folder.name
        or ", ".join(_said(name, own.get(name)) for name in differing[:MOST_DIFFERENCES]) + more
        for course, own in zip(courses, settings, strict=True)
    ]
    return {
        f"{label} {course.folder.id}".strip() if labels.count(label) > 1 else label: course
        for label, course in zip(labels, courses, strict=True)
    }


def _said(name: str, value: str | None) -> str:
    if name in ("model", "data"):
        return Path(value or "").name
    return {"true": name, "false": f"no {name}", "": f"no {name}"}.get(
        value or "", f"{name} {value}"
    )


def subjects(course: Course) -> list[tuple[str, str]]:
    """What can be drawn beside the loss, as (kind, name)."""
    scored = [("scores", "")] if course.selected_by != "loss" else []
    return [*(("probe", label) for label in course.probes), *scored, *(("rate", r) for r in RATES)]


def loss_drawing(courses: dict[str, Course], window: int, log: bool) -> Drawing:
    lines = {}
    for label, course in courses.items():
        whose = f": {label}" * (len(courses) > 1)
        lines[f"training{whose}"] = smoothed(course.series("loss"), window)
        lines[f"validation{whose}"] = course.scores("loss")
    note = ", ".join(["log"] * log + [f"mean of {window}"] * (window > 1))
    return Drawing("Training loss", lines, from_zero=True, log=log, note=note)


def drawing_of(subject: tuple[str, str], courses: dict[str, Course], window: int) -> Drawing:
    (kind, name), own = subject, next(iter(courses.values()))
    alone = len(courses) == 1
    if kind == "rate":
        window = 1 if name == "lr" else window
        lines = {label: smoothed(each.series(name), window) for label, each in courses.items()}
        return Drawing(RATES[name], {"": lines.popitem()[1]} if alone else lines, from_zero=True)
    if kind == "scores" and alone:
        lines = {title: own.scores(key) for key, title in SCORE_NAMES.items() if key != "loss"}
        return Drawing("Validation", lines, percent=True)
    if kind == "scores":
        lines = {label: each.scores(own.selected_by) for label, each in courses.items()}
        return Drawing(f"Validation {SCORE_NAMES[own.selected_by]}", lines, percent=True)
    probed, lines = own.probes[name], {}
    percent = probed.measure.scale == "binary"
    for label, course in courses.items():
        other = course.probes.get(name)
        if other is None or other.measure.name != probed.measure.name:
            continue
        for step, groups in other.groups.items():
            for group, row in groups.items():
                if row["mean"] is not None:
                    line = lines.setdefault(group if alone else f"{group}: {label}", [])
                    line.append((step, row["mean"] * (100 if percent else 1)))
    unit = " %" if percent else f" in {probed.measure.unit}" * bool(probed.measure.unit)
    title = f"{name}: {probed.measure.name}{unit}"
    return Drawing(title, lines if alone else dict(sorted(lines.items())), percent)
