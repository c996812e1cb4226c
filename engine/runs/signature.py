"""One line that says how a run's numbers were made, for a paper's appendix."""

from typing import Any

from probedeck.engine.core.declaration import spell_fields
from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.engine.runs.results import Results, current_reader, current_rules, output_keys
from probedeck.engine.runs.run_items import RunItems
from probedeck.store.cache import digest
from probedeck.store.corrections import corrections_of
from probedeck.store.run import ModelFacts, RunFolder, RunState

Choices = dict[str, Any]
"""By their names in the signature."""
_READING_RULES = ("order", "aliases", "patterns", "stop")
"""The other rules are named apart."""


def signature(run: RunFolder, state: RunState, results: Results | None = None) -> str:
    """The run's choices, and then what was decided about its answers afterwards."""
    made = choices(run, state)
    if not results and spec_of(run).kind != "finetune":
        (table := corrections_of(run)).refresh(run, output_keys)
        # Its records are read only if they can add something.
        results = Results(run) if table.changes or RunItems(run).is_regrouped else None
    if results and results.is_regrouped:
        made["item-by"] = ",".join(results.item_by) or "none"
    if results and results.corrected:
        made["corrected"] = results.corrected
    return "|".join(f"{name}:{value}" for name, value in made.items())


def study_mark(text: str) -> str:
    """Tells the versions of a study file apart."""
    return f"@{digest(text)[:6]}"


def choices(run: RunFolder, state: RunState) -> Choices:
    """Every choice that can change a figure."""
    spec, model = spec_of(run), state.model
    settings, selection = spec.settings, spec.selection
    generates = spec.kind == "run" and settings.mode == "generate"
    scores = not generates or "score" in spec.modes.values()
    revision = (model.get("revision") or "")[:12] or model.get("served")
    where = selection.where if selection else {}
    rules = current_rules(run)
    reader = current_reader(run)
    # The rules' code changes between releases, and so may the decisions of a re-extraction.
    read_by = next((doc.get("probedeck") for doc in run.table("readings").after()[::-1]), None)
    half = model.get("rounding") if model.get("dtype") != "fp32" else None
    parts = {
        "study": spec.study + (study_mark(spec.source.text) if spec.source else ""),
        "data": spec.data_digest and spec.data_digest[:6],
        "template": spec.template and f"{spec.template}@{digest(spec.template_text)[:6]}",
        "demonstrations": spec.demonstrations,
        "versions-tried": spec.versions_tried,
        "where": ";".join(f"{name}={','.join(values)}" for name, values in where.items()) or None,
        "balanced": True if selection and selection.balance else None,
        "items-of": spec.extras.get("items_of"),
        "held-out": spec.extras.get("held_out"),
        "wording": spec.extras.get("wording"),
        "n": state.items,
        "model": settings.model + (f"@{revision}" if revision else ""),
        "base": model.get("base"),
        "quantized": model.get("quantized"),
        "imported": spec.file,
        "mode": settings.mode if spec.kind != "finetune" else None,
        "turns": ";".join(f"{name}={mode}" for name, mode in spec.modes.items()) or None,
        **{name: model.get(name) for name in ("endpoint", "dtype", "device", "path", "kernel")},
        "close-calls": "fp32" if model.get("half") and half and scores else None,
        "rounding": half.get("mean") if half else None,
        "products": model.get("products"),
        "batch": model.get("batch_size"),
        "chat": model.get("chat", model.get("chat_template")),
        "bos": model.get("bos", model.get("adds_bos")),
        "scoring": None if rules.scoring == "sum" else rules.scoring,
        **_declared(settings, model, "score", "passages"),
        **model.get("passages", {}),
        "date": model.get("date"),
        **_declared(settings, model, None),
        "options": "exclusive" if "nested-options" in model.get("corrections", ()) else None,
        "tokens": settings.max_new_tokens if generates else None,
        "temperature": float(settings.temperature) if generates else None,
        "sampler": model.get("sampler", settings.sampler),
        **_declared(settings, model, "generate"),
        "repeats": settings.repeats if generates and settings.repeats > 1 else None,
        **model.get("via", {}),
        # `seed` also chooses the items, and so keeps its place.
        **{"request-seed" if n == "seed" else n: v for n, v in model.get("adapted", {}).items()},
        "seed": settings.seed if spec.kind != "import" else None,
        **(_recipe(spec.recipe) if spec.recipe else {}),
        "ended-at": model.get("ended_at") or spec.extras.get("ended_at"),
        "rules": digest({name: getattr(rules, name) for name in _READING_RULES})[:6],
        "cues": digest(rules.cues)[:6] if rules.cues else None,
        "match": None if rules.match == "exact" else rules.match,
        "correct": spec.correct and digest(spec.correct)[:6],
        "reader": reader and f"{reader['model']}@{digest(reader['signature'])[:6]}",
        **{name: model.get(name) for name in ("transformers", "torch", "openai", "ai21")},
        "probedeck": spec.probedeck,
        "read-by": read_by if read_by != spec.probedeck else None,
    }
    return {name: value for name, value in parts.items() if value is not None}


def _declared(settings: Settings, model: ModelFacts, *modes: str | None) -> Choices:
    """The settings of these modes, as the backend reports them, or else where they were set."""
    changed = {each.name: value for each, value in settings.changed()}
    return {
        each.label: _spelled(model.get(name) or changed.get(name))
        for name, each in settings.declared().items()
        if each.label and each.mode in modes and each.effect in ("response", "decision")
    }


def _spelled(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return ";".join(spell_fields(dict(sorted(value.items())))).replace("|", "\\u007c")


def _recipe(recipe: Recipe) -> Choices:
    found = {
        name: value
        for name, each in recipe.declared().items()
        if (value := getattr(recipe, name)) != each.default or each.always_signed
    }
    return found | {"epochs": None} if recipe.max_steps else found
