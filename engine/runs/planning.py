"""Plans: runs that are described in full, but not yet stored."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from probedeck.engine.backends.api import providers
from probedeck.engine.core.cache_keys import request_of
from probedeck.engine.core.settings import CHAT_TOKENS, Settings, base_folder
from probedeck.engine.core.spec import Origin, RunSpec, spec_of
from probedeck.engine.extraction.scoring import neutral_for
from probedeck.engine.runs.conversations import asked_turns, rehearsed, turn_settings
from probedeck.engine.runs.recounting import data_digest, draw_mark, population_of
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError
from probedeck.prompts.continuations import SLOT
from probedeck.prompts.conversation import texts_of
from probedeck.prompts.files.limits import MOST_RECORDS
from probedeck.prompts.formulas.parsing import parsed
from probedeck.prompts.item import Item, spell
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.demonstrations import reads_files
from probedeck.prompts.study.item_checks import Finding, find_slips
from probedeck.prompts.study.measures import SECTIONS
from probedeck.prompts.study.sampling import WEIGHT
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.studyfile import parse_study
from probedeck.prompts.study.turns import Wording
from probedeck.prompts.tables.examples import Example
from probedeck.store.cache import digest
from probedeck.store.run import ModelFacts, RunFolder, RunState
from probedeck.store.staging import Tables
from probedeck.store.store import Store


@dataclass(frozen=True)
class Plan:
    spec: RunSpec
    items: list[Item]
    """For a finetune, its test items."""
    examples: list[Example] = field(default_factory=list)
    """A finetune's training and validation examples."""
    probes: list["Plan"] = field(default_factory=list)
    """What is run on a finetune's model as it trains."""
    warnings: list[str] = field(default_factory=list)

    @property
    def size(self) -> int:
        """In records, or for a finetune in steps."""
        if self.spec.kind == "finetune" and self.spec.recipe:
            return self.spec.recipe.steps(sum(row["split"] == "train" for row in self.examples))
        return len(self.items) * self.spec.settings.repeats

    def on(self, settings: Settings) -> "Plan":
        return replace(self, spec=replace(self.spec, settings=settings))

    def tables(self) -> Tables:
        docs = [item.to_doc() for item in self.items]
        if self.spec.kind == "finetune":
            probes = [{"spec": each.spec.to_doc(), **each.tables()} for each in self.probes]
            return {"items": self.examples, "tests": docs, "probes": probes}
        return {"items": docs}


def describe(
    study: Study, settings: Settings, template: str | None = None, wording: Wording | None = None
) -> RunSpec:
    return RunSpec(
        study.name,
        settings,
        source=study.source,
        data=study.data_path,
        encoding=study.encoding,
        data_digest=data_digest(study),
        caveat=study.data.caveat if study.data else None,
        template=template,
        template_text=(wording or study.templates[template]).script if template else None,
        group_by=study.group_by,
        stratify_by=study.stratify_by,
        correct=study.formulas.correct,
        rules=study.rules,
        max_new_tokens=study.max_new_tokens,
    )


def frozen_study(run: RunFolder) -> Study:
    spec = spec_of(run)
    if spec.source is None:
        raise InputError(f"Run {run.id} has no study. Import its file again with --study STUDY.")
    if spec.is_foreign and reads_files(spec.source.parse()):
        raise InputError(f"Run {run.id} came from a bundle, without its study's data file.")
    return parse_study(spec.source, spec.data, spec.encoding)


def plan_study(study: Study, selection: Selection, settings: Settings) -> Plan:
    spec = describe(study, settings, name := study.template_name(selection.template))
    items = list(study.items(selection))
    slips = find_slips(study, study.templates[name], study.select(selection), settings.mode)
    spec = with_slips(spec, slips)
    drawn = draw_mark(study.templates[name].demonstrations, selection.seed)
    return Plan(replace(spec, selection=selection, demonstrations=drawn), items)


def with_slips(spec: RunSpec, slips: Iterable[Finding]) -> RunSpec:
    return replace(spec, caveat=" ".join(filter(None, [spec.caveat, *map(str, slips)])) or None)


def plan_rerun(results: Results, selection: Selection, settings: Settings) -> Plan:
    """A stored run's own prompts, for another model."""
    old = results.spec
    if selection.template not in (None, old.template):
        raise InputError("A rerun keeps its prompts. Drop --template, or use `probedeck run`.")
    if old.kind == "import" and any(row.turns for row in results.rows):
        raise InputError("Its later turns hold the imported model's replies. Use `probedeck run`.")
    # Where the old run was itself a part of its study, only that run says which.
    was = old.selection or Selection()
    is_part = old.origin or was.where or was.sample or was.balance
    spec = RunSpec(
        old.study,
        settings,
        source=None if old.is_foreign else old.source,
        data=None if old.is_foreign else old.data,
        encoding=old.encoding,
        data_digest=old.data_digest,
        demonstrations=old.demonstrations,
        caveat=old.caveat,
        template=old.template,
        template_text=old.template_text,
        selection=selection,
        group_by=old.group_by,
        stratify_by=old.stratify_by,
        correct=old.correct,
        rules=results.extractor.rules,
        max_new_tokens=old.max_new_tokens,
        origin=Origin("rerun", results.folder.id),
        ids=old.ids,
        extras={"items_of": results.folder.id} if is_part else {},
    )
    docs = {doc["id"]: doc for doc in results.for_rerun()}
    cells = population_of(old, list(docs.values()), selection).take(selection.sample)
    items = [Item.from_doc(docs[key] | {"sample_weight": cells[key][WEIGHT]}) for key in cells]
    if old.is_foreign:  # Its study stays behind, so the items must say what belongs together.
        labels = results.items_of([docs[key] for key in cells])
        items = [replace(item, item_key=key) for item, key in zip(items, labels, strict=True)]
    return Plan(spec, items, warnings=_left_behind(old))


