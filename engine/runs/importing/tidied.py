"""A tidy table from `export --level item`, put under the names that an export has."""

from collections import Counter
from dataclasses import replace

from probedeck.engine.runs.export_format import FORMULA
from probedeck.errors import InputError, Warn
from probedeck.prompts.item import spell
from probedeck.prompts.tables.reading import Table
from probedeck.prompts.tables.roles import kept_columns
from probedeck.prompts.values.cells import meaning

_ORIGIN = ("model", "template", "run")
_RECORD = ("id", "repeat", "prompt", "gold", "output", "answer", "correct", "error")


def is_tidy(table: Table) -> bool:
    return {*_ORIGIN, *_RECORD}.issubset(table.columns)


def as_export(table: Table, warn: Warn) -> Table:
    """It lacks the options and rules that made its answers, so those are kept as they stand."""
    if not any(table.cells("output")):
        raise InputError(f"{table.name} has no outputs or scores. Export again without --level.")
    warn(
        "A tidy table lacks options and rules, so its answers and corrections are kept as they "
        "stand, and count as free text unless you give --study. Export without --level for more."
    )
    for row in table.rows if not table.typed else ():
        for name, text in row.values.items():
            if spell(text).startswith("'") and FORMULA.match(text, 1):
                row.values[name] = text[1:]
    origins = [tuple(spell(row.values.get(name)) for name in _ORIGIN) for row in table.rows]
    runs = Counter(model for model, _, _ in set(origins))
    kept = kept_columns(table, [name for name in table.columns if name not in (*_ORIGIN, *_RECORD)])
    rows = []
    for row, (model, *details), (factors, notes) in zip(table.rows, origins, kept, strict=True):
        values = {name: row.values.get(name) for name in _RECORD}
        values |= {"factors": factors, "notes": notes, "override": None}
        values["model"] = model if runs[model] == 1 else f"{model} [{' '.join(details).strip()}]"
        if meaning(spell(values["error"])) is None:
            values["rule"] = "exported"
        if meaning(spell(values["correct"])) and values["answer"] != values["gold"]:
            values["details"] = {"also_accept": [spell(values["answer"])]}
        rows.append(row._replace(values=values))
    return replace(table, rows=rows)
