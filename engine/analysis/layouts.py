"""Other ways to lay out a table of several runs."""

import re

from probedeck.engine.analysis.render.table import Column, Figures, Table
from probedeck.engine.analysis.summary import group_label, number
from probedeck.prompts.item import spell

SIGNIFICANT = 0.05
DESIGN = ("study", "template", "mode")
STEP = re.compile(
    r" ?[-_@/(]?(?<![a-z])(?:step|checkpoint|ckpt|iter|epoch)[-_ ]?(\d+)(k?)(?![a-z\d])"
    r"(?:[-_]tokens[^\s/]*|\))?",
    re.I,
)
_SIZE = re.compile(
    r"[-_](\d+(\.\d+)?[mb]|tiny|mini|small|base|medium|large|xx?l)(?![a-z0-9])", re.I
)


def run_labels(table: Table, along: str | None = None) -> dict[str, str]:
    """By what differs. Runs that differ only in what a curve goes `along` get the same label."""
    runs = {row["run"]: row for row in table.rows}
    models = {run: row["model"] or "all" for run, row in runs.items()}
    if along:
        pattern = {"parameters": _SIZE, "checkpoint": STEP}.get(along, re.compile(".+"))
        models = {run: pattern.sub("", model) for run, model in models.items()}
    for kept in (1, 2, 3):
        short = {run: "/".join(model.split("/")[-kept:]) for run, model in models.items()}
        if len(set(short.values())) == len(set(models.values())):
            models = short
            break
    parts = [k for k in DESIGN if len({row[k] for row in runs.values()}) > 1] + ["setting"]
    is_one_model = len(set(models.values())) == 1
    labels, taken = dict[str, str](), set[str]()
    for run, row in runs.items():
        model = "" if along and is_one_model else models[run]
        label = " ".join(filter(None, [model, *(spell(row.get(key)) for key in parts)]))
        labels[run] = f"{label} ({run})" if label in taken and not along else label
        taken.add(label)
    return labels


def wide(table: Table) -> Table:
    """Runs by groups, with the longer of the two down the page."""
    labels, cells = run_labels(table), {}
    for row in table.rows:
        cells[labels[row["run"]], group_label(row["factors"])] = _cell(row)
    runs, groups = list(labels.values()), list(dict.fromkeys(group for _, group in cells))
    factors = " × ".join({name: None for row in table.rows for name in row["factors"]})
    if len(groups) > max(4, len(runs)):
        corner, down, over = factors, groups, runs
        cells = {(group, run): cell for (run, group), cell in cells.items()}
    else:
        corner, down, over = "model", runs, groups
    rows = [{corner: name} | {f"{top} ": cells.get((name, top)) for top in over} for name in down]
    columns = [Column(corner, (corner,)), *(Column(top, (f"{top} ",)) for top in over)]
    is_share = all(row["unit"] == "share" for row in table.rows)
    key = f"Cells are {'percentages' if is_share else 'values'} with 95% intervals"
    if any("%" in cell for cell in cells.values()):
        key += ", then coverage where it is under 100%"
    notes = [f"{key}.", *_references(table, labels), *table.notes]
    return Table(table.title, columns, rows, notes, table.signatures)


def _cell(row: Figures) -> str:
    if (value := row["value"]) is None:
        return "–"
    is_share = row["unit"] in ("share", "change")
    text = f"{100 * value:.1f}" if is_share else number(value)
    if row["ci_low"] is not None:
        ends = (row["ci_low"], row["ci_high"])
        text += " [{}, {}]".format(
            *(f"{100 * end:.0f}" if is_share else number(end) for end in ends)
        )
    if row.get("coverage", 1) < 1:
        text += f" ({min(row['coverage'], 0.99):.0%})"
    if row.get("p_holm") is not None and row["p_holm"] < SIGNIFICANT:
        text += " ↑" if row["difference"] > 0 else " ↓"
    return text


def _references(table: Table, labels: dict[str, str]) -> list[str]:
    pairs = {row["run"]: row["against"] for row in table.rows if "against" in row}
    tested: dict[str, list[str]] = {}
    for run, reference in pairs.items():
        tested.setdefault(labels.get(reference, f"run {reference}"), []).append(labels[run])
    whom = "; ".join(f"{reference} for {', '.join(runs)}" for reference, runs in tested.items())
    whom = next(iter(tested)) if len(tested) == 1 else f"its reference: {whom}"
    note = f"↑ and ↓ mark a run that is above or below {whom} (corrected p < {SIGNIFICANT})."
    return [note] if tested else []
