"""Reading a file of finetuning examples. In every format, a row becomes a list of turns."""

import re
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from probedeck.errors import InputError, Warn, plural, warn_user
from probedeck.prompts.item import spell
from probedeck.prompts.tables.examples import EmptyTurn, Example, Turn, example_from
from probedeck.prompts.tables.reading import Row, Table, read_table
from probedeck.prompts.tables.roles import (
    NAMES,
    PAIRS,
    Stated,
    assign_roles,
    is_named_only,
    kept_columns,
)
from probedeck.prompts.values.cells import parse_literal
from probedeck.saving import keep_as_input

_CONVERSATIONS = ("messages", "conversations", "conversation")
_SYSTEMS = ("system", "system_prompt")
_NAMES = {*NAMES, *_CONVERSATIONS}
_SPEAKERS = {"system": "system", "user": "user", "assistant": "assistant"}
_SPEAKERS |= {"developer": "system", "human": "user", "gpt": "assistant"}
_LISTS_TURNS = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from)["']""")
_UNTEACHABLE = ["tools", "functions", "tool_calls", "function_call", "images", "image", "audios"]
_UNTEACHABLE += ["videos", "reasoning_content", "chat_template_kwargs"]
_PROMPT_WORDS = {"system", "instruction", "context", "passage", "prompt", "input", "question"}
_PROMPT_WORDS |= {"query", "text", "sentence", "history", "messages"}
MANY_WORDS = 8
"""A column whose cells mostly have so many holds text, whatever its name."""


class Reading(NamedTuple):
    conversations: list[list[Turn]]
    rest: list[str]
    """The columns that are no part of them."""
    unseen_options: Sequence[str] = ()


def read_examples(
    path: Path,
    encoding: str | None = None,
    columns: Sequence[str] = (),
    warn: Warn = warn_user,
    allowed: Sequence[str] = (),
) -> list[Example]:
    table = read_table(path, _NAMES, encoding, columns=columns, lines_as="text")
    keep_as_input(path)
    _refuse_preferences(table)
    conversations, rest, options = _conversations(table)

    def refuse_or_warn(name: str, fault: str, remedy: str) -> None:
        if name not in allowed:
            raise InputError(f"{fault} {remedy}, or leave it out with --allow {name}.")
        warn(f"{fault} It is left out.")

    suspects = [name for name in table.columns if name in (*rest, *_SYSTEMS)]
    if unseen := [*options, *(n for n in suspects if _is_left_out(table, n, conversations))]:
        fault = f"{table.name}: the model does not see {' or '.join(map(table.heading, unseen))}."
        refuse_or_warn("unseen", fault, "Put that text into the prompt")
    examples, empty = [], list[InputError]()
    kept = kept_columns(table, rest)
    for row, turns, (factors, notes) in zip(table.rows, conversations, kept, strict=True):
        try:
            example = example_from(turns) | {"factors": factors, "origin": table.place(row)}
            examples.append(example | ({"notes": notes} if notes else {}))
        except EmptyTurn as error:
            is_blank_line = len(turns) == 1 and turns[0].has_loss
            empty += [] if is_blank_line else [table.error(row, str(error))]
        except ValueError as error:
            raise table.error(row, str(error)) from None
    if empty:
        more = f", as in {plural(len(empty) - 1, 'more row')}" if len(empty) > 1 else ""
        refuse_or_warn("empty", f"{empty[0]}{more}.", "Fill in each such row")
    if not examples:
        raise InputError(f"{table.name} has no text to train on. Check that it is the right file.")
    return examples


def _refuse_preferences(table: Table) -> None:
    names = {*table.columns}
    is_judged = "label" in names and not names.isdisjoint(["completion", *_CONVERSATIONS])
    if {"chosen", "rejected"} <= names and names.isdisjoint(["messages", *PAIRS.values()]):
        remedy = "Keep the chosen ones alone, as messages or as prompt and completion"
    elif is_judged and "false" in map(str.lower, table.texts("label")):
        remedy = "Remove the rows whose label is false, or rename label if it is only a condition"
    else:
        return
    raise InputError(f"{table.name} has good and bad replies, and both would be learnt. {remedy}.")


def _conversations(table: Table) -> Reading:
    names = table.columns
    whole = next((name for name, target in PAIRS.items() if {name, target} <= {*names}), None)
    listed = [name for name in _CONVERSATIONS if name in names][:1]
    if whole and any(_is_listed(c) for name in (whole, PAIRS[whole]) for c in table.cells(name)):
        found = _from_lists(table, [whole, PAIRS[whole]])
    elif listed and not whole:
        found = _from_lists(table, listed)
    elif _NAMES & {*names} == {"text"}:
        texts = [[Turn("assistant", table.text(row, "text") or "", True)] for row in table.rows]
        return Reading(texts, [name for name in names if name != "text"])
    else:
        found = _from_roles(table, whole)
    rest = found.rest
    for row, turns in zip(table.rows, found.conversations, strict=True):
        _refuse_unteachable(table, row, {name: row.values.get(name) for name in rest})
        place = sum(turn.role == "system" for turn in turns[:1])
        turns[place:place] = _history(table, row)
    has_history = any(next(_history(table, row), None) for row in table.rows)
    return found._replace(rest=[name for name in rest if name != "history" or not has_history])


