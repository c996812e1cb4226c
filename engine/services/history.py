"""A study's history: its tries and runs in order, each labelled by what changed."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from probedeck.engine.core.model import Model
from probedeck.engine.core.spec import READER, RunSpec
from probedeck.engine.runs.finding import described, summary
from probedeck.engine.runs.planning import Plan
from probedeck.engine.services.versions import Version
from probedeck.errors import ProbedeckError
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.selection import Selection, grouped
from probedeck.prompts.study.editing import Draft
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.studyfile import BUILT_IN, load_study
from probedeck.store.cache import digest
from probedeck.store.drafts import Past, add_to_past, load_past
from probedeck.store.run import RunFolder, RunState
from probedeck.store.store import Store

Stored = tuple[RunFolder, RunSpec]


@dataclass(eq=False)
class Entry:
    folder: RunFolder | None
    spec: RunSpec | None
    """Both are None for a version whose tries have been deleted."""
    version: Version | None
    """None where the prompts came from no template, as an import's do."""
    number: int | None = None
    edited_from: str | None = None
    before: "Entry | None" = None
    """For a version's first entry, the one that it is a change from."""
    changes: Sequence[str] = ()
    name: str | None = None
    note: str | None = None
    template: str | None = None
    """The name under which the study's file now has its prompt."""
    is_repeat: bool = False
    """A try whose sample is all the items of a finished run before it."""

    @property
    def is_sample(self) -> bool:
        return (
            not self.spec or self.spec.is_try or bool((self.spec.selection or Selection()).sample)
        )

    @property
    def is_reworded(self) -> bool:
        old, new = self.before and self.before.version, self.version
        return bool(old and new and old.draft.meaning != new.draft.meaning)

    @cached_property
    def model(self) -> str:
        return Model.of(self.spec, RunState()).label if self.spec else ""

    def likeness(self, other: "Entry") -> tuple[bool, bool]:
        roles = {each.spec and each.spec.role for each in (self, other)}
        return self.model == other.model, len(roles) == 1

    @property
    def title(self) -> str:
        return f"v{self.number}" if self.number else self.spec.kind if self.spec else ""

    @property
    def full_name(self) -> str:
        return " on ".join(filter(None, [self.title, self.name or self.model]))

    @property
    def label(self) -> str:
        said = ", ".join(self.changes)
        joint = ": " if self.before else " " if said.startswith("on ") or not said else ", "
        return f"{self.title}{joint}{said}".strip()


def is_entry(spec: RunSpec) -> bool:
    return spec.kind != "finetune" and spec.role not in (READER, "probe", "variant")


def _version_of(spec: RunSpec) -> Version | None:
    return Version.of(spec) if spec.kind == "run" and spec.template_text is not None else None


def _is_namesake(store: Store, file: str | None, source: Source | None, trace: str) -> bool:
    """Whether `file` is another study, and not this one before it was moved, or before it was
    copied with its store, which then has the same `trace`."""
    if not (file and source) or file == source.name or not os.path.isfile(file):
        return False
    here, there = Path(source.name).parent, Path(file).parent
    if here.parts[-2:] == there.parts[-2:] == BUILT_IN.parts[-2:]:  # Two installations.
        return False
    twin = (there / os.path.relpath(store.path.resolve(), here)).resolve()
    return twin == store.path.resolve() or not os.path.exists(twin / trace)


