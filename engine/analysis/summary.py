"""One run's measure by group: its means, and contrasts between its conditions."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from math import prod
from statistics import fmean

from probedeck.engine.analysis.groups import Key, Tally, grouped, key_of, natural_order
from probedeck.engine.analysis.render.table import (
    Column,
    Figures,
    Table,
    column,
    count,
    factor_columns,
    interval_columns,
    p_value,
    percent,
    points,
)
from probedeck.engine.analysis.stats import Mean, mean_by_item
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.observations import (
    AcrossConditions,
    Measure,
    Observation,
    shared,
    spelled,
)
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError, suggest
from probedeck.prompts.item import Factors, Value, levels_of, spell
from probedeck.prompts.selection import Where, matches, resolve_where


def number(value: float) -> str:
    return f"{value:.3f}" if abs(value) < 1e6 else f"{value:.3e}"


def signed(value: float) -> str:
    return f"+{number(value)}" if value > 0 else number(value)


def shown_as(measure: Measure, difference: bool = False) -> Callable[[float], str]:
    if measure.scale == "binary":
        return points if difference else percent
    return signed if difference else number


def described(measure: Measure) -> str:
    about = "" if measure.about in ("", measure.name) else f": {measure.about}"
    unit = "" if measure.unit in ("", "share") else f", in {measure.unit}"
    return measure.name + about + unit


def usual_grouping(results: Results, name: str | None, without: Sequence[str] = ()) -> list[str]:
    """The study's grouping, as far as it suits the measure."""
    measures = Measures(results)
    measure, by = measures.find(name), results.spec.group_by
    if isinstance(measure, AcrossConditions):
        without = [*without, *measure.crossed]
    elif measure.part == "region":
        by = [*by, *measures.conditions, "region", "region_name"]
    return [factor for factor in dict.fromkeys(by) if factor not in without]


def observed(
    results: Results, measure: Measure, where: Where | None = None, names: Iterable[str] = ()
) -> list[Observation]:
    """The observations that pass the filter, once it is sure that they have these columns."""
    seen = measure.observe(results.rows)
    wanted = [*names, *(where or {})]
    if not wanted or not seen:
        return seen
    levels: dict[str, list[Value]] = results.columns(wanted)
    if measure.part or isinstance(measure, AcrossConditions):
        held = levels_of({n: o.factors[n] for n in wanted if n in o.factors} for o in seen)
        for name in (name for name in wanted if name in levels and name not in held):
            raise InputError(
                f"{measure.name} compares an item's conditions, which differ in {name}. Leave "
                f"{name} out, or choose a measure of single records."
            )
        levels = {name: [*levels.get(name, ()), *own] for name, own in held.items()}
    for name in (name for name in wanted if name not in levels):
        raise InputError(f"Unknown factor {name!r}. {suggest(name, seen[0].factors)}")
    resolved = resolve_where(where or {}, levels)
    return [each for each in seen if matches(each.factors, resolved)]


def mean_of(seen: Iterable[Observation], binary: bool, cluster: str | None = None) -> Mean:
    known = [(each, each.value) for each in seen if each.value is not None]
    clusters = [
        spell(e.factors.get(cluster, e.cluster)) if cluster else e.cluster for e, _ in known
    ]
    return mean_by_item([value for _, value in known], clusters, binary)


def summarised(seen: Sequence[Observation], binary: bool, cluster: str | None = None) -> Figures:
    mean = mean_of(seen, binary, cluster)
    return mean._asdict() | {"missing": len(seen) - mean.n}


def is_clustered(rows: Iterable[Figures]) -> bool:
    """Whether, in any of these summaries, an item has several values."""
    return any(row.get("clusters", 0) < row.get("n", 0) for row in rows)


def mean_columns(measure: Measure, difference: bool = False) -> list[Column]:
    show = shown_as(measure, difference)
    return [
        column("mean", show, "diff." if difference else "mean"),
        *interval_columns(show),
        *([column("p", p_value)] if difference else []),
        column("n", count),
        column("clusters", count, "items"),
        column("missing", count),
    ]


def means(
    results: Results,
    measure: Measure,
    by: Sequence[str] = (),
    where: Where | None = None,
    cluster: str | None = None,
    contrast: Sequence[str] = (),
) -> Table:
    clustered = [cluster] if cluster and cluster != "item" else []
    seen = observed(results, measure, where, [*by, *contrast, *measure.item_by, *clustered])
    notes = [f"{described(measure)}. Intervals are by {unit_of(measure, cluster)}."]
    if contrast:
        seen, note = _contrasted(seen, measure, by, contrast)
        notes.append(note)
    rows, binary = [], measure.scale == "binary" and not contrast
    is_accuracy = binary and measure.name == "accuracy"
    errors, pending = _unfinished(results, measure, where, by) if is_accuracy else ({}, {})
    for key, own in grouped(seen, by).items():
        row = {"factors": dict(zip(by, key, strict=True)), "measure": measure.name}
        if is_accuracy:
            values, left = Counter(e.value for e in own), (errors.get(key, 0), pending.get(key, 0))
            row |= Tally(values[1], values[0], values[None], *left).to_doc()
        rows.append(row | summarised(own, binary, cluster))
        if not contrast:
            del rows[-1]["p"]
    if missing := sum(each.value is None for each in seen):
        notes.append(f"{missing:,} values are missing: {_why_missing(results, measure)}.")
    columns = [*factor_columns(by), *mean_columns(measure, bool(contrast))]
    return Table("", columns, rows, notes)


