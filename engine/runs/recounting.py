"""What a stored run's items were taken from: for a rerun, and for a run of an earlier release,
which has neither item keys nor sample weights."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from probedeck.engine.core.spec import RunSpec
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.item import StoredItem, columns_of, item_id, spell
from probedeck.prompts.selection import Selection, grouped, parse_where, stratum_of
from probedeck.prompts.study.data import item_columns
from probedeck.prompts.study.demonstrations import Demonstrations, reads_files
from probedeck.prompts.study.filtering import Filter
from probedeck.prompts.study.sampling import ROW, WEIGHT, Cells, Population, in_order
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.studyfile import parse_study
from probedeck.prompts.tables.dataset import Data
from probedeck.prompts.values.cells import PLACE
from probedeck.store.cache import digest


def data_digest(study: Study) -> str | None:
    """None for data that ships with the study."""
    if study.data is None or not (study.data_path or study.reads_table):
        return None
    return digest(sorted(row_digests(study.data)))


def draw_mark(table: Demonstrations | None, seed: int) -> str | None:
    """What decides the demonstrations besides the study's text: their table, and the seed."""
    if table is None:
        return None
    parts = [digest(row_digests(table.data))[:6]] if table.data else []
    return ",".join(parts if table.count is None else [*parts, f"seed={seed}"]) or None


def row_digests(data: Data) -> list[str]:
    return [digest({k: spell(v) for k, v in r.items() if k != PLACE}) for r in data.rows.values()]


def population_of(spec: RunSpec, docs: Sequence[StoredItem], selection: Selection) -> Population:
    """A run's items, for another run to select from as it would from their study."""
    top = spec.source.parse() if spec.source else {}
    columns = {name: None for doc in docs for name in (*doc["factors"], *doc.get("notes", ()))}
    item_by = item_columns(spec.source, top, columns) if top.get("item_by") else []
    crossed, strata = top.get("factors", {}), spec.stratify_by or spec.group_by
    by_row = ("data" in top or not top) and not any(name in crossed for name in item_by)
    if not (docs := Filter(selection.where, columns, spec.source).passing(docs)):
        raise InputError("That selects no item. Loosen the filter.")
    offered = {doc["id"]: (doc["options"], doc["gold"]) for doc in docs}
    cells: Cells = {
        doc["id"]: columns_of(doc)
        | {ROW: doc.get("item_key") or doc["id"], WEIGHT: doc.get("sample_weight", 1.0)}
        for doc in docs
    }
    between = [name for name in strata if not (by_row and name in crossed)]
    cells = in_order(cells, between, selection.seed, by_row)
    golds = {key: offered[key] for key in cells if selection.balance}
    if any(gold is None for _, gold in golds.values()):
        raise InputError("These items have no gold to balance. Leave out --balance.")
    return Population(cells, strata, item_by or ([ROW] if by_row else []), golds)


_of_factors = lru_cache(maxsize=8)(parse_study)
"""No file can change such a study, so an experiment's runs need it counted only once."""


def _study(spec: RunSpec) -> Study:
    if not spec.source or (spec.is_foreign and reads_files(spec.source.parse())):
        raise InputError("This run came from a bundle, so its study's files are not read.")
    if not reads_files(spec.source.parse()):
        return _of_factors(spec.source)
    return parse_study(spec.source, spec.data, spec.encoding)


def item_keys(spec: RunSpec, top: Mapping[str, Any], docs: Sequence[StoredItem]) -> dict[str, str]:
    """By id. `top` has the keys of the run's study."""
    with suppress(ProbedeckError, KeyError):
        study = _study(spec)
        cells = {doc["id"]: doc["factors"] for doc in docs}
        if study.data:
            chosen = spec.selection if spec.selection and study.is_huge else Selection()
            cells = study.select(chosen, whole_rows=False)
        return {doc["id"]: study.item_key(cells[doc["id"]]) or "" for doc in docs}
    # Without its data, a row is known by what its items kept of it, if that tells rows apart.
    crossed = list(top["factors"]) if "data" in top else [top["counterbalance"]]
    rows = grouped(docs, lambda d: item_id({**columns_of(d), **dict.fromkeys(crossed)}))
    return {
        doc["id"]: row
        for row, own in rows.items()
        if len({stratum_of(doc["factors"], crossed) for doc in own}) == len(own)
        for doc in own
    }


def sample_weights(
    spec: RunSpec, docs: Sequence[StoredItem], taken_from: Sequence[StoredItem] = ()
) -> dict[str, float] | None:
    """By id, or None without the same data. A rerun's items were `taken_from` another run's."""
    selection = spec.selection or Selection()
    with suppress(ProbedeckError):
        if taken_from:
            whole = population_of(spec, taken_from, selection)
        elif data_digest(study := _study(spec)) == spec.data_digest or not spec.data_digest:
            held_out = parse_where(filter(None, spell(spec.extras.get("held_out")).split(";")))
            selection = replace(selection, where=selection.where | held_out)
            whole = study.population(selection, whole_rows=False)
        else:
            return None
        if len(cells := whole.weighed([doc["id"] for doc in docs])) == len(docs):
            return {key: cell[WEIGHT] for key, cell in cells.items()}
    return None
