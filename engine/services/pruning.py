"""Deleting the editor's old tries, without forgetting what they tried."""

import time
from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime

from probedeck.engine.core.spec import RunSpec, spec_of
from probedeck.engine.runs.finding import described
from probedeck.errors import InputError
from probedeck.prompts.study.editing import Draft
from probedeck.store.drafts import Past, add_to_past
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

DAY = 86_400


def draft_of(spec: RunSpec) -> Draft:
    """The version that a try ran."""
    text = spec.template_text or ""
    if spec.source is None or spec.selection is None:
        return Draft(text)
    return Draft.of(spec.source, spec.selection.template, text)


def past_of(tries: Iterable[RunFolder]) -> Past:
    past = Past()
    for run in tries:
        if (spec := spec_of(run)).role == "try" and asdict(draft_of(spec)) not in past.versions:
            past.versions.append(asdict(draft_of(spec)))
        past.items += [doc["id"] for doc in run.table("items").after()]
    return past


def old_tries(store: Store, days: float) -> list[RunFolder]:
    if not days >= 0:
        raise InputError("--days must be a number from 0 up.")
    return [
        run
        for run, spec in described(store.runs())
        if spec.is_try and not run.name and not run.state().live
        if datetime.fromisoformat(spec.created).timestamp() <= time.time() - days * DAY
    ]


def prune(store: Store, tries: Iterable[RunFolder]) -> None:
    histories: dict[str, list[RunFolder]] = {}
    for run in tries:
        if origin := spec_of(run).origin:
            histories.setdefault(origin.of, []).append(run)
    for name, own in histories.items():
        add_to_past(store, name, past_of(own))
        for run in own:
            store.delete(run)
