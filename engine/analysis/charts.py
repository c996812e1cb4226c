"""Charts of one run's measures: its conditions region by region, and a scatter plot."""

from collections.abc import Sequence

from probedeck.engine.analysis.correlation import Correlation
from probedeck.engine.analysis.render.chart import MOST_LINES, Chart, Mark
from probedeck.engine.analysis.summary import in_groups, observed, summarised
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where


def _label(by: Sequence[str], levels: Sequence[object]) -> str:
    """A level such as `true` or `2` says nothing without its factor."""
    named = zip(by, levels, strict=True)
    return " · ".join(v if isinstance(v, str) else f"{n} {spell(v)}" for n, v in named) or "all"


def region_chart(
    results: Results, by: list[str] | None = None, where: Where | None = None
) -> Chart:
    """Mean surprisal at each region, with a line for each condition."""
    measures = Measures(results)
    if (measure := measures.offered.get("bits")) is None or measure.part != "region":
        raise InputError("This run has no regions. Give its study a [regions] section.")
    by = (measures.conditions or results.spec.group_by) if by is None else by
    seen = observed(results, measure, where, by)
    if len({(e.factors["region"], e.factors["region_name"]) for e in seen}) > len(
        {each.factors["region"] for each in seen}
    ):
        raise InputError("These items have different regions. Choose one suite with --where.")
    chart = Chart("curve", {}, "surprisal, in bits", "region")
    for key, own in in_groups(seen, by).items():
        marks = chart.series[_label(by, key)] = []
        for (_, name), region in in_groups(own, ["region", "region_name"]).items():
            mean = summarised(region, binary=False)
            marks.append(Mark(spell(name), mean["mean"], mean["ci_low"], mean["ci_high"]))
    if len(chart.series) > MOST_LINES:
        raise InputError(f"That is {len(chart.series)} lines. Choose fewer with --by or --where.")
    return chart


def scatter_chart(found: Correlation) -> Chart:
    by = found.by if len(found.table.rows) <= MOST_LINES else []
    chart = Chart("scatter", {}, found.labels[1], found.labels[0])
    for own, other, each in found.points:
        name = _label(by, [each.factors.get(factor) for factor in by])
        chart.series.setdefault(name, []).append(Mark(own, other))
    return chart
