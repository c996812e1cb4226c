"""Tables in every format and encoding that is read."""

import bz2
import gzip
import json
import lzma
import math
import statistics
import subprocess
import sys
from datetime import datetime
from decimal import Decimal

import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest

import probedeck
from probedeck.console.cli import main
from probedeck.engine.analysis.report import chance_level
from probedeck.engine.runs.results import Row
from probedeck.errors import InputError
from probedeck.prompts.formulas.records import RecordScope
from probedeck.prompts.golds import is_accepted
from probedeck.prompts.study.studyfile import load_study
from probedeck.prompts.tables.reading import read_table
from probedeck.prompts.tables.training_files import read_examples
from probedeck.prompts.values.cells import parse_options
from support import ROOT
from test_cells import prompts, study_file

FRAME = pandas.DataFrame({"noun": ["dog", 'a "big" cat'], "legs": [4, 3]})
CSV = FRAME.to_csv(index=False).encode()


@pytest.mark.parametrize(
    "data",
    [
        bz2.compress(CSV),
        lzma.compress(CSV),
        FRAME.to_parquet(),
        *(FRAME.to_json(orient=way) for way in ("columns", "index", "split", "records", "table")),
        json.dumps(FRAME.to_dict("list")),
        json.dumps({"date": "May", "results": FRAME.to_dict("records")}),
        '"noun" "legs"\n"1" "dog" 4\n"2" "a \\"big\\" cat" 3\n',
        'noun\tlegs\n1\tdog\t4\n2\ta "big" cat\t3\n',
    ],
    ids=range(12),
)
def test_what_pandas_and_r_write(tmp_path, data):
    found = prompts(tmp_path, data, "{{ noun }}: {{ legs }}", name="table.dat")
    assert found == ['a "big" cat: 3', "dog: 4"]


@pytest.mark.parametrize(
    "text", ["['Ann' 'Bob']", "['Ann'\n 'Bob']", 'c("Ann", "Bob")', "('Ann', 'Bob')", "Ann | Bob"]
)
def test_options_as_numpy_r_and_python_print_them(text):
    assert parse_options(text) == ["Ann", "Bob"]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "old" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_every_sheet_of_the_table_is_read_and_the_others_are_named(tmp_path):
    lists = {
        "about": [["Notes on these lists"], ["By Ann", "in May", "with Bob"]],
        "A": [["item", "noun"], [1, "dog"], [2, "cat"]],
        "B": [["List B"], [], ["Noun", "Item", "remark"], ["cow", 1, "new"]],
        "key": [["item", "remark"], [1, "easy"]],
        "old": [["item", "noun"], [9, "dodo"]],
    }
    data = workbook(tmp_path / "book", **lists).read_bytes()
    for section in ('key = "item"', 'key = "row"', 'factors = ["sheet"]'):
        path = study_file(tmp_path, data, "{{ sheet }} {{ noun }}", section=section)
        study = load_study(path)
        assert sorted(item.prompt for item in study.items()) == ["A cat", "A dog", "B cow"]
        assert "'about', 'key', 'old'" in study.data.caveat
    assert len(read_table(tmp_path / "book").rows) == 3


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([["item", "noun"], [1, "cow", "stray"]], "sheet 'B', line 2: 3 cells"),
        ([["item", "noun"], [1, "cow"], [1, "ox"]], "sheet 'B', line 3: an earlier row"),
        ([[3, "cow"], [4, "ox"]], "sheet 'B', line 1, looks like data"),
    ],
)
def test_a_fault_in_one_list_names_its_sheet(tmp_path, second, message):
    first = [["item", "noun"], [1, "dog"], [2, "cat"], [3, "hen"]]
    data = workbook(tmp_path / "book", A=first, B=second).read_bytes()
    with pytest.raises(InputError, match=message):
        prompts(tmp_path, data, "{{ noun }}", section='key = "item"')


@pytest.mark.parametrize("form", ["0", "0%", '"$"#,##0.0'])
def test_a_regression_uses_the_stored_numbers(tmp_path, form):
    points = [(0.1, 0.3), (0.44, 0.8), (0.6, 1.3), (1.234, 2.4), (1.6, 3.3)]
    book = openpyxl.load_workbook(path := workbook(tmp_path / "a.xlsx", A=[("x", "y"), *points]))
    for cell in book.active["A"]:
        cell.number_format = form
    book.save(path)
    slope = statistics.linear_regression(*zip(*points, strict=True)).slope
    assert probedeck.regress(path, "y ~ x")[1]["estimate"] == pytest.approx(slope)


