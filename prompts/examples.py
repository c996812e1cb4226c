"""A user's own finetuning data: files with `input` and `target` columns."""

from pathlib import Path
from typing import Any

from probedeck.errors import InputError
from probedeck.prompts.item import Item, Value, item_id
from probedeck.prompts.selection import shuffled
from probedeck.prompts.tables import read_table

VALIDATION_SHARE, LARGEST_VALIDATION = 0.1, 1000
Example = dict[str, Any]
_COLUMNS = ("input", "target")


def read_examples(
    train: Path, validation: Path | None, test: Path | None, seed: int
) -> tuple[list[Example], list[Item]]:
    """The training and validation examples, and the items to evaluate on: the test set if
    there is one, else the validation set."""
    training = _read(train)
    if validation:
        held_out = _read(validation)
    else:
        # By input, so that a repeated example cannot land on both sides.
        inputs = shuffled({_key(example) for example in training}, seed)
        if len(inputs) < 2:
            raise InputError(f"{train} has one input, so none is left to validate on. Add more.")
        share = max(1, min(LARGEST_VALIDATION, round(len(inputs) * VALIDATION_SHARE)))
        chosen = set(inputs[:share])
        held_out = [example for example in training if _key(example) in chosen]
        training = [example for example in training if _key(example) not in chosen]
    tests = _read(test) if test else held_out
    _refuse_overlap(training, held_out)
    _refuse_overlap(training + (held_out if test and not validation else []), tests)
    items = [
        Item(
            item_id({name: e[name] for name in _COLUMNS}),
            e["input"],
            [],
            e["target"],
            e["factors"],
            "text",
        )
        for e in tests
    ]
    splits = (("train", training), ("validation", held_out))
    rows = [{**example, "split": split} for split, part in splits for example in part]
    return rows, list({item.id: item for item in items}.values())


def _key(example: Example) -> str:
    return " ".join(example["input"].split())


def _read(path: Path) -> list[Example]:
    table = read_table(path, _COLUMNS)
    table.require(_COLUMNS)
    table.infer_types([name for name in table.columns if name not in _COLUMNS])
    examples = []
    for row in table.rows:
        example: Example = {name: (table.text(row, name) or "").strip() for name in _COLUMNS}
        for name in _COLUMNS:
            if not example[name]:
                raise table.error(row, f"the {name} is empty. Fill it in or remove the row.")
        nested = row.values.get("factors")
        others = {k: v for k, v in row.values.items() if k not in _COLUMNS}
        others |= nested if isinstance(nested, dict) else {}
        example["factors"] = {k: v for k, v in others.items() if isinstance(v, Value)}
        examples.append({**example, "origin": f"{table.name}, line {row.line}"})
    return examples


def _refuse_overlap(training: list[Example], held_out: list[Example]) -> None:
    seen = {_key(example): example for example in training}
    if shared := [example for example in held_out if _key(example) in seen]:
        raise InputError(
            f"{len(shared):,} held-out inputs overlap with the training data, which would inflate "
            f"the scores. The first is {shared[0]['origin']}, also at "
            f"{seen[_key(shared[0])]['origin']}. Remove them from one of the files."
        )
