"""Choosing what to run: template, model, levels, options and device."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from probedeck.console.app.shell.app import Shell
from probedeck.console.app.widgets.dialogs import Checklist, Picker, SeveralPicker
from probedeck.console.app.widgets.record_columns import short_model
from probedeck.console.text import progress_text, short_path
from probedeck.engine.backends.devices import Device, devices
from probedeck.engine.core.model import Model
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.finding import described, listed
from probedeck.errors import ProbedeckError
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Selection
from probedeck.store.store import Store

MODEL_TITLE = "Model: a hub name, a folder, openai:NAME or ai21:NAME"
SMALL_MODELS = (
    *("google/flan-t5-small", "google/flan-t5-base", "gpt2"),
    *("EleutherAI/gpt-neo-125m", "HuggingFaceTB/SmolLM2-135M-Instruct"),
)
MOST_LEVELS = 200


def run_choices(
    store: Store, kinds: tuple[str, ...] = ("run", "import", "finetune"), study: str = ""
) -> list[tuple[str, str]]:
    """Those of this study first, then live ones, then the newest."""
    found = []
    for run, spec in reversed(listed(store)):
        with suppress(ProbedeckError):
            if spec.kind in kinds:
                state = run.state()
                parts = [
                    spec.study,
                    "finetune" if spec.kind == "finetune" else spec.template or spec.kind,
                    *["scored"] * (spec.settings.mode == "score"),
                    run.name or short_model(Model.of(spec, state).label),
                    progress_text(replace(state, activity=None, rate=None)),
                ]
                place = spec.study != study, not state.live
                found.append((place, run.id, f"{run.id}  {' · '.join(parts)}"))
    return [(run_id, label) for _, run_id, label in sorted(found, key=lambda entry: entry[0])]


def change(app: Shell, **changes: Any) -> None:
    """A changed setup is no longer the run on show, which goes on regardless."""
    for name, value in (changes | {"results": None}).items():
        setattr(app.session, name, value)
    app.session_changed()


def choose_template(app: Shell) -> None:
    session = app.session
    choices = [
        (name, f"{name:<12} …{each.prompt.text[-56:]}∎")
        for name, each in session.study.templates.items()
    ]

    def chosen(names: list[str]) -> None:
        selection = replace(session.selection, template=names[0])
        change(app, selection=selection, more_templates=names[1:], prompts_from=None)

    app.open_dialog(SeveralPicker("Template", choices), chosen)


def model_choices(store: Store) -> list[tuple[str, str]]:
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
    return list((found | {name: name for name in SMALL_MODELS}).items())


def choose_model(app: Shell) -> None:
    def chosen(names: list[str]) -> None:
        old = app.session.settings
        found = (old.for_model(name).checked() for name in names)
        # The others take their settings from the first, which must keep the server and budget.
        first, *others = sorted(found, key=lambda each: each.provider != old.provider)
        change(app, settings=first, more_models=[each.model for each in others])

    app.open_dialog(SeveralPicker(MODEL_TITLE, model_choices(app.session.store), True), chosen)


def choose_device(app: Shell) -> None:
    def offer(found: list[Device]) -> None:
        choices = [("auto", "auto"), *((device.name, str(device)) for device in found)]
        if len(gpus := [device.name for device in found if device.name != "cpu"]) > 1:
            choices.append((",".join(gpus), "every GPU, each with a share of the items"))
            choices.append(("+".join(gpus), "every GPU, each with a part of the model"))
        app.open_dialog(
            Picker(
                "Device: one of these, or such as cuda:0,1, cpu:0-3 or ray:0-7", choices, free=True
            ),
            lambda name: change(app, settings=replace(app.session.settings, device=name).checked()),
        )

    app.prepare(devices, offer)


def choose_levels(app: Shell) -> None:
    session = app.session
    levels = session.prompts_from.levels() if session.prompts_from else session.study.levels
    where = session.selection.where
    pairs = [
        (n, spell(level))
        for n, own in levels.items()
        if 1 < len(own) <= MOST_LEVELS
        for level in own
    ]

    def chosen(indexes: list[int]) -> None:
        kept: dict[str, list[str]] = {}
        for name, level in (pairs[index] for index in indexes):
            kept.setdefault(name, []).append(level)
        if not session.prompts_from:
            session.study.select(Selection(where=kept, sample=1))
        change(app, selection=replace(session.selection, where=kept))

    entries = [(f"{name} = {level}", level in where.get(name, ())) for name, level in pairs]
    app.open_dialog(
        Checklist("Keep these levels (a factor with none ticked keeps all)", entries), chosen
    )


def choose_options(app: Shell) -> None:
    from probedeck.console.app.widgets.settings_form import options_form

    session = app.session

    def chosen(both: tuple[Settings, int | None]) -> None:
        selection = replace(session.selection, sample=both[1], seed=both[0].seed)
        change(app, settings=both[0], selection=selection)

    app.open_dialog(options_form(session.settings, session.selection.sample), chosen)
