"""A run's items: which of its records are about one item, and how much each stands for."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, Protocol

from probedeck.engine.core.records import Record
from probedeck.engine.core.spec import CHECKPOINTS, spec_of
from probedeck.engine.runs import recounting
from probedeck.errors import InputError, ProbedeckError, StoreError
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.item import StoredItem, columns_of, label_of, spell
from probedeck.prompts.selection import stratum_of
from probedeck.prompts.study.data import item_columns
from probedeck.prompts.study.sampling import stand_for, totals
from probedeck.prompts.study.studyfile import read_source
from probedeck.prompts.values.headings import stored_heading
from probedeck.store.run import RunFolder

RELEASES = ("0.1.", "0.2.")
"""Those whose runs have neither item keys nor weights."""
_keys_of = lru_cache(maxsize=64)(Source.parse)  # Many runs share a study's text.


class _Row(Protocol):
    doc: Record


class RunItems:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.spec, self.state = folder, spec_of(folder), folder.state()
        self.rows: Sequence[_Row] = []
        """One for each slot that has a record. `Results` adds them."""
        self._times = -1, dict[object, float]()
        """For so many rows, how many of its stratum each stands for."""

    @cached_property
    def items(self) -> list[StoredItem]:
        """The run's items in its order. An import has only its records."""
        if items := whole_items(self.folder):
            return items
        return list(reversed({row.doc["id"]: row.doc for row in reversed(self.rows)}.values()))

    @cached_property
    def _study_keys(self) -> dict[str, Any]:
        return _keys_of(self.spec.source) if self.spec.source else {}

    @cached_property
    def item_by(self) -> list[str]:
        """The columns that make an item, if the study or its corpus names any. They follow the
        study's file wherever the items have them, so that the same answers give one p."""
        source = self.spec.source
        own = self._item_columns(source, self._study_keys)
        if source and not self.spec.is_foreign and os.path.isfile(source.name):
            with suppress(InputError):  # It may be half edited.
                top = _keys_of(now := read_source(source.name))
                is_same = _rows_of(top) == _rows_of(self._study_keys)
                names = self._item_columns(now, top) if is_same else own
                docs = (doc["factors"] | doc.get("notes", {}) for doc in self.items)
                if names == own or all(None not in map(doc.get, names) for doc in docs):
                    return names
        return own

    def _item_columns(self, source: Source | None, top: dict[str, Any]) -> list[str]:
        docs = ([row.doc for row in self.rows[:1]] or self.items[:1]) if top.get("item_by") else []
        return item_columns(source, top, [name for doc in docs for name in columns_of(doc)])

    @property
    def is_regrouped(self) -> bool:
        """Whether its study has changed what an item is since the run."""
        return self.item_by != self._item_columns(self.spec.source, self._study_keys)

    def name_of(self, doc: StoredItem) -> str:
        """As the user knows it: by the columns that the study names as its data's key."""
        keys, columns = self._study_keys.get("data", {}).get("key", []), columns_of(doc)
        cells = (columns.get(stored_heading(key, columns)) for key in keys)
        return " ".join(map(spell, cells)).strip() or doc["id"]

    @cached_property
    def judged_source(self) -> Source | None:
        """The run's study with what an item is now, which gives these intervals anywhere."""
        if not ((source := self.spec.source) and self.is_regrouped):
            return source
        import tomlkit

        (document := tomlkit.parse(source.text))["item_by"] = self.item_by
        return replace(source, text=tomlkit.dumps(document))

    def items_of(self, docs: Sequence[StoredItem]) -> list[str]:
        """The item that each is a repeat, an order or a condition of, alike in every run."""
        names, old = self.item_by, {} if self.item_by else self._old_keys
        return [old.get(doc["id"]) or label_of(doc, names) for doc in docs]

    def weights_of(self, docs: Sequence[StoredItem]) -> list[float]:
        """How many records of the whole selection each stands for. Until the run is finished,
        those that are in also stand for the rest of their stratum."""
        if len(self.rows) >= self.state.items or self.spec.kind != "run":
            return self._planned_weights(docs)
        planned, sizes = self._planned
        if self._times[0] != len(self.rows):
            taken = totals(filter(None, (planned.get(row.doc["id"]) for row in self.rows)))
            self._times = len(self.rows), stand_for(sizes, taken)
        own = (planned.get(doc["id"], (None, 1.0)) for doc in docs)
        return [weight * self._times[1].get(stratum, 1) for stratum, weight in own]

    @property
    def lacks_weights(self) -> bool:
        """Whether it is an earlier release's stratified sample, which cannot be counted again."""
        if not self.spec.probedeck.startswith(RELEASES) or self._old_weights is not None:
            return False
        return len({stratum for stratum, _ in self._planned[0].values()}) > 1

    def _planned_weights(self, docs: Sequence[StoredItem]) -> list[float]:
        old = self._old_weights or {}
        return [doc.get("sample_weight") or old.get(doc["id"], 1.0) for doc in docs]

    @cached_property
    def _planned(self) -> tuple[dict[str, tuple[object, float]], dict[object, float]]:
        """Each id's stratum and weight, and the weight of all of each stratum's records."""
        spec, docs = self.spec, self.items
        names = spec.stratify_by or (spec.group_by if spec.role == "rerun" else [])
        strata = [repr(stratum_of(doc["factors"], names)) for doc in docs]
        weighed = list(zip(strata, self._planned_weights(docs), strict=True))
        sizes = totals((stratum, weight * spec.settings.repeats) for stratum, weight in weighed)
        return {doc["id"]: own for doc, own in zip(docs, weighed, strict=True)}, sizes

    def _lacks(self, field: str) -> bool:
        """An evaluation has the items that its finetune stored, perhaps in an earlier release."""
        may_be_old = self.spec.probedeck.startswith(RELEASES) or self.spec.role in CHECKPOINTS
        return (
            may_be_old
            and self.spec.kind != "finetune"
            and not any(field in doc for doc in self.items)
        )

    @cached_property
    def _old_keys(self) -> dict[str, str]:
        top = self._study_keys
        if top.get("factors" if "data" in top else "counterbalance") and self._lacks("item_key"):
            return recounting.item_keys(self.spec, top, self.items)
        return {}

    @cached_property
    def _old_weights(self) -> dict[str, float] | None:
        spec = self.spec
        other = spec.origin.of if spec.origin and spec.role == "rerun" else None
        sample = spec.selection.sample if spec.selection else None
        is_sample = spec.is_try or sample or spec.extras.get("sample")
        is_part = other and ("items_of" in spec.extras or not spec.source)
        if not (is_part or is_sample) or not self._lacks("sample_weight"):
            return {}
        if not is_part:
            is_whole = sample and len(self.items) < sample
            return {} if is_whole else recounting.sample_weights(spec, self.items)
        with suppress(ProbedeckError):
            if other and other.isalnum():  # An id from a bundle may be anything.
                its = spec_of(folder := RunFolder(self.folder.path.with_name(other)))
                is_earlier = its.created < spec.created or its.role != "rerun"
                if its.kind == "import" and not sample:
                    return {}
                if is_earlier and not (earlier := type(self)(folder)).lacks_weights:
                    return recounting.sample_weights(spec, self.items, earlier.for_rerun())
        return None

    def for_rerun(self) -> list[StoredItem]:
        """Its items, with the keys and weights that an earlier release did not store."""
        docs, keys = self.items, self._old_keys
        return [
            doc | {"item_key": doc.get("item_key") or keys.get(doc["id"], ""), "sample_weight": w}
            for doc, w in zip(docs, self._planned_weights(docs), strict=True)
        ]


def _rows_of(top: dict[str, Any]) -> object:
    """Where a study's items come from. Another study may have been written over its file."""
    data = top.get("data")
    return data.get("file") if isinstance(data, dict) else top.get("factors")


def whole_items(run: RunFolder) -> list[StoredItem]:
    """The items, or a finetune's examples. They are written once, so any shortfall is damage."""
    table, path, spec = run.table("items"), run.table_path("items"), spec_of(run)
    items, asked = table.after(), run.saved_state().items
    is_short = spec.kind == "run" and len(items) * spec.settings.repeats < asked
    if is_short or (path.exists() and table.size != path.stat().st_size):
        raise StoreError(
            f"{path} has lost all but {len(items):,} of its items. Restore it from a backup, or "
            "run the study again, which takes what was answered from the cache."
        )
    return items
