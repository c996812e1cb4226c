"""Other ways to lay out a table of several runs."""

import re
from dataclasses import replace
from typing import Any

from probedeck.engine.analysis.naming import short_models
from probedeck.engine.analysis.render.table import Aside, Column, Figures, Table, count, p_value
from probedeck.engine.analysis.summary import group_label, shown_as
from probedeck.prompts.selection import grouped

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
    models = {run: row["model"] or "all models" for run, row in runs.items()}
    if along:
        pattern = {"parameters": _SIZE, "checkpoint": STEP}.get(along, re.compile(".+"))
        models = {run: pattern.sub("", model) for run, model in models.items()}
    short = short_models(models.values())
    models = {
        run: each if runs[run].get("is_renamed") else short[each] for run, each in models.items()
    }
    parts = [k for k in DESIGN if len({row[k] for row in runs.values()}) > 1] + ["setting"]
    is_one_model = len(set(models.values())) == 1
    if is_numbered := not along and all(row.get("version") for row in runs.values()):
        parts = ["setting"]  # A version's number stands for its mode too.
    labels, taken = dict[str, str](), set[str]()
    for run, row in runs.items():
        model = "" if along and is_one_model else models[run]
        own = ["all templates" if key in row.get("pooled", ()) else row.get(key) for key in parts]
        if is_numbered:
            model = "" if is_one_model and not row.get("is_renamed") else model
            own.insert(0, " ".join(filter(None, dict.fromkeys([row["version"], row["template"]]))))
        label = ", ".join(filter(None, [model, *own]))
        labels[run] = f"{label} ({run})" if label in taken and not along else label
        taken.add(label)
    return labels


def wide(table: Table) -> Table:
    """Runs by groups, with the longer of the two down the page."""
    labels, (texts, key) = run_labels(table), _cells(table.rows)
    places = ((labels[row["run"]], group_label(row["factors"])) for row in table.rows)
    cells = dict(zip(places, texts, strict=True))
    runs, groups = list(labels.values()), list(dict.fromkeys(group for _, group in cells))
    factors = " × ".join({name: None for row in table.rows for name in row["factors"]})
    if len(groups) > max(5, len(runs)):
        corner, down, over = factors, groups, runs
        cells = {(group, run): cell for (run, group), cell in cells.items()}
    else:
        corner, down, over = _runs_title(table), runs, groups
    rows = [
        {corner: name} | {f"{top} ": cells.get((name, top), "–") for top in over} for name in down
    ]
    columns = [Column(corner, (corner,)), *(Column(top, (f"{top} ",)) for top in over)]
    notes = [*key, *_sizes(table.rows), *_references(table, labels), *table.notes]
    return replace(table, columns=columns, rows=rows, notes=notes)


def by_measure(table: Table) -> Table:
    """A row for each run and group, and a column for each measure."""
    labels = run_labels(table) if "run" in table.rows[0] else {}
    factors = [each for each in table.columns if each.path[0] == "factors"]
    columns = [*([Column(_runs_title(table), ("model",))] if labels else []), *factors]
    lines: dict[object, Figures] = {}
    for name, own in grouped(table.rows, (row["measure"] for row in table.rows)).items():
        for row, cell in zip(own, _cells(own)[0], strict=True):
            about: Figures = {"model": labels.get(row.get("run", "")), "factors": row["factors"]}
            lines.setdefault(repr(about), about).setdefault("of", {})[name] = row | {"cell": cell}
        unit = {"share": "%", "change": "points"}.get(own[0]["unit"], own[0]["unit"])
        unit = "points" if unit == "%" and "p" in own[0] and not labels else unit
        columns.append(Column(f"{name} ({unit})" if unit else name, ("of", name, "cell")))
        for key, title in (("p_holm", "Holm p"), ("p", "p")):
            if not labels and any(row.get(key) is not None for row in own):
                columns.append(Column(title, ("of", name, key), p_value))
                break
    rows = list(lines.values())
    # An item may have several values. Then a lone count of either would be taken for the other.
    has_several = any(row["n"] != row["clusters"] for row in table.rows)
    for title, key in [*[("n", "n")] * has_several, ("items", "clusters")]:
        sizes = [{each[key] for each in row["of"].values()} for row in rows]
        if any(len(own) > 1 for own in sizes):
            break
        columns.append(Column(title, (title,), count))
        rows = [row | {title: min(own)} for row, own in zip(rows, sizes, strict=True)]
    order = list(dict.fromkeys(row["model"] for row in rows))
    notes = [*_cells(table.rows)[1], *_references(table, labels), *table.notes]
    rows.sort(key=lambda row: order.index(row["model"]))
    return replace(table, columns=columns, rows=rows, notes=notes)


