"""A first study over a user's table, from the roles of its columns."""

import filecmp
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from probedeck.errors import InputError
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.study.outline import Outline, printed
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.studyfile import load_study
from probedeck.prompts.study.writing import write_study
from probedeck.prompts.tables.answerkey import AnswerKey
from probedeck.prompts.tables.guessing import Guesses
from probedeck.prompts.tables.reading import read_table
from probedeck.prompts.tables.roles import NAMES, Stated, assign_roles
from probedeck.saving import save

_BLANK = """description = ""

# Anything in {{ braces }} is Jinja, and can name a column.
options = []
gold = ""
# Tables are grouped by these, and samples take equally from each group.
group_by = []
# Rows that share these columns are versions of one item, which intervals count once.
item_by = []

[data]
file = ""

[templates]
# End right after the last character that the model should see.
plain = ""
"""


def first_outline(
    data: Path,
    stated: Stated,
    factors: Sequence[str] | None = None,
    prompt: Sequence[str] | None = None,
) -> tuple[Outline, AnswerKey]:
    """It lacks its gold until `with_gold` is given the key, which may need the user's word."""
    # Notes on how the file was read are left to the study, which gives them in every report.
    table = read_table(data, NAMES, stated.encoding, lambda _: None, columns=stated.columns)
    columns = Guesses(table)
    if stated.gold is None:
        stated = replace(stated, gold=columns.likely_gold())
    roles = assign_roles(table, stated)
    if stated.options is None and not (roles.key.columns or stated.kind):
        stated = replace(stated, options=columns.beside_distractors(roles.key.gold))
        roles = assign_roles(table, stated) if stated.options else roles
    shown = columns.stimulus(roles) if prompt is None else list(map(table.named, prompt))
    if not shown:
        raise InputError(f"{table.name} has no column left to make a prompt from. Add one.")
    own = list(map(table.named, factors or ()))
    likely = list(dict.fromkeys([*own, *columns.conditions(roles, shown)]))
    item = columns.item(roles, likely, own)
    if factors is None:
        own = [name for name in likely if name != item]
    elif prompt is None:
        shown = columns.completed(roles, shown, own)
    key, prompts = roles.key, [repr([row.values.get(n) for n in shown]) for row in table.rows]
    if not stated.kind and stated.options is None:
        key = replace(key, words=key.labels(prompts))
    changes = {
        "description": f"The rows of {data.name}",
        ("data", "file"): data.name,
        ("data", "encoding"): stated.encoding,
        ("data", "columns"): list(stated.columns) or None,
        ("data", "key"): roles.id and [roles.id],
        "kind": stated.kind,
        "item_by": [item] if item else [],
    }
    system = f'plain.system = "{printed(roles.system or "")}"\nplain.prompt = ""'
    text = _BLANK.replace('plain = ""', system) if roles.system else _BLANK
    blank = Outline(Source("The new study", text), table, str(data.absolute()))
    outline = blank.changed(changes).with_options(key).with_prompt(shown)
    return outline.with_factors(own), key


def create_study(path: Path, outline: Outline) -> tuple[Study, Path | None]:
    """The new study, and the copy of the table if one had to be made.

    A study reads only inside its own folder. Nothing is written unless every row makes an item."""
    data = Path(outline.data or "")
    folder, table = path.absolute().parent.resolve(), data.resolve()
    copy = None if table.is_relative_to(folder) else folder / data.name
    outline = outline.changed({("data", "file"): (copy or table).relative_to(folder).as_posix()})
    if copy and os.path.lexists(copy) and not filecmp.cmp(copy, table, shallow=False):
        raise InputError(f"{copy} exists and is another table. Put the study beside {table}.")
    write_study(path, outline.source.text, data=table)
    try:
        if copy and not copy.exists():
            save(copy, table.read_bytes(), "nothing")
    except InputError:
        path.unlink()  # No study is left without its data.
        raise
    return load_study(str(path.absolute())), copy
