"""An export that pandas or R has saved again imports with the same report."""

import csv

import pandas
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import probedeck
from probedeck.engine.analysis import export
from probedeck.engine.runs import review
from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.runs.results import Results
from probedeck.store.store import Store
from support import john, write_rows


def as_r(frame, path, **dialect):
    """As write.csv and write.table do it: row names, quoted texts, bare NA, TRUE and FALSE."""

    def cell(value):
        if isinstance(value, str):
            return '"' + value.replace('"', dialect.get("quote", '""')) + '"'
        return "NA" if pandas.isna(value) else str(value).upper().removesuffix(".0")

    rows = [[*dialect.get("corner", [""]), *frame.columns]]
    rows += [[str(n), *row] for n, row in enumerate(frame.astype(object).values.tolist(), 1)]
    path.write_text("".join(dialect.get("gap", ",").join(map(cell, row)) + "\n" for row in rows))


SAVINGS = {
    "a.csv": lambda frame, path: frame.to_csv(path),
    "b.csv.xz": lambda frame, path: frame.to_csv(path, index=False, quoting=csv.QUOTE_NONNUMERIC),
    "a.tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "a.json": lambda frame, path: frame.to_json(path),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.xlsx": lambda frame, path: frame.to_excel(path),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "r.csv": as_r,
    "r.txt": lambda frame, path: as_r(frame, path, gap=" ", corner=[], quote='\\"'),
}
OPTIONS = [["3", "4"], ["True", "False"], ["None", "Some"], ["0.50", "007"], ["-1", "Zoë"], []]
LEVELS = [[1, 2], [True, False], ["a b", None], [1, None], ["007", "08"], ["NA", "EU"], [0.5, 2]]
PLACES = st.sampled_from([0, 1])


@pytest.mark.parametrize("name", SAVINGS)
@settings(max_examples=12, phases=[Phase.generate])
@given(
    options=st.sampled_from(OPTIONS),
    levels=st.sampled_from(LEVELS),
    picks=st.lists(st.tuples(PLACES, st.integers(0, 3), PLACES), min_size=1, max_size=4),
    scored=st.booleans(),
    corrected=st.booleans(),
)
def test_the_round_trip(tmp_path_factory, name, options, levels, picks, scored, corrected):
    folder = tmp_path_factory.mktemp("trip")
    store, answers = Store(folder / "store"), options or ["4", "12"]
    rows = [
        john([*answers, "", None][said], id=f"i{n}", options=options, gold=answers[gold])
        | {"factors": {"f": levels[level]}, "model": "m", "prompt": f"Question {n}"}
        for n, (gold, said, level) in enumerate(picks)
    ]
    if scored and options:
        rows[0] |= {"output": None, "scores": dict(zip(options, [-1.5, -0.5], strict=True))}
    results = Results(import_file(store, write_rows(folder / "in.jsonl", rows))[0])
    if corrected and "error" not in results.rows[-1].doc:
        review.override(results, [(results.rows[-1], answers[1])], "seen")
    (folder / "out.csv").write_text("".join(export.record_lines([(results, results.rows)], "csv")))
    SAVINGS[name](pandas.read_csv(folder / "out.csv"), folder / name)
    (again,) = probedeck.import_file(folder / name, store=store.path)
    by = ["f"] if results.levels() else []
    before = probedeck.open_run(results.folder.id, store.path)
    assert Results(store.find(again.id)).levels() == results.levels()
    assert counts(again.report(by)) == counts(before.report(by))


def counts(report):
    """Without the text metrics: pandas turns an output of 4 into 4.0, which nothing can undo."""
    return [{name: value for name, value in row.items() if name != "metrics"} for row in report]


def test_rows_with_and_without_options(store, tmp_path):
    rows = [john(id=1), john("Paris", id=2, options=None, gold="Paris")]
    (run,) = probedeck.import_file(write_rows(tmp_path / "a", rows), store=store.path)
    assert run.report()[0]["correct"] == 2
    assert "no options in 1 row," in store.find(run.id).state().warnings[0]
