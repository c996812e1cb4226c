"""A table of outputs that someone else wrote, put under the names that an export has."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from probedeck.engine.extraction.listing import read_listing
from probedeck.engine.runs.importing.logs import FINISHES
from probedeck.engine.runs.importing.rows import ASKED
from probedeck.errors import InputError, Warn
from probedeck.prompts.answerkey import AnswerKey, is_number_gold, option_called
from probedeck.prompts.cells import MISSING, comma_details, parse_literal
from probedeck.prompts.golds import norm, value_of
from probedeck.prompts.item import spell
from probedeck.prompts.readers.tables import Row, Table
from probedeck.prompts.roles import Roles, Stated, assign_roles, is_named_only, kept_columns
from probedeck.store.files import Doc

_NO_ERROR = {"false", "no", "none", "null", "-", "0", "0.0", *map(str.lower, MISSING)}
_REASONS = ("finish", "finish_reason", "stop_reason")


def as_export(table: Table, stated: Stated, warn: Warn, has_study: bool, need_gold: bool) -> Table:
    """With a study, only a column called `prompt` or `gold` stands beside the study's own."""
    if has_study and stated.gold is None:
        stated = replace(stated, gold="gold" if "gold" in table.columns else "")
    roles = assign_roles(table, stated, has_outputs=True)
    if has_study and roles.prompt != ["prompt"]:
        roles = replace(roles, prompt=[], rest=[*roles.rest, *roles.prompt])
    ours: dict[str, str | None] = dict(_record_columns(table, roles, warn))
    if not (roles.output or {"scores", "error"} & ours.keys()):
        raise _lacks(table, "output", "give --output-column")
    if not (roles.prompt or has_study):
        raise _lacks(table, "prompt", "take the prompts from a --study")
    if need_gold and not roles.key.gold:
        raise _lacks(table, "gold", "give --gold")
    roles.require_sure("Choose one with --gold.")
    ours |= {"id": roles.id, "output": roles.output, "system": roles.system}
    # A study and scores each say what the options are, which leaves nothing to work out.
    items = _items(roles, stated.kind or ("text" if has_study or "scores" in ours else None), warn)
    kept = kept_columns(table, names := [n for n in roles.rest if n not in ours.values()])
    meanings = {name: table.column(name) for name in names}
    rows = []
    for row, item, (factors, notes) in zip(table.rows, items, kept, strict=True):
        values = {own: row.values.get(name) for own, name in ours.items() if name}
        if reason := spell(values.get("finish")).strip().lower():
            values["finish"] = FINISHES.get(reason, reason)
        if has_study and len(roles.key.columns) > 1:
            item["options"] = []  # The columns' order need not be the one that was shown.
        details = comma_details(meanings, row.values)
        if item["kind"] == "number" and table.column(roles.key.gold or "").comma == "decimal":
            details.setdefault("commas", {})["gold"] = "decimal"
        values |= {"error": _message(values.get("error")), "details": details}
        rows.append(row._replace(values=values | item | {"factors": factors, "notes": notes}))
    return replace(table, rows=rows)


def _lacks(table: Table, role: str, remedy: str) -> InputError:
    return InputError(
        f"{table.name} has no column {role!r}. Its columns are: "
        f"{', '.join(table.columns)[:300]}. Rename one, or {remedy}."
    )


def _items(roles: Roles, kind: str | None, warn: Warn) -> list[Doc]:
    key, table = roles.key, roles.key.table
    prompts, items = list(map(roles.prompt_of, table.rows)), []
    outputs = [spell(row.values.get(roles.output or "")) for row in table.rows]
    if kind == "number" and all(key.options):
        raise InputError(f"Every row of {table.name} has options. Leave out --kind number.")
    has_numbers = not kind and key.is_mostly_number
    labels = [] if kind or has_numbers else _offered(key, prompts, outputs, warn)
    by_marks = bool(key.marks) and _mostly_name_no_option(outputs, key.options)
    listing = key.written if kind == "text" and not key.columns else key.golds
    for prompt, options, golds in zip(prompts, key.options, listing, strict=True):
        # Nothing that the outputs decide may change an id, by which two models' rows are paired.
        item: Doc = {ASKED: (prompt, options), "prompt": prompt, "kind": kind}
        if has_numbers and all(gold in MISSING or is_number_gold(gold) for gold in golds):
            item["kind"] = "number"
        if by_marks and not read_listing(prompt, tuple(options)):
            item["prompt"] = key.listed(prompt, options)  # Which option is B? The rules ask it.
        if labels:
            golds = [option_called(golds[0], labels, {}) or golds[0]]
        items.append(item | {"options": options or labels, "gold": golds})
    return items