class History:
    def __init__(
        self, store: Store, study: str, source: Source | None, stored: Iterable[Stored] = ()
    ) -> None:
        """A run belongs by its study's name or file, so either may change. `stored` saves reading
        the store's runs again."""
        self.study, self.runs = study, list[Stored]()
        for run, spec in stored or described(store.runs()):
            file = spec.source.name if spec.source else None
            if (source and file == source.name) or (
                spec.study == study
                and (spec.is_foreign or not _is_namesake(store, file, source, f"runs/{run.id}"))
            ):
                self.runs.append((run, spec))
        self.pasts = [load_past(store, name) for name in self._past_names(source)]
        for past in self.pasts:
            own = (
                v
                for v in past.versions
                if not _is_namesake(store, v.pop("file", None), source, "drafts")
            )
            past.versions = list(own)
        self.entries: list[Entry] = []
        for run, spec in self.runs:
            with suppress(ProbedeckError):  # The study of a bundled run may be anything.
                if is_entry(spec):
                    self.entries.append(entry := Entry(run, spec, _version_of(spec), spec.version))
                    entry.name, entry.note = run.name, run.note
                    entry.edited_from = spec.edited_from
        self.numbers: dict[str, int] = {}
        self._number(list(self._deleted()))
        self._label()

    @classmethod
    def of(cls, store: Store, study: str) -> "History":
        """By a study's name or file."""
        if (found := cls(store, study, None)).runs:
            return cls(store, study, found.runs[-1][1].source)
        loaded = load_study(study)
        return cls(store, loaded.name, loaded.source)

    def _past_names(self, source: Source | None) -> list[str]:
        """Release 0.2 kept a past for each template of a study's file."""
        templates = source.parse().get("templates", ()) if source else ()
        names = [digest([source.name, each]) for each in templates if source]
        names += [spec.origin.of for _, spec in self.runs if spec.origin and spec.is_try]
        studies = [self.study, *(spec.study for _, spec in self.runs)]
        return [*filter(str.isalnum, dict.fromkeys(names)), *map(digest, dict.fromkeys(studies))]

    def _deleted(self) -> Iterator[Entry]:
        known = [entry.version for entry in self.entries if entry.version]
        keys, drafts = {each.key for each in known}, {each.draft.meaning for each in known}
        for parts in (dict(parts) for past in self.pasts for parts in past.versions):
            number, *rest = (parts.pop(name, {}) for name in ("number", "settings", "design"))
            edited_from = parts.pop("edited_from", None)
            version = Version(Draft(**parts), *rest)
            # Release 0.2 kept only the draft, and of stored tries too.
            if not (version.key in keys if number else version.draft.meaning in drafts):
                keys.add(version.key)
                drafts.add(version.draft.meaning)
                yield Entry(None, None, version, number or None, edited_from)

    def _number(self, deleted: list[Entry]) -> None:
        """A run keeps the number that it was stored with. An earlier release's takes the first
        that is free, as does a colleague's whose number is in use here."""
        every, taken = [*deleted, *self.entries], set[int]()
        free = (n for n in range(1, 2 * len(every) + 1) if n not in taken)
        for entry in sorted(every, key=lambda e: (not e.number, bool(e.spec and e.spec.unbundled))):
            if entry.version:
                if entry.version.key not in self.numbers:
                    own = entry.number if type(entry.number) is int else None
                    taken.add(number := own if own and own not in taken else next(free))
                    self.numbers[entry.version.key] = number
                entry.number = self.numbers[entry.version.key]
        for gone in deleted:
            later = (n for n, e in enumerate(self.entries) if (e.number or 0) > (gone.number or 0))
            self.entries.insert(next(later, len(self.entries)), gone)

    def _label(self) -> None:
        """A new version is set against the one that it was edited from, or else the last one.
        Another run of it is set against its own."""
        earlier, last = dict[int | None, list[Entry]](), None
        for entry in self.entries:
            own = earlier.setdefault(entry.number, [])
            if parents := earlier.get(self.numbers.get(str(entry.edited_from), 0)):
                last = max(parents[::-1], key=entry.likeness)
            if entry.version and own:
                old = next((each for each in own[::-1] if each.model == entry.model), own[-1])
                entry.changes = [*_circumstances(entry, old)] or ["again"]
                entry.is_repeat = any(_repeats(entry, each) for each in own)
            elif entry.version and last and last.version:
                entry.before = last
                entry.changes = [*entry.version.changes(last.version), *_circumstances(entry, last)]
            elif entry.spec:
                entry.changes = [f"on {entry.model}"]
            own.append(entry)
            last = entry if entry.version else last

    @property
    def tried(self) -> int:
        """How many versions there have been. Deleting or leaving out an earlier one hides none."""
        return max(self.numbers.values(), default=0)

    @property
    def caution(self) -> str:
        if self.tried < 2:
            return ""
        return f"You tried {self.tried} versions, so the best score is probably too high."

    def find_templates(self, study: Study) -> None:
        drafts = {n: Draft.of(study.source, n, own.script) for n, own in study.templates.items()}
        for entry in self.entries:
            same = [
                n
                for n in drafts
                if entry.version and drafts[n].meaning == entry.version.draft.meaning
            ]
            own = entry.spec and entry.spec.saved_template
            entry.template = own if own in same else next(iter(same), None)

    def title_of(self, run: RunFolder) -> str:
        return next((e.title for e in self.entries if e.folder and e.folder.id == run.id), run.id)

    def seen(self) -> set[str]:
        """The ids of the items that any try has touched."""
        tries = (run for run, spec in self.runs if spec.is_try)
        return {*_item_ids(tries), *(each for past in self.pasts for each in past.items)}

    def rows(self) -> list[dict[str, Any]]:
        """As --json prints them."""
        return [
            {"version": entry.number, "label": entry.label, "note": None}
            | (summary(entry.folder) if entry.folder else {"id": None, "status": "deleted"})
            for entry in self.entries
        ]