def from_sheet(tmp_path, rows, change=lambda sheet: None):
    book, warnings = openpyxl.Workbook(), []
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(tmp_path / "book")
    table = read_table(tmp_path / "book", ["a"], warn=warnings.append)
    return [row.values["a"] for row in table.rows], " ".join(warnings)


@pytest.mark.parametrize(
    ("value", "form", "read", "warned"),
    [
        (4.567, "0.0", "4.567", False),
        (0.1 + 0.2, "General", "0.3", False),
        (datetime(2020, 1, 2), "d/m/yy", "2020-01-02", True),
        (datetime(2020, 1, 2), "yyyy-mm-dd", "2020-01-02", False),
        ("007", "@", "007", False),
        ("#N/A", "General", "#N/A", False),
        ("one_x000D_\ntwo", "General", "one\r\ntwo", False),
        (0.05, "0.0 %", "0.05", True),
        (7, "000", "007", False),
        (7.5, "00", "7.5", False),
        (-5, "#,##0;[Red]-#,##0", "-5", False),
        (1234.5, "#,##0.00 [$€-407]", "1234.5", True),
    ],
)
def test_a_cell_gives_its_stored_value(tmp_path, value, form, read, warned):
    cells, warning = from_sheet(
        tmp_path, [["a"], [value]], lambda sheet: setattr(sheet["A2"], "number_format", form)
    )
    assert (cells, f"A2 is {read}" in warning) == ([read], warned)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sheet: sheet.cell(3, 2, "=1+1"), "uncomputed formulas, as in B3"),
        (lambda sheet: sheet.merge_cells("B2:AC2"), ""),
        (lambda sheet: setattr(sheet.row_dimensions[3], "hidden", True), "hidden rows"),
    ],
)
def test_what_a_sheet_hides_is_told(tmp_path, change, message):
    cells, warning = from_sheet(tmp_path, [["a", "b"], [1, "x"], [2, "y"]], change)
    assert cells == ["1", "2"] and message in warning and bool(message) == bool(warning)


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    rows = [["a", "b"], ["long", 1], [None, 2], ["short", 3], [None, 4]]
    found = from_sheet(tmp_path, rows, lambda sheet: sheet.merge_cells("A2:A3"))
    assert found == (["long", "long", "short", ""], "")


def test_a_heading_of_two_lines_is_no_row(tmp_path):
    assert from_sheet(tmp_path, [["a", "rating\n(1-7)"], ["dog", 5]]) == (["dog"], "")
    (tmp_path / "stray").write_text('a,"b\n1,x\n2,y\n')
    assert [row.values["a"] for row in read_table(tmp_path / "stray", ["a"]).rows] == ["1", "2"]


@pytest.mark.parametrize(
    ("column", "read"),
    [
        (pyarrow.array([0.1, None, 4.35], "float32"), [0.1, None, 4.35]),
        ([float("-inf"), float("nan"), 1 / 3], ["-inf", None, 1 / 3]),
        ([Decimal("0.00000012"), Decimal("0.00000000")], ["0.00000012", "0.00000000"]),
        (["café".encode()], ["café"]),
        (
            pandas.to_datetime(["2020-01-02 00:00", "2020-01-02 10:30"]),
            ["2020-01-02", "2020-01-02 10:30:00"],
        ),
        (pyarrow.array(["x", None]).dictionary_encode(), ["x", None]),
        ([[["x"], []], None], [[["x"], []], None]),
    ],
)
def test_the_types_of_parquet(tmp_path, column, read):
    pyarrow.parquet.write_table(pyarrow.table({"a": column}), tmp_path / "a")
    assert [row.values["a"] for row in read_table(tmp_path / "a").rows] == read


def test_an_index_that_pandas_only_describes(tmp_path):
    FRAME.set_axis(pandas.RangeIndex(1, 3, name="id")).to_parquet(tmp_path / "a")
    assert read_table(tmp_path / "a").rows[0].values == {"id": 1, "noun": "dog", "legs": 4}


