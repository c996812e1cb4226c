"""Starting work from the main screen: runs, finetunes and imports."""

from functools import partial

from probedeck.console.app.shell.app import Shell
from probedeck.console.app.widgets.dialogs import Confirm, Form
from probedeck.console.app.widgets.pager import compact
from probedeck.console.text import draw_table
from probedeck.engine.services.experiments import checked_name, launch_experiment
from probedeck.engine.services.forecast import Forecast, forecast

STARTING = "starting"


def run(app: Shell) -> None:
    session, results = app.session, app.session.results

    def started(_: None) -> None:
        if session.results is not results:
            app.session_changed()

    if STARTING in app.busy or (results and results.state.live):
        app.tell("It is running. Change the model, study or options to queue another.")
    elif results and results.spec.kind == "import":
        app.tell("Choose a model with m; r then puts these prompts to it.")
    elif session.run_count > 1:
        title = f"Name this experiment of {session.run_count} runs"
        form = Form(title, {"@": session.study.name}, lambda typed: checked_name(typed["@"]))
        app.open_dialog(form, partial(_experiment, app))
    else:
        app.carry_out(partial(session.run, app.approve), started, STARTING)


def _experiment(app: Shell, name: str) -> None:
    store = app.session.store

    def ask(foreseen: Forecast) -> None:
        start = partial(launch_experiment, store, name, foreseen, app.approve)
        app.open_dialog(
            Confirm(f"Start @{name}?", draw_table(compact(foreseen.table))),
            lambda _: app.carry_out(start, app.show_runs, STARTING),
        )

    app.compute(lambda: forecast(store, app.session.plans()), ask, "sizing up the models")


def fill_in(app: Shell, command: str) -> None:
    from probedeck.console.app.screens.commands.form import open_form

    study, first_time = app.session.study, {}
    if command == "finetune":
        first_time = {"source": "", "model": "google-t5/t5-small"}
        if study.finetune:
            first_time |= {"source": study.name, "target": "DO", "data": study.data_path or ""}
    open_form(app, command, first_time)
