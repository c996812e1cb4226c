"""Gathering what the page shows. Jinja escapes all of it, and the page may load nothing."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

import jinja2

from probedeck.engine.analysis.charts import curve, heat_map, usual_chart
from probedeck.engine.analysis.compare import side
from probedeck.engine.analysis.layouts import run_labels
from probedeck.engine.analysis.presenting import presented, tabulated
from probedeck.engine.analysis.render.chart import Chart
from probedeck.engine.analysis.render.figure import render
from probedeck.engine.analysis.render.table import Table
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.summary import Summary, shown_as
from probedeck.engine.analysis.writeup.methods import counted, listing, methods
from probedeck.engine.analysis.writeup.repeating import commands, study_file, versions
from probedeck.engine.core.records import Record
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.table import natural_order
from probedeck.engine.runs.results import Results, Row
from probedeck.engine.runs.review import doubtful
from probedeck.errors import InputError
from probedeck.prompts.conversation import as_dialogue
from probedeck.prompts.item import distinct, spell
from probedeck.prompts.passages import regions_of, words_of
from probedeck.prompts.selection import balanced_order, grouped
from probedeck.saving import save
from probedeck.store.run import Slot

MOST_LEVELS = 12
LONGEST_TEXT = 20_000
_HERE = Path(__file__).parent


def write_up(
    runs: Sequence[Results],
    path: Path,
    title: str | None = None,
    by: Sequence[str] | None = None,
    measure: str | None = None,
    sample: int = 100,
) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A write-up is a web page. End {path} in .html.")
    if sample < 0:
        raise InputError("--sample must be 0 or more.")
    studies = grouped(runs, lambda results: results.spec.study)
    # Among several studies, a grouping is for those that have it.
    having = [name for name, own in studies.items() if set(by or ()) <= set(own[0].levels())]
    sections = [
        _section(own, by if name in having or not having else None, measure, sample)
        for name, own in studies.items()
    ]
    script = (_HERE / "search.js").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("page.html").render(
        title=title or listing(studies),
        today=date.today().isoformat(),
        runs=runs,
        sections=sections,
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        spell=spell,
    )
    save(path, page.encode(errors="replace"), "with a backup")


def _section(
    runs: list[Results], by: Sequence[str] | None, measure: str | None, size: int
) -> dict[str, object]:
    spec = runs[0].spec
    whole = tabulated(lambda _, by: side_by_side(runs, by, None, measure, True, 1), [], by, None)
    table = replace(whole, rows=[row for row in whole.rows if not row.get("overall")])
    labels = run_labels(table)
    labels = {each.folder.id: labels.get(each.folder.id, each.label) for each in runs}
    charts = list(_charts(table))
    if by is None and len(spec.group_by) > 1 and not Measures(runs[0]).find(measure).part:
        with suppress(InputError):  # The measure may cross the second factor.
            charts.append(heat_map(side_by_side(runs, spec.group_by, None, measure)))
    sources = {
        each.judged_source.text: study_file(each.spec) for each in runs if each.judged_source
    }
    return {
        "study": spec.study,
        "description": spec.source.parse().get("description") if spec.source else None,
        "factors": list(_factors(runs)),
        "warnings": list(_warnings(runs, labels)),
        "wide": presented(whole, is_wide=True),
        "long": presented(whole),
        "figures": [_figure(chart) for chart in charts if chart.values],
        "prompts": list(_prompts(runs)),
        "sources": sources,
        "versions": versions(runs),
        "methods": methods(runs, replace(table, title=Measures(*runs).find(measure).described)),
        "commands": commands(runs),
        "sample": list(_sample(runs, labels, measure, size)),
        "items": counted(runs),
    }


def _charts(table: Table) -> Iterator[Chart]:
    with suppress(InputError):  # Words cannot be drawn.
        yield usual_chart(table)
    for over in ("checkpoint", "parameters"):
        with suppress(InputError):  # Not every run has such a number.
            chart = curve(table, over)
            if any(len(marks) > 1 for marks in chart.series.values()):
                yield chart


def _figure(chart: Chart) -> dict[str, str]:
    """As an image, inside which nothing can run or load."""
    about = {"bars": "by run and group", "heat": "as a heat map", "curve": f"over {chart.x.label}"}
    intervals = "" if chart.kind == "heat" else ", with 95% intervals"
    drawn = base64.b64encode(render(chart, "svg")).decode()
    return {"caption": f"{chart.y.label}, {about[chart.kind]}{intervals}", "svg": drawn}


def _factors(runs: list[Results]) -> Iterator[tuple[str, int, str]]:
    found: dict[str, list[str]] = {}
    for results in runs:
        for name, levels in results.levels().items():
            found.setdefault(name, []).extend(map(spell, levels))
    for name, own in found.items():
        shown = sorted(distinct(own), key=lambda level: natural_order((level,)))
        text = ", ".join(spell(level)[:60] for level in shown[:MOST_LEVELS])
        yield name, len(shown), f"{text}, …" if len(shown) > MOST_LEVELS else text


def _warnings(runs: list[Results], labels: dict[str, str]) -> Iterator[str]:
    found: dict[str, list[str]] = {}
    for results in runs:
        state, said = results.state, [results.spec.caveat, *results.state.warnings]
        if state.status != "done":
            said.append(f"The run is {state.status}. {state.reason or ''}".strip())
        if state.errors:
            said.append(f"{state.errors:,} items ended in errors.")
        if unreviewed := len(doubtful(results.turn_rows)):
            said.append(f"{unreviewed:,} doubtful readings have not been reviewed.")
        for text in filter(None, said):
            found.setdefault(text, []).append(labels[results.folder.id])
    for text, names in found.items():
        yield text if len(names) == len(runs) > 1 else f"{listing(names)}: {text}"


def _prompts(runs: list[Results]) -> Iterator[dict[str, object]]:
    firsts = ((results.spec, results.items[0]) for results in runs if results.items)
    worded = {(spec.template, spec.template_text, doc.get("system")): doc for spec, doc in firsts}
    for (name, text, _), doc in worded.items():
        yield {"name": name, "text": text, "example": {**doc, "prompt": as_dialogue(doc)}}


def _sample(
    runs: list[Results], labels: dict[str, str], measure: str | None, size: int
) -> Iterator[dict[str, object]]:
    """A seeded sample that is even over the study's groups, with what every run said to it."""
    factors = {row.doc["id"]: row.factors for results in runs for row in results.rows}
    chosen = balanced_order(factors, runs[0].spec.group_by, 0)[:size]
    values = [_values(results, measure) for results in runs]
    for item in chosen:
        by_prompt: dict[object, tuple[Record, list[dict[str, str | None]]]] = {}
        for results, own in zip(runs, values, strict=True):
            if row := results.by_slot.get((item, 0)):
                doc: Record = {**row.doc, "prompt": as_dialogue(row.doc)}
                key = doc["prompt"], doc.get("system"), doc["gold"], *doc["options"]
                _, said = by_prompt.setdefault(key, (doc, []))
                said.append(_said(labels[results.folder.id], row, own.get(row.slot, "")))
        for doc, said in by_prompt.values():
            yield {"doc": doc, "said": said}