def unit_of(measure: Measure, cluster: str | None = None) -> str:
    return cluster or " and ".join(measure.item_by) or ("text" if measure.part else "item")


def _unfinished(
    results: Results, measure: Measure, where: Where | None, by: Sequence[str]
) -> list[dict[Key, int]]:
    """How many errors each group has, and how many pending items."""
    if isinstance(measure, AcrossConditions):
        left = measure.unfinished(results.rows)
    else:
        left = [row.columns for row in results.rows if "error" in row.doc], results.pending()
    resolved = resolve_where(where or {}, results.columns(where or ()))
    return [Counter(key_of(each, by) for each in own if matches(each, resolved)) for own in left]


def _why_missing(results: Results, measure: Measure) -> str:
    if results.spec.settings.mode == "generate":
        if measure.needs_scores:
            return "the measure needs scores, so run it with --mode score"
        return "no answer was read, or the formula has no value there"
    if measure.part == "word":
        return "nothing predicts a text's first word without a start token, or a word is empty"
    return "a score or a condition is lacking, or the formula has no value there"


def averaged(
    seen: Iterable[Observation], key: Callable[[Observation], str]
) -> dict[str, Observation]:
    """One observation for each key."""
    groups: dict[str, list[Observation]] = {}
    for each in seen:
        groups.setdefault(key(each), []).append(each)
    return {name: merged(own, name) for name, own in groups.items()}


def merged(seen: list[Observation], key: str = "") -> Observation:
    """With the mean of those values that are known."""
    if len(seen) == 1:
        return seen[0]
    known = [each.value for each in seen if each.value is not None]
    factors = shared([each.factors for each in seen])
    # A mean over several items belongs to none of them.
    cluster = seen[0].cluster if len({each.cluster for each in seen}) == 1 else f"\n{key}"
    return seen[0]._replace(factors=factors, value=fmean(known) if known else None, cluster=cluster)


def _contrasted(
    seen: list[Observation], measure: Measure, by: Sequence[str], contrast: Sequence[str]
) -> tuple[list[Observation], str]:
    """Each item's difference between a factor's two levels; for two factors, the difference
    of those differences, which is their interaction."""
    if len({*by, *contrast}) < len(by) + len(contrast):
        raise InputError("Name each factor once, in --by or in --contrast.")
    if not seen:
        return [], "Nothing has been measured yet."
    pairs = {}
    for name in contrast:
        spellings = sorted({spell(each.factors.get(name)) for each in seen})
        levels = sorted(spellings, key=lambda level: natural_order((level.casefold(),)))
        if len(levels) != 2:
            raise InputError(
                f"A contrast needs two levels, and {name} has {len(levels)}. Choose two with "
                f"--where {name}=A,B."
            )
        pairs[name] = levels
    others = [name for name in seen[0].rows[0].factors if name not in contrast]
    unit = [name for name in measure.item_by if name not in contrast] or others
    items: dict[tuple[str, str], list[Observation]] = {}
    for each in seen:
        within = spelled(each.factors, [*by, *(["region"] if measure.part == "region" else [])])
        items.setdefault((spelled(each.factors, unit), within), []).append(each)
    found = []
    for (item, _), own in items.items():
        cells = averaged(own, lambda each: spelled(each.factors, contrast)).values()
        if not measure.item_by and len({each.item for each in own}) > len(cells):
            raise InputError("The factors do not tell the items apart. Name columns with --on.")
        terms = [
            each.value * prod(_sign(each.factors, name, pairs[name]) for name in contrast)
            for each in cells
            if each.value is not None
        ]
        value = sum(terms) if len(terms) == 2 ** len(contrast) else None
        found.append(own[0]._replace(value=value, cluster=item))
    formula = " × ".join(f"({name} {second} − {first})" for name, (first, second) in pairs.items())
    note = f"The contrast is {formula}, within each {' and '.join(unit) or 'item'}; p is a t test."
    if all(each.value is None for each in found):
        note += " No item has every level. Name the columns that make an item with --on."
    return found, note


def _sign(factors: Factors, name: str, levels: list[str]) -> int:
    return 1 if spell(factors.get(name)) == levels[1] else -1
