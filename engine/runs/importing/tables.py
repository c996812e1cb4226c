"""Other people's tables of outputs, and our tidy ones, put under the names that an export has."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from string import ascii_uppercase

from probedeck.engine.runs.export_format import FORMULA, design_names
from probedeck.engine.runs.importing.entries import ASKED, unescape
from probedeck.engine.runs.importing.logs import FINISHES
from probedeck.errors import InputError, Warn
from probedeck.prompts.golds import norm, value_of
from probedeck.prompts.item import spell
from probedeck.prompts.tables.answerkey import AnswerKey, is_number_gold, option_called
from probedeck.prompts.tables.reading import Cells, Row, Table
from probedeck.prompts.tables.roles import Roles, Stated, assign_roles, is_named_only, kept_columns
from probedeck.prompts.values.cells import MISSING, comma_details, meaning, parse_literal

_NO_ERROR = {"false", "no", "none", "null", "-", "0", "0.0", *map(str.lower, MISSING)}
_REASONS = ("finish", "finish_reason", "stop_reason")
_ORIGIN = ("model", "template", "run")
_RECORD = ("id", "repeat", "prompt", "gold", "output", "answer", "correct", "error")
"""The columns of a tidy table, from `export --level item`."""


def as_export(table: Table, stated: Stated, warn: Warn, has_study: bool, need_gold: bool) -> Table:
    """With a study, only a column called `prompt` or `gold` stands beside the study's own."""
    if has_study and stated.gold is None:
        stated = replace(stated, gold="gold" if "gold" in table.columns else "")
    sent = {"prompt"}.intersection(table.columns)  # It is the record of all that was sent.
    roles = assign_roles(table, stated, has_outputs=True, prompt_from=sent)
    if has_study and not sent:
        roles = replace(roles, prompt=[], rest=[*roles.rest, *roles.prompt])
    ours: dict[str, str | None] = {
        "finish" if name in _REASONS else name: name for name in roles.rest if _is_ours(name, roles)
    }
    if not (roles.output or {"scores", "error"} & ours.keys()):
        raise table.lacks(["output"], "Rename one, or give --output-column.")
    if not (roles.prompt or has_study):
        raise table.lacks(["prompt"], "Rename one, or take the prompts from a --study.")
    if need_gold:
        if not roles.key.gold:
            raise table.lacks(["gold"], "Rename one, or give --gold.")
        roles.require_sure("Choose one with --gold.")
    names = [name for name in roles.rest if name not in (roles.id, *ours.values())]
    names += ["system_prompt"] if roles.system == "system_prompt" else []  # Often a condition too.
    ours |= {"id": roles.id, "output": roles.output, "system": roles.system}
    # A study and scores each say what the options are, which leaves nothing to work out.
    items = _items(roles, stated.kind or ("text" if has_study or "scores" in ours else None), warn)
    kept = kept_columns(table, names)
    meanings = {name: table.column(name) for name in names}
    rows = []
    for row, item, (factors, notes) in zip(table.rows, items, kept, strict=True):
        values = {own: row.values.get(name) for own, name in ours.items() if name}
        if reason := spell(values.get("finish")).strip().lower():
            values["finish"] = FINISHES.get(reason, reason)
        if has_study and len(roles.key.columns) > 1:
            item["options"] = []  # The columns' order need not be the one that was shown.
        golds = [table.column(roles.key.gold or "")] if item["kind"] == "number" else []
        item["details"] |= comma_details(meanings, row.values, golds)
        values |= {"error": _message(values.get("error")), "factors": factors, "notes": notes}
        rows.append(row._replace(values=values | item))
    return replace(table, rows=rows)


def _items(roles: Roles, kind: str | None, warn: Warn) -> list[Cells]:
    key, table = roles.key, roles.key.table
    prompts, items = list(map(roles.prompt_of, table.rows)), []
    outputs = [spell(row.values.get(roles.output or "")) for row in table.rows]
    if kind == "number" and all(key.options):
        raise InputError(f"Every row of {table.name} has options. Leave out --kind number.")
    has_numbers = not kind and key.is_mostly_number
    labels = [] if kind or has_numbers else _offered(key, prompts, outputs, warn)
    marks = _marks_used(key, outputs) if key.marks else ()
    listing = key.written if kind == "text" and not key.columns else key.golds
    for row, prompt, options, golds in zip(table.rows, prompts, key.options, listing, strict=True):
        item: Cells = {"prompt": prompt, "kind": kind, "options": options or labels}
        item["details"] = {"labels": list(marks[: len(options)])} if marks and options else {}
        if has_numbers and all(gold in MISSING or is_number_gold(gold) for gold in golds):
            item["kind"] = "number"
        # A mere name under `system` still tells items apart.
        item[ASKED] = {} if roles.system else {"system": spell(row.values.get("system")).strip()}
        if labels:
            golds = [option_called(golds[0], labels, {}) or golds[0]]
            item[ASKED]["options"] = []  # The outputs decide them, and two models' ids must agree.
        items.append(item | {"gold": golds})
    return items


