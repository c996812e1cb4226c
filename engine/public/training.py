"""Starting a finetune."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.engine.papers.finetunes import DATA_OPTIONS, plan_source
from probedeck.engine.public.arguments import (
    StorePath,
    kinds_of,
    names_of,
    settings_of,
    typed,
    where_of,
)
from probedeck.engine.public.results import Run
from probedeck.engine.runs.finetune import Probe
from probedeck.engine.services.launch import launch
from probedeck.engine.services.runs import wait
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.store import Store

_SETTINGS = [name for name, each in Settings.declared().items() if each.training]
_OPTIONS: dict[str, Any] = {
    **dict.fromkeys([*DATA_OPTIONS, *_SETTINGS], str),
    "sample": int,
    "head_words": bool,
    "where": dict,
    "hold_out": dict,
    "data": str | list[str],
    "columns": list[str],
    **kinds_of(Recipe),
}
_PROBE_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(["study", "template", "mode", "encoding"], str),
    **dict.fromkeys(["sample", "seed", "max_new_tokens"], int),
    "balance": bool,
    "where": dict,
    "data": str | list[str],
}


def finetune(
    source: str | os.PathLike[str],
    model: str | os.PathLike[str],
    *,
    probe: Any = (),
    store: StorePath = None,
    detach: bool = False,
    **options: Any,
) -> Run:
    """Start a finetune and wait for it. `options` are the command's, such as lora=16. A probe is a
    study, or a dictionary of `study` and its options; several go in a list."""
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(given.get("allow"), list | tuple):
        given["allow"] = ",".join(given["allow"])
    if "columns" in given:
        given["columns"] = names_of(given["columns"])
    given = {name: value for name, value in typed(_OPTIONS, given).items() if value is not False}
    given |= {name: where_of(given[name]) for name in ("where", "hold_out") if name in given}
    how = {name: given.pop(name) for name in _SETTINGS if name in given}
    settings = settings_of(model=model, seed=given.get("seed", 0), **how)
    probes = list(map(_probe, probe if isinstance(probe, list | tuple) else [probe]))
    (folder,) = launch(Store(store), [plan_source(os.fspath(source), given, settings, probes)])
    if detach:
        return Run(folder)
    state = wait(folder)
    for warning in state.warnings:
        warnings.warn(warning, stacklevel=2)
    if state.status != "done":
        raise ProbedeckError(f"Run {folder.id} is {state.status}. {state.reason or ''}".strip())
    return Run(folder).wait()


def _probe(given: Any) -> Probe:
    options = typed(_PROBE_OPTIONS, dict(given) if isinstance(given, Mapping) else {"study": given})
    if "study" not in options:
        raise InputError("Give each probe its study.")
    study = load_study(*(options.pop(name, None) for name in ("study", "data", "encoding")))
    settings = {name: options.pop(name) for name in sorted({"mode", "max_new_tokens"} & {*options})}
    where = where_of(options.pop("where", None))
    return Probe(study, Selection(where=where, **options), settings)
