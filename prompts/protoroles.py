"""Proto-role items from Universal Decompositional Semantics, or from a small bundled sample."""

import re
import tomllib
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from probedeck.errors import InputError
from probedeck.prompts.data import Data
from probedeck.prompts.selection import shuffled
from probedeck.prompts.textfile import read_text

PROPERTIES = ("volition", "change_of_state")
STRATA, LONGEST_SENTENCE, LEAST_VALUE = 4, 34, 1.0
SAMPLE_CAVEAT = (
    "Items from a small bundled sample, model-written and model-labelled, not UDS (see --data)."
)
Annotation = dict[str, str]
_KEY = re.compile(r"ewt-(\w+)-(\d+)-semantics-pred-(\d+)%%.*-arg-(\d+)")


def read_rows(path: Path | None) -> Data:
    annotations = {each["key"]: each for each in (_from_uds(path) if path else _from_sample())}
    rows: dict[str, dict[str, Any]] = {}
    for name in PROPERTIES:
        classes = [
            shuffled(
                [
                    k
                    for k, a in annotations.items()
                    if (a["property"], a["answer"]) == (name, answer)
                ],
                0,
            )
            for answer in ("Yes", "No")
        ]
        size = min(map(len, classes)) // STRATA
        # Each stratum is balanced, and shuffled apart so that no label predicts the next.
        strata = [
            shuffled([key for keys in classes for key in keys[n * size : (n + 1) * size]], n + 1)
            for n in range(STRATA)
        ]
        for keys in zip(*strata, strict=True):
            examples = [annotations[key] for key in keys]
            rows[keys[0]] = {**examples[0], "annotation": keys[0], "examples": examples}
    if not rows:
        raise InputError(f"Too few annotations in {path} pass the study's filter. Add more splits.")
    return Data(rows, ["property", "annotation"], None if path else SAMPLE_CAVEAT)


def read_conllu(path: Path) -> list[list[str]]:
    blocks = re.split(r"\n\s*\n", read_text(path).replace("\r\n", "\n"))
    return [words for block in blocks if (words := re.findall(r"^\d+\t([^\t]+)\t", block, re.M))]


def _from_uds(folder: Path) -> Iterator[Annotation]:
    treebank = {p.stem.rpartition("-")[2]: read_conllu(p) for p in folder.glob("en-ud-*.conllu")}
    try:
        if not treebank:
            raise FileNotFoundError
        if (folder / "protoroles.json").is_file():
            data = (folder / "protoroles.json").read_bytes()
        else:
            with zipfile.ZipFile(folder / "protoroles.zip") as archive:
                data = archive.read("protoroles.json")
        for edges in orjson.loads(data)["data"].values():
            for key, edge in edges.items():
                if (match := _KEY.fullmatch(key)) and match[1] in treebank:
                    words = treebank[match[1]][int(match[2]) - 1]
                    yield from _annotations(match, words, edge["protoroles"])
    except (OSError, zipfile.BadZipFile, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"{folder} is not the proto-role data. It needs UDS's protoroles.zip, and whole "
            "en-ud-*.conllu files from release 1.2 of the English Web Treebank."
        ) from None


def _annotations(match: re.Match[str], words: list[str], values: Any) -> Iterator[Annotation]:
    for name in PROPERTIES:
        value = values.get(name, {}).get("value", 0)
        if len(words) <= LONGEST_SENTENCE and abs(value) >= LEAST_VALUE:
            yield {
                "key": "-".join([name, *match.groups()]),
                "property": name,
                "sentence": " ".join(words),
                "predicate": words[int(match[3]) - 1],
                "argument": words[int(match[4]) - 1],
                "answer": "Yes" if value > 0 else "No",
            }


def _from_sample() -> Iterator[Annotation]:
    sample = tomllib.loads(Path(__file__).with_name("protoroles_sample.toml").read_text())
    for name in PROPERTIES:
        for answer, sentences in sample[name].items():
            for number, marked in enumerate(sentences, 1):
                yield {
                    "key": f"{name}-sample-{answer.lower()}-{number}",
                    "property": name,
                    "sentence": re.sub(r"[\[\]<>]", "", marked),
                    "predicate": re.findall(r"<(.+?)>", marked)[0],
                    "argument": re.findall(r"\[(.+?)\]", marked)[0],
                    "answer": answer,
                }