def _left_behind(old: RunSpec) -> list[str]:
    """A bundle's study is a stranger's file, which no run of ours takes on."""
    top = old.source.parse() if old.source and old.is_foreign else {}
    lost = ", ".join(key for key in (*SECTIONS, "bos") if key in top)
    warning = (
        f"A rerun of a bundled run goes without its study's {lost}, so its figures may not be "
        "comparable. `probedeck unbundle FILE --study-to DIR` writes out the study."
    )
    return [warning] if lost else []


def fit_settings(spec: RunSpec, items: Sequence[Item]) -> Settings:
    """Checked settings, with what they leave open taken from the study."""
    settings, kinds = spec.settings, {item.kind for item in items}
    if spec.source and settings.bos == "auto" and settings.provider == "local":
        settings = replace(settings, bos=spec.source.parse().get("bos", "auto"))
    settings = replace(settings, mode=fixed_mode(items) or settings.mode)
    _check_passages(settings, "passage" in kinds)
    scoring = settings.scoring if "score" in modes_of(items).values() else None
    settings = (replace(settings, scoring=None) if scoring else settings).checked()
    if settings.provider != "local":
        settings = providers.checked(settings)
    settings = replace(settings, scoring=scoring or settings.scoring)
    for own in filter(None, rehearsed(items)):
        _check_turn(own, turn_settings(own[0], settings))
    if Path(settings.model).is_absolute() and not kinds & {"pair", "passage"}:
        from probedeck.engine.backends.local.model.sources import as_trained

        settings = as_trained(settings)
    if settings.max_new_tokens:
        return settings
    chats = settings.mode == "generate" and is_chat(settings)
    return replace(settings, max_new_tokens=usual_limit(spec, chats))


def modes_of(items: Sequence[Item]) -> dict[str, str]:
    """Of each turn by name, if the template states them."""
    return {turn.turn or "last": turn.mode for turn in asked_turns(items) if turn.mode}


def fixed_mode(items: Sequence[Item]) -> str | None:
    """The run's mode, if its items leave no choice. With any written turn, it is a written run."""
    if any(item.kind in ("pair", "passage") for item in items):
        return "score"
    stated = modes_of(items).values()
    return "generate" if "generate" in stated else "score" if stated else None


def check_mode(given: str | None, items: Sequence[Item]) -> None:
    """A mode that the user asked for must be followed. One that is only a default gives way."""
    if not given or fixed_mode(items) in (None, given):
        return
    if not (modes := modes_of(items)):
        raise InputError(f"A {items[0].kind} is always scored. Leave out --mode.")
    ways = ", ".join(f"{name}: {mode}" for name, mode in modes.items())
    raise InputError(
        f"--mode {given} cannot apply, because the template decides the mode of each turn "
        f"({ways}). Leave it out, or change the turns' modes in the study."
    )


def _check_turn(items: Sequence[Item], settings: Settings) -> None:
    kinds = {item.kind for item in items}
    for item in items:
        _check_slot(item, settings)
    _check_correct({spell(item.details.get("correct")) for item in items}, settings.mode)
    if settings.until and "text" in kinds:
        raise InputError("--until needs answers that are options or numbers. Leave it out.")
    if settings.provider != "local":
        if "pair" in kinds and settings.endpoint == "chat":
            raise InputError("A chat endpoint cannot score sentences. Use --endpoint completions.")
        providers.checked(settings.checked())
        if any(item.prefill for item in items):
            providers.check_prefill(settings)
        for item in items if settings.mode == "score" else ():
            providers.check_scoring(request_of(item, "0"), settings)


def _check_slot(item: Item, settings: Settings) -> None:
    if not (count := "".join(texts_of(item)).count(SLOT)):
        return
    if count > 1 or SLOT not in item.prompt + item.prefill or item.kind == "passage":
        raise InputError(
            "Write {{ slot }} once, in the last prompt or prefill before the model is scored. A "
            "passage has none."
        )
    if settings.mode != "score":
        raise InputError('A {{ slot }} is scored. Use --mode score, or in its turn mode = "score".')


