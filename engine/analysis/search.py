"""Finding records by column, formula, rule, verdict, kind of error and text."""

import re
from collections.abc import Callable, Iterable

from probedeck.engine.analysis.freetext import error_kinds, possible_kinds
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError, suggest
from probedeck.prompts.selection import Where, parse_where

VERDICTS = ("correct", "wrong", "unanswered", "error", "doubtful", "corrected", "measured")
_QUOTED = re.compile(r"""(?<!\w)'([^']*)'|"([^"]*)\"""")
_TERM = re.compile(rf"(?:{_QUOTED.pattern}|\S)+")
_SURELY_A_FORMULA = re.compile(r"\w\(|[=<>!]=| [<>] ")


def _verdicts(row: Row) -> set[str]:
    marks = {"doubtful": row.reading["doubtful"], "corrected": row.overridden}
    return {row.verdict, *(name for name, present in marks.items() if present)}


_OURS: dict[str, Callable[[Row], Iterable[str]]] = {
    "verdict": _verdicts,
    "rule": lambda row: [row.reading["rule"]],
    "error": error_kinds,
}
"""What is known of a record beside its columns. It may have several of each."""


def _unquoted(text: str) -> str:
    return _QUOTED.sub(lambda found: found[1] or found[2] or "", text)


def split_query(query: str) -> tuple[Where, str]:
    """The NAME=LEVELS filters, and the rest."""
    terms, depth = list[str](), 0
    for found in _TERM.finditer(query):
        terms.append(f"{terms.pop()} {found[0]}" if depth > 0 else found[0])
        bare = _QUOTED.sub("_", terms[-1])
        depth = sum(map(bare.count, "([")) - sum(map(bare.count, ")]"))
    where, rest = Where(), []
    for term in terms:
        name, values = parse_where([f"{term} "]).popitem() if term[0] != "=" else (term, [])
        if name == term:
            rest.append(term)
        else:
            name = _unquoted(name) if _QUOTED.fullmatch(name) else name
            where.setdefault(name, []).append(_unquoted(values[0].strip()))
    return where, " ".join(rest)


def _is_formula(text: str, measures: Measures) -> bool:
    """One word is text to look for, even if a column has that name."""
    bare = _QUOTED.sub("_", text)
    if _SURELY_A_FORMULA.search(bare):
        return True
    try:
        return bool(re.search(r"[ <>]", bare)) and measures.column(text).formula.is_test
    except InputError:
        return False


def search(query: str, results: Results) -> list[Row]:
    """`verb=told,asked verdict=wrong rule=cut-off error=copied some words`: all must hold. A
    formula may stand in place of the words.

    Where a column is called `rule`, say, ours is `.rule`."""
    (where, rest), rows, measures = split_query(query), results.rows, Measures(results)
    if _is_formula(rest, measures):
        where[rest], rest = ["true"], ""
    columns = rows[0].columns if rows else {}
    ours = {n: where.pop(n) for n in [*where] if n.removeprefix(".") in _OURS and n not in columns}
    if where:
        table = Observations.of(results)
        for text in where:
            table = table.suited_to(table.measures.column(text))
        rows = table.where(where).records
    for name, texts in ours.items():
        name, wanted = name.removeprefix("."), set(",".join(texts).split(","))
        known = {"verdict": VERDICTS, "error": possible_kinds(results.rows)}.get(name, wanted)
        for value in wanted.difference(known):
            raise InputError(f"Unknown {name} {value!r}. {suggest(value, known)}")
        rows = [row for row in rows if not wanted.isdisjoint(_OURS[name](row))]
    for word in (_unquoted(found[0]).casefold() for found in _TERM.finditer(rest)):
        rows = [row for row in rows if word in _text(row)]
    return list(rows)


def _text(row: Row) -> str:
    return f"{row.doc['id']} {row.doc['prompt']} {row.doc.get('output', '')}".casefold()
