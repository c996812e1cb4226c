"""Reading each given file as what it is, checking its rows, and storing a run for each model."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Literal

from probedeck.engine.core.records import Record
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import RunSpec
from probedeck.engine.extraction import Decision, Extractor
from probedeck.engine.runs.importing import inspectlog, lmeval, tables
from probedeck.engine.runs.importing.entries import Entry, is_export, read_entries
from probedeck.engine.runs.importing.logs import LOGGED, Batch
from probedeck.engine.runs.importing.matching import Matcher, known_study
from probedeck.engine.runs.planning import describe
from probedeck.engine.runs.results import Row
from probedeck.engine.runs.review import announce
from probedeck.errors import InputError, plural, warn_user
from probedeck.prompts.conversation import earlier_slot, own_part
from probedeck.prompts.corpora import control
from probedeck.prompts.files.folders import TABLES, find_files, passed_over
from probedeck.prompts.item import levels_of, spell
from probedeck.prompts.selection import grouped
from probedeck.prompts.study.rules import Rules
from probedeck.prompts.study.study import Study
from probedeck.prompts.tables.reading import Table, read_table
from probedeck.prompts.tables.roles import NAMES, UNSTATED, Stated
from probedeck.prompts.values.cells import lookalikes
from probedeck.store.appendonly import bulk_allocation
from probedeck.store.corrections import new_action
from probedeck.store.run import RunFolder, RunState, TableName
from probedeck.store.staging import Staging
from probedeck.store.store import Store

_NAMES = {*NAMES, "doc_id"}


def read_batches(places: Iterable[str | Path], stated: Stated) -> list[Batch]:
    files = find_files(places := list(places), (*TABLES, "eval"))
    batches, samples, totals = list[Batch](), dict[Path, Table](), list[Path]()
    left_out = passed_over(places, files.values())
    for name, path in files.items():
        notes: list[str] = []
        if len(files) > 1 and inspectlog.is_index(path):
            left_out.append(f"{path} only lists Inspect's logs, and was left out.")
            continue
        if path.suffix == ".eval":
            table = inspectlog.read_archive(path)
        else:
            table = read_table(path, _NAMES, stated.encoding, notes.append, columns=stated.columns)
        if inspectlog.is_log(table):
            batches += inspectlog.read_log(table, left_out.append)
        elif lmeval.is_samples(table):
            samples[path] = table  # Several of them make one run.
        elif lmeval.is_totals(table):
            totals.append(path)
        else:
            control.translate(table)
            # A file that needs this flag often has a column for each model.
            model = " ".join(filter(None, [name, stated.output_column]))
            batches.append(Batch(path.name, model, table, notes))
    batches += lmeval.read_samples(samples, totals, left_out.append)
    if not any(batch.table.rows for batch in batches):
        raise InputError(" ".join([*left_out[:3], "There are no outputs to import."]))
    for note in left_out:
        warn_user(note)
    return [batch for batch in batches if batch.table.rows]


def _entries(batch: Batch, stated: Stated, has_study: bool, need_gold: bool) -> list[Entry]:
    table, warn = batch.table, batch.warnings.append
    if not is_export(table) and tables.is_tidy(table):
        table = tables.tidy_as_export(table, warn)
    if is_export(table):
        if stated.gold or stated.gold_as or stated.output_column:
            raise InputError(
                f"{table.name} says itself which its golds and outputs are. Leave out --gold, "
                "--gold-as and --output-column."
            )
        for row in table.rows:
            if stated.kind and row.values.get("kind") not in ("pair", "passage"):
                row.values["kind"] = stated.kind
        return read_entries(table)
    table = tables.as_export(table, stated, warn, has_study, need_gold)
    entries = read_entries(table, need_prompt=not has_study)
    if need_gold:
        _require_golds(entries)
    return entries


def _strays(entries: list[Entry]) -> list[Entry]:
    """Those whose gold is none of their options."""
    return [e for e in entries if e.item.options and e.item.gold not in (None, *e.item.options)]


def _require_golds(entries: list[Entry]) -> None:
    if empty := next((entry for entry in entries if entry.item.gold is None), None):
        raise InputError(f"{empty.place}: the gold is empty. Fill it in or remove the row.")
    strays = _strays(entries)
    if 2 * len(strays) > sum(bool(entry.item.options) for entry in entries):
        item = strays[0].item
        raise InputError(
            f"{strays[0].place}: the gold {item.gold!r:.60} is not one of the options "
            f"{item.options!r:.200}, and nor are most others. Give --gold, or rename the columns "
            "that were taken for the options."
        )


def extract_file(path: Path, rules: Rules | None, stated: Stated) -> Iterator[Decision]:
    extractor = Extractor(rules)
    for batch in read_batches([path], stated):
        entries = _entries(batch, stated, has_study=False, need_gold=False)
        for warning in batch.warnings:
            warn_user(warning)
        for entry in entries:
            yield extractor.decide_or_fail(entry.item, entry.response)


def import_file(
    store: Store,
    places: Path | Iterable[str | Path],
    study: Study | None = None,
    dedupe: bool = False,
    stated: Stated = UNSTATED,
) -> list[RunFolder]:
    """From files, folders or globs, all or none."""
    if stated.kind and study and study.kind != stated.kind:
        raise InputError(f'{study.name} does not have kind = "{stated.kind}". Leave out --kind.')
    with bulk_allocation():
        batches = read_batches([places] if isinstance(places, Path) else places, stated)
        entries = [_entries(batch, stated, bool(study), not study) for batch in batches]
    flags = [*(["--dedupe"] if dedupe else []), *stated.flags()]
    with store.adding() as staging:
        for batch, own in zip(batches, entries, strict=True):
            _stage_batch(staging, batch, own, study, dedupe, flags)
    announce(staging.runs)
    return staging.runs


def _stage_batch(
    staging: Staging,
    batch: Batch,
    entries: list[Entry],
    study: Study | None,
    dedupe: bool,
    flags: list[str],
) -> None:
    resembled = study or known_study(entries)
    matcher = Matcher(resembled, entries) if resembled else None
    unknown = Settings("")
    if study:
        spec = describe(study, unknown)
    else:
        ids: Literal["prompt"] | None = None if all(e.has_id for e in entries) else "prompt"
        has_tasks = batch.tool and len({e.item.factors.get("task") for e in entries}) > 1
        group_by = resembled.group_by if resembled else ["task"] if has_tasks else []
        spec = RunSpec(batch.name, unknown, group_by=group_by, ids=ids)
    files = batch.files or [Path(batch.table.name).name]
    command = ["import", *files, *flags]
    spec = replace(spec, kind="import", file=files[0], extras={"command": command})
    for model, own in grouped(entries, lambda entry: entry.model or batch.model).items():
        warnings = batch.warnings + _check_golds(own, matcher, study is not None)
        if alike := lookalikes(levels_of(entry.item.factors for entry in own)):
            warnings.append(alike)
        kept = _number_repeats(own, dedupe, warnings)
        extractor = Extractor(rules := _rules(spec.rules, batch, kept))
        for *_, entry in _turns(kept):
            if not entry.reading:
                entry.reading = extractor.decide_or_fail(entry.item, entry.response).reading()
        warnings += _disagreements(kept, batch.tool, rules.match) if batch.tool else ()
        formulas = {spell(entry.item.details.get("correct")) for entry in kept}
        correct = "; ".join(sorted(formulas - {"", "true", "false", "missing"})) or None
        _stage(staging, replace(spec, rules=rules, correct=correct), model, kept, warnings)


def _rules(rules: Rules, batch: Batch, entries: list[Entry]) -> Rules:
    """Decisions that come with the rows are graded as they were where they were made."""
    if decided := next((entry for entry in entries if entry.reading), None):
        rules = replace(rules, match=decided.match)
    entries = [turn for *_, turn in _turns(entries)]
    stated = (entry.scoring for entry in entries if entry.scoring)
    scoring = next(stated, batch.scoring)
    return replace(rules, scoring=scoring).for_items(entry.item for entry in entries)


def _turns(entries: list[Entry]) -> Iterator[tuple[str, int, Entry]]:
    """Each with the id and repeat that stand for it in corrections."""
    for entry in entries:
        for name, turn in entry.turns.items():
            yield earlier_slot(entry.item.id, name), entry.repeat, turn
        yield entry.item.id, entry.repeat, entry


def _disagreements(entries: list[Entry], tool: str, match: str) -> Iterator[str]:
    judged = [Row(_record(entry), match) for entry in entries if LOGGED in entry.item.factors]
    if unjudged := sum("error" not in entry.response for entry in entries) - len(judged):
        yield (
            f"{tool} did not mark {plural(unjudged, 'output')} right or wrong. There probedeck's "
            f"own rules decide, so the figure may not be {tool}'s."
        )
    pairs = Counter((row.factors[LOGGED] == "correct", row.verdict == "correct") for row in judged)
    if pairs[True, False] or pairs[False, True]:
        yield (
            f"Of {len(judged):,} outputs, {tool} counted "
            f"{pairs[True, True] + pairs[True, False]:,} right, and probedeck's reading counts "
            f"{pairs[True, True] + pairs[False, True]:,}. They disagree on "
            f"{pairs[True, False] + pairs[False, True]:,}: see `probedeck report RUN --by "
            f"{LOGGED}`."
        )


def _check_golds(entries: list[Entry], matcher: Matcher | None, adopt: bool) -> list[str]:
    warnings = []
    if matcher and (contradiction := matcher.contradictions(entries)):
        remedy = f"To use the study's golds, import with --study {matcher.study.name!r}."
        warnings.append(f"{contradiction} {'Its golds are used.' if adopt else remedy}")
    if matcher and adopt:
        for entry in entries:
            matcher.adopt(entry)
    if strays := _strays(entries):
        warnings.append(
            f"In {plural(len(strays), 'row')} the gold is not among the options, so no answer can "
            f"be right. The first is at {strays[0].place}."
        )
    bare = [entry for entry in entries if not entry.item.options]
    if bare and len(bare) < len(entries):
        warnings.append(
            f"There are no options in {plural(len(bare), 'row')}, unlike the others, so answers "
            f"there count as free text. The first is at {bare[0].place}."
        )
    return warnings


def _number_repeats(entries: list[Entry], dedupe: bool, warnings: list[str]) -> list[Entry]:
    first: dict[tuple[str, int], Entry] = {}
    duplicates = []
    for entry in entries:
        earlier = first.setdefault((entry.item.id, entry.repeat), entry)
        if earlier is not entry:
            duplicates.append(entry)
            if dedupe and "error" in earlier.response and "error" not in entry.response:
                first[entry.item.id, entry.repeat] = entry
    if duplicates:
        fate = "were dropped" if dedupe else "are kept and counted; --dedupe drops them"
        warnings.append(
            f"The file has {plural(len(duplicates), 'duplicate row')} (the first at "
            f"{duplicates[0].place}). Duplicates {fate}.{_unlike(duplicates, first)}"
        )
    if dedupe:
        return list(first.values())
    numbers: dict[str, Iterator[int]] = defaultdict(count)
    for entry in duplicates:
        entry.repeat = next(n for n in numbers[entry.item.id] if (entry.item.id, n) not in first)
    return entries


def _unlike(duplicates: list[Entry], first: dict[tuple[str, int], Entry]) -> str:
    """A note if rows that count as one item may have been meant as several."""
    columns: dict[str, None] = {}
    for entry in duplicates:
        pair = (entry.item, first[entry.item.id, entry.repeat].item)
        one, other = (
            item.factors | {"gold": item.gold, "prompt": item.prompt.split()} for item in pair
        )
        columns |= {name: None for name in one if one[name] != other.get(name)}
    if not columns:
        return ""
    return f" Some differ in {', '.join(columns)}: if they are separate items, give each an id."


def _record(entry: Entry) -> Record:
    item, reading = entry.item.to_doc(), entry.reading
    assert reading
    if entry.turns:
        item["turns"] = {name: own_part(_record(each)) for name, each in entry.turns.items()}
    return {**item, "repeat": entry.repeat, **entry.response, "first_reading": reading}


def _stage(
    staging: Staging, spec: RunSpec, model: str, entries: list[Entry], warnings: list[str]
) -> None:
    slots = list(_turns(entries))
    overrides = [
        new_action([(name, repeat, given.answer)], given.note, given.time)
        for name, repeat, turn in slots
        if (given := turn.override)
    ]
    errors = sum("error" in entry.response for entry in entries)
    state = RunState("done", len(entries), len(entries) - errors, errors, warnings=warnings)
    is_scored = any({"scores", "top", "offsets"} & entry.response.keys() for entry in entries)
    settings = Settings(model, "score" if is_scored else "generate")
    written: dict[TableName, Iterable[Mapping[str, object]]] = {
        "records": map(_record, entries),
        "overrides": overrides,
    }
    if readers := [turn.reader for *_, turn in slots if turn.reader]:
        models = " + ".join(dict.fromkeys(reader["model"] for reader in readers))
        answers = [[name, repeat, turn.opinion] for name, repeat, turn in slots if turn.opinion]
        written["opinions"] = [{"reader": readers[0] | {"model": models}, "answers": answers}]
    staging.add(replace(spec, settings=settings).to_doc(), state, written)
