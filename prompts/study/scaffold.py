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
from probedeck.prompts.tables.roles import NAMES, TEXTS, Stated, assign_roles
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


def _as_pair(columns: Guesses, stated: Stated) -> Stated:
    """With the sentences and the gold of a minimal pair, if the user or the names say it is one."""
    table, pair = columns.table, stated.options or columns.minimal_pair() or ()
    if stated.kind != "pair":
        gold = table.named(stated.gold) if stated.gold else columns.likely_gold()
        is_asked = {*TEXTS} & {*columns.names} or gold not in (None, *pair)
        if stated.kind or stated.options is not None or not pair or is_asked:
            return stated
    if len(pair) != 2:
        raise InputError("Name the columns of a pair's two sentences, with --options GOOD,BAD.")
    gold = pair[0] if stated.gold is None else stated.gold
    return replace(stated, kind="pair", options=list(map(table.named, pair)), gold=gold)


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
    stated = _as_pair(columns, stated) if prompt is None or stated.kind else stated
    is_pair = stated.kind == "pair"
    if stated.gold is None:
        stated = replace(stated, gold=columns.likely_gold())
    roles = assign_roles(table, stated)
    if stated.options is None and not (roles.key.columns or stated.kind):
        stated = replace(stated, options=columns.beside_distractors(roles.key.gold))
        roles = assign_roles(table, stated) if stated.options else roles
    is_guessed = prompt is None and not is_pair
    shown = columns.stimulus(roles) if is_guessed else list(map(table.named, prompt or ()))
    if not (shown or is_pair):
        remedy = "Add one, or for minimal pairs use --kind pair."
        raise InputError(f"{table.name} has no column left to make a prompt from. {remedy}")
    own = list(map(table.named, factors or ()))
    likely = list(dict.fromkeys([*own, *columns.conditions(roles, shown)]))
    item = columns.item(roles, likely, own)
    if factors is None:
        own = [name for name in likely if name != item]
    elif is_guessed:
        shown = columns.completed(roles, shown, own)
    shown = columns.unlabelled(roles, shown, own) if is_guessed else shown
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
    if is_pair:  # Its template is only what comes before both sentences.
        context = " ".join(printed(name, table.columns) for name in shown)
        outline = outline.changed({"templates": {"plain": context} if shown else None})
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
