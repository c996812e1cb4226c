"""Items without options: numbers with a tolerance, and free text with several golds."""

import pytest

import probedeck
from driving import console, journey
from probedeck.engine.runs.finding import find_run
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError
from probedeck.prompts.golds import is_near
from probedeck.prompts.study.studyfile import load_study
from support import john, write_rows

SUMS = (
    'kind = "number"\ngold = "{{ n }}/3"\ntolerance = "1%"\n'
    '[factors]\nn = [1, 2, 3]\n[templates]\nplain = "What is {{ n }} over 3?"\n'
)


def imported(tmp_path, rows, **options):
    rows = [{"prompt": f"Question {n}?"} | row for n, row in enumerate(rows)]
    path = write_rows(tmp_path / "rows.jsonl", rows)
    return probedeck.import_file(path, store=tmp_path / "store", **options)[0]


@pytest.mark.parametrize(
    ("answer", "gold", "tolerance", "near"),
    [
        ("1200", "$1,200.00", "0", True),
        ("0.333333333333", "1/3", "0", True),
        ("0.33", "1/3", "0", False),
        ("0.33", "1/3", "0.01", True),
        ("3.15", "3.14", "0.01", True),
        ("-99", "-100", "1%", True),
        ("-98.9", "-100", "1%", False),
        ("0.001", "0", "1%", False),
        ("1000000000001", "1000000000000", "0", False),
        ("0.00002", "0.00001", "1e-05", True),
    ],
)
def test_tolerance(answer, gold, tolerance, near):
    assert is_near(answer, gold, tolerance) is near


def test_numbers_from_the_command_line(cli, tmp_path):
    rows = [
        {"prompt": "Cost?", "output": "It comes to **$1,200**.", "gold": "1200.0"},
        {"prompt": "Pi?", "output": "\\boxed{3.1}", "gold": 3.14, "tolerance": 0.05},
        {"prompt": "Sum?", "output": "The answer is −5.", "gold": 5},
        {"prompt": "Age?", "output": "I don't know.", "gold": 5},
    ]
    path = write_rows(tmp_path / "rows.jsonl", rows)
    read = cli.lines("extract", path, "--kind", "number")
    assert [each["answer"] for each in read] == ["1200", "3.1", "-5", None]
    cli("import", path, "--kind", "number")
    exported = cli.lines("export", "last")
    assert [each["correct"] for each in exported][:3] == [True, True, False]
    assert "is not a number" in cli.refuses("override", "last", exported[2]["id"], "many")
    cli("override", "last", exported[2]["id"], "10/2")
    (tmp_path / "again.csv").write_text(cli("export", "last", "--format", "csv").stdout)
    cli("import", tmp_path / "again.csv")
    assert [each["correct"] for each in cli.lines("export", "last")][:3] == [True] * 3
    assert "accuracy" in cli("report", "last").stdout


def test_a_study_of_numbers_grades_an_import(tmp_path):
    (study := tmp_path / "sums.toml").write_text(SUMS)
    rows = [
        {"n": 1, "output": "About 0.333."},
        {"n": 2, "output": "0.6"},
        {"n": 3, "output": "one"},
    ]
    run = imported(tmp_path, rows, study=str(study))
    assert list(run.frame()["correct"]) == [True, False, True]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"1%"', "-1", "an amount"),
        ('"1%"', "nan", "an amount"),
        ('kind = "number"', "", "only a number"),
        ("{{ n }}/3", "many", "not a number"),
        ('"{{ n }}/3"', '["1", "2"]', "also_accept"),
        ('gold = "{{ n }}/3"', "", "no gold"),
    ],
)
def test_a_faulty_study_of_numbers(tmp_path, old, new, message):
    (study := tmp_path / "sums.toml").write_text(SUMS.replace(old, new))
    with pytest.raises(InputError, match=message):
        list(load_study(str(study)).items())


def test_faulty_imports_of_numbers(tmp_path):
    with pytest.raises(InputError, match=r"line 1.*not a number"):
        imported(tmp_path, [{"output": "4", "gold": "x + 1"}], kind="number")
    with pytest.raises(InputError, match="Leave out kind='number'"):
        imported(tmp_path, [john()], kind="number")


def test_several_golds(tmp_path):
    rows = [
        {"output": "<think>Hm.</think>The answer is **NYC**.", "gold": ["New York", "NYC"]},
        {"output": "Bombay", "gold": "Mumbai", "also_accept": "Bombay|Bambai"},
        {"output": "Paris", "gold": "Paris"},
    ]
    metrics = imported(tmp_path, rows).report()[0]["metrics"]
    assert (metrics["exact_match"], metrics["edit_distance"], metrics["chrf"]) == (1, 0, 100)


def test_an_output_that_is_its_gold_is_right_whatever_marks_it_holds(tmp_path):
    golds = ["The answer is f.", '{"answer": "4"}', "2 + 2\nAnswer: 4", "So \\boxed{4}", "#### 4"]
    rows = [{"prompt": f"Q{n}?", "output": gold, "gold": gold} for n, gold in enumerate(golds)]
    assert list(imported(tmp_path, rows).frame().answer) == golds


def test_other_golds_from_a_column(tmp_path):
    (tmp_path / "cities.csv").write_text("city,names\nMumbai,Bombay\nParis,\nKyiv,Kiev|Kyyiv\n")
    (study := tmp_path / "cities.toml").write_text(
        'gold = "{{ city }}"\nalso_accept = "names"\n[data]\nfile = "cities.csv"\n'
        '[templates]\nplain = "Say {{ city }}."\n'
    )
    others = {item.gold: item.details.get("also_accept") for item in load_study(str(study)).items()}
    assert others == {"Mumbai": ["Bombay"], "Paris": None, "Kyiv": ["Kiev", "Kyyiv"]}


def test_text_without_spaces_is_scored_by_character(tmp_path):
    from sacrebleu import BLEU, CHRF

    golds = ["今天天气很好。", "我喜欢读书和写字。", "他明天去北京开会。"]
    outputs = [*golds[:2], "他明天去南京开会。"]
    rows = [{"output": output, "gold": gold} for output, gold in zip(outputs, golds, strict=True)]
    metrics = imported(tmp_path, rows).report()[0]["metrics"]
    assert metrics["bleu4"] == BLEU(tokenize="zh").corpus_score(outputs, [golds]).score > 80
    assert metrics["chrf"] == CHRF().corpus_score(outputs, [golds]).score
    assert metrics["bleu"] == pytest.approx(100 * (2 + 8 / 9) / 3)


@journey
async def test_a_number_is_typed_in_review_for_one_record(store, tmp_path):
    rows = [{"output": f"{n} or 9", "gold": n, "prompt": f"Half of {n}?"} for n in (2, 4)]
    imported(tmp_path, rows, kind="number")
    async with console(store.path) as user:
        await user.sees("2/2")
        await user.does("f", sees="2 or 9")
        await user.does("i", *"x", "enter", sees="is not a number")
        await user.does("backspace", *"4/2", "enter", sees="4 or 9")
    assert [row.answer for row in Results(find_run(store, "last")).rows] == ["2", None]


@pytest.mark.parametrize(
    ("output", "doubtful"),
    [("10 m/s", False), ("It is 10.", False), ("The answer is 10 km/h.", True), ("10 mph", True)],
)
def test_another_unit_than_the_options_is_doubtful(tmp_path, output, doubtful):
    rows = [{"output": output, "options": ["5 m/s", "10 m/s"], "gold": "10 m/s"}]
    (row,) = imported(tmp_path, rows).frame().to_dict("records")
    assert (row["answer"], row["doubtful"]) == ("10 m/s", doubtful)