def _marks_used(key: AnswerKey, outputs: list[str]) -> Sequence[str]:
    """What the outputs call the options: the golds' positions if most use those, else letters."""
    by_place = sum(
        _names_one(output, key.marks) and not _names_one(output, options)
        for output, options in zip(outputs, key.options, strict=True)
    )
    return key.marks if 2 * by_place > len(outputs) else ascii_uppercase


def _names_one(text: str, options: Sequence[str]) -> bool:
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


def _is_ours(name: str, roles: Roles) -> bool:
    """Whether a column holds what a record holds. One that only has such a name, as a 0 or 1
    under `error` or a rating under `scores`, stays the user's."""
    table = roles.key.table
    texts = set(table.texts(name)) - MISSING
    match name:
        case "error":
            return _holds_failures(table, roles)
        case "scores":
            return any(_holds_scores(roles, place) for place in range(len(table.rows)))
        case "thinking":
            return not is_named_only(texts)
        case "tolerance":
            return roles.key.is_mostly_number and None not in map(value_of, texts)
        case "repeat":
            asked = {(spell(row.values.get("id")), roles.prompt_of(row)) for row in table.rows}
            are_whole = all(text.removesuffix(".0").isdecimal() for text in texts)
            return are_whole and (len(asked) < len(table.rows) or len(texts) < 2)
        case "written_as":
            return texts <= {"reply", "continuation"}
        case "override" | "surprisals":
            return all(text.startswith("{") for text in texts)
        case _ if name in _REASONS:
            return not texts or any(text.lower() in FINISHES for text in texts)
    return name in ("model", "also_accept")


def _message(cell: object) -> str | None:
    return None if (text := spell(cell).strip()).lower() in _NO_ERROR else text


def _has_output(row: Row, roles: Roles) -> bool:
    return spell(row.values.get(roles.output or "")).strip() not in MISSING


def _holds_scores(roles: Roles, place: int) -> bool:
    """Beside an output they are often its metrics, unless one is for the gold or an option."""
    key, row = roles.key, roles.key.table.rows[place]
    cell = spell(row.values.get("scores")).strip()
    if not cell.startswith("{"):
        return False
    answers = {*key.written[place], *key.options[place]}
    return not _has_output(row, roles) or not answers.isdisjoint(parse_literal(cell, ()))


def _holds_failures(table: Table, roles: Roles) -> bool:
    """A request that failed has a message, and no output."""
    marked = [row for row in table.rows if _message(row.values.get("error"))]
    answered = next((row for row in marked if _has_output(row, roles)), None)
    if table.column("error").kind in ("number", "truth"):
        return bool(marked) and not answered
    if answered:
        raise table.error(
            answered,
            "there is both an error and an output. If the column error marks failed requests, "
            "empty their outputs. If it is your own note on the answers, rename it.",
        )
    return True


def is_tidy(table: Table) -> bool:
    return {*_ORIGIN, *_RECORD}.issubset(table.columns)


def tidy_as_export(table: Table, warn: Warn) -> Table:
    """A tidy table lacks the options and rules that made its answers, so those stand."""
    if not any(table.cells("output")):
        raise InputError(f"{table.name} has no outputs or scores. Export again without --level.")
    warn(
        "A table that was exported with --level lacks options and extraction rules, so its answers "
        "and corrections are kept as they stand, and count as free text unless you give --study. "
        "To keep everything, export without --level."
    )
    if not table.typed:
        unescape(table, FORMULA.match)
    origins = [tuple(spell(row.values.get(name)) for name in _ORIGIN) for row in table.rows]
    runs = Counter(model for model, _, _ in set(origins))
    design = design_names(table.columns)
    own = (*_ORIGIN, *_RECORD, *design.values())
    kept = kept_columns(table, [name for name in table.columns if name not in own])
    rows = []
    each = zip(table.rows, origins, kept, _verdicts_kept(table), strict=True)
    for row, (model, *about), (factors, notes), details in each:
        values = {name: row.values.get(name) for name in _RECORD}
        values |= {ours: row.values.get(name) for ours, name in design.items()}
        values |= {"factors": factors, "notes": notes, "override": None}
        values["model"] = model if runs[model] == 1 else f"{model} [{' '.join(about).strip()}]"
        if meaning(spell(values["error"])) is None:
            values["rule"] = "exported"
        values["details"] = details
        rows.append(row._replace(values=values))
    return replace(table, rows=rows)


def _verdicts_kept(table: Table) -> Iterator[dict[str, object]]:
    """Each row's details, where its answer and gold alone would be judged otherwise."""
    rows = [[spell(row.values.get(n)) for n in ("correct", "answer", "gold")] for row in table.rows]
    needs_no_gold = any(gold in MISSING and said not in MISSING for said, _, gold in rows)
    for said, answer, gold in rows:
        verdict, can_compare = meaning(said), answer not in MISSING and gold not in MISSING
        if verdict is None:
            yield {"correct": "missing"} if can_compare or needs_no_gold else {}
        elif can_compare and bool(verdict) == (answer == gold):
            yield {}
        elif can_compare and verdict:
            yield {"also_accept": [answer]}
        else:
            yield {"correct": spell(bool(verdict))}