def _mostly_name_no_option(outputs: list[str], options: list[list[str]]) -> bool:
    return 2 * sum(map(_names_one, outputs, options)) < len(outputs)


def _names_one(text: str, options: list[str]) -> bool:
    names = "|".join(map(re.escape, options))
    return bool(re.search(rf"(?<![a-z\d])(?:{names})(?![a-z\d])", text, re.I))


def _offered(key: AnswerKey, prompts: list[str], outputs: list[str], warn: Warn) -> list[str]:
    """Golds that recur may be a classifier's labels, or a few facts asked in many ways. With
    options, an output that is none of them is unanswered, where as free text it is wrong."""
    labels = key.labels(prompts, outputs)
    if not labels or labels[:2] == ["A", "B"] or key.table.column(key.gold or "").kind == "truth":
        return labels
    if all(_names_one(prompt, [label]) for prompt in set(prompts) for label in labels):
        return labels
    bare = {"", *map(norm, labels)}
    wordy = [_names_one(output, labels) for output in outputs if norm(output) not in bare]
    if 2 * sum(wordy) <= len(wordy):
        return []
    warn(
        f"The golds {', '.join(labels)} were taken for the options, and any other answer counts as "
        "unanswered. If they are free text, import with --kind text."
    )
    return labels


def _record_columns(table: Table, roles: Roles, warn: Warn) -> Iterator[tuple[str, str]]:
    """Our name for each column that holds what a record holds. One that only has such a name,
    as a 0 or 1 under `error` or a rating under `scores`, stays the user's."""
    for name in roles.rest:
        cells = table.cells(name)
        texts = {spell(cell).strip() for cell in cells} - MISSING
        match name:
            case "model" | "also_accept":
                is_ours = True
            case "error":
                is_ours = _holds_failures(table, roles, warn)
            case _ if name in _REASONS:
                is_ours = any(text.lower() in FINISHES for text in texts) or not texts
            case "thinking":
                is_ours = not is_named_only(texts)
            case "tolerance":
                is_ours = roles.key.is_mostly_number and None not in map(value_of, texts)
            case "repeat":
                asked = {(spell(row.values.get("id")), roles.prompt_of(row)) for row in table.rows}
                are_whole = all(text.removesuffix(".0").isdecimal() for text in texts)
                is_ours = are_whole and (len(asked) < len(cells) or len(texts) < 2)
            case "scores":
                is_ours = any(map(partial(_holds_scores, roles), table.rows, roles.key.options))
            case "override" | "surprisals":
                is_ours = all(text.startswith("{") for text in texts)
            case _:
                is_ours = False
        if is_ours:
            yield "finish" if name in _REASONS else name, name


def _message(cell: object) -> str | None:
    return None if (text := spell(cell).strip()).lower() in _NO_ERROR else text


def _has_output(row: Row, roles: Roles) -> bool:
    return spell(row.values.get(roles.output or "")).strip() not in MISSING


def _holds_scores(roles: Roles, row: Row, options: list[str]) -> bool:
    cell = spell(row.values.get("scores")).strip()
    if not cell.startswith("{"):
        return False
    return not _has_output(row, roles) or set(options) == set(parse_literal(cell, ()))


def _holds_failures(table: Table, roles: Roles, warn: Warn) -> bool:
    """A request that failed has a message, and no output."""
    marked = [row for row in table.rows if _message(row.values.get("error"))]
    is_flag = table.column("error").kind in ("number", "truth")
    answered = next((row for row in marked if _has_output(row, roles)), None)
    if answered and not is_flag:
        warn(
            f"{table.place(answered)} has both an error and an output, so the column error was "
            "taken for one of your own. If it marks failed requests, empty their outputs."
        )
    return not answered and bool(marked or not is_flag)