def _values(results: Results, name: str | None) -> dict[Slot, str]:
    table, measure = side(results, name)
    values = {} if measure.is_accuracy else Summary(table, measure).by_record()
    return {
        slot: f"{measure.name} {shown_as(measure.unit)(value)}" for slot, value in values.items()
    }


def _said(label: str, row: Row, value: str) -> dict[str, str | None]:
    doc = row.doc
    scores = list((doc.get("scores") or {}).items()) or doc.get("top", [])
    if "offsets" in doc:
        parts = regions_of(doc).values() if doc.get("regions") else words_of(doc)
        scores = [(part.text, part.bits) for part in parts]
    scored = "\n".join(f"{'unknown' if v is None else f'{v:.3f}'}  {name}" for name, v in scores)
    how = "corrected" if row.overridden else row.reading["rule"]
    return {
        "run": label,
        "value": value,
        "output": _cut(doc.get("error") or scored or doc.get("output") or ""),
        "thinking": _cut(doc.get("thinking") or ""),
        "answer": row.answer,
        "how": f"{how}, doubtful" if doubtful([row]) else how,
        "verdict": row.verdict,
    }


def _cut(text: str) -> str:
    if (excess := len(text) - LONGEST_TEXT) <= 0:
        return text
    half = LONGEST_TEXT // 2
    return f"{text[:half]}\n[{excess:,} characters are left out here]\n{text[-half:]}"