def _runs_title(table: Table) -> str:
    return next((each.title for each in table.columns if each.path == ("model",)), "model")


def _cells(rows: list[Figures]) -> tuple[list[str], list[str]]:
    """Each row's figures as one cell, and a note on how to read those."""
    ends: list[list[Any]] = [
        [row.get(f"cluster_{end}", row[end]) for end in ("ci_low", "ci_high")] for row in rows
    ]
    # In whole percentages, a narrow interval might not hold its own value.
    digits = int(any(low is not None and high - low < 0.05 for low, high in ends))
    cells = []
    for row, (low, high) in zip(rows, ends, strict=True):
        value, is_share = row["value"], row["unit"] in ("share", "change")
        number = shown_as(row["unit"])
        text = "–" if value is None else f"{100 * value:.1f}" if is_share else number(value)
        if low is not None:
            shown = (f"{100 * end:.{digits}f}" if is_share else number(end) for end in (low, high))
            text += f" [{', '.join(shown)}]"
        if value is not None and (coverage := row.get("coverage", 1)) < 1:
            text += f" ({min(coverage, 0.99):.0%})"
        if "against" in row and row["p_holm"] is not None and row["p_holm"] < SIGNIFICANT:
            text += " ↑" if row["difference"] > 0 else " ↓"
        cells.append(text)
    unit = rows[0]["unit"] if len({row["measure"] for row in rows}) == 1 else ""
    kind = {"share": "percentages", "change": "percentage points"}.get(unit, unit and f"in {unit}")
    notes = [f"Values are {kind}."] if kind else []
    if any(low is not None for low, _ in ends):
        with_kind = f"Values are {kind}, with 95% intervals in brackets."
        notes = [with_kind if kind else "Brackets hold 95% intervals."]
    if any(row["value"] is not None and row.get("coverage", 1) < 1 for row in rows):
        notes.append("Parentheses hold the share of records with an answer, if under 100%.")
    return cells, notes


def _sizes(rows: list[Figures]) -> list[str]:
    """A note on how many values the figures are of, and of how many items if those are fewer."""

    def span(own: list[Figures], key: str) -> str:
        low, high = (extreme(row[key] for row in own) for extreme in (min, max))
        return count(low) if low == high else f"{count(low)} to {count(high)}"

    parts, known = [], [row for row in rows if row["n"]]
    for is_overall, own in grouped(known, (bool(row.get("overall")) for row in known)).items():
        size, items = span(own, "n"), span(own, "clusters")
        size += f" (from {items} items)" if items != size else ""
        parts.append(f"{size} for {'“all”' if is_overall else 'each value'}")
    return [f"n is {', and '.join(parts)}."] if parts else []


def _references(table: Table, labels: dict[str, str]) -> list[str]:
    tested: dict[str, dict[str, None]] = {}
    rows = [row for row in table.rows if "against" in row and row["p_holm"] is not None]
    for row in rows:
        reference = labels.get(row["against"]) or row["reference"]
        shared = reference.partition(", ")[0] + ", "  # Their model is named once.
        tested.setdefault(reference, {})[labels[row["run"]].removeprefix(shared)] = None
    which = [Aside(f"Tested against {name}: {'; '.join(own)}.") for name, own in tested.items()]
    whom, which = (next(iter(tested)), []) if len(tested) == 1 else ("its reference", which)
    if any(row["p_holm"] < SIGNIFICANT for row in rows):
        return [
            f"↑ and ↓ mark a value above or below that of {whom} (corrected p < {SIGNIFICANT}).",
            *which,
        ]
    return [f"No value differs significantly from that of {whom}.", *which] if rows else []
