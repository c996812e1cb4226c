"""One measure in two runs, paired by item."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from probedeck.engine.analysis.means import mean_by_item
from probedeck.engine.analysis.render.table import Column, column, count, p_value
from probedeck.engine.analysis.stats import paired_difference
from probedeck.engine.analysis.summary import averaged, in_groups, shown_as
from probedeck.engine.measures.observations import Measure, Observation, spelled
from probedeck.store.files import Doc

Paired = tuple[Observation | None, Observation | None]
RECORD_FIELDS = ("id", "prompt", "repeat")


def pairing_key(on: Sequence[str], columns: Collection[str]) -> Callable[[Observation], str]:
    """Each name in `on` is one of these `columns`, or else a field of the record."""

    def key(each: Observation) -> str:
        place = "" if each.part is None else f" {each.part}"
        own = {"id": each.item + place, "prompt": each.rows[0].doc["prompt"] + place}
        own["repeat"] = str(each.repeat)
        return spelled({n: each.factors.get(n) if n in columns else own.get(n) for n in on}, on)

    return key


def pair_observations(
    first: Sequence[Observation], second: Sequence[Observation], key: Callable[[Observation], str]
) -> list[Paired]:
    """Observations that share a key on one side, as repeats do, are averaged."""
    ones, others = averaged(first, key), averaged(second, key)
    return [(ones.get(name), others.get(name)) for name in ones | others]


def differences(pairs: Sequence[Paired], measure: Measure, by: Sequence[str] = ()) -> list[Doc]:
    """First − second, for each group."""
    merged = []
    for index, (a, b) in enumerate(pairs):
        lead = a or b
        assert lead
        factors = (b.factors if b else {}) | lead.factors
        merged.append(lead._replace(factors=factors, repeat=index))
    return [
        {"factors": dict(zip(by, key, strict=True)), "measure": measure.name}
        | _difference([pairs[each.repeat] for each in own], measure)
        for key, own in in_groups(merged, by).items()
    ]


def mcnemar_p(only_first: int, only_second: int) -> float:
    """Exact and two-sided. A live console cannot wait for statsmodels, which a test compares."""
    from scipy.special import betainc

    fewer, more = sorted((only_first, only_second))
    return min(1.0, 2 * float(betainc(more, fewer + 1, 0.5))) if more else 1.0


def tested(pairs: Sequence[tuple[float, float]], items: Sequence[str], binary: bool) -> Doc:
    """The mean of first − second with a t test by item, or for true and false McNemar's."""
    mean, cells = mean_by_item([one - other for one, other in pairs], items), Counter(pairs)
    table = [cells[1, 1], cells[1, 0], cells[0, 1], cells[0, 0]]
    # Items that all change alike give t no error, and are then counted as one pair each.
    counts_items = mean.clusters == mean.n or (mean.p is None and mean.clusters > 1)
    if binary and counts_items and sum(table) == mean.n > 0:
        shares = [each * mean.clusters / mean.n for each in table]
        low, high = paired_difference(*shares)
        p = mcnemar_p(round(shares[1]), round(shares[2]))
        mean = mean._replace(ci_low=low, ci_high=high, p=p)
    return mean._asdict()


def _difference(pairs: Sequence[Paired], measure: Measure) -> Doc:
    whole = [(a, b) for a, b in pairs if a and b]
    both = [(a, a.value, b.value) for a, b in whole if a.value is not None and b.value is not None]
    values, size = [(one, other) for _, one, other in both], len(both)
    found = tested(values, [a.cluster for a, _, _ in both], measure.scale == "binary")
    found |= {
        "difference": found["mean"],
        "first_mean": sum(one for _, one, _ in both) / size if size else None,
        "second_mean": sum(other for _, _, other in both) / size if size else None,
        "pairs": size,
        "missing": len(whole) - size,
        "unpaired": len(pairs) - len(whole),
    }
    if measure.name == "accuracy":
        found |= {"first_accuracy": found["first_mean"], "second_accuracy": found["second_mean"]}
    return found


def change_columns(show: Callable[[float], str], within: str = "") -> list[Column]:
    """A difference and its interval. `within` is the path to them in a row, such as "paired."."""
    titles = {"difference": "diff.", "ci_low": "95% from", "ci_high": "to"}
    return [column(within + key, show, title) for key, title in titles.items()]


def difference_columns(measure: Measure) -> list[Column]:
    level, change = shown_as(measure), shown_as(measure, difference=True)
    return [
        column("first_mean", level, "first"),
        column("second_mean", level, "second"),
        *change_columns(change),
        column("p", p_value),
        column("p_holm", p_value, "Holm"),
        *(column(name, count) for name in ("pairs", "missing", "unpaired")),
    ]
