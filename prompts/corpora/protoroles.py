"""Proto-role items from Universal Decompositional Semantics, or from a small bundled sample."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from probedeck.errors import InputError
from probedeck.prompts.files.text import plain_line_ends, read_text, read_zipped
from probedeck.prompts.selection import shuffled
from probedeck.prompts.tables.dataset import Data

PROPERTIES = ("volition", "change_of_state")
STRATA, LONGEST_SENTENCE, LEAST_VALUE = 4, 34, 1.0
SAMPLE_CAVEAT = (
    "Items from a small bundled sample, model-written and model-labelled, not UDS (see --data)."
)
Annotation = dict[str, str]
Sentence = list[tuple[str, str]]
"""Each word, with its part of speech."""
_KEY = re.compile(r"ewt-(\w+)-(\d+)-semantics-pred-(\d+)%%.*-arg-(\d+)")
_TREEBANK = "release 1.2 of the English Web Treebank"
_NEEDS = f"It needs UDS's protoroles.zip, and whole en-ud-*.conllu files from {_TREEBANK}."


def read_rows(path: Path | None) -> Data:
    annotations = {each["key"]: each for each in (_from_uds(path) if path else _from_sample())}
    rows: dict[str, dict[str, Any]] = {}
    for name in PROPERTIES:
        answers = {key: a["answer"] for key, a in annotations.items() if a["property"] == name}
        classes = [[k for k in shuffled(answers, 0) if answers[k] == a] for a in ("Yes", "No")]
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


def read_conllu(path: Path) -> list[Sentence]:
    blocks = re.split(r"\n\s*\n", plain_line_ends(read_text(path)))
    word = re.compile(r"^\d+\t([^\t\n]+)\t[^\t\n]*\t(\w*)", re.M)
    return [words for block in blocks if (words := word.findall(block))]


def _find(folder: Path, pattern: str) -> Path | None:
    """Unpacking adds a folder, and browsers and editors add to a name, as in "x (1).conllu.txt"."""
    found = [*folder.glob(pattern), *folder.glob(f"*/{pattern}")]
    return min(found, key=lambda path: (len(path.parts), len(path.name), path), default=None)


def _protoroles_file(folder: Path) -> tuple[str, str]:
    if path := _find(folder, "protoroles*.json"):
        return str(path), read_text(path)
    if (path := _find(folder, "protoroles*.zip")) and (
        found := read_zipped(path, ("protoroles.json",))
    ):
        return found
    raise InputError(f"{folder} has no protoroles.json, zipped or not. {_NEEDS}")


def _from_uds(folder: Path) -> Iterator[Annotation]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Point --data at one. {_NEEDS}")
    paths = {s: p for s in ("train", "dev", "test") if (p := _find(folder, f"en-ud-{s}*.conllu*"))}
    if not paths:
        raise InputError(f"{folder} has no en-ud-*.conllu file. {_NEEDS}")
    name, text = _protoroles_file(folder)
    try:
        edges = [
            (match, edge["protoroles"])
            for graph in orjson.loads(text)["data"].values()
            for key, edge in graph.items()
            if (match := _KEY.fullmatch(key))
        ]
        for split, path in paths.items():
            own = [(match, values) for match, values in edges if match[1] == split]
            sentences = read_conllu(path)
            if not _lines_up([match for match, _ in own], sentences):
                raise InputError(
                    f"{path} does not line up with UDS's annotations: it is cut short, edited or "
                    f"from another release. Download it again from {_TREEBANK}."
                )
            for match, values in own:
                words = [word for word, _ in sentences[int(match[2]) - 1]]
                yield from _annotations(match, words, values)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"{name} is damaged, or is not UDS's normalised proto-role data. Download "
            "protoroles.zip again."
        ) from None


def _lines_up(keys: list[re.Match[str]], sentences: list[Sentence]) -> bool:
    """UDS names words by position alone, so a sentence more or less would relabel the rest."""
    strays = 0
    for key in keys:
        number, predicate, argument = map(int, key.groups()[1:])
        words = sentences[number - 1] if 0 < number <= len(sentences) else []
        if not (0 < predicate <= len(words) and 0 < argument <= len(words)):
            return False
        strays += words[predicate - 1][1] != "VERB"
    # Every predicate of dev and test is a verb. The margin is for slips in train's tags.
    return strays <= len(keys) // 100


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
