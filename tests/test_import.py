import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tinydb import Query

import probedeck
from probedeck.engine.analysis import export
from probedeck.engine.analysis.search import search
from probedeck.engine.runs import export_format, review
from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.review_groups import group_by_shape
from probedeck.errors import InputError
from probedeck.prompts.tables.reading import read_table
from probedeck.store.store import Store
from support import JOHN, Cli, john, shared, write_rows

HEADER = ["prompt", "output", "options", "gold", "verb", "shots"]
ROWS = [
    ['Zoë said, "go".\nWho?', " Zoë\n", "Zoë|Mary", "Zoë", "said", "0"],
    ["Second; one ", "", "Zoë|Mary", "Mary", "told", "1"],
]


def table(rows=(HEADER, *ROWS), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return buffer.getvalue()


def exported(store, path):
    results = Results(import_file(store, path)[0])
    return [export_format.exported(results, row) for row in results.rows]


SAVED = {
    "semicolons": table(delimiter=";").encode(),
    "tabs": table(delimiter="\t").encode(),
    "excel-hint": ("sep=;\n" + table(delimiter=";")).encode(),
    "bom": table().encode("utf-8-sig"),
    "utf-16": table(delimiter="\t").encode("utf-16"),
    "windows": table().replace("\n", "\r\n").encode("cp1252"),
    "excel-line-ends": table(lineterminator="\r\n").encode(),
    "gzip": gzip.compress(table().encode()),
    "title": ("My results, May\n\n,,,\n" + table() + ",,,,,\n\n").encode(),
    "header-case": table([[f" {name.title()} " for name in HEADER], *ROWS]).encode(),
    "index-column": table(
        [["", *HEADER], *([str(n), *row] for n, row in enumerate(ROWS))]
    ).encode(),
    "repeated-header": table([HEADER, ROWS[0], HEADER, ROWS[1]]).encode(),
    "pandas-floats": table().replace(",0\n", ",0.0\n").replace(",1\n", ",1.0\n").encode(),
    "fenced": f"```csv\n{table()}```\n".encode(),
    "decomposed-gold": table().replace(",Zoë,said", ",zoe\u0308,said\xa0").encode(),
    "json-options": table().replace("Zoë|Mary", '"[""Zoë"", ""Mary""]"').encode(),
    "python-options": table().replace("Zoë|Mary", "\"['Zoë', 'Mary']\"").encode(),
    "json-array": json.dumps(
        [dict(zip(HEADER, [*row[:5], int(row[5])], strict=True)) for row in ROWS], indent=2
    ).encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them(store, tmp_path, way):
    (tmp_path / "rows.dat").write_bytes(SAVED[way])
    rows = exported(store, tmp_path / "rows.dat")
    assert [(r["prompt"], r["output"], r["options"], r["factors"], r["answer"]) for r in rows] == [
        (ROWS[0][0], " Zoë\n", ["Zoë", "Mary"], {"verb": "said", "shots": 0}, "Zoë"),
        (ROWS[1][0], "", ["Zoë", "Mary"], {"verb": "told", "shots": 1}, None),
    ]
    assert rows[0]["correct"]


def test_stray_quotes_false_errors_and_dotted_names(store, tmp_path):
    path = tmp_path / "gpt-3.5.tsv"
    path.write_text('prompt\tgold\terror\toutput\na\tx\tNA\t"x\nb\tx\tFalse\tx\nc\tx\t0\tx"\n')
    assert [(r["model"], r["output"]) for r in exported(store, path)] == [
        ("gpt-3.5", text) for text in ('"x', "x", 'x"')
    ]


def test_rows_with_one_prompt_are_duplicates_only_if_they_are_one_item(store, tmp_path):
    rows = [john(), john(options=["Sue", "John"]), john(system="Be brief."), john(heat=1)]
    (run,) = import_file(store, write_rows(tmp_path / "a", rows), dedupe=True)
    assert run.state().items == 3 and "differ in heat" in run.state().warnings[0]


def test_levels_that_differ_in_case_alone_get_a_warning(store, tmp_path):
    rows = [john(id=1, verb="told"), john(id=2, verb="Told")]
    (run,) = import_file(store, write_rows(tmp_path / "a", rows))
    assert "'told' and 'Told' count as different levels of verb" in run.state().warnings[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows"),
        (b"prompt,output\na,b\n", "no column 'gold'"),
        (b"prompt,output,gold\na,b,c\na, b, c,d\n", "line 3: 4 cells"),
        (b'prompt,output,gold\na,b,c\n"a,b,c\n', "line 3: a quoted cell"),
        (b"prompt,gold,output,\na,b,Well, b\n", "line 2: 4 cells"),
        (b"prompt,output,gold\na,b,\n", "line 2: the gold is empty"),
        (b"prompt,output,gold,options\na,b,c,c or d\n", "line 2: cannot read the options"),
        (b"prompt,output,gold,options\na,b,e,c|d\nb,b,f,c|d\n", "line 2: the gold 'e' is not"),
        (b"prompt,output,gold,options\na,b,A,x|y\nb,b,B,x|y\nc,b,1,x|y\n", "4: the gold '1' is"),
        (b"prompt,output,gold,error\na,ERROR,c,429\nb,c,c,timed out\n", "2: there is both an"),
        (b"prompt,Prompt,output,gold\na,b,c,d\n", "two columns"),
        (json.dumps(john()).encode() + b'\n{"prompt": \n', "line 3: not valid JSON"),
        (gzip.compress(b"x" * 999, mtime=0)[:-9], "damaged or incomplete"),
        (b"PK\x03\x04", "damaged or incomplete"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(99), "Save it as plain .xlsx"),
    ],
)
def test_a_bad_file_names_row_and_cause_and_leaves_nothing(store, tmp_path, content, message):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(InputError, match=message):
        import_file(store, tmp_path / "bad")
    assert store.runs() == []


@given(st.text(st.sampled_from('a,;"\n\r\t {}[]:\\1\x00')) | st.binary(max_size=30))
def test_the_reader_gives_rows_or_an_input_error(tmp_path_factory, content):
    path = tmp_path_factory.mktemp("fuzz") / "file"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    try:
        assert read_table(path, ["a"]).rows
    except InputError as error:
        assert str(path) in str(error)


TEXT = st.text(st.sampled_from("ab =+-@'\",;\t\n\r|é[\x1b1"), max_size=8)


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(TEXT, TEXT | st.none(), TEXT | st.integers(-9, 9) | st.booleans()),
        min_size=1,
        max_size=4,
    ),
    st.booleans(),
)
def test_an_export_comes_back_whole(tmp_path_factory, triples, as_csv):
    folder = tmp_path_factory.mktemp("trip")
    store = Store(folder / "store")
    rows = [
        john(
            output, prompt=prompt + "?", id=f"i{n}", model="m", factors={"f": level, "Odd Name": 1}
        )
        for n, (prompt, output, level) in enumerate(triples)
    ]
    rows.append(john(None, id="scored", model="m", scores={"John": -1.5, "Mary": -0.5}))
    results = Results(import_file(store, write_rows(folder / "in.jsonl", rows))[0])
    review.override(results, [(results.rows[-1], "John")], "=checked")
    text = "".join(export.record_lines([(results, results.rows)], "csv" if as_csv else "jsonl"))
    (folder / "out").write_bytes(text.encode())
    assert exported(store, folder / "out") == [
        export_format.exported(results, row) for row in results.rows
    ]
    if as_csv:
        cells = [cell for row in csv.reader(io.StringIO(text, newline="")) for cell in row]
        assert not any(c.startswith(("=", "+", "@", "-")) and not c[1:].isdigit() for c in cells)


