"""Finding records by factor, rule, verdict, kind of error and text."""

import shlex
from collections.abc import Callable

from probedeck.engine.analysis.freetext import error_kinds, possible_kinds
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError, suggest
from probedeck.prompts.selection import Where, matches, resolve_where

VERDICTS = ("correct", "wrong", "unanswered", "error", "doubtful", "overridden", "measured")
Test = Callable[[Row], bool]


def _verdicts(row: Row) -> set[str]:
    marks = {"doubtful": row.reading["doubtful"], "overridden": row.overridden}
    return {row.verdict, *(name for name, present in marks.items() if present)}


def parse_search(query: str, results: Results) -> Test:
    """`verb=told,asked verdict=wrong rule=cut-off error=copied some words`: all must hold.

    Where a factor is called `rule`, say, ours is `.rule`."""
    try:
        terms = shlex.split(query)
    except ValueError:
        terms = query.split()  # An apostrophe is more likely text than a quote.
    special: dict[str, set[str]] = {}
    where: Where = {}
    words, factors = [], results.rows[0].factors if results.rows else {}
    for term in terms:
        name, equals, value = term.partition("=")
        if not equals or not name:
            words.append(term.casefold())
        elif name.removeprefix(".") in ("verdict", "rule", "error") and name not in factors:
            special[name.removeprefix(".")] = set(value.split(","))
        else:
            where.setdefault(name, []).append(value)
    for name, known in (("verdict", VERDICTS), ("error", possible_kinds(results.rows))):
        for value in special.get(name, set()).difference(known):
            raise InputError(f"Unknown {name} {value!r}. {suggest(value, known)}")
    where = resolve_where(where, results.levels()) if where else {}

    def test(row: Row) -> bool:
        doc = row.doc
        text = f"{doc['id']} {doc['prompt']} {doc.get('output', '')}".casefold() if words else ""
        return (
            matches(row.factors, where)
            and all(word in text for word in words)
            and ("rule" not in special or row.reading["rule"] in special["rule"])
            and ("verdict" not in special or not special["verdict"].isdisjoint(_verdicts(row)))
            and ("error" not in special or not special["error"].isdisjoint(error_kinds(row)))
        )

    return test
