"""Inspect's evaluation logs, in its .eval and .json formats."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from probedeck.engine.runs.importing.logs import (
    FINISHES,
    Batch,
    conditions,
    conversation,
    logged_row,
    mark_numbers,
    text_of,
    top_of,
    understood,
)
from probedeck.errors import Warn
from probedeck.prompts.files.limits import LARGEST_FILE, check_size
from probedeck.prompts.files.text import unpacking
from probedeck.prompts.item import item_id, spell
from probedeck.prompts.tables.reading import Cells, Row, Table

TOOL = "Inspect"
_USED = ("id", "epoch", "choices", "target", "messages", "output", "scores", "metadata", "error")
_VERDICTS = {
    **dict.fromkeys(["c", "yes", "true", "1", "1.0"], True),
    **dict.fromkeys(["i", "n", "no", "false", "0", "0.0"], False),
}


def is_log(table: Table) -> bool:
    return isinstance(header := top_of(table).get("eval"), dict) and "task" in header


def is_index(path: Path) -> bool:
    """The files that describe a folder of logs."""
    return path.name in ("logs.json", "listing.json", "eval-set.json")


def read_archive(path: Path) -> Table:
    """A .eval file as its .json form would be read. Python reads its Zstandard from 3.14."""
    if sys.version_info >= (3, 14):
        from zipfile import ZipFile
    else:
        from backports.zstd.zipfile import ZipFile

    with unpacking(path), ZipFile(path) as archive:
        members = {member.filename: member for member in archive.infolist()}
        check_size(path, max(member.file_size for member in members.values()))
        # A log that was cut short has no header yet.
        start = json.loads(archive.read(members.get("header.json", "_journal/start.json")))
        table, size = Table(str(path), [], True, start), 0
        for name in (name for name in members if name.startswith("samples/")):
            # The events, which are most of a log, are dropped as they come.
            sample = json.loads(archive.read(members[name]))
            kept = {key: sample[key] for key in (*_USED, "input") if key in sample}
            check_size(path, size := size + len(json.dumps(kept)), LARGEST_FILE)
            table.rows.append(Row(len(table.rows) + 1, kept))
    return table


def read_log(table: Table, warn: Warn) -> Iterator[Batch]:
    if not (table.rows and "epoch" in table.rows[0].values):
        status = spell(top_of(table).get("status", "started"))
        warn(f"{table.name} has no samples, and was left out. Its status is {status!r}.")
        return
    with understood(table.name, TOOL):
        header, notes = table.around["eval"], list[str]()
        if (status := table.around.get("status", "started")) != "success":
            notes.append(f"The log's status is {status!r}, so it may lack some samples.")
        if any(step["params"].get("shuffle") for step in table.around["plan"].get("steps", ())):
            notes.append("Inspect shuffled the choices, and rewrote each output that it read.")
        if set(reducers := header.get("config", {}).get("epochs_reducer") or ()) - {"mean"}:
            notes.append(
                f"Inspect combined each sample's epochs by {', '.join(reducers)}. Here each epoch "
                "is a record, so the figure may differ from Inspect's."
            )
        samples = [row.values for row in table.rows]
        factors = conditions([sample.get("metadata") or {} for sample in samples])
        each = zip(table.rows, factors, _scores(samples, notes.append), strict=True)
        rows = [_row(row, own, score, notes.append) for row, own, score in each]
        if _numbered_by_chance(header.get("dataset", {})):
            for row, sample in zip(rows, samples, strict=True):
                asked = conversation(_messages(sample["input"]))
                row.values["id"] = item_id(asked | {"options": sorted(sample.get("choices") or ())})
        mark_numbers(rows)
        task, model = spell(header["task"]), spell(header["model"])
    yield Batch(task, model, Table(table.name, rows, True), list(dict.fromkeys(notes)), TOOL)


def _numbered_by_chance(dataset: dict[str, Any]) -> bool:
    """Samples without ids are numbered after any shuffle, so two logs' numbers would not pair."""
    ids = dataset.get("sample_ids") or []
    return bool(dataset.get("shuffled") and ids) and ids == list(range(1, len(ids) + 1))


def _scores(samples: list[Cells], warn: Warn) -> list[dict[str, Any]]:
    """Each sample's score by one and the same scorer, though a scorer may skip a sample."""
    given = [sample.get("scores") or {} for sample in samples]
    names = list({name: None for each in sorted(given, key=len, reverse=True) for name in each})
    if len(names) > 1:
        warn(f"The log has {len(names)} scorers. {names[0]!r} was taken.")
    scores: list[dict[str, Any]] = [each.get(names[0], {}) if names else {} for each in given]
    values = [score.get("value") for score in scores]
    if any(isinstance(value, int | float) and (value < 0 or value > 1) for value in values):
        return [score | {"value": None} for score in scores]  # On a scale, 1 does not mean right.
    return scores


def _messages(given: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _row(row: Row, factors: Cells, score: dict[str, Any], warn: Warn) -> Row:
    sample = row.values
    messages = _messages(sample["messages"] or sample["input"])
    replies = sample["output"].get("choices") or []
    if replies and messages[-1]["role"] == "assistant":
        messages = messages[:-1]
    parts = [p for m in messages if isinstance(m["content"], list) for p in m["content"]]
    if any(part["type"] not in ("text", "reasoning") for part in parts):
        warn("Some prompts held images or other media, of which only the text is kept.")
    values = {"id": sample["id"], "repeat": sample["epoch"] - 1, "factors": factors}
    values |= conversation(messages)
    values |= _question(sample, values["prompt"])
    if sample.get("error") or not replies:
        reason = (sample.get("error") or {}).get("message") or "The sample has no output."
        return logged_row(row.line, values | {"error": reason}, TOOL, None, None)
    content = replies[0]["message"]["content"]
    values |= {"output": text_of(content), "thinking": text_of(content, "reasoning")}
    values["finish"] = FINISHES.get(replies[0].get("stop_reason", ""), "stop")
    values["written_as"] = "reply" if values["finish"] == "length" else None
    right = _VERDICTS.get(spell(score.get("value")).lower())
    return logged_row(row.line, values, TOOL, score.get("answer") or values["output"], right)


def _question(sample: Cells, prompt: str) -> Cells:
    targets = sample["target"] if isinstance(sample["target"], list) else [sample["target"]]
    targets = [target for target in targets if target]
    choices = [choice.strip() for choice in sample.get("choices") or ()]
    lettered = {chr(ord("A") + place): choice for place, choice in enumerate(choices)}
    gold = lettered.get(targets[0], targets[0]) if targets else None
    if not choices or not targets:
        return {"gold": targets}
    if len(targets) != 1 or gold not in choices:  # Several letters are asked for at once.
        return {"gold": [", ".join(targets)]}
    if len(set(choices) - {""}) < max(2, len(choices)):  # Only their letters tell them apart.
        return {"gold": targets}
    # An output that Inspect could not read keeps its shuffled prompt, whose letters it means.
    shown = [c for letter in lettered for c in choices if f"\n{letter}) {c}\n" in f"{prompt}\n"]
    return {"gold": gold, "options": shown if sorted(shown) == sorted(choices) else choices}
