"""A first study over a user's table, from the roles of its columns."""

import filecmp
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from probedeck.errors import InputError
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.item import spell
from probedeck.prompts.study.definition import AS_LISTED
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.studyfile import load_study, parse_study
from probedeck.prompts.study.writing import write_study
from probedeck.prompts.tables.answerkey import AROUND_A_MARK, WORKED, AnswerKey
from probedeck.prompts.tables.reading import Table, read_table
from probedeck.prompts.tables.roles import NAMES, Roles, Stated
from probedeck.prompts.values.cells import template_name
from probedeck.saving import save


def read_items(path: Path, stated: Stated) -> Table:
    """Notes on how the file was read are left to the study, which gives them in every report."""
    return read_table(path, NAMES, stated.encoding, lambda _: None, columns=stated.columns)


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _keys(values: Mapping[str, object]) -> list[str]:
    return [f"{name} = {_toml(value)}" for name, value in values.items() if value]


def _shown(column: str) -> str:
    return f"{{{{ {template_name(column)} }}}}"


def _gold(key: AnswerKey, labels: Sequence[str]) -> str:
    name = template_name(key.gold or "")
    bare = f"{name} | trim({AROUND_A_MARK!r}) | upper"
    if key.marks and key.marks[0].isdecimal():
        place = f"{name} | int" if key.marks[0] == "0" else f"({name} | int) - 1"
        return f"{AS_LISTED}[{place}]"
    if key.marks:
        return f"{AS_LISTED}[{ {mark: place for place, mark in enumerate(key.marks)} }[{bare}]]"
    if key.is_worked:
        return f"{name}.split({WORKED!r})[-1]"
    if key.are_lists:
        return f"{name}[0]"
    return bare if labels[:2] == ["A", "B"] else name


def _template(roles: Roles, options: Sequence[Sequence[str]]) -> list[str]:
    headings = {name: f"{name.replace('_', ' ').capitalize()}: " for name in roles.prompt}
    lines = [(headings | {"instruction": ""})[name] + _shown(name) for name in roles.prompt]
    if any(options):
        lines.append('Choose one of: {{ options | join(", ") }}.')
    lines.append("Answer:")
    given = zip(map(spell, roles.key.table.cells("prompt")), options, strict=True)
    if roles.prompt == ["prompt"] and all(o in prompt for prompt, own in given for o in own):
        lines = [_shown("prompt")]  # It is ready to be sent.
    text = "\n".join(_toml(each)[1:-1].replace('\\", \\"', '", "') for each in lines)
    if roles.system:
        system = f"system = {_toml(_shown(roles.system))}"
        return ["[templates.plain]", system, f'prompt = """\n{text}"""']
    return ["[templates]", f'plain = """\n{text}"""']


def study_text(file: str, roles: Roles, stated: Stated) -> str:
    key = roles.key
    if not roles.prompt:
        raise InputError(f"{key.table.name} has no column left to make a prompt from. Add one.")
    prompts = [repr([row.values.get(name) for name in roles.prompt]) for row in key.table.rows]
    labels = [] if stated.kind else key.labels(prompts)
    options = key.columns[0] if len(key.columns) == 1 else list(map(_shown, key.columns)) or labels
    answers = {
        "options": options,
        "kind": stated.kind or ("number" if key.is_number and not options else None),
        "gold": key.gold and f"{{{{ {_gold(key, labels)} }}}}",
        "also_accept": key.gold if key.are_lists else None,
    }
    data = {"file": file, "encoding": stated.encoding, "columns": list(stated.columns)}
    lines = [
        f"description = {_toml(f'The rows of {Path(file).name}')}",
        "",
        "# Anything in {{ braces }} is Jinja, and can name a column.",
        *_keys(answers),
        "# Tables are grouped by these, and samples take equally from each group.",
        f"group_by = {_toml(roles.factors[:2])}",
        "",
        "[data]",
        *_keys(data | {"key": roles.id and [roles.id]}),
        f"factors = {_toml(roles.factors)}",
        "",
        "# End right after the last character that the model should see.",
        *_template(roles, [own or labels for own in key.options]),
    ]
    return "\n".join(lines) + "\n"


def create_study(path: Path, data: Path, roles: Roles, stated: Stated) -> tuple[Study, Path | None]:
    """The new study, and the copy of the table if one had to be made.

    A study reads only inside its own folder. Nothing is written unless every row makes an item."""
    folder, table = path.absolute().parent.resolve(), data.resolve()
    copy = None if table.is_relative_to(folder) else folder / data.name
    text = study_text((copy or table).relative_to(folder).as_posix(), roles, stated)
    trial = parse_study(Source("the new study", text), table)
    if not trial.is_huge:
        list(trial.items())
    if copy and os.path.lexists(copy) and not filecmp.cmp(copy, table, shallow=False):
        raise InputError(f"{copy} exists and is another table. Put the study beside {table}.")
    # The copy comes first, so that no study is left without its data.
    if copy and not copy.exists() and not os.path.lexists(path):
        save(copy, table.read_bytes(), "nothing")
    write_study(path, text)
    return load_study(str(path.absolute())), copy
