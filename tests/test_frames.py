"""Data frames and tidy tables hold what cells mean, and the Python API checks its arguments."""

import io

import numpy
import pandas
import pytest

import probedeck
from probedeck.errors import InputError, suggest
from support import john, write_rows

STUDY = """
kind = "number"
gold = "{{ truth }}"
group_by = ["size"]
[data]
key = "code"
factors = ["size"]
[templates]
t = "How many in {{ code }}?"
[measures]
twice = "2 * answer"
"""
GUESSES = """code,size,truth,high,price,section,sure,seen,said
007,few,95,"1,000",$3,1.1,TRUE,yes,95
12,many,"1,000",NA,$4.5,1.10,FALSE,no,"It is 1,000."
13,many,206,20,$5,2,TRUE,no,No idea.
"""


@pytest.fixture
def guessed(store, tmp_path):
    (study := tmp_path / "s.toml").write_text(STUDY)
    (data := tmp_path / "d.csv").write_text(GUESSES)
    return probedeck.import_file(data, study=study, output_column="said", store=store.path)[0]


@pytest.mark.parametrize("level", [None, "item"])
def test_numbers_are_numbers_and_names_stay_text(guessed, level):
    frame = guessed.frame(level).sort_values("code")
    assert (frame.answer.max(), frame.twice.max(), frame.high.sum()) == (1000, 2000, 1020)
    assert list(frame.gold) == list(frame.truth) == [95, 1000, 206]
    assert (list(frame.price), list(frame.sure)) == ([3, 4.5, 5], [True, False, True])
    assert list(frame.code) == ["007", "12", "13"] and list(frame.seen) == ["yes", "no", "no"]
    assert list(frame.section) == ["1.1", "1.10", "2"] and frame.output.iloc[0] == "95"


def test_a_tidy_file_has_numbers_and_an_export_has_what_was_typed(guessed, cli):
    tidy = cli("export", guessed.id, "--level", "item", "--format", "csv").stdout
    assert pandas.read_csv(io.StringIO(tidy)).high.max() == 1000
    assert {row["notes"]["high"] for row in cli.lines("export", "last")} == {"1,000", "NA", "20"}


def test_the_points_of_a_scale_are_numbers(store, tmp_path):
    rows = [john(said, id=said, options=["9", "10"], gold="9") for said in ("9", "10")]
    (run,) = probedeck.import_file(write_rows(tmp_path / "r.jsonl", rows), store=store.path)
    options = run.frame("option")
    assert run.frame().answer.max() == options.option.max() == 10


def test_a_saved_report_is_the_commands_and_the_rows_stay_pooled(guessed, cli, tmp_path):
    assert [row["factors"] for row in guessed.report(output=tmp_path / "python.md")] == [{}]
    cli("report", guessed.id, "--output", tmp_path / "command.md")
    saved = (tmp_path / "python.md").read_text()
    assert saved == (tmp_path / "command.md").read_text() and "| many " in saved


def test_a_wrong_argument_is_named_with_its_remedy(guessed):
    table, run = pandas.DataFrame({"a": [1]}), probedeck.run
    for message, call in {
        "Give study as .* not a dict. A study is a TOML file": lambda: run({}, "m"),
        "Give data as .* to_csv": lambda: run("control", "m", data=table),
        "names columns": lambda: probedeck.new_study("p", "d", prompt=[{"user": "x"}]),
        "Did you mean 'number'": lambda: probedeck.new_study("p", "d", kind="numbr"),
        r"use probedeck.experiment\(": lambda: run("control", ["m", "n"]),
        "name is for an experiment": lambda: run("control", "m", name="x"),
        "sample as a whole number, not 0.5": lambda: run("control", "m", sample=0.5),
        "Did you mean .*'temperature'": lambda: run("control", "m", temp=0),
        "missing .* 'model'": lambda: run("control"),
        "'group_by'. Choose from: by, ": lambda: guessed.report(group_by="size"),
        "Give rename as a dictionary": lambda: guessed.report(output="t.md", rename=["a"]),
    }.items():
        with pytest.raises(InputError, match=message):
            call()
    assert suggest("temp", ["temperature", "mode"]) == "Did you mean 'temperature'?"
    assert len(guessed.report(pandas.Index(["size"]), chance=numpy.False_)) == 2
    assert probedeck.Experiment(guessed).runs == [guessed]
