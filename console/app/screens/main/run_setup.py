"""Choosing what to run, and starting it: template, model, device, levels and options."""

from dataclasses import replace
from functools import partial
from typing import Any

from probedeck.console.app.shell.app import Shell
from probedeck.console.app.shell.pickers import MODEL_TITLE, model_choices
from probedeck.console.app.widgets.dialogs import Checklist, Confirm, Form, Picker, SeveralPicker
from probedeck.console.app.widgets.text_panes import compact
from probedeck.console.app.wording import EVENED, in_console
from probedeck.console.text import draw_table
from probedeck.engine.backends.devices import devices
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Selection

MOST_LEVELS = 200
STARTING = "starting the engine"


def change(app: Shell, **changes: Any) -> None:
    """A changed setup is no longer the run on show, which goes on regardless."""
    for name, value in (changes | {"results": None}).items():
        setattr(app.session, name, value)
    app.session_changed()


async def choose_template(app: Shell) -> None:
    templates = app.session.study.templates
    choices = {name: f"{name:<12} …{each.script[-56:]}" for name, each in templates.items()}
    first, *others = await app.ask(SeveralPicker("Template", choices))
    selection = replace(app.session.selection, template=first)
    change(app, selection=selection, more_templates=others, prompts_from=None)


async def choose_model(app: Shell) -> None:
    names = await app.ask(SeveralPicker(MODEL_TITLE, model_choices(app.session.store), free=True))
    old = app.session.settings
    found = (old.for_model(name).checked() for name in names)
    # The others take their settings from the first, which must keep the server and budget.
    first, *others = sorted(found, key=lambda each: each.provider != old.provider)
    change(app, settings=first, more_models=[each.model for each in others])


async def choose_device(app: Shell) -> None:
    found = {device.name: str(device) for device in await app.prepare(devices)}
    choices = {"auto": "auto"} | found
    if len(gpus := [name for name in found if name != "cpu"]) > 1:
        choices[",".join(gpus)] = "every GPU, each with a share of the items"
        choices["+".join(gpus)] = "every GPU, each with a part of the model"
    title = "Device: one of these, or such as cuda:0,1, cpu:0-3 or ray:0-7"
    name = await app.ask(Picker(title, choices, free=True))
    change(app, settings=replace(app.session.settings, device=name).checked())


async def choose_levels(app: Shell) -> None:
    session = app.session
    levels = session.prompts_from.levels() if session.prompts_from else session.study.levels
    pairs = {
        f"{name} = {level}": (name, level)
        for name, own in levels.items()
        if 1 < len(own) <= MOST_LEVELS
        for level in map(spell, own)
    }
    ticked = (f"{name} = {level}" for name, own in session.selection.where.items() for level in own)
    title = "Keep these levels (a factor with none ticked keeps all)"
    kept: dict[str, list[str]] = {}
    evened = [EVENED] if session.selection.balance else []
    chosen = await app.ask(Checklist(title, [*evened, *pairs], [*evened, *ticked]))
    for name, level in filter(None, map(pairs.get, chosen)):
        kept.setdefault(name, []).append(level)
    if not session.prompts_from:
        session.study.select(Selection(where=kept, sample=1))
    change(
        app, selection=replace(session.selection, where=kept, balance=bool({*evened} & {*chosen}))
    )


async def choose_options(app: Shell) -> None:
    from probedeck.console.app.widgets.settings_form import options_form

    session = app.session
    first = partial(session.plan, replace(session.selection, sample=1), session.settings)
    form = options_form(session.settings, session.selection.sample, (), lambda: first().items)
    settings, sample = await app.ask(form)
    selection = replace(session.selection, sample=sample, seed=settings.seed)
    change(app, settings=settings, selection=selection)


async def run(app: Shell) -> None:
    session, results = app.session, app.session.results
    if STARTING in app.busy or (results and results.state.live):
        app.tell("It is running. Change the model, study or settings to queue another.")
    elif results and results.spec.kind == "import":
        app.tell("Choose a model with m; r then puts these prompts to it.")
    elif session.run_count > 1:
        await _run_experiment(app)
    else:
        await app.carry_out(partial(session.run, app.approve), STARTING)
        if session.results is not results:
            app.session_changed()


async def _run_experiment(app: Shell) -> None:
    from probedeck.engine.services.experiments import checked_name, launch_experiment
    from probedeck.engine.services.forecast import forecast

    session, store = app.session, app.session.store
    title = f"Name this experiment of {session.run_count} runs"
    name = await app.ask(Form(title, {"@": session.study.name}, lambda t: checked_name(t["@"])))
    foreseen = await app.compute(lambda: forecast(store, session.plans()), "checking the models")
    table = replace(foreseen.table, notes=list(map(in_console, foreseen.table.notes)))
    await app.ask(Confirm(f"Start @{name}?", draw_table(compact(table))))
    start = partial(launch_experiment, store, name, foreseen, app.approve)
    app.show_history(await app.carry_out(start, STARTING), lists=True)