def _from_roles(table: Table, whole: str | None) -> Reading:
    """A user's turn and the reply, from columns of text."""
    stated, prompt_from = Stated(gold=whole and PAIRS[whole]), ("instruction", whole or "")
    roles = assign_roles(table, stated, prompt_from=prompt_from if whole else ())
    key, found, unseen = roles.key, [], False
    if not (roles.prompt and key.gold):
        name, text = ("target", "learn to write") if roles.prompt else ("input", "read")
        if name not in table.columns:
            raise table.lacks([name], f"Give that name to the text that the model should {text}.")
    roles.require_sure("Rename the one to train on as gold.")
    # A mere question is not yet all that the model must see.
    lists_options = key.columns and {*PAIRS, "instruction"}.isdisjoint(roles.prompt)
    for place, row in enumerate(table.rows):
        prompt = roles.prompt_of(row)
        if lists_options:
            marks = [f"{mark}." for mark in key.marks] or repeat("-")
            prompt += "".join(map("\n{} {}".format, marks, key.options[place]))
        unseen |= bool(key.columns) and not all(each in prompt for each in key.options[place])
        system = [Turn("system", table.text(row, roles.system) or "")] if roles.system else []
        reply = Turn("assistant", table.text(row, key.gold or "") or "", True)
        found.append([*system, Turn("user", prompt), reply])
    return Reading(found, roles.rest, key.columns if unseen else ())


def _from_lists(table: Table, names: list[str]) -> Reading:
    """Of these columns, only the last one's replies carry the loss."""
    found, systems = [], [name for name in _SYSTEMS if name in table.columns][:1]
    for row in table.rows:
        turns = [turn for name in names for turn in _listed(table, row, name, name == names[-1])]
        if systems and not any(turn.role == "system" for turn in turns):
            turns.insert(0, Turn("system", table.text(row, systems[0]) or ""))
        found.append(turns)
    return Reading(found, [name for name in table.columns if name not in (*names, *systems)])


def _is_listed(cell: object) -> bool:
    return isinstance(cell, list) or bool(_LISTS_TURNS.match(spell(cell)))


def _listed(table: Table, row: Row, name: str, is_taught: bool) -> Iterator[Turn]:
    cell = row.values.get(name)
    if not _is_listed(cell) and name not in _CONVERSATIONS:
        yield Turn("assistant" if is_taught else "user", table.text(row, name) or "", is_taught)
        return
    cell = parse_literal(cell, None) if isinstance(cell, str) else cell
    if not (isinstance(cell, list) and all(isinstance(each, dict) for each in cell)):
        raise table.error(row, f"{name} must list turns, each with a role and its content.")
    for message in cell:
        _refuse_unteachable(table, row, message, "thinking", "reasoning")
        speaker = spell(message.get("role") or message.get("from"))
        if not (role := _SPEAKERS.get(speaker.strip().lower())):
            raise table.error(row, f"a turn's role is {speaker!r}. Use system, user or assistant.")
        weight = message.get("weight", message.get("loss_weight"))
        if weight not in (None, 0, 1):
            raise table.error(row, f"a turn's weight is {weight!r:.20}. Give 1, or 0 for no loss.")
        text = _content(table, row, message.get("content", message.get("value")))
        yield Turn(role, text, is_taught and role == "assistant" and weight != 0)


def _content(table: Table, row: Row, content: Any) -> str:
    match content:
        case [*parts]:
            return "".join(_content(table, row, part) for part in parts)
        case {"type": "text", "text": str(text)} | {"type": "text", "value": str(text)}:
            return text
        case dict():
            raise table.error(row, "a turn holds more than text. Remove the rest, or the row.")
    return spell(content)


def _history(table: Table, row: Row) -> Iterator[Turn]:
    """Earlier pairs of a question and its reply, beside Alpaca's columns."""
    cell = row.values.get("history")
    cell = parse_literal(cell, None) if isinstance(cell, str) else cell
    for pair in cell if isinstance(cell, list) else ():
        match pair:
            case [str(question), str(reply)]:
                yield from (Turn("user", question), Turn("assistant", reply, True))
            case _:
                raise table.error(row, "history must list pairs of a question and its reply.")


def _refuse_unteachable(table: Table, row: Row, cells: dict[str, Any], *others: str) -> None:
    for name in (*_UNTEACHABLE, *others):
        if cells.get(name) and cells[name] not in ("[]", "{}"):
            raise table.error(row, f"{name} cannot be trained on, only text. Remove or rename it.")


def _is_left_out(table: Table, name: str, conversations: list[list[Turn]]) -> bool:
    """Whether the column looks like part of a prompt, and is no copy of what is trained on."""
    texts = table.texts(name)
    is_long = 2 * sum(len(text.split()) >= MANY_WORDS for text in texts) > len(texts)
    words = [name] if is_named_only(texts) else name.split("_")  # Not question_id or text_type.
    if not is_long and _PROMPT_WORDS.isdisjoint(words):
        return False
    return not all(
        any(text in turn.text for turn in turns)
        or all(turn.text[-20:].strip() in text for turn in turns)
        for text, turns in zip(texts, conversations, strict=True)
    )
