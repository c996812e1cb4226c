"""Any formula gives a figure, or else an error that is meant for the user."""

import json
import random
import warnings
from contextlib import suppress

import probedeck
from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.report import report
from probedeck.engine.runs.finding import open_results
from probedeck.errors import InputError
from probedeck.prompts.formulas.functions import AGGREGATES, FUNCTIONS, READINGS
from support import write_rows

NUMBERS = ["correct", "conf", "size", "repeat", "logp('Ann')", "share(gold)", "0", "1", "0.5", "-2"]
OTHERS = ["answer", "gold", "output", "options", "item", "tag", "names", "voice", "missing", "true"]
OTHERS += ["''", "'Ann'", "'(a+)+$'", "'1%'", "1e308", "1e-320", "1e999", "9" * 400, "[]", "huge"]
GROUPS = ["item", "gold", "tag", "[voice, tag]", "bin(conf, 0.5)", "repeat"]
SIGNS = [*"+-*/<>", "**", "==", "!=", "<=", "and", "or", "in", "not in"]
LEVELS = ["voice='a'", "voice='b'", "repeat=0", "tag='x'", "size=-1", "model='m'"]


def formula(chance, depth):
    def part():
        return formula(chance, depth - 1)

    def call(table):
        name = chance.choice(list(table))
        sizes = getattr(table[name], "sizes", table[name])
        return name, [part() for _ in range(chance.choice(sizes[:2]))]

    if depth == 0 or chance.random() < 0.15:
        return chance.choice(NUMBERS if chance.random() < 0.8 else OTHERS)
    match chance.choices(range(6), [5, 7, 2, 0.5, 2, 1.5])[0]:
        case 0:
            return f"({part()} {chance.choice(SIGNS)} {part()})"
        case 1:
            name, parts = call(AGGREGATES)
            group = chance.choice(GROUPS) if chance.random() < 0.8 else part()
            parts += chance.choice([[], [], [f"by={group}"], [f"over={group}"]])
            parts += [f"where={part()}"] if chance.random() < 0.2 else []
        case 2:
            name, parts = call(FUNCTIONS)
        case 3:
            name, parts = call(READINGS)
        case 4:
            shapes = ["({} if {} else {})", "(not {})", "(-{})", "({} is missing)", "[{}, {}]"]
            shapes += ["{}[{}]", "any(a == {} for a in {})", "all({} for a in names)"]
            return chance.choice(shapes).format(part(), part(), part())
        case _:
            return f"{chance.choice(['correct', 'answer', 'conf'])}({chance.choice(LEVELS)})"
    parts += [chance.choice(LEVELS)] if chance.random() < 0.1 else []
    return f"{name}({', '.join(parts)})"


def records(chance, model):
    for n, voice, repeat in ((n, v, r) for n in range(8) for v in "ab" for r in range(2)):
        cells = {"voice": voice, "tag": ["x", "y", "NA", None][n % 4], "size": n - 1}
        notes = {"conf": round(chance.random(), 1), "names": ["Ann", "Al"], "huge": 1e308 - n}
        yield {"id": f"{n}{voice}", "model": model, "prompt": f"Who? {n}{voice}", "gold": "Ann"} | {
            "options": ["Ann", "Bob"],
            "scores": {"Ann": -chance.random(), "Bob": -0.5},
            "output": None,
            "error": "It failed." if chance.random() < 0.1 else None,
            "answer": None,
            "override": None,
            "factors": cells,
            "notes": notes,
            "repeat": repeat,
            "item_key": str(n),
            "sample_weight": 1 + n % 2,
        }


def test_a_random_formula_gives_a_figure_or_a_clear_error(store, tmp_path, monkeypatch):
    monkeypatch.setattr("probedeck.engine.analysis.stats.MOST_RESAMPLES", 40)
    chance, figures = random.Random(0), 0
    path = write_rows(tmp_path / "r.jsonl", [*records(chance, "m"), *records(chance, "n")])
    runs = [open_results(store, run.id) for run in probedeck.import_file(path, store=store.path)]
    for _ in range(500):
        text, other = formula(chance, chance.randint(1, 3)), formula(chance, 2)
        options = [{}, {}, {"by": [other]}, {"where": {other: ["true"]}}, {"cluster": other}]
        options = chance.choice([*options, {"contrast": ["voice"]}, {"by": ["tag"]}, None])
        print(text, options)
        with suppress(InputError), warnings.catch_warnings(action="error"):
            if options is None:
                table = compare(*runs, measure=text)
            else:
                table = report(runs[0], measure=text, **options)
            json.dumps(table.rows, allow_nan=False)
            assert table.render("latex")
            for row in (row for row in table.rows if row["ci_low"] is not None):
                assert row["ci_low"] - 1e-9 <= row["value"] <= row["ci_high"] + 1e-9
                figures += 1
    assert figures > 150
