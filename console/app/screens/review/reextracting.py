"""Reading a run's outputs again from its review: by other rules, or by a second reader."""

from dataclasses import replace
from functools import partial

import tomlkit
from rich.text import Text

from probedeck.console.app.shell.app import Shell
from probedeck.console.app.shell.pickers import model_choices
from probedeck.console.app.widgets import record_text
from probedeck.console.app.widgets.dialogs import Confirm, Picker, TextForm, question
from probedeck.console.text import one_line, plain, plural
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs import reextraction
from probedeck.engine.runs.finding import described
from probedeck.engine.runs.reextraction import Reextraction, apply_reextraction
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.secondreader import rows_to_read
from probedeck.engine.services.secondreading import read_again
from probedeck.prompts.files.source import Source
from probedeck.prompts.study.rules import read_rules

CHANGES_SHOWN = 200


async def edit_rules(app: Shell, results: Results) -> None:
    rules = results.extractor.rules
    names = ["patterns", "stop", "aliases", "cues"]
    if any(row.doc.get("kind") == "text" for row in results.rows):
        names.insert(0, "match")
    table = {"rules": rules.order} | {name: getattr(rules, name) for name in names}
    text = tomlkit.dumps({"extraction": table})
    form = TextForm("Extraction rules", text, lambda typed: read_rules(Source("The rules", typed)))
    plan = await app.compute(
        partial(reextraction.preview_fix, results, await app.ask(form)), "reading"
    )
    await _offer(app, results, plan)


async def share_rules(app: Shell, results: Results) -> None:
    if not reextraction.can_share(results):
        app.tell("These rules hold for this run alone: it has no study file of yours.")
        return
    preview = partial(reextraction.preview_sharing, app.session.store, results)
    sharing = await app.compute(preview, "reading the study's runs")
    await app.ask(Confirm("Give these rules to the study and its runs?", plain(str(sharing))))
    await app.prepare(partial(reextraction.share, sharing), "saving")
    results.refresh()
    app.tell("The study file now has these rules.")


async def use_reader(app: Shell, results: Results) -> None:
    store = app.session.store
    if not (rows := await app.prepare(partial(rows_to_read, results, _as_it_is(results)))):
        app.tell("The rules have left nothing for a second reader.")
        return
    title = f"A model to read {plural(len(rows), 'unread or doubtful output')}"
    name = await app.ask(Picker(title, await app.prepare(partial(model_choices, store)), free=True))
    if (settings := Settings(name)).provider == "local":
        settings = replace(settings, device=app.session.settings.device)
    else:
        # Never a bundle's server, which could send this user's key to a stranger.
        used = (s.settings for _, s in described(reversed(store.runs())) if not s.unbundled)
        last = next((each.base_url or "" for each in used if each.model == name), "")
        dialog = question("The reader's server", last, "Leave it empty for the provider's own.")
        settings = replace(settings, base_url=await app.ask(dialog) or None)
    work = partial(read_again, store, results, _as_it_is(results), settings, app.approve)
    read = await app.background(work, "second reader")
    # The rules may have been edited while the model was reading.
    await _offer(app, results, replace(_as_it_is(results), opinions=read.opinions, note=read.note))


def _as_it_is(results: Results) -> Reextraction:
    return Reextraction(results.extractor.rules, [], results.rows, fixed=results.rules_fixed)


async def _offer(app: Shell, results: Results, plan: Reextraction) -> None:
    changed = plan.changed_rows()
    lines = [
        one_line(f"{row.reading['answer'] or '–'} → {new['answer'] or '–'}  ", 60)
        + record_text.said(results, row)[:60]
        for row, new in changed[:CHANGES_SHOWN]
    ]
    title = f"{plural(len(changed), 'answer')} would change. Apply?"
    text = "\n\n".join(filter(None, [plan.note, "\n".join(lines)]))
    await app.ask(Confirm(title, Text(text or "None.")))
    apply_reextraction(results, plan)
