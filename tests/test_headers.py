"""No row of a table is lost, and a message points to the right one."""

import csv
import json
import random

import pytest

import probedeck
from probedeck.console.cli import main
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.surprisal import plan_texts
from probedeck.errors import InputError
from probedeck.prompts.study.studyfile import load_study
from probedeck.prompts.tables.delimited import NoHeader
from probedeck.prompts.tables.reading import read_table
from support import john, shared, write_rows
from test_cells import prompts, study_file
from test_formats import workbook

JUDGED = 'ab01\t1\t\tThe dog barked.\nab01\t0\t*\t"Barked dog the.\ncd02\t1\t\tIt rained, again.\n'
HEADLESS = {
    JUDGED: 4,
    "Which is a fish?,trout,cat,A\nWhich one purrs?,trout,cat,B\n": 4,
    "dog;2,5\ncat;3\nhen;4,25\n": 2,
    "The dog barked loudly.\nIt rained, again.\n": 1,
    "dog\ncat\nhen\n": 1,
    "x1,the dog ran off\nx2,a cat sat down\n": 2,
    "dog,perro\ncat,gato\n": 2,
    "Ann,1901,1980\nBob,1950,2011\n": 3,
    "dog,1,-\ncat,2,5\nhen,3,4\n": 3,
    "dog,correct\ncat,wrong\nhen,correct\n": 2,
    "dog,perro\ncat,gato\ngold,oro\nhen,gallina\n": 2,
}


@pytest.mark.parametrize(("data", "width"), HEADLESS.items(), ids=range(len(HEADLESS)))
def test_a_table_without_a_header_is_refused_until_it_is_named(tmp_path, data, width):
    (path := tmp_path / "table").write_text(data)
    with pytest.raises(NoHeader, match=rf"line 1, looks like data.* has {width} column.*--columns"):
        read_table(path, ["gold", "correct"])
    table = read_table(path, columns=list("ABCD"[:width]))
    assert [row.line for row in table.rows] == list(range(1, data.count("\n") + 1))
    assert table.columns == list("abcd"[:width])


@pytest.mark.parametrize("header", ["", "Source\tLabel\tMark\tSentence\n", "0\t1\t2\t3\n"])
def test_a_study_names_the_columns(tmp_path, header):
    section = 'columns = ["source", "label", "mark", "sentence"]\nkey = "row"'
    found = prompts(tmp_path, header + JUDGED, "{{ label }} {{ sentence }}", section=section)
    assert found == ['0 "Barked dog the.', "1 It rained, again.", "1 The dog barked."]


@pytest.mark.parametrize("delimiter", "\t;,")
def test_marks_inside_headings_and_cells_divide_nothing(tmp_path, delimiter):
    chance, path = random.Random(1), tmp_path / "table"
    kinds = [["Hi, Bob", 'He said "no", twice.'], ["98,9", "3,6"], ["a|b", "x|y|z"], ["dog", "cat"]]
    for _ in range(60):
        names = ["sentence", *chance.sample(["rt (ms, mean)", "last, first", "a|b"], 2)]
        columns = [chance.choices(cells, k=5) for cells in chance.choices(kinds, k=3)]
        with path.open("w", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([names, *zip(*columns, strict=True)])
        table = read_table(path, ["sentence"])
        assert list(map(table.cells, table.columns)) == columns


@pytest.mark.parametrize(
    "text",
    [
        "sentence;rt (ms, mean)\nHi, Bob;4;\nIt rained.;2;\n",
        '"sentence"\t"rt (ms, mean)"\n"1"\t"Hi, Bob"\t4\n"2"\t"It rained."\t2\n',
    ],
)
def test_nor_do_they_where_rows_are_a_cell_longer_than_the_header(tmp_path, text):
    (path := tmp_path / "table").write_text(text)
    assert read_table(path, ["sentence"]).cells("sentence") == ["Hi, Bob", "It rained."]


def test_a_separator_may_end_each_row(tmp_path):
    found = prompts(tmp_path, "dog,4,\nhen,2,\n", "{{ b }}", section='columns = ["a", "b"]')
    assert found == ["2", "4"]


def test_too_few_names_are_refused(tmp_path):
    with pytest.raises(InputError, match="has 4 columns, and 3 are named"):
        prompts(tmp_path, JUDGED, "{{ a }}", section='columns = ["a", "b", "c"]')


def test_a_workbook_without_a_header(tmp_path):
    path = workbook(tmp_path / "book", A=[["dog", 4], ["hen", 2]], B=[["ant", 6], ["cat", 4]])
    with pytest.raises(NoHeader):
        read_table(path)
    assert read_table(path, columns=["noun", "legs"]).cells("legs") == ["4", "2", "6", "4"]


def test_regress_takes_the_names(tmp_path, capsys):
    (path := tmp_path / "points.csv").write_text("0,1\n1,2\n2,6\n")
    words = ["regress", str(path), "--formula", "y ~ x", "--json", "--store", str(tmp_path / "s")]
    assert main(words) == 2 and "--columns" in capsys.readouterr().err
    assert main([*words, "--columns", "x,y"]) == 0
    assert json.loads(capsys.readouterr().out)[1]["estimate"] == pytest.approx(2.5)
    assert probedeck.regress(path, "y ~ x", columns=["x", "y"])[1]["n"] == 3


def test_surprisal_and_correlate_take_the_names(tmp_path, store, capsys):
    (path := tmp_path / "judged.tsv").write_text(JUDGED)
    plan = plan_texts(path, "text", Settings("m"), columns=["source", "label", "mark", "text"])
    assert [item.notes["label"] for item in plan.items] == [1, 0, 1]
    rows = [john(output, id=n, n=n) for n, output in enumerate(["John", "Mary", "John"])]
    probedeck.import_file(write_rows(tmp_path / "outputs.jsonl", rows), store=store.path)
    path.write_text("0,7\n1,2\n2,7\n")
    words = ["correlate", "last", "--with", f"{path}:rating", "--columns", "n,rating", "--json"]
    assert main([*words, "--store", str(store.path)]) == 0
    assert json.loads(capsys.readouterr().out)[0]["r"] == pytest.approx(1)


def test_the_published_arc_questions_are_all_read():
    path = shared("papers/option-order/arc_test.csv")
    with pytest.raises(NoHeader):
        read_table(path)
    assert len(read_table(path, columns=["question", *"abcd", "answer"]).rows) == 200


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (",,stimulus,judgement", ["stimulus", "judgement"]),
        (",,,rating", ["rating"]),
        ("item,1,2,3", ["item", "1", "2", "3"]),
        ("id,list,Which sentence did you read?,How natural is it to you?", None),
    ],
)
def test_an_odd_header_is_still_the_header(tmp_path, header, names):
    (path := tmp_path / "table").write_text(f"{header}\n0,1,It rained all day.,5\n1,1,It all.,2\n")
    table = read_table(path)
    assert [row.line for row in table.rows] == [2, 3] and names in (table.columns, None)


