"""A column has one meaning, whichever command reads it."""

import csv
import io
import json
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probedeck
from probedeck.console.cli import main
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.planning import plan_study
from probedeck.errors import InputError
from probedeck.prompts.golds import is_accepted
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.prompts.values.cells import Column
from test_cells import prompts, study_file
from test_identity import answered


def table(rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue()


STYLES = {
    "plain": lambda n: f"{n:.2f}",
    "grouped": lambda n: f"{n:,.2f}",
    "dollars": lambda n: f"{'-' * (n < 0)}${abs(n):,.2f}",
    "percent": lambda n: f"{n:.2f}%",
    "german": lambda n: f"{n:,.2f} €".translate(str.maketrans(".,", ",.")),
    "french": lambda n: f"{n:,.2f}".translate(str.maketrans(".,-", ",\u202f−")),
    "swiss": lambda n: f"{n:,.2f}".replace(",", "’"),
    "scientific": lambda n: f"{n:.12E}",
}


@settings(max_examples=60, derandomize=True)
@given(st.lists(st.integers(-(10**9), 10**9), min_size=1), st.sampled_from(sorted(STYLES)))
def test_numbers_come_back_however_they_were_written(cents, style):
    cells = [STYLES[style](each / 100) for each in cents]
    column = Column.of([*cells, "#N/A", "None"])
    assert column.kind == "number" and column.meaning("None") is None
    assert [column.number(cell) for cell in cells] == [each / 100 for each in cents]


@settings(max_examples=200, derandomize=True)
@given(st.lists(st.text("0123456789.,' -+$%eE−١[]|", max_size=9), min_size=1, max_size=4))
def test_a_meaning_never_fails_and_agrees_with_the_number(cells):
    column = Column.of(cells)
    for cell in cells:
        if isinstance(meant := column.meaning(cell), int | float):
            assert column.number(cell) == meant


@pytest.mark.parametrize(
    ("delimiter", "larger", "smaller"),
    [
        (";", "10,5", "9,2"),
        (",", "10,5", "9,2"),
        (",", "12,000", "9,500"),
        (",", "1,000,000", "999"),
        (",", "$10", "$9"),
        ("\t", "10%", "9%"),
        (";", "1.000,50 €", "999,00 €"),
        (",", "-$1", "-$10"),
        (",", "10 kg", "9 kg"),
        (",", "2020-10-01", "2020-09-30"),
    ],
)
def test_golds_that_compare_cells(tmp_path, delimiter, larger, smaller):
    data = table(
        [("a", "fa", "b", "fb"), ("x", larger, "y", smaller), ("y", smaller, "x", larger)],
        delimiter,
    )
    top = 'gold = "{{ a if fa > fb else b }}"'
    items = list(load_study(study_file(tmp_path, data, "{{ fa }}", top)).items())
    assert {(item.prompt, item.gold) for item in items} == {(larger, "x"), (smaller, "x")}


@pytest.mark.parametrize(
    "cells",
    [("10:30", "9:15"), ("10 kg", "900 g"), ("$10", "€9"), ("1 million", "900"), ("900", "1.2k")],
)
def test_figures_are_not_ordered_as_words(tmp_path, cells):
    with pytest.raises(InputError, match=r"cannot be put in order.*line 2"):
        prompts(tmp_path, table([("a", "b"), cells]), "{{ a > b }}")


def test_numbers_with_other_signs_are_not_equal(tmp_path):
    assert prompts(tmp_path, "a,b,c\n$5,5%,$5.00\n", "{{ a == b }} {{ a == c }}") == ["False True"]


NUMBER_GOLD = 'kind = "number"\ngold = "{{ answer }}"'


@pytest.mark.parametrize(
    ("data", "section", "right"),
    [
        ("q;answer\na;1,250\nb;3,142\nc;2,5\n", "", ["1.25", "3.142", "2.5"]),
        ("q;answer\na;1,250 kg\nb;12.000 kg\nc;0,5 kg\n", "", ["1.25", "12000", "0.5"]),
        ("q;answer;weight\na;1,250;0,5\nb;12.000;2\n", "", ["1.25", "12000"]),
        ('q,answer\na,"1,250"\nb,1.250\n', "", ["1250", "1.25"]),
        ("q\tanswer\na\t1,250\nb\t1,450,000\n", "", ["1250", "1450000"]),
        ("q\tanswer\na\t1,250\n", 'decimal = ","', ["1.25"]),
        ("q;answer\na;1,250\nb;1.250\n", 'decimal = "."', ["1250", "1.25"]),
    ],
)
def test_number_golds_follow_their_column(tmp_path, data, section, right):
    items = load_study(study_file(tmp_path, data, "{{ q }}", NUMBER_GOLD, section)).items()
    for item, answer in zip(sorted(items, key=lambda each: each.prompt), right, strict=True):
        assert is_accepted(item.to_doc(), answer, "exact")
        assert not is_accepted(item.to_doc(), str(float(answer) * 1000), "exact")


@pytest.mark.parametrize(
    "data", ["q\tanswer\na\t1,250\n", "q;answer\na;1.250\n", 'q,answer\na,1.250\nb,"2,5"\n']
)
def test_an_unclear_number_prints_but_is_not_calculated_with(tmp_path, data):
    assert prompts(tmp_path, data, "{{ answer + '!' }}")[0] in ("1,250!", "1.250!")
    for use in ("answer * 2", "answer > 2", "answer == 1250", "answer | int", "answer + 1"):
        with pytest.raises(InputError, match=r"could be .*decimal = .*line 2"):
            prompts(tmp_path, data, f"{{{{ {use} }}}}")
    with pytest.raises(InputError, match=r"line 2: answer has .*could be"):
        prompts(tmp_path, data, "{{ q }}", NUMBER_GOLD)


@pytest.mark.parametrize("gold", ["(4)", "4-", "$(1,200.50)", "($3)"])
def test_a_gold_that_an_accountant_would_read_as_negative_is_refused(tmp_path, gold):
    data = table([("q", "answer"), ("a", "(-2)"), ("b", "3 (cm)")])
    assert prompts(tmp_path, data, "{{ q }}", NUMBER_GOLD) == ["a", "b"]
    with pytest.raises(InputError, match="may be negative"):
        prompts(tmp_path, data + table([("c", gold)]), "{{ q }}", NUMBER_GOLD)


X = [1.25, 3.142, 12000, 2.5]
Y = [2, 7, 4, 3]


@pytest.mark.parametrize(
    ("delimiter", "cells"),
    [
        (";", ["1,250", "3,142", "12.000", "2,5", "#N/A"]),
        (",", ["$1.25", "$3.142", "$12,000", "$2.50", "-"]),
    ],
)
def test_every_command_reads_the_same_numbers(tmp_path, store, capsys, delimiter, cells):
    """The run lacks the fourth row, which alone shows the decimal comma."""
    rows = zip("abcde", "xxxyx", cells, [*Y, 9], strict=True)
    data = table([("id", "part", "price", "y"), *rows], delimiter)
    top, section = 'options = ["p", "q"]\ngold = "p"', 'key = "id"\nfactors = ["part"]'
    study = load_study(study_file(tmp_path, data, "{{ price }}", top, section))
    plan = plan_study(study, Selection(where={"part": ["x"]}), Settings("m"))
    run = probedeck.open_run(answered(store, plan).id, store.path)
    file, mean, r = tmp_path / "d.csv", statistics.mean(X[:3]), statistics.correlation(X[:3], Y[:3])
    assert run.report([], measure="price")[0]["mean"] == pytest.approx(mean)
    words = ["report", run.id, "--measure", "price * 2", "--json", "--store", str(store.path)]
    assert main(words) == 0
    assert json.loads(capsys.readouterr().out)[0]["mean"] == pytest.approx(2 * mean)
    assert run.correlate("price", "y")[0]["r"] == pytest.approx(r)
    assert run.correlate(f"{file}:price", "y", on="id")[0]["r"] == pytest.approx(r)
    for source, n in ((run, 3), (file, 4)):
        slope = probedeck.regress(source, "y ~ price", store=store.path)[1]["estimate"]
        assert slope == pytest.approx(statistics.linear_regression(X[:n], Y[:n]).slope)


def test_every_command_refuses_the_same_unclear_numbers(tmp_path, store):
    data = "id;price;y\na;1.250;1\nb;3.500;2\nc;2.750;4\n"
    study = load_study(study_file(tmp_path, data, "{{ price }}", 'options = ["p", "q"]'))
    run = answered(store, plan_study(study, Selection(), Settings("m")))
    run, file = probedeck.open_run(run.id, store.path), tmp_path / "d.csv"
    for use in (
        lambda: run.report([], measure="price"),
        lambda: run.report([], measure="price == 1250"),
        lambda: run.correlate("price", "y"),
        lambda: run.correlate(f"{file}:price", "y", on="id"),
        lambda: probedeck.regress(run, "y ~ price", store=store.path),
        lambda: probedeck.regress(file, "y ~ price"),
    ):
        with pytest.raises(InputError, match=r"could be \d\.\d+ or \d{4}\."):
            use()
    file.write_text(data.replace("1.250", "1.2500"))
    assert probedeck.regress(file, "y ~ price")[1]["estimate"] > 0.1


@pytest.mark.parametrize("section", ["factors = []", 'factors = ["flag"]'])
@pytest.mark.parametrize("cells", [("yes", "no", "NA"), ("Y", "N", ""), (" Yes", "NO ", "no")])
def test_yes_is_true_and_no_is_false(tmp_path, cells, section):
    data = table([("id", "flag"), *zip("abc", cells, strict=True)])
    template = "{{ id }} {{ 'Ann' if flag else 'Bob' }} [{{ flag }}] {{ flag == 'yes' }}"
    a, b, c = cells
    expected = [f"a Ann [{a}] True", f"b Bob [{b}] False", f"c Bob [{c}] False"]
    assert prompts(tmp_path, data, template, section=section) == expected


@pytest.mark.parametrize("words", [("no", "some", "every"), ("no", "", "no"), ("F", "M", "F")])
def test_no_among_other_words_is_a_word(tmp_path, words):
    data = table([("id", "word"), *zip("abc", words, strict=True)])
    assert prompts(tmp_path, data, "{{ id }} {{ word or 'the' }}")[0] == f"a {words[0]}"


@pytest.mark.parametrize(
    ("data", "section"),
    [("id,flag\n1,ja\n2,nein\n", ""), ("id\n1\n", '[factors]\nflag = ["yes", "no"]')],
)
def test_a_test_that_can_only_be_true_is_refused(tmp_path, data, section):
    study = load_study(study_file(tmp_path, data, "{{ id }} {{ 'Not' if flag }}", "", section))
    with pytest.raises(InputError, match=r"flag is tested, but is true for each .* flag == '"):
        plan_study(study, Selection(), Settings("m"))


@pytest.mark.parametrize("cell", ["['Ann', 'Bob']", 'c("Ann", "Bob")'])
def test_a_column_of_lists_is_one_in_a_template(tmp_path, cell):
    template = (
        "{{ names[1] }} {{ names | length }} {% for n in names %}{{ n }}{% endfor %} {{ names }}"
    )
    assert prompts(tmp_path, table([("id", "names"), (1, cell)]), template) == [
        f"Bob 2 AnnBob {cell}"
    ]


@pytest.mark.parametrize("cell", ["(12)", "12,3,45"])
def test_figures_without_a_lists_brackets_are_text_in_a_template(tmp_path, cell):
    found = prompts(tmp_path, table([("id", "x"), (1, cell)]), "{{ x[1] }} {{ x | length }}")
    assert found == [f"{cell[1]} {len(cell)}"]


@pytest.mark.parametrize("use", ["n * 2", "n | int", "n | float > 1"])
def test_a_word_among_numbers_is_not_calculated_with(tmp_path, use):
    data = "id,n\na,1\nb,２．５\nc,about 3\n"
    with pytest.raises(InputError, match=r"'about 3', which is no number.*line 4"):
        prompts(tmp_path, data, f"{{{{ {use} }}}}")
    assert prompts(tmp_path, data, "{{ n | float(-1) }}") == ["-1", "1.0", "2.5"]


def test_a_stray_letter_among_numbers_is_no_truth(tmp_path):
    with pytest.raises(InputError, match=r"'t', which is no number.*line 4"):
        prompts(tmp_path, "id,n\na,1\nb,2\nc,t\n", "{{ n | int }}")


def test_a_name_in_lower_case_is_not_missing(tmp_path):
    assert prompts(tmp_path, "name\nNan\n", "{{ name | lower or 'nobody' }}") == ["nan"]


def test_options_that_are_keyed_by_letter(tmp_path):
    data = json.dumps({"q": "Which is cold?", "options": {"A": "ice", "B": "tea"}})
    found = prompts(
        tmp_path, data, "{{ q }} {{ options[1] }}", 'options = "options"', name="d.json"
    )
    assert found == ["Which is cold? tea"]


def test_text_that_starts_with_a_figure_is_still_text(tmp_path):
    data = table([("id", "x"), (1, "2 Cats"), (2, "1, 2, 3"), (3, "Paris")])
    found = prompts(tmp_path, data, "{{ x | lower }} {{ x | length }}")
    assert found == ["1, 2, 3 7", "2 cats 6", "paris 5"]
