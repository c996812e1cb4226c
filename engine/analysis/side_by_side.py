"""Several runs side by side: models by conditions, with intervals and paired tests."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress, repeat
from typing import NamedTuple, cast

from probedeck.engine.analysis.layouts import DESIGN, STEP
from probedeck.engine.analysis.pairing import Side, pairings
from probedeck.engine.analysis.render.table import (
    Aside,
    Column,
    Figures,
    Table,
    column,
    factor_columns,
    p_value,
)
from probedeck.engine.analysis.report import chance_level, interval_notes, value_notes
from probedeck.engine.analysis.signing import definition, names_of, sign
from probedeck.engine.analysis.stats import add_holm, tests_named
from probedeck.engine.analysis.summary import (
    chosen,
    columns_for,
    shown_as,
    summaries,
    usual_grouping,
    with_unit,
)
from probedeck.engine.core.spec import RunSpec
from probedeck.engine.measures.catalogue import Measure, Measures
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.signature import choices
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Where, grouped
from probedeck.prompts.study.editing import Draft, design_of

_HARMLESS = (
    *("model", "template", "mode", "base", "probedeck", "versions-tried"),
    *("batch", "path", "kernel", "device", "rounding"),
)
"""Choices that have a column of their own, or that change no figure beyond rounding."""
_IN_WORDS = {
    "study": "the version of the study",
    "data": "the data",
    "demonstrations": "the demonstrations",
    "n": "the number of records",
    "where": "the choice of items",
    "seed": "the seed",
    "dtype": "precision",
    "chat": "whether a chat template was used",
    "bos": "whether a start token was added",
    "tokens": "the limit on a reply's length",
    "imported": "the file that they came from",
    **{name: f"the version of {name}" for name in ("transformers", "torch", "openai", "ai21")},
}
_OF_A_TEST = ("pairs", "first_mean", "second_mean", "difference", "p", "test")
_OF_READING = ("rules", "cues", "match", "scoring", "reader")
"""`sign` has a note on these."""


class _Entry(NamedTuple):
    """A run, or several that the measure takes together."""

    about: Figures
    side: Side

    @property
    def first(self) -> Results:
        return self.side.table.measures.results


def side_by_side(
    runs: Sequence[Results],
    by: Sequence[str] | None = None,
    where: Where | None = None,
    measure: str | None = None,
    tests: bool | Results = False,
    depth: int | None = None,
) -> Table:
    """With no `by`, each study has its own grouping, or the first `depth` factors of it. `tests`
    may name their reference."""
    together = Measures(*runs)
    first = (together if measure else Measures(runs[0])).find(measure)
    pooled, (abouts, notes) = _pooled_over(first, together), _abouts(together)
    kept = [name for name in ("model", "version", *DESIGN, "setting") if name not in pooled]

    def entry(members: Sequence[tuple[Results, Figures]]) -> _Entry:
        table = Observations.of(*(results for results, _ in members))
        own, about = table.measures.find(first.name), members[0][1]
        if pooled:
            about = {name: about[name] for name in kept if name in about} | dict.fromkeys(pooled)
            about |= {"run": ",".join(each["run"] for _, each in members), "pooled": pooled}
        return _Entry(about, Side(chosen(table, own, where=where), own))

    keys = [repr([about.get(n) for n in kept]) if pooled else about["run"] for about in abouts]
    behind = entries = list(map(entry, grouped(zip(runs, abouts, strict=True), keys).values()))
    references: Iterable[_Entry | None] = _likest_earlier(entries) if tests else repeat(None)
    if isinstance(tests, Results):
        inside = [own for own in entries if tests.folder.id in own.about["run"].split(",")]
        inside = inside or [entry([(tests, _abouts(Measures(tests))[0][0])])]
        references, behind = repeat(inside[0]), [*entries, *inside]
    signed = {run.folder.id: run for run in (*runs, tests) if isinstance(run, Results)}
    names = dict(zip(signed, names_of(list(signed.values())), strict=True))
    of_runs = [name for name in ("model", "template") if name not in together.columns]
    usual, rows = usual_grouping(Measures(runs[0]), first, of_runs)[:depth], list[Figures]()
    for own, reference in zip(entries, references, strict=False):
        (seen, found), name = own.side, names[own.first.folder.id]
        fits = set(usual) <= set(seen.measures.factors)
        grouping = usual if fits else usual_grouping(seen.measures, found, of_runs)[:depth]
        grouping = grouping if by is None else [each for each in by if each not in of_runs]
        chance = chance_level(seen.records) if found.against_gold else None
        groups = [own.about | {"chance": chance} | row for row in summaries(seen, found, grouping)]
        if reference and reference is not own:
            about = {
                "against": reference.about["run"],
                "reference": names[reference.first.folder.id],
            }
            notes += (Aside(f"{name}: {n}") for n in _test(groups, own, reference, grouping, about))
        if found.about != first.about:
            notes.append(f"{name}: Its study defines the measure as {found.described}.")
        rows += groups
    of_rows = entries[0].side.table, first, rows
    notes = [*definition(first), *interval_notes(*of_rows), *value_notes(*of_rows), *notes]
    studies = len({about["study"] for about in abouts})
    shown = [
        n for n in kept if any(n in about for about in abouts) and (n != "study" or studies > 1)
    ]
    factors = factor_columns(list({name: None for row in rows for name in row["factors"]}))
    title = "Accuracy" if first.is_accuracy else first.name
    table = Table(title, [*map(column, shown), *factors, *columns_for(first)], rows, notes)
    if any("against" in row for row in rows):
        _show_tests(table, first)
    elif tests and studies == len(runs) > 1:
        notes.append(Aside("The runs' studies differ, so none was tested. Give --against RUN."))
    if first.is_accuracy:  # Of another measure, more need not be better.
        _mark_best_templates(table, runs)
    return sign(table, *signed.values(), kept=[each.side.table for each in behind])


def _pooled_over(measure: Measure, measures: Measures) -> list[str]:
    """A measure that compares templates, or groups by them, takes a model's runs together. And
    likewise for models."""
    nodes = list(measure.formula.walk())
    groupings = (option for node in nodes for name, option in node.options.items())
    named = {n.name for option in groupings for n in option.walk() if n.kind == "name"}
    named |= {name for node in nodes for name in node.levels}
    return [n for n in ("model", "template") if n in named and n not in measures.columns]


def _show_tests(table: Table, measure: Measure) -> None:
    add_holm(tested := [row for row in table.rows if "against" in row])
    table.columns.append(Column("against", ("against",), in_words="reference"))
    values = {(row["run"], repr(row["factors"])): row["value"] for row in table.rows}
    level = shown_as(measure.unit)
    if any(
        own is not None and level(own) != level(values.get((row[run], repr(row["factors"]))) or 0)
        for row in tested
        for run, own in (("run", row["first_mean"]), ("against", row["second_mean"]))
    ):
        table.columns += [
            column("first_mean", level, "own, paired"),
            column("second_mean", level, "other, paired"),
        ]
    title = with_unit("diff.", measure.unit, True)
    table.columns.append(column("difference", shown_as(measure.unit, True), title))
    table.columns += [column("p", p_value), column("p_holm", p_value, "Holm p")]
    how = "Runs are compared by {} on the items that both answered, with Holm's correction."
    table.notes += tests_named(tested, how)


def _abouts(together: Measures) -> tuple[list[Figures], list[str]]:
    """What tells each run from the others, and a note on how else they differ."""
    runs, abouts = together.runs, []
    for results in runs:
        spec, about = results.spec, Figures(together.run_columns[results.folder.id])
        about |= {"study": spec.study, "mode": spec.settings.mode}
        if parameters := results.state.model.get("parameters"):
            about["parameters"] = parameters
        steps = STEP.findall(results.model.label) or STEP.findall(about["model"])
        for step, thousands in steps[-1:]:
            about["checkpoint"] = int(step) * (1000 if thousands else 1)
        abouts.append(about)
    specs = [results.spec for results in runs]
    is_drafted = any(spec.is_try or spec.template != spec.saved_template for spec in specs)
    numbers = [spec.version for spec in specs]
    if is_drafted and all(numbers) and len({*numbers}) > 1 == len({s.study for s in specs}):
        abouts = [about | {"version": f"v{n}"} for about, n in zip(abouts, numbers, strict=True)]
    made = [choices(results.folder, results.state) for results in runs]
    marks: dict[object, object] = {}
    for own, design in zip(made, _designs(specs), strict=True):
        own["study"] = marks.setdefault(design, own["study"])
    began = [bool(results.state.model or results.rows) for results in runs]

    def differing(same: Sequence[str]) -> list[list[str]]:
        """For each run, the choices that differ among those that share these with it."""
        keys = [tuple(about.get(name) for name in same) for about in abouts]
        peers = grouped(compress(made, began), compress(keys, began))
        found = {key: _differing(own) for key, own in peers.items()}
        return [found.get(key, []) for key in keys]

    for about, own, names in zip(
        abouts, made, differing(("model", "version", *DESIGN)), strict=True
    ):
        if names:
            about["setting"] = " ".join(
                f"{name}:{spell(own.get(name)) or 'none'}" for name in names
            )
    others = {name: None for names in differing(("study", "mode")) for name in names}
    windows = [(run, own["window"]) for run, own in zip(runs, made, strict=True) if "window" in own]
    lengths = ((len(row.doc.get("offsets", ())), size) for run, size in windows for row in run.rows)
    is_windowed = any(length + 2 > cast(int, size) for length, size in lengths)  # Start and end.
    idle = _OF_READING if is_windowed else (*_OF_READING, "window", "stride")
    spoken = [_IN_WORDS.get(n, f"the setting {n}") for n in others if n not in idle]
    notes: list[str] = [Aside(f"The runs differ in {', and in '.join(spoken)}.")] if spoken else []
    scored = {a["version"]: None for a in abouts if "version" in a and a["mode"] == "score"}
    if "version" in abouts[0] and len({about["model"] for about in abouts}) == 1:
        notes.append(f"The model is {abouts[0]['model']}.")
    if scored:
        notes.append(f"Score mode was used for {', '.join(scored)}.")
    return abouts, notes


def _designs(specs: Sequence[RunSpec]) -> list[object]:
    """Alike for runs whose study files differ only in other templates, or in how they analyse."""

    def design(spec: RunSpec, template: str | None) -> str:
        keys = design_of(spec.source, template) if spec.source else {}
        draft = spec.source and template and Draft.of(spec.source, template, "")
        parts = (draft.system, draft.shown) if draft else ()
        return repr([spec.study, sorted((keys | {"item_by": ""}).items()), parts])

    owns = [(spec.wording, design(spec, spec.saved_template)) for spec in specs]
    if len({*owns}) > len({wording for wording, _ in owns}):  # One name has had two meanings.
        return [own for _, own in owns]
    return [design(spec, None) for spec in specs]


def _differing(made: Sequence[Mapping[str, object]]) -> list[str]:
    names = {name: None for each in made for name in each if name not in _HARMLESS}
    return [name for name in names if len({spell(each.get(name)) for each in made}) > 1]


def _likest_earlier(entries: Sequence[_Entry]) -> Iterator[_Entry | None]:
    """For each, the first one before it of its study that is most like it in mode, and then in
    template."""
    first: dict[object, _Entry] = {}
    for own in entries:
        study, template, mode = (own.about[name] for name in DESIGN)
        kinds = (study, mode, template), (study, mode), (study, None, template), (study,)
        yield next((first[kind] for kind in kinds if kind in first), None)
        for kind in kinds if own.first.state.completed else ():
            first.setdefault(kind, own)


def _test(
    groups: list[Figures], own: _Entry, reference: _Entry, by: Sequence[str], about: Figures
) -> list[str]:
    """Adds the test to each group, or says why there is none."""
    try:
        paired = pairings(own.side, reference.side, by)
        found = {repr(levels): each.figures() for levels, each in paired}
    except InputError as error:
        return [f"It was not tested. {error}"]
    for group in groups:
        if row := found.get(repr(group["factors"])):
            group |= about
            group |= {n: row[n] for n in _OF_A_TEST}
            group |= {"difference_low": row["ci_low"], "difference_high": row["ci_high"]}
    if own.first.state.completed and not any(row["pairs"] for row in found.values()):
        return [f"It answered no item in common with {about['reference']}, so has no test."]
    return []


def _mark_best_templates(table: Table, runs: Sequence[Results]) -> None:
    models = {results.folder.id: results.model for results in runs}
    rivals = grouped(
        table.rows, lambda r: (r["study"], models.get(r["run"]), r["mode"], repr(r["factors"]))
    )
    contests = [rows for rows in rivals.values() if len({row["template"] for row in rows}) > 1]
    for rows in contests:
        tried = len({row["template"] for row in rows})
        max(rows, key=lambda row: row["accuracy"] or 0)["note"] = f"best of {tried} templates"
    if contests:
        table.columns.append(column("note"))
        note = "The best template was chosen on these items, so its score is probably too high."
        table.notes.append(Aside(note))