def test_models_duplicates_stray_golds_and_errors(cli, tmp_path):
    rows = [
        john(model="a"),
        john("Mary", model="a"),
        john(None, model="b"),
        john(gold="Sue", prompt="x", model="b"),
    ]
    done = cli("import", write_rows(tmp_path / "a.jsonl", rows), "--json")
    assert [(r["model"], r["completed"], r["errors"]) for r in json.loads(done.stdout)] == [
        ("a", 2, 0),
        ("b", 1, 1),
    ]
    assert "1 duplicate" in done.stderr and "not among the options" in done.stderr
    assert cli.json("import", tmp_path / "a.jsonl", "--dedupe")[0]["items"] == 1


def test_extract_reads_standard_input_and_stores_nothing(cli):
    rows = [
        {"prompt": JOHN, "output": text, "options": "John|Mary"} for text in ("Mary.", "", None)
    ]
    found = cli.lines("extract", "-", stdin="\n".join(map(json.dumps, rows)))
    assert [(r["answer"], r["rule"]) for r in found] == [
        ("Mary", "single-word"),
        (None, "blank"),
        (None, "error"),
    ]
    assert found[0]["steps"][-1]["span"] == [0, 4] and not cli.store.exists()


def test_word_order_counts_in_free_text(store, tmp_path):
    rows = [
        {"prompt": "Say it.", "gold": "John promised Mary", "output": text}
        for text in ("Mary promised John", " John promised Mary\n")
    ]
    assert [row["correct"] for row in exported(store, write_rows(tmp_path / "a", rows))] == [
        False,
        True,
    ]


