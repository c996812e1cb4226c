"""Events from FAVA (Kann, Warstadt, Williams and Bowman, 2018) or from the bundled lexicon."""

import re
import tomllib
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from probedeck.errors import InputError
from probedeck.prompts.corpora.constituency.grammar import PREPOSITIONS, Event
from probedeck.prompts.files.text import read_text, read_zipped
from probedeck.prompts.selection import shuffled

PARTS = ("train", "dev", "test")
Corpus = dict[str, list[Event]]
LEXICON_CAVEAT = "Sentences from the bundled model-written lexicon, not FAVA (see --data)."
_EVENTS_PER_VERB = 5
_IRREGULAR: dict[str, str] = dict(
    re.findall(
        r"(\w+):(\w+)",
        "bade:bid brought:bring built:build drew:draw fed:feed flew:fly flung:fling gave:give "
        "hung:hang laid:lay left:leave lent:lend paid:pay sang:sing sent:send shot:shoot "
        "slid:slide slung:sling sold:sell spun:spin strung:string stuck:stick swept:sweep "
        "taught:teach threw:throw told:tell took:take wound:wind wrote:write",
    )
)
_SILENT_E = re.compile(
    r"(?:[^aeiou][aiou][bdfklmnprstz]|[cvu]|[aeiou]z|[^aeioulrw]l|[^s]s|[^n]g|[ae]ng|[^aeiou]ed|\bow)$"
)
_ROW = re.compile(
    # pandas and spreadsheets write 1 as 1.0 or 1.00E+00, and R fills the empty column with NA.
    r"\W*+\w++\W++([01])(?:\.0++)?(?:[Ee]\+00)?\W++(?:(?:NA|NaN|nan)\W++)?([^\W\d][^\t,;\"]*)"
)


def lemma_of(past: str) -> str:
    """By the spelling rules of English, which a verbs.tsv beside the data overrides."""
    if past in _IRREGULAR or not past.endswith("ed"):
        return _IRREGULAR.get(past, past)
    stem = past[:-2]
    if stem.endswith("i"):
        return stem[:-1] + "y"
    if re.search(r"([^aeioulsfz])\1$", stem):
        return stem[:-1]
    return stem + "e" if _SILENT_E.search(stem) else stem


def read_corpus(path: Path | None) -> Corpus:
    if path is None:
        return _from_lexicon()
    if not path.exists():
        raise InputError(f"{path} does not exist. Point --data at FAVA's zip or folder.")
    table = _find(path, ("verbs.tsv",))
    if not table and path.is_file() and (beside := path.with_name("verbs.tsv")).is_file():
        table = str(beside), read_text(beside)
    lemmas = _lemmas(*table) if table else {}
    return {
        part: [
            event
            for family in ("dative", "spray_load")
            for event in _events(*_fava_file(path, family, part), lemmas)
        ]
        for part in PARTS
    }


def _find(path: Path, endings: tuple[str, ...]) -> tuple[str, str] | None:
    if not path.is_dir():
        if path.suffix == ".tsv":
            raise InputError(f"{path} is one file of several. Point --data at FAVA's folder.")
        return read_zipped(path, endings)
    for ending, depth in product(endings, ("", "*/", "*/*/")):
        for found in sorted(path.glob(depth + ending)):
            return str(found), read_text(found)
    return None


def _fava_file(path: Path, family: str, part: str) -> tuple[str, str]:
    endings = (f"{family}_{part}.tsv", f"{family}/{part}.tsv")
    if found := _find(path, endings):
        return found
    raise InputError(f"{path} has no {' or '.join(endings)}. Point --data at FAVA's zip or folder.")


def _lemmas(name: str, text: str) -> dict[str, str]:
    lemmas, columns = {}, ["past", "lemma"]
    for number, line in enumerate(text.lower().splitlines(), 1):
        words = re.findall(r"\w+(?:-\w+)*", line)
        # Words beyond the two are remarks, but only under a header that has a column for them.
        row = dict(zip(columns, words, strict=False))
        if {"past", "lemma"} <= set(words):
            columns = words
        elif {"past", "lemma"} <= set(row) and (len(words) == 2 or len(columns) > 2):
            lemmas[row["past"]] = row["lemma"]
        elif words:
            raise InputError(
                f"{name}, line {number}: expected a past tense and its lemma. Fix or remove it."
            )
    return lemmas


def _events(name: str, text: str, lemmas: dict[str, str]) -> Iterator[Event]:
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        line = line.rstrip(' \t\xa0.",;|\x1a')
        if match := _ROW.fullmatch(line):
            rows.append((number, match[1] == "1", match[2].lower().split()))
        elif line:
            raise InputError(
                f"{name}, line {number}: expected family, 0 or 1, and a sentence, as in FAVA, "
                f"not {line!r:.60}. Fix or remove that row."
            )
    if not rows or len(rows) % 2:
        raise InputError(f"{name} has {len(rows):,} rows, and FAVA's come in pairs. Copy it again.")
    for (number, good, first), (_, also_good, second) in zip(rows[::2], rows[1::2], strict=True):
        if good and also_good:
            found = list(_alignments(first, second, lemmas))
            if len(found) != 1:
                raise InputError(
                    f"{name}, line {number}: the next row is not this one's alternation. Keep "
                    "FAVA's order of rows, and the same words in both rows of a pair."
                )
            yield found[0]


def _alignments(first: list[str], second: list[str], lemmas: dict[str, str]) -> Iterator[Event]:
    for start in range(2, len(first)):
        for middle in range(start + 1, len(first) - 1):
            theme, preposition, goal = first[start:middle], first[middle], first[middle + 1 :]
            link = [] if preposition == "to" else ["with"]
            if preposition in PREPOSITIONS and second == first[:start] + goal + link + theme:
                verb = first[start - 1]
                subject = " ".join(first[: start - 1])
                lemma = lemmas.get(verb) or lemma_of(verb)
                yield Event(subject, verb, lemma, " ".join(theme), preposition, " ".join(goal))


def _from_lexicon() -> Corpus:
    lexicon = tomllib.loads((Path(__file__).parent / "lexicon.toml").read_text())
    corpus: Corpus = {part: [] for part in PARTS}
    for group, part in product(lexicon["groups"], PARTS):
        for verb in group[part]:
            subjects, themes, goals = (
                [word for _, word in shuffled([(verb, word) for word in words], 0)]
                for words in (lexicon["subjects"], group["themes"], group["goals"])
            )
            corpus[part] += [
                Event(subjects[i], verb, lemma_of(verb), themes[i], group["preposition"], goals[i])
                for i in range(_EVENTS_PER_VERB)
            ]
    return corpus