def test_binary_tables_that_cannot_be_read_rightly(tmp_path):
    pyarrow.parquet.write_table(pyarrow.table([[1], [2]], ["a", "a"]), tmp_path / "two columns")
    FRAME.assign(month=pandas.Period("2020-01")).to_parquet(tmp_path / "periods")
    (tmp_path / "old Office").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(600))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"{path.name} .* {path.name}"):
            read_table(path)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Кто пришёл?", "cp1251"), ("Łukasz", "cp1250"), ("café", "mac_roman"), ("誰が来た", "cp932")],
)
def test_a_guessed_encoding_is_shown_and_can_be_stated(tmp_path, capsys, text, encoding):
    data = f"id,prompt,gold\n1,plain,no\n2,{text},yes\n".encode(encoding)
    study = load_study(path := study_file(tmp_path, data, "{{ prompt }}", 'gold = "{{ gold }}"'))
    (guessed,) = (item.prompt for item in study.items() if item.gold == "yes")
    assert f"Line 3 then says '2,{guessed},yes'" in study.data.caveat
    assert study.data.caveat.endswith("If that is wrong, save it as UTF-8 text.")
    assert guessed == text or encoding == "mac_roman"
    assert main(["items", path, "--encoding", encoding]) == 0
    printed = capsys.readouterr()
    assert text in printed.out and not printed.err
    assert text in [item["prompt"] for item in probedeck.items(path, encoding=encoding)]
    key = f'encoding = "{encoding}"'
    assert text in prompts(tmp_path, data, "{{ prompt }}", 'gold = "{{ gold }}"', key)


def test_an_import_keeps_the_warning_and_takes_the_flag(tmp_path, store):
    (path := tmp_path / "a.csv").write_bytes(
        "prompt,output,gold\nWhere?,café,x\n".encode("mac_roman")
    )
    probedeck.import_file(path, store=store.path)
    assert main(["import", str(path), "--encoding", "mac_roman", "--store", str(store.path)]) == 0
    guessed, stated = store.runs()
    assert "is not Unicode" in guessed.state().warnings[0] and not stated.state().warnings
    assert stated.table("records").after()[0]["output"] == "café"


@pytest.mark.parametrize(
    ("encoding", "message"), [("klingon", "Unknown encoding"), ("utf-8", "line 2: this is not")]
)
def test_a_wrong_encoding_is_refused(tmp_path, encoding, message):
    (tmp_path / "a").write_bytes("a\ncafé\n".encode("cp1252"))
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "a", encoding=encoding)


def test_a_big_bench_task(tmp_path):
    task = {"name": "sums", "keywords": ["arithmetic"], "task_prefix": "Add.\n"}
    task["examples"] = [
        {"input": "2+2", "target_scores": {"5": 0, "4": 1}},
        {"input": "1+1", "target_scores": {"2": 1.0, "two": 1.0, "3": 0}},
    ]
    (tmp_path / "task.json").write_text(json.dumps(task, indent=2).replace("1.0", "1.00"))
    study = load_study(str(ROOT / "examples/bigbench.toml"), tmp_path / "task.json")
    first = next(item for item in study.items() if item.gold == "4")
    assert (first.prompt, first.options) == (
        "Add.\n\nQ: 2+2\n  choice: 5\n  choice: 4\nA:",
        ["5", "4"],
    )
    second = next(item for item in study.items() if item.gold == "2").to_doc()
    assert [is_accepted(second, option, "exact") for option in second["options"]] == [1, 1, 0]
    record = Row(second | {"first_reading": {}, "scores": {"2": -2.0, "two": -2.0, "3": -1.0}})
    assert chance_level([record]) == pytest.approx(2 / 3)
    assert RecordScope(record.doc).read("log_odds", []) == pytest.approx(math.log(2) - 1)


def test_a_file_beyond_a_limit_is_refused_under_a_cap_on_memory(tmp_path):
    """Each member unpacks to 64 MiB, so the whole is over 2 GiB."""
    (tmp_path / "bomb").write_bytes(gzip.compress((b"a" * 1023 + b"\n") * 65536, 1) * 33)
    command = [sys.executable, "-m", "probedeck", "extract", tmp_path / "bomb"]
    capped = ["sh", "-c", 'ulimit -v 1000000; exec "$@"', "sh", *command]
    done = subprocess.run(capped, capture_output=True, text=True)
    assert done.returncode == 2 and "limit of 2,048 MiB" in done.stderr


def test_a_file_of_one_conversation(tmp_path):
    turns = [{"role": role, "content": role[0]} for role in ("system", "user", "assistant")]
    (tmp_path / "chat").write_text(json.dumps({"messages": turns}))
    (example,) = read_examples(tmp_path / "chat")
    assert [example[name] for name in ("system", "input", "target")] == ["s", "u", "a"]
