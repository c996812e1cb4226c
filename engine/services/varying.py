"""Running a draft beside its variants, to see how much of a finding is the prompt's."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from probedeck.engine.analysis.render.table import Table
from probedeck.engine.analysis.rewording import under_variants
from probedeck.engine.runs.planning import Plan
from probedeck.engine.services.workbench import Workbench
from probedeck.errors import InputError, suggest
from probedeck.prompts.files.text import read_typed
from probedeck.prompts.study.editing import Draft
from probedeck.prompts.study.own_words import Version
from probedeck.prompts.study.variants import ARROW, Variants

WORDING = f"'OLD {ARROW} NEW | NEWER' for a phrase, or another template's name, file or text"


def _whole(bench: Workbench, draft: Draft, wording: str) -> Version:
    if wording in bench.study.templates:
        return bench.study, bench.study.templates[wording]
    if os.path.isfile(wording):
        text = read_typed(Path(wording)).removesuffix("\n")
    elif "{{" not in (text := wording.replace("\\n", "\n")):
        hint = suggest(wording, bench.study.templates)
        raise InputError(f"Cannot use {wording!r} as a wording. Give {WORDING}. {hint}")
    return bench.applied(replace(draft, prompt=text))


def listed(bench: Workbench, draft: Draft, wordings: Sequence[str]) -> dict[str, Version]:
    varied = Variants(*bench.applied(draft), bench.cells())
    versions = {each: _whole(bench, draft, each) for each in wordings if ARROW not in each}
    return versions | varied.phrased([each for each in wordings if ARROW in each])


def robustness(bench: Workbench, draft: Draft, wordings: Sequence[str] = ()) -> Table:
    varied = Variants(*bench.applied(draft), cells := bench.cells(), bench.measure)
    versions = listed(bench, draft, wordings) | varied.usual()
    plans = [base := bench.plan(draft, cells, "variant")]
    for study, wording in versions.values():
        spec = replace(base.spec, rules=study.rules, template_text=wording.script)
        plans.append(Plan(spec, [study.item(key, cell, wording) for key, cell in cells.items()]))
    first, *others = bench.finish(plans)
    table = under_variants(first, dict(zip(versions, others, strict=True)), bench.measure)
    if reason := varied.obstacle or varied.obstacle_to_order:
        kept = "labels and order" if varied.obstacle else "order"
        table.notes.append(f"No variant changed the options' {kept}, because {reason}.")
    return table
