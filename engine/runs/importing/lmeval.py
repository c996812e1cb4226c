"""The samples that lm-evaluation-harness writes under --log_samples."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from probedeck.engine.runs.importing.logs import (
    Batch,
    conditions,
    conversation,
    logged_row,
    mark_numbers,
    top_of,
    understood,
)
from probedeck.errors import Warn
from probedeck.prompts.files.text import read_text
from probedeck.prompts.item import spell
from probedeck.prompts.tables.answerkey import WORKED
from probedeck.prompts.tables.reading import Cells, Row, Table
from probedeck.prompts.values.cells import parse_literal

TOOL = "lm-eval"
_STAMP = r"\d{4}-\d\d-\d\dT[\d.-]*\d"
_ONE_OUTPUT = ("doc_id", "arguments", "resps")
_BY_SCORE = ("acc", "acc_norm", "acc_mutual_info")
_METRICS = (*_BY_SCORE, "exact_match", "em", "prompt_level_strict_acc")


def is_samples(table: Table) -> bool:
    return table.rows[0].values.keys() >= set(_ONE_OUTPUT)


def is_totals(table: Table) -> bool:
    """The file that lies beside the samples."""
    return {"results", "versions"} <= top_of(table).keys()


def read_samples(files: dict[Path, Table], totals: Iterable[Path], warn: Warn) -> Iterator[Batch]:
    """For each invocation, a batch of its written tasks, and one for each way of scoring."""
    batches: dict[object, tuple[Batch, list[str]]] = {}
    unused = set(totals)
    for path, table in files.items():
        notes: list[str] = []
        with understood(path, TOOL):
            task, invocation, beside = _named(path)
            unused -= {beside}
            if problem := _not_importable([row.values for row in table.rows]):
                warn(f"{path} {problem}, and was left out.")
                continue
            rows = mark_numbers(list(_rows(task, table.rows, notes.append)))
            sample = table.rows[0].values
            scoring = "char" if _metric(sample) == "acc_norm" else "sum"
            key = (path.parent, invocation, _is_written(sample), scoring)
        if key not in batches:
            batches[key] = replace(_batch(path, invocation, beside), scoring=scoring), []
        batch, tasks = batches[key]
        batch.table.rows += rows
        batch.files.append(path.name)
        batch.warnings += [note for note in dict.fromkeys(notes) if note not in batch.warnings]
        tasks.append(task)
    for path in sorted(unused):
        warn(f"{path} has only totals. Import its folder, after lm-eval's --log_samples.")
    for batch, tasks in batches.values():
        family = {task.partition("_")[0] for task in tasks}
        batch.name = tasks[0] if len(tasks) == 1 else family.pop() if len(family) == 1 else TOOL
        yield batch


def _totals(path: Path | None) -> dict[str, Any]:
    found = parse_literal(read_text(path), {}) if path and path.is_file() else {}
    return found if isinstance(found, dict) and "results" in found else {}


def _named(path: Path) -> tuple[str, str, Path | None]:
    """The file's task, what the files of its invocation share in their names, and its totals."""
    if named := re.match(rf"samples_(.+)_({_STAMP})", path.name):
        beside = sorted(path.parent.glob(f"*_{named[2]}.json"))
        return named[1], named[2], next(filter(_totals, beside), None)
    # Up to 0.4.2, it is named for the model's arguments and then the task.
    tasks = _totals(totals := path.with_name("results.json")).get("configs", ())
    task = max((task for task in tasks if path.stem.endswith(f"_{task}")), key=len, default=None)
    if task is None:
        return path.stem, path.stem, None
    return task, path.stem.removesuffix(f"_{task}"), totals


def _batch(path: Path, invocation: str, beside: Path | None) -> Batch:
    totals, folder = _totals(beside), path.absolute().parent.name
    # A name has __ for each slash and each equals sign.
    given = re.search(r"(?:^|,)(?:pretrained|model)__([^,]+)", invocation) if beside else None
    spelled = given[1] if given else folder if "__" in folder else ""
    model = totals.get("model_name") or spelled.replace("__", "/")
    config = totals.get("config")
    revision = config.get("model_revision") if isinstance(config, dict) else None
    if older := re.search(r",revision__([^,]+)", invocation):
        revision = older[1]
    if model and revision not in (None, "main"):  # Else a model's checkpoints would share a name.
        model = f"{model}@{revision}"
    batch = Batch("", spell(model or path.stem), Table(str(path), [], True), tool=TOOL)
    if totals.get("chat_template"):
        batch.warnings.append("The prompts hold a chat template's marks. Rerun with --chat off.")
    return batch


def _is_written(sample: Cells) -> bool:
    return isinstance(_requests(sample)[0][-1], dict)


def _metric(sample: Cells) -> str:
    return next((name for name in _BY_SCORE if name in sample), "acc")


def _not_importable(samples: list[Cells]) -> str | None:
    if _is_written(samples[0]):
        return None
    if len(_requests(samples[0])) < 2:
        return "has neither choices nor written answers"
    if shares := [s["acc"] for s in samples if s.get("acc", 0) not in (0, 1)]:
        return f"gives partial credit (an acc of {shares[0]!s:.5}), not a verdict on one choice"
    return None


