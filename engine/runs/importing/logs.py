"""What other tools' logs have in common, on their way to being rows of an export."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from probedeck.errors import InputError
from probedeck.prompts.golds import exact_match, value_of
from probedeck.prompts.item import spell
from probedeck.prompts.tables.reading import Cells, Row, Table
from probedeck.prompts.tables.roles import groups_rows

LOGGED = "logged"
"""The factor that holds the other tool's verdict, `correct` or `wrong`."""
JUDGED = "(an output that the log counts right)"
"""Stands in as the gold where a scorer needed none."""
FINISHES = {
    **dict.fromkeys(["stop", "end_turn", "eos", "eos_token", "stop_sequence"], "stop"),
    **dict.fromkeys(["length", "max_tokens", "max_output_tokens", "model_length"], "length"),
    **{reason: reason for reason in ("reasoning", "refusal", "content_filter")},
}
"""Why an output ended, as servers and tools say it, and as a record does."""


@dataclass
class Batch:
    """Rows that make one run for each model that they name."""

    name: str
    model: str
    """For the rows that name none."""
    table: Table
    warnings: list[str] = field(default_factory=list)
    tool: str | None = None
    files: list[str] = field(default_factory=list)
    """Their names, where the table may be made of several."""
    scoring: str = "sum"


def top_of(table: Table) -> dict[str, Any]:
    """The keys of a JSON file that is one object, whether or not rows were found inside it."""
    return table.around or table.rows[0].values


@contextmanager
def understood(name: object, tool: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{name} looks like a log of {tool}, but is damaged or in a layout that probedeck does "
            f"not know ({error!r:.80}). Save its prompts, outputs and golds as a table instead."
        ) from error


def conversation(messages: list[dict[str, Any]]) -> dict[str, str]:
    """An item has one prompt, so several turns are written out with their roles."""
    turns = [(message["role"], text_of(message["content"])) for message in messages]
    system = "\n\n".join(text for role, text in turns if role == "system")
    turns = [(role, text) for role, text in turns if role != "system"]
    prompt = turns[0][1] if len(turns) == 1 else "\n\n".join(map(": ".join, turns))
    return {"prompt": prompt, "system": system}


def text_of(content: Any, kind: str = "text") -> str:
    if isinstance(content, str):
        return content if kind == "text" else ""
    return "\n".join(part[kind] for part in content if part["type"] == kind)


def logged_row(line: int, values: Cells, tool: str, answer: str | None, right: bool | None) -> Row:
    """Our rules read a choice afresh. Free text, whose gold is a list, keeps the decision of
    the task's own scorer, which may have ignored case or asked a model."""
    values = {"answer": None, "override": None, **values}
    if right is not None:
        values["factors"] = {**values["factors"], LOGGED: "correct" if right else "wrong"}
        if not values.get("options"):
            values["gold"] = golds = values["gold"] or [JUDGED]
            is_its_own = not right or any(exact_match(answer or "", gold) for gold in golds)
            values |= {"answer": answer if is_its_own else golds[0], "rule": tool.lower()}
    return Row(line, values | ({"notes": {"logged_answer": answer}} if answer else {}))


def mark_numbers(rows: list[Row]) -> list[Row]:
    """If all of a task's golds are numbers, our rules read numbers from its outputs."""
    golds = [row.values["gold"] for row in rows]
    if len(set(map(str, golds))) == 1 < len({spell(row.values["id"]) for row in rows}):
        return rows  # One target for all is a placeholder, as IFEval's 0 is.
    if all(isinstance(g, list) and g and None not in map(value_of, g) for g in golds):
        for row in rows:
            row.values.update(kind="number", answer=None, rule=None)
    return rows


def conditions(documents: list[dict[str, Any]]) -> list[Cells]:
    """Of each example's own fields, those that look like factors."""
    fields = {name: None for each in documents for name in each}
    names = [name for name in fields if groups_rows(name, [each.get(name) for each in documents])]
    return [{name: each.get(name) for name in names} for each in documents]