@pytest.mark.parametrize(
    "data",
    [
        "country,2019,2020\nFrance,1.5,2\nPeru,3,4\n",
        "noun,1,2,3\ndog,4,2,3\ncat,1,2,5\n",
        "Name,Do you like cats?,How often do you read?\nAnn,Agree,Often\nBob,Unsure,Never\n",
        "Timestamp,Why do you say so?\n2020-01-02 10:30,It is short.\n2020-01-03 9:15,It is not.\n",
        ",0,1\n0,dog,3\n1,cat,4\n",
        "No,n\n1,4\n2,7\n",
        "Word\ndog\ncat\n",
    ],
    ids=range(7),
)
def test_years_raters_and_questions_are_headings(tmp_path, data):
    (path := tmp_path / "table").write_text(data)
    assert [row.line for row in read_table(path).rows] == [2, 3]


def test_a_header_that_looks_like_data_is_settled_by_its_own_names(tmp_path):
    (path := tmp_path / "table").write_text("word,0.5,1.0\ndog,1,2\ncat,3,4\n")
    with pytest.raises(NoHeader, match="If that row is the header"):
        read_table(path)
    assert read_table(path, columns=["word", "0.5", "1.0"]).cells("word") == ["dog", "cat"]


@pytest.mark.parametrize(
    ("last", "is_total"),
    [
        ("Total;1;7;", True),
        (";;7;4,5", True),
        ("Mean:;;2,33;", True),
        ("total;1;5;9", False),
        ("mean;1;6;2", False),
        ("ox;1;7;4,5", False),
        (";1;7;3", False),
    ],
)
def test_a_row_of_totals_is_no_item(tmp_path, last, is_total):
    data = f"word;list;n;rt\ndog;1;1;0,5\ncat;1;2;1,5\nhen;1;4;2,5\n{last}\n"
    study = load_study(study_file(tmp_path, data, "{{ word }}"))
    assert study.size() == (3 if is_total else 4)
    assert ("line 5, sums up the rows" in (study.data.caveat or "")) == is_total


@pytest.mark.parametrize("name", ["d.csv", "d.jsonl"])
def test_rows_that_repeat_are_all_items(tmp_path, name):
    def study(words, section=""):
        lines = ["q", *words] if name == "d.csv" else [json.dumps({"q": word}) for word in words]
        return load_study(study_file(tmp_path, "\n".join(lines), "{{ q }}", "", section, name))

    once, twice = study(["dog", "cat"]), study(["dog", "cat", "dog"])
    ids = {item.id for item in twice.items()}
    assert len(ids) == 3 and ids > {item.id for item in once.items()}
    assert "1 of 3 rows repeat an earlier one" in twice.data.caveat
    numbered = study(["dog", "cat", "dog"], 'key = "row"')
    assert (numbered.size(), numbered.data.caveat) == (3, None)
    with pytest.raises(InputError, match=r'the same q\. .* key = "row"'):
        study(["dog", "cat", "dog"], 'key = "q"')


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"version": 1, "data": rows}])
def test_a_fault_in_a_one_line_json_file_names_the_row(tmp_path, wrap):
    rows = [{"n": "many" if n == 105 else n} for n in range(1, 111)]
    with pytest.raises(InputError, match=r"d\.json, row 105\."):
        prompts(tmp_path, json.dumps(wrap(rows)), "{{ n / 2 }}", name="d.json")
    with pytest.raises(InputError, match=r"line 1: not valid JSON .*at character \d"):
        prompts(tmp_path, json.dumps(wrap(rows))[:-9], "{{ n }}", name="d.json")