def is_chat(settings: Settings, model: ModelFacts | None = None) -> bool:
    """By what a run has recorded of its `model`, or else by the model's files."""
    if settings.provider != "local":
        return settings.endpoint == "chat"
    if model is not None:
        return bool(model.get("chat_template", True))
    from probedeck.engine.backends.local.model.sources import uses_chat_template

    return uses_chat_template(settings)


def usual_limit(spec: RunSpec, chats: bool) -> int:
    """A chat model ends its own reply, so it needs room, where a base model needs stopping."""
    # A finetune's limit follows from the targets that it was taught.
    stated = spec.recipe or (spec.source and "max_new_tokens" in spec.source.parse())
    return max(CHAT_TOKENS, spec.max_new_tokens) if chats and not stated else spec.max_new_tokens


def _check_correct(formulas: Iterable[str], mode: str) -> None:
    """In the wrong mode, no record would have a verdict."""
    nodes = [node for text in formulas if text for node in parsed(text).root.walk()]
    names, readings = ({n.name for n in nodes if n.kind == kind} for kind in ("name", "reading"))
    if mode != "score" and readings & {"logp", "log_odds", "rank", "tokens"}:
        raise InputError("`correct` reads scores. Use --mode score.")
    if mode == "score" and not readings and names & {"output", "model_output"}:
        raise InputError("`correct` reads the output, and scores have none. Use --mode generate.")


def _check_passages(settings: Settings, passages: bool) -> None:
    if not passages:
        for each in (each for each, _ in settings.changed() if each.mode == "passages"):
            raise InputError(f"{each.flag} is for passages, and there are none. Leave it out.")
    elif settings.provider != "local":
        raise InputError("The surprisal of passages needs a local model. Give a name or a folder.")
    elif settings.scoring or settings.chat == "on":
        raise InputError("A passage is plain text with no options. Drop --scoring and --chat on.")


def _with_scoring(plan: Plan, settings: Settings) -> Plan:
    rules, items = plan.spec.rules, plan.items
    scores = "score" in (settings.mode, *(modes := modes_of(items)).values())
    rule = (settings.scoring or rules.scoring) if scores else "sum"
    if settings.scoring and not any(turn.options for turn in asked_turns(items)):
        raise InputError("--scoring chooses among options, and these items have none. Drop it.")
    if rule == "pmi":
        if not all(item.prompt.strip() for item in items):
            raise InputError(
                "PMI measures what a prompt adds, and these items have no prompt. Choose another "
                "--scoring."
            )
        chats = is_chat(settings)
        items = [_with_baseline(item, chats) for item in items]
    spec = replace(plan.spec, rules=replace(rules, scoring=rule), modes=modes)
    return replace(plan, spec=spec, items=items)


def _with_baseline(item: Item, chats: bool) -> Item:
    turns = {name: {"baseline": neutral_for(t, chats)} | t for name, t in item.turns.items()}
    return replace(item, baseline=item.baseline or neutral_for(item.to_doc(), chats), turns=turns)


def fitted(plan: Plan) -> Plan:
    plan = replace(plan, spec=replace(plan.spec, rules=plan.spec.rules.for_items(plan.items)))
    spec, settings = plan.spec, plan.spec.settings
    if (size := len(plan.items) * settings.repeats) > MOST_RECORDS:
        raise InputError(
            f"That asks for {size:,} records, and the limit for one run is {MOST_RECORDS:,}. "
            "Lower --repeats, or take fewer items with --sample N."
        )
    if spec.kind != "finetune":
        settings = fit_settings(spec, plan.items)
        plan = _with_scoring(plan, settings)
    elif settings.provider != "local":
        raise InputError("Only local models can be finetuned. Give a hub name or a folder.")
    elif "+" in settings.device:
        raise InputError(
            "A finetune runs on one device. Name one, or several with commas to take the first "
            "that is free."
        )
    else:
        settings = settings.checked()
    files = [(path.name, path.stat().st_mtime_ns) for path in model_files(settings)]
    stamp = digest(files) if files else None
    return replace(plan, spec=replace(plan.spec, settings=settings, folder_stamp=stamp))


def model_files(settings: Settings) -> list[Path]:
    """Of a model in a folder, and of an adapter's base if that is in one too."""
    folders = [Path(settings.model)]
    with suppress(OSError, ValueError, KeyError, TypeError):  # Loading names what is wrong.
        adapter = json.loads((folders[0] / "adapter_config.json").read_bytes())
        if base := base_folder(folders[0], adapter["base_model_name_or_path"]):
            folders.append(base)
    return [
        path
        for folder in folders
        if folder.is_absolute() and folder.is_dir()
        for path in sorted(filter(Path.is_file, folder.iterdir()))
    ]


def create(store: Store, plan: Plan) -> RunFolder:
    """Store a fitted plan as a run that is ready to start."""
    state = RunState(
        items=plan.size, budget=plan.spec.settings.budget, warnings=list(plan.warnings)
    )
    return store.add_run(plan.spec.to_doc(), state, plan.tables())