def _item_ids(runs: Iterable[RunFolder]) -> Iterator[str]:
    for run in runs:
        with suppress(ProbedeckError):  # It is damaged, or has just been deleted.
            yield from (doc["id"] for doc in run.table("items").after())


def _repeats(entry: Entry, old: Entry) -> bool:
    if not (entry.spec and entry.spec.role == "try" and old.spec and old.folder) or old.is_sample:
        return False
    own, was = (each.selection or Selection() for each in (entry.spec, old.spec))
    if entry.model != old.model or replace(own, sample=None, template=was.template) != was:
        return False
    return (state := old.folder.saved_state()).status == "done" and state.items == own.sample


def _circumstances(entry: Entry, old: Entry) -> Iterator[str]:
    """How its model and its items differ."""
    if not ((spec := entry.spec) and old.spec):
        return
    if entry.model != old.model:
        yield f"on {entry.model}"
    own, was = (each.selection or Selection() for each in (spec, old.spec))
    if spec.role == "confirm":
        yield "untried items"
    elif not spec.is_try and not own.sample:
        yield from ["all items"] if old.is_sample else []
    elif own.sample and own.sample != was.sample and not (spec.is_try and entry.before):
        yield f"sample of {own.sample:,}"
    if own.where != was.where:
        yield " ".join(f"{k}={','.join(v)}" for k, v in own.where.items()) or "all levels"
    if own.balance != was.balance:
        yield "balanced" if own.balance else "not balanced"
    if own.seed != was.seed:
        yield f"seed {own.seed}"


def _study_of(spec: RunSpec) -> tuple[str, str | None]:
    return spec.study, spec.source.name if spec.source and not spec.is_foreign else None


def numbered(store: Store, plans: Sequence[Plan]) -> Iterator[Plan]:
    """With their versions' numbers. The store must be held alone until they are in it."""
    histories, stored = dict[object, History](), list[Stored]()
    for plan in plans:
        if is_entry(spec := plan.spec) and (version := _version_of(spec)):
            if (study := _study_of(spec)) not in histories:
                stored = stored or list(described(store.runs()))
                histories[study] = History(store, spec.study, spec.source, stored)
            history = histories[study]
            number = history.numbers.setdefault(version.key, history.tried + 1)
            spec = replace(
                spec, version=number, versions_tried=spec.versions_tried and history.tried
            )
        yield replace(plan, spec=spec)


def remember_tries(store: Store, going: Iterable[RunFolder]) -> None:
    """Before they are deleted, since what was tried still counts against a finding."""
    tries = [(run, spec) for run, spec in described(going) if spec.is_try]
    for (study, file), own in grouped(tries, (_study_of(spec) for _, spec in tries)).items():
        ids, history = {run.id for run, _ in own}, History(store, study, own[-1][1].source)
        versions = [
            asdict(e.version.draft)
            | {"number": e.number, "settings": e.version.settings, "design": e.version.design}
            | {"file": file, "edited_from": e.edited_from}
            for e in history.entries
            if e.version and e.folder and e.folder.id in ids
        ]
        add_to_past(store, digest(study), Past(versions, [*_item_ids(run for run, _ in own)]))