def _rows(task: str, logged: list[Row], warn: Warn) -> Iterator[Row]:
    # Every output is logged once for each filter, which is named only from 0.4.7 on.
    first: dict[str, Row] = {}
    for row in logged:
        first.setdefault(repr([row.values[name] for name in _ONE_OUTPUT]), row)
    rows = list(first.values())
    if (filters := len(logged) // len(rows)) > 1:
        taken = repr(name) if (name := rows[0].values.get("filter")) else "The first"
        warn(f"Each output is logged under {filters} filters. {taken} was taken.")
    samples = [row.values for row in rows]
    made = list(map(_written, samples)) if _is_written(samples[0]) else _scored(samples, warn)
    factors = conditions([sample.get("doc") or {} for sample in samples])
    for row, own, records in zip(rows, factors, made, strict=True):
        item = {"id": f"{task}/{row.values['doc_id']}", "factors": own | {"task": task}}
        for repeat, (values, answer) in enumerate(records):
            # With repeats, the verdict is that of their vote.
            right = _verdict(row.values) if len(records) == 1 else None
            yield logged_row(row.line, item | values | {"repeat": repeat}, TOOL, answer, right)


def _requests(sample: Cells) -> list[list[Any]]:
    given = sample["arguments"]
    if not isinstance(given, dict):  # As early releases of lm-eval write it.
        return list(given)
    requests = [given[f"gen_args_{n}"] for n in range(len(given))]
    return [[each[f"arg_{n}"] for n in range(len(each))] for each in requests]


def _verdict(sample: Cells) -> bool | None:
    value = next((sample[name] for name in _METRICS if name in sample), None)
    return bool(value) if value in (0, 1) else None


def _targets(sample: Cells) -> list[str]:
    target = sample["target"]
    # Several targets are logged as a list's text, which one target can look like too.
    is_list = spell(target).startswith("[") and target not in (sample.get("doc") or {}).values()
    listed = parse_literal(target, None) if is_list else None
    several = listed if isinstance(listed, list) and listed else target
    return [spell(each).strip() for each in (several if isinstance(several, list) else [several])]


def _prompt(context: Any) -> Cells:
    """For a chat server, the context is the messages as JSON, in a list of one."""
    if isinstance(context, list):
        return conversation(parse_literal(context[0], None))
    return {"prompt": context}


def _written(sample: Cells) -> list[tuple[Cells, str | None]]:
    answer = sample["filtered_resps"][0]
    answer = spell(answer[0] if isinstance(answer, list) else answer).strip()
    golds = [target.rpartition(WORKED)[2] for target in _targets(sample) if target]
    item = _prompt(_requests(sample)[0][0]) | {"gold": golds}
    outputs = sample["resps"][0]
    read = answer if len(outputs) == 1 and answer != "[invalid]" else None
    return [(item | {"output": output}, read) for output in outputs]


def _scored(samples: list[Cells], warn: Warn) -> list[list[tuple[Cells, str | None]]]:
    items, options = zip(*(_choices(sample, warn) for sample in samples), strict=True)
    if (metric := _metric(samples[0])) == "acc_mutual_info":
        warn(f"Some tasks log only {metric}. Here the summed log-probability decides.")
    chosen, by_place, by_text = [], [], []
    for sample, listed in zip(samples, options, strict=True):
        targets = _targets(sample)
        chosen.append(listed[_its_choice(sample, listed, metric)])
        by_place.append([listed[int(t)] for t in targets if t.isdecimal() and int(t) < len(listed)])
        by_text.append([target for target in targets if target in listed])

    def fit(golds: list[list[str]]) -> int:
        each = zip(samples, chosen, golds, strict=True)
        return sum(bool(own) + ((c in own) == s.get(metric)) for s, c, own in each)

    # A target of "1" is an option's place or its text. The logged verdicts tell which.
    if fit(by_place) == fit(by_text) and any(by_text) and by_place != by_text:
        warn(
            "A task's targets could be the positions of its options, or their texts. They were "
            "read as positions."
        )
    made: list[list[tuple[Cells, str | None]]] = []
    rows = zip(samples, items, options, chosen, max(by_place, by_text, key=fit), strict=True)
    for sample, item, listed, choice, golds in rows:
        if item.pop("by_context") and metric in sample:  # Its target is the text that follows.
            others = [option for option in listed if option != choice]
            golds = [choice] if sample[metric] else others if len(others) == 1 else []
        item["gold"] = golds or _targets(sample)[:1]
        if len(item["options"]) < 2:
            warn("Items whose choices are all the same were left out.")
        made.append([(item, None)] if len(item["options"]) > 1 else [])
    return made


def _its_choice(sample: Cells, listed: list[str], metric: str) -> int:
    """The place of the option that lm-eval's verdict is about."""
    sums = [float("nan" if score is None else score) for score, _ in sample["filtered_resps"]]

    def weighed(place: int) -> float:
        if metric == "acc_mutual_info":
            return sums[place] - sums[place + len(listed)]
        return sums[place] / (len(listed[place]) if metric == "acc_norm" else 1)

    return max(range(len(listed)), key=weighed)


def _choices(sample: Cells, warn: Warn) -> tuple[Cells, list[str]]:
    """The item with its scores, and its options as the task lists them, twins and all."""
    requests = _requests(sample)
    if "acc_mutual_info" in sample:  # The second half scores the options without the prompt.
        requests = requests[: len(requests) // 2]
    by_context = any(context != requests[0][0] for context, _ in requests)
    if by_context:
        warn(
            "Some options differ before the scored words, so `probedeck rerun` would not score "
            "them as lm-eval did."
        )
    listed = [(c + text if by_context else text).strip() or "(nothing)" for c, text in requests]
    scores: dict[str, float] = {}
    for option, (score, _) in zip(listed, sample["filtered_resps"], strict=False):
        scores.setdefault(option, float("nan" if score is None else score))
    item = {"prompt": ""} if by_context else _prompt(requests[0][0])
    item |= {} if item["prompt"] else {"kind": "pair"}
    return item | {"options": list(scores), "scores": scores, "by_context": by_context}, listed
