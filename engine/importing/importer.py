"""Checking imported rows and storing them, one run for each model."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from probedeck.engine.extraction import Decision, Extractor
from probedeck.engine.extraction.words import fold
from probedeck.engine.importing.matching import Matcher, known_study
from probedeck.engine.importing.rows import Entry, read_entries
from probedeck.engine.review import new_action
from probedeck.engine.runs import freeze
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.prompts.rules import Rules
from probedeck.prompts.study import Study
from probedeck.store.appendonly import bulk_allocation
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder, RunState
from probedeck.store.staging import Staging
from probedeck.store.store import Store
from probedeck.version import __version__


def extract_file(path: Path, rules: Rules | None = None) -> Iterator[Decision]:
    extractor = Extractor(rules)
    for entry in read_entries(path, need_gold=False):
        yield extractor.decide_or_fail(entry.item, entry.response)


def import_file(
    store: Store, path: Path, study: Study | None = None, dedupe: bool = False
) -> list[RunFolder]:
    with bulk_allocation():
        entries = read_entries(path, need_gold=study is None)
    resembled = study or known_study(entries)
    matcher = Matcher(resembled) if resembled else None
    spec: Doc = {"kind": "import", "probedeck": __version__, "file": path.name}
    if study:
        spec |= freeze(study)
    else:
        spec |= {"study": path.name, "rules": Rules().to_doc()}
        spec["group_by"] = resembled.group_by if resembled else []
        if not all(entry.has_id for entry in entries):
            spec["ids"] = "prompt"
    by_model: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_model[entry.model or Path(path.name.removesuffix(".gz")).stem].append(entry)
    extractor = Extractor(study.rules if study else None)
    with store.adding() as staging:
        for model, own in by_model.items():
            warnings = _check_golds(own, matcher, str(path), adopt=study is not None)
            warnings += _near_twins(own)
            kept = _number_repeats(own, dedupe, warnings)
            _stage(staging, spec, model, kept, extractor, warnings)
    return staging.runs


def _check_golds(
    entries: list[Entry], matcher: Matcher | None, file: str, adopt: bool
) -> list[str]:
    warnings = []
    if matcher and (contradiction := matcher.contradictions(entries)):
        remedy = f"To use the derived labels, import with --study {matcher.study.name}."
        warnings.append(f"{contradiction} {'The derived labels are used.' if adopt else remedy}")
    if matcher and adopt:
        for entry in entries:
            matcher.adopt(entry, file)
    if strays := [e for e in entries if e.item.options and e.item.gold not in e.item.options]:
        warnings.append(
            f"In {len(strays):,} rows the gold is not among the options, so no answer can be "
            f"right. The first is line {strays[0].line}: {strays[0].item.gold!r}."
        )
    bare = [entry for entry in entries if not entry.item.options]
    if bare and len(bare) < len(entries):
        raise InputError(f"{file}, line {bare[0].line}: no options, unlike other rows. Add them.")
    return warnings


def _near_twins(entries: list[Entry]) -> Iterator[str]:
    """Levels that differ only as a slip of the hand would, and so would split a group."""
    levels = {pair for entry in entries for pair in entry.item.factors.items()}
    seen: dict[tuple[str, str], str] = {}
    for name, level in sorted((name, spell(value)) for name, value in levels):
        twin = seen.setdefault((name, fold(level).rstrip(".")), level)
        if twin != level:
            yield f"The factor {name} has both {twin!r} and {level!r}, which count as two levels."
            return


def _number_repeats(entries: list[Entry], dedupe: bool, warnings: list[str]) -> list[Entry]:
    first: dict[tuple[str, int], Entry] = {}
    duplicates = []
    for entry in entries:
        entry.repeat = entry.repeat or 0
        earlier = first.setdefault((entry.item.id, entry.repeat), entry)
        if earlier is not entry:
            duplicates.append(entry)
            if dedupe and "error" in earlier.response and "error" not in entry.response:
                first[entry.item.id, entry.repeat] = entry
    if duplicates:
        fate = "were dropped" if dedupe else "are kept and counted; --dedupe drops them"
        warnings.append(
            f"{len(duplicates):,} duplicate rows repeat an earlier item (the first at line "
            f"{duplicates[0].line}). They {fate}.{_unlike(duplicates, first)}"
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
        pair = (entry.item, first[entry.item.id, entry.repeat or 0].item)
        one, other = (
            item.factors | {"gold": item.gold, "prompt": item.prompt.split()} for item in pair
        )
        columns |= {name: None for name in one if one[name] != other.get(name)}
    if not columns:
        return ""
    return f" Some differ in {', '.join(columns)}: if they are other items, give each its own id."


def _stage(
    staging: Staging,
    spec: Doc,
    model: str,
    entries: list[Entry],
    extractor: Extractor,
    warnings: list[str],
) -> None:
    def record(entry: Entry) -> Doc:
        reading = entry.reading or extractor.decide_or_fail(entry.item, entry.response).reading()
        doc = {**entry.item.to_doc(), "repeat": entry.repeat, **entry.response}
        return doc | ({"notes": entry.notes} if entry.notes else {}) | {"first_reading": reading}

    overrides = [
        new_action([(entry.item.id, entry.repeat or 0, given["answer"])], given["note"])
        | ({"time": given["time"]} if given["time"] else {})
        for entry in entries
        if (given := entry.override)
    ]
    errors = sum("error" in entry.response for entry in entries)
    state = RunState("done", len(entries), len(entries) - errors, errors, warnings=warnings)
    mode = "score" if any("scores" in entry.response for entry in entries) else "generate"
    spec = {**spec, "settings": {"model": model, "mode": mode}}
    staging.add(spec, state, {"records": map(record, entries), "overrides": overrides})