def test_the_authors_inverted_labels_are_found_and_can_be_replaced(cli):
    path = shared("control/published-csv/short_gpt_passive_object_control.csv")
    warning = cli("import", path).stderr
    assert "labels are inverted" in warning and "--study 'control'" in warning
    published = cli.json("report", "last")[0]["accuracy"]
    cli("import", path, "--study", "control")
    assert cli.json("report", "last")[0]["accuracy"] == pytest.approx(1 - published)
    assert published == pytest.approx(0.11, abs=0.02)


def test_every_published_csv_imports(store):
    for path in shared("control/published-csv").iterdir():
        (run,) = import_file(store, path)
        with path.open(newline="") as file:
            assert run.state().completed == len(list(csv.DictReader(file)))
        assert not any(r.doc["output"].startswith("('") for r in Results(run).rows)


def test_overrides_survive_reextraction_and_can_be_undone(cli, tmp_path):
    rows = [john("Jo", id="cut"), john("Ma", id="other"), john("the speaker", id="alias")]
    cli("import", write_rows(tmp_path / "a.jsonl", rows))
    assert cli.json("override", "last", "cut", "mary", "--note", "seen")["after"] == "Mary"
    assert "not an option" in cli.refuses("override", "last", "cut", "Sue")
    rules = tmp_path / "rules.toml"
    rules.write_text('[extraction]\ndisable = ["cut-off"]\naliases = { John = ["the speaker"] }')

    def answers():
        return [row["answer"] for row in cli.lines("export", "last")]

    assert cli.json("reextract", "last", "--study", rules, "--dry-run")["changed"] == 3
    assert answers() == ["Mary", "Mary", None]
    cli("reextract", "last", "--study", rules)
    assert answers() == ["Mary", None, "John"]
    assert "corrected 1 of the run's 3 answers" in cli("report", "last").stdout
    cli("override", "last", "--undo")
    assert answers() == [None, None, "John"]


def test_a_groups_correction_gives_each_record_its_own_option(store, tmp_path):
    pairs = [("John", "Mary"), ("Mary", "John"), ("Sue", "Tom")]
    rows = [
        john(f"{a} or {b}", prompt=f"{a} saw {b}?", options=sorted([a, b]), gold=a)
        for a, b in pairs
    ] + [john("")]
    results = Results(import_file(store, write_rows(tmp_path / "a", rows))[0])
    largest, _ = group_by_shape(review.doubtful(results.rows), results.extractor)
    assert largest.shape == "⟨X⟩ or ⟨Y⟩"
    assert [answer for _, answer in largest.corrected(largest.rows[0], "Mary")] == [
        "Mary",
        "John",
        "Tom",
    ]
    assert [row.doc["gold"] for row in search("rule=hedge sue", results)] == ["Sue"]


def test_the_python_api(tmp_path):
    path = write_rows(
        tmp_path / "a.jsonl", [john(id=1, verb="told"), john("Mary", id=2, verb="asked")]
    )
    (run,) = probedeck.import_file(path, store=tmp_path / "store")
    assert probedeck.open_run("last", tmp_path / "store").id == run.id
    assert run.report("verb", {"verb": "told"})[0]["accuracy"] == 1
    assert run.frame().groupby("verb").correct.sum().to_dict() == {"asked": 0, "told": 1}
    assert [doc["output"] for doc in run.records().search(Query().factors.verb == "asked")] == [
        "Mary"
    ]
    assert len(probedeck.items("control", where={"verb": "promised", "swapped": True})) == 150


def test_output_in_an_ascii_locale(tmp_path):
    cli = Cli(tmp_path / "store")
    cli.environment["PYTHONIOENCODING"] = "ascii"
    assert "Zo?" in cli("import", write_rows(tmp_path / "a.jsonl", [john(model="Zoë")])).stdout
    assert "100.0%" in cli("report", "last").stdout


def test_a_first_release_export_keeps_a_factor_whose_name_is_now_ours(store, tmp_path):
    (tmp_path / "e.csv").write_text(
        "prompt,options,gold,output,answer,override,factors,regions\n"
        'Who?,A|B,A,A,A,,"{""regions"":""north""}",north\n'
    )
    (run,) = probedeck.import_file(tmp_path / "e.csv", store=store.path)
    assert run.records().all()[0]["factors"] == {"regions": "north"}


def test_a_column_of_ours_stays_ours_beside_a_factor_of_its_name(store, tmp_path):
    (tmp_path / "e.csv").write_text(
        "prompt,options,gold,output,answer,override,factors,label\n"
        'Who?,A|B,A,A,A,,"{""label"":1}",The first\n'
    )
    (run,) = probedeck.import_file(tmp_path / "e.csv", store=store.path)
    (record,) = run.records().all()
    assert (record["factors"], record["label"]) == ({"label": 1}, "The first")
