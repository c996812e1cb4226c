"""SyntaxGym's test suites (Gauthier and colleagues, 2020), as rows: one for each condition of
each item, with the suite's predictions in our own formulas."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import orjson

from probedeck.errors import InputError
from probedeck.prompts.files.folders import find_files
from probedeck.prompts.files.text import read_text
from probedeck.prompts.formulas.nodes import FormulaError
from probedeck.prompts.formulas.parsing import Expression
from probedeck.prompts.tables.dataset import Data
from probedeck.saving import keep_as_input

MOST_REGIONS = 1000
_TOKEN = re.compile(
    r"\(\s*(?P<region>[0-9]{1,9}|\*)\s*;\s*%(?P<condition>[^%]+)%\s*\)|[0-9.]+|[<>]=?|[-+&|=()\[\]]"
    r"|\s+"
)
_OURS = {"[": "(", "]": ")", "&": " and ", "|": " or ", "=": "=="}
_METRICS = {"sum": "bits({0})", "mean": "(bits({0}) / tokens({0}))"}


def read_rows(places: Sequence[str]) -> Data:
    if not places:
        raise InputError("syntaxgym needs its suites. Name a .json file or a folder with --data.")
    rows: dict[str, dict[str, Any]] = {}
    for level, path in find_files(places, ["json"]).items():
        keep_as_input(path)
        for row in _Suite(path).rows():
            if (key := "{suite}|{item}|{condition}".format(**row)) in rows:
                raise InputError(
                    f"{path} repeats item {row['item']} in the condition {row['condition']} "
                    f"from {rows[key]['file']}. Leave one out."
                )
            rows[key] = row | {"file": level}
    return Data(rows, ["suite", "item", "condition", "file"])


class _Suite:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.whole = orjson.loads(read_text(path))
        except orjson.JSONDecodeError as error:
            raise InputError(f"{path} is not JSON: {error}. Name a SyntaxGym suite.") from None

    def get(self, holder: object, key: str, kind: Any, place: str = "the suite") -> Any:
        if not isinstance(holder, dict) or not isinstance(holder.get(key), kind):
            raise InputError(f"{self.path}: {place} has no valid {key!r}. Name a SyntaxGym suite.")
        return holder[key]

    def rows(self) -> list[dict[str, Any]]:
        suite = self.get(self.get(self.whole, "meta", dict), "name", str, "`meta`")
        names, rows = self.region_names(), list[dict[str, Any]]()
        for item in self.get(self.whole, "items", list):
            number = self.get(item, "item_number", int, "an item")
            for condition in self.get(item, "conditions", list, place := f"item {number}"):
                row: dict[str, Any] = {"suite": suite, "item": number}
                row["condition"] = self.get(condition, "condition_name", str, place)
                texts = self.regions(condition, names, place)
                # The suites set punctuation apart, which no running text does.
                row["regions"] = {n: re.sub(" (?=[,.])", "", text) for n, text in texts.items()}
                rows.append(row | {"spaced": {n: f" {text}" for n, text in texts.items()}})
        if not rows:
            raise InputError(f"{self.path} has no items. Add some, or leave the file out.")
        conditions = list({row["condition"]: None for row in rows})
        details = {"predictions": self.predictions(len(names), conditions)}
        return [row | {"details": details} for row in rows]

    def region_names(self) -> list[str]:
        """So that a region's place in the list is its number, whatever the file skips."""
        given = self.get(self.whole, "region_meta", dict)
        if not all(re.fullmatch("[0-9]{1,4}", n) and 0 < int(n) <= MOST_REGIONS for n in given):
            raise InputError(f"{self.path}: number the regions in region_meta from 1.")
        numbers = range(1, max(map(int, given), default=0) + 1)
        names = [str(given.get(str(number), number)) for number in numbers]
        return [f"{name} {n}" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]

    def regions(self, condition: object, names: list[str], place: str) -> dict[str, str]:
        texts, seen = dict.fromkeys(names, ""), set()
        for region in self.get(condition, "regions", list, place):
            number = self.get(region, "region_number", int, place)
            if not 0 < number <= len(names) or number in seen:
                raise InputError(
                    f"{self.path}: {place} has region {number} twice, or region_meta lacks it."
                )
            seen.add(number)
            texts[names[number - 1]] = self.get(region, "content", str, place).strip()
        return texts

    def predictions(self, regions: int, conditions: list[str]) -> dict[str, str]:
        metric = self.whole["meta"].get("metric", "sum")
        if not isinstance(metric, str) or metric not in _METRICS:
            raise InputError(f"{self.path}: the metric is {metric!r}. Use 'sum' or 'mean'.")
        found = {}
        for number, each in enumerate(self.get(self.whole, "predictions", list), 1):
            place = f"prediction {number}"
            text = each if isinstance(each, str) else self.get(each, "formula", str, place)
            try:
                found[f"prediction_{number}"] = translate(text, regions, conditions, metric)
            except FormulaError as error:
                raise InputError(f"{self.path}, {place}: {error}") from None
        return found


def translate(text: str, regions: int, conditions: list[str], metric: str = "sum") -> str:
    """From `(5;%a%) > (5;%b%)` to `bits(5, condition='a') > bits(5, condition='b')`."""
    ours, origins, at = "", list[int](), len(text) - len(text.lstrip())
    while at < len(text.rstrip()):
        if (token := _TOKEN.match(text, at)) is None:
            raise FormulaError("cannot read the formula here. A region is (5;%name%).", text, at)
        piece = " " if token[0].isspace() else _OURS.get(token[0], token[0])
        if condition := token["condition"]:
            if condition not in conditions:
                problem = f"no condition {condition!r}. The suite has {', '.join(conditions)}."
                raise FormulaError(problem, text, token.start("condition"))
            region = "" if token["region"] == "*" else f"{int(token['region'])}, "
            if region and not 0 < int(token["region"]) <= regions:
                problem = f"the regions go from 1 to {regions}."
                raise FormulaError(problem, text, token.start("region"))
            piece = _METRICS[metric].format(f"{region}condition={condition!r}")
        piece = piece.lstrip(" ") if ours.endswith(" ") else piece
        ours, at = ours + piece, token.end()
        origins += [token.start()] * len(piece)
    try:
        formula = Expression(ours)
    except FormulaError as error:
        raise FormulaError(error.problem, text, [*origins, at][error.place]) from None
    if not formula.root.is_test or not formula.conditions:
        raise FormulaError("a prediction compares regions, with <, > or =.", text, 0)
    return formula.text
