"""A user's own finetuning data: files of inputs with their targets."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from probedeck.prompts.readers.tables import Row, Table, read_table
from probedeck.prompts.roles import NAMES, UNSTATED, Roles, assign_roles, kept_columns
from probedeck.saving import keep_as_input

Example = dict[str, Any]
"""An `input`, its `target`, `factors`, the `origin` that errors name, and maybe a `system`, and
`notes` with its ratings."""
_SPEAKERS = ["system", "user", "assistant"]


def read_examples(
    path: Path, encoding: str | None = None, columns: Sequence[str] = ()
) -> list[Example]:
    table = read_table(path, NAMES, encoding, columns=columns)
    keep_as_input(path)
    roles, rest = assign_roles(table, UNSTATED), table.columns
    if "messages" in rest and not (roles.is_prompt_whole and roles.key.gold):
        texts = [_turns(table, row) for row in table.rows]
    else:
        texts, rest = list(_by_roles(table, roles)), roles.rest
    kept = kept_columns(table, [name for name in rest if name != "messages"])
    examples = []
    for row, own, (factors, notes) in zip(table.rows, texts, kept, strict=True):
        names = ("input", "target", "system")
        example: Example = {n: (t or "").strip() for n, t in zip(names, own, strict=False)}
        for name in names[:2]:
            if not example[name]:
                raise table.error(row, f"the {name} is empty. Fill it in or remove the row.")
        example |= {"factors": factors, "origin": table.place(row)}
        examples.append(example | ({"notes": notes} if notes else {}))
    return examples


def _by_roles(table: Table, roles: Roles) -> Iterator[list[str | None]]:
    key = roles.key
    if not (roles.prompt and key.gold):
        table.require(["target" if roles.prompt else "input"])
    roles.require_sure("Rename the one to train on as gold.")
    for place, row in enumerate(table.rows):
        prompt = roles.prompt_of(row)
        if key.columns and not roles.is_prompt_whole:
            prompt = key.listed(prompt, key.options[place])
        yield [prompt, *(table.text(row, name) for name in (key.gold, roles.system) if name)]


def _turns(table: Table, row: Row) -> list[str | None]:
    """The user's, the assistant's, and the system's if there is one."""
    match row.values.get("messages"):
        case [*turns] if all(type(t) is dict and type(t.get("content")) is str for t in turns):
            if [turn.get("role") for turn in turns] in (_SPEAKERS, _SPEAKERS[1:]):
                system = turns[0]["content"] if len(turns) > 2 else table.text(row, "system")
                return [turns[-2]["content"], turns[-1]["content"], *filter(None, [system])]
    raise table.error(
        row,
        "messages must list a user's turn and then an assistant's, after a system turn if any, "
        "each with a role and a text as its content. Longer conversations cannot be trained on.",
    )
