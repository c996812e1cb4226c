"""A user's own finetuning data: files of inputs with their targets."""

from pathlib import Path
from typing import Any

from probedeck.prompts.item import Value
from probedeck.prompts.readers.tables import Row, Table, read_table

Example = dict[str, Any]
"""An `input`, its `target`, `factors`, the `origin` that errors name, and maybe a `system`."""
_LAYOUTS = (("input", "target"), ("prompt", "completion"), ("messages",))
_ROLES = ["system", "user", "assistant"]


def read_examples(path: Path, encoding: str | None = None) -> list[Example]:
    table = read_table(path, (*_LAYOUTS[0], "messages"), encoding)
    own = next((each for each in _LAYOUTS if set(each) <= set(table.columns)), _LAYOUTS[0])
    table.require(own)
    table.infer_types([name for name in table.columns if name not in own])
    examples = []
    for row in table.rows:
        texts = _turns(table, row) if len(own) == 1 else [table.text(row, name) for name in own]
        names = ("input", "target", "system")
        example: Example = {n: (t or "").strip() for n, t in zip(names, texts, strict=False)}
        for name in names[:2]:
            if not example[name]:
                raise table.error(row, f"the {name} is empty. Fill it in or remove the row.")
        nested = row.values.get("factors")
        others = {k: v for k, v in row.values.items() if k not in own}
        others |= nested if isinstance(nested, dict) else {}
        example["factors"] = {k: v for k, v in others.items() if isinstance(v, Value)}
        examples.append({**example, "origin": f"{table.name}, line {row.line}"})
    return examples


def _turns(table: Table, row: Row) -> list[str | None]:
    """The user's, the assistant's, and the system's if there is one."""
    match row.values.get("messages"):
        case [*turns] if all(type(t) is dict and type(t.get("content")) is str for t in turns):
            if [turn.get("role") for turn in turns] in (_ROLES, _ROLES[1:]):
                return [turn["content"] for turn in (*turns[-2:], *turns[:-2])]
    raise table.error(
        row,
        "messages must list a user's turn and then an assistant's, after a system turn if any, "
        "each with a role and a text as its content. Longer conversations cannot be trained on.",
    )
