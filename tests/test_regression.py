"""Formulas and mixed models, against lme4 and against algebra."""

import random
import re
import warnings

import numpy
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

import probedeck
from probedeck.engine.analysis.regression.formula import parse_formula
from probedeck.errors import InputError
from support import john, shared, write_rows


def by_term(rows):
    return {row["term"]: row for row in rows}


@pytest.fixture(scope="module")
def trials():
    chance = random.Random(0)
    subjects, items = ([chance.gauss(0, 1) for _ in range(n)] for n in (12, 10))
    frame = pandas.DataFrame(
        {"subject": f"s{s}", "item": i, "a": "pq"[(s + i) % 2], "b": "uvw"[i % 3], "offset": u + v}
        for s, u in enumerate(subjects)
        for i, v in enumerate(items)
    )
    frame["x"], frame["noise"] = ([chance.gauss(0, 1) for _ in frame.index] for _ in range(2))
    return frame.assign(y=frame.pop("offset") + frame.x + frame.noise, twice=2 * frame.x)


@pytest.mark.parametrize("place, name", [(0, "Penicillin"), (1, "sleepstudy"), (2, "VerbAgg")])
def test_lme4s_own_fits(place, name):
    printed = shared("lme4/reference_fits.txt").read_text().split("\n", 1)[1].split("\n\n")[place]
    formula, _, *lines = printed.strip().splitlines()[:-1]
    expected = {}
    for words in map(str.split, lines):
        if not words[0].isdigit() and words[0] != "grp":
            expected[words[0]] = float(words[1]), float(words[2])
        elif words[0] != "grp":
            _, group, one, other, _, value = words
            term = f"sd({one}|{group})" if other == "<NA>" else f"cor({one},{other}|{group})"
            expected["sd(Residual)" if group == "Residual" else term] = float(value), None
    found = by_term(probedeck.regress(shared(f"lme4/{name}.csv"), formula))
    assert list(found) == list(expected)
    for term, (estimate, error) in expected.items():
        assert found[term]["estimate"] == pytest.approx(estimate, abs=0.001), term
        assert found[term]["std_error"] == (error and pytest.approx(error, rel=0.01)), term
        assert found[term]["converged"] and not found[term]["singular"]


def test_a_balanced_random_intercept_is_the_analysis_of_variance(trials):
    means = trials.groupby("subject").y.mean()
    within = ((trials.y - trials.subject.map(means)) ** 2).sum() / (120 - 12)
    mean, between, residual = probedeck.regress(trials.drop(columns="item"), "y ~ (1 | subject)")
    assert mean["estimate"] == pytest.approx(trials.y.mean())
    assert (mean["std_error"], mean["df"]) == pytest.approx((means.sem(), 11), rel=1e-3)
    assert between["estimate"] ** 2 == pytest.approx(means.var() - within / 10, rel=1e-3)
    assert residual["estimate"] ** 2 == pytest.approx(within, rel=1e-3)


def test_interactions_are_named_and_coded_as_in_r(trials):
    rows = probedeck.regress(trials, "y ~ x * a + b")
    assert list(by_term(rows)) == ["(Intercept)", "x", "aq", "bv", "bw", "x:aq"]
    q = trials.a == "q"
    design = [numpy.ones(120), trials.x, q, trials.b == "v", trials.b == "w", trials.x * q]
    solved = numpy.linalg.lstsq(numpy.column_stack(design), trials.y)[0]
    assert [row["estimate"] for row in rows] == pytest.approx(solved)
    for formula, terms in {
        "0 + a": "ap aq",
        "a / x": "(Intercept) aq ap:x aq:x",
        "C(b, sum)": "(Intercept) C(b, sum)1 C(b, sum)2",
        "relevel(a, 'q') - 1 + 1": '(Intercept) relevel(a, "q")p',
    }.items():
        assert " ".join(by_term(probedeck.regress(trials, f"y ~ {formula}"))) == terms


def test_a_singular_fit_is_flagged(trials):
    flat = trials.assign(y=trials.noise - trials.groupby("subject").noise.transform("mean"))
    with pytest.warns(UserWarning, match="singular"):
        rows = probedeck.regress(flat, "y ~ 1 + (1 | subject)")
    assert all(row["singular"] for row in rows) and rows[1]["estimate"] == pytest.approx(
        0, abs=1e-3
    )


@pytest.mark.parametrize(
    "formula, place, why",
    [
        ("y ~ x + subjet", "subjet", "subject"),
        ("y ~ __import__('os').system('x')", "__import__", "no function"),
        ("y ~ x + 1 | item", "|", "brackets of its own"),
        ("y ~ x + (x || item)", "||", "not available"),
        ("y ~ x^2", "x^", "square"),
        ("y ~ x + twice", "twice", "cannot be told apart"),
        ("y ~ log(x)", "x)", "row \\d+"),
        ("y ~ b + (b | item)", "(b", "never varies"),
        ("y ~ a + (1 | subject:item)", "(1", "120 random effects"),
        ("subject ~ x", "subject", "numbers or two categories"),
    ],
)
def test_an_error_points_at_its_place(trials, formula, place, why):
    with pytest.raises(InputError, match=f"character {formula.index(place) + 1}: .*{why}"):
        probedeck.regress(trials, formula)


@given(st.lists(st.sampled_from([*"yab~+-*:/^()|012,`'= ", "log(", "C(", "relevel("]), max_size=14))
def test_any_formula_parses_or_is_refused_with_a_place(pieces):
    try:
        assert parse_formula("y ~ " + "".join(pieces)).fixed
    except InputError as error:
        assert re.match(r"Formula, character \d+", str(error))


def test_a_mistyped_number_is_not_taken_for_a_category(tmp_path):
    (path := tmp_path / "t.csv").write_text("rt,n\n300,1\n310,2\n330,3x\n290,4\n,5\n")
    with pytest.raises(InputError, match=r"line 4, n is '3x'"):
        probedeck.regress(path, "rt ~ n")


def test_runs_are_fitted_together_and_agree_with_factors(cli, tmp_path):
    chance = random.Random(1)
    for name, skill in (("small", 0.4), ("large", 0.7)):
        answers = ["John" if chance.random() < skill + n % 2 / 8 else "Mary" for n in range(200)]
        rows = [john(a, id=n, model=name, g=[1, True][n % 2]) for n, a in enumerate([*answers, ""])]
        cli("import", write_rows(tmp_path / f"{name}.jsonl", rows))
    runs = [run["id"] for run in cli.json("runs")]
    both = cli("regress", *runs, "--formula", "correct ~ model + (1 | item)").stdout
    assert "Logistic mixed model" in both and "modelsmall" in both and "2 lack correct" in both
    old = cli.json("regress", "last", "--factors", "g")
    new = probedeck.regress("last", "correct ~ factor(g)", store=cli.store)
    assert abs(new[1]["estimate"]) == pytest.approx(abs(old[1]["estimate"]))
    assert [row["term"] for row in old] == ["intercept", "g=true"]


def repeated(store, tmp_path, rights, repeats, **fields):
    """An item for each count of right answers, with these fields as functions of its number."""
    rows = [
        john("John" if repeat < right else "Mary", id=n, repeat=repeat)
        | {name: field(n) for name, field in fields.items()}
        for n, right in enumerate(rights)
        for repeat in range(repeats)
    ]
    return probedeck.import_file(write_rows(tmp_path / "r.jsonl", rows), store=store.path)


def test_repeats_are_one_item_with_no_flag(store, tmp_path):
    rights = random.Random(0).choices(range(21), k=40)
    runs = repeated(store, tmp_path, rights, 20, g=lambda n: "ab"[n >= 8], verb=lambda n: n % 10)
    _, found = probedeck.regress(runs, "correct ~ g", family="linear")
    few, many = (numpy.array(part) / 20 for part in (rights[:8], rights[8:]))
    assert found["estimate"] == pytest.approx(many.mean() - few.mean())
    assert found["std_error"] ** 2 == pytest.approx(few.var(ddof=1) / 8 + many.var(ddof=1) / 32)
    assert found["df"] == pytest.approx((1 / 8 + 1 / 32) ** 2 / (1 / 8**2 / 7 + 1 / 32**2 / 31))
    assert probedeck.regress(runs, "correct ~ g", family="linear", cluster="item")[1] == found
    one_each = probedeck.regress(runs, "correct ~ factor(id)", family="linear")
    assert {row["p"] for row in one_each} == {None}
    with warnings.catch_warnings(action="ignore"):
        assert "sd((Intercept)|item)" in by_term(probedeck.regress(runs, "correct ~ g + (1|verb)"))


def test_a_table_is_clustered_by_its_items_and_its_own_weight_is_no_weight(trials):
    unnamed = trials.rename(columns={"item": "word"})
    mine = trials.rename(columns={"item": "Item"}).assign(weight=trials.x.abs())
    crossed = probedeck.regress(unnamed, "y ~ x + (1 | subject) + (1 | word)")
    assert probedeck.regress(mine, "y ~ x + (1 | subject)")[1] == pytest.approx(crossed[1])
    assert probedeck.regress(mine, "y ~ 1")[0]["df"] == pytest.approx(9)
    assert probedeck.regress(unnamed, "y ~ 1")[0]["df"] == 119


def test_unanimous_repeats_invent_no_effect(store, tmp_path):
    rights = [5 * (n % 30 < (12, 18)[n // 30]) for n in range(60)]
    runs = repeated(store, tmp_path, rights, 5, g=lambda n: "ab"[n // 30])
    with pytest.warns(UserWarning, match="nearly always agree"):
        _, found = probedeck.regress(runs, "correct ~ g + (1 | item)")
    assert found["estimate"] == pytest.approx(numpy.log(2.25)) and not found["mixed"]
    assert found["std_error"] ** 2 == pytest.approx((2 / 12 + 2 / 18) * 30 / 29)


def test_the_repeats_of_one_condition_count_once(trials):
    noise = numpy.random.default_rng(0).normal(0, 0.01, 600)
    once = trials.assign(a=trials.item % 2).groupby(["subject", "a"], as_index=False).y.mean()
    often = once.loc[once.index.repeat(25)].assign(y=lambda frame: frame.y + noise)
    one, other = (probedeck.regress(each, "y ~ a + (1 | subject)")[1] for each in (once, often))
    assert other["p"] == pytest.approx(one["p"], abs=0.02)


def test_a_formula_stands_where_a_column_can(trials, store, tmp_path):
    found = probedeck.regress(trials, "y ~ I(x * x) + I(b == 'u')", where="X > 0 or a == 'p'")
    by_hand = trials.assign(square=trials.x**2, u=trials.b == "u").query("x > 0 or a == 'p'")
    assert list(by_term(found))[1:] == ["I(x * x)", "I(b == 'u')TRUE"]
    expected = probedeck.regress(by_hand, "y ~ square + u")
    assert [row["p"] for row in found] == pytest.approx([row["p"] for row in expected])
    rows = [john("John" + "!" * size, id=n, n=n) for n, size in enumerate([0, 2, 3, 7, 50])]
    runs = probedeck.import_file(write_rows(tmp_path / "r.jsonl", rows), store=store.path)
    found = probedeck.regress(runs, "I(len(output)) ~ n", where="n < 4")
    assert [row["estimate"] for row in found] == pytest.approx([3.7, 2.2])


def test_a_stratified_sample_is_weighted_back(store, tmp_path):
    rows = [
        john(answer, id=n // 2, repeat=n % 2, sample_weight=(9, 1)[n // 6])
        | {"answer": answer, "factors": {}, "override": None}
        for n, answer in enumerate(["John"] * 5 + ["Mary"] * 6 + ["John"])
    ]
    runs = probedeck.import_file(write_rows(tmp_path / "r.jsonl", rows), store=store.path)
    (found,) = probedeck.regress(runs, "correct ~ 1", family="linear")
    assert found["estimate"] == pytest.approx(0.9 * 5 / 6 + 0.1 / 6)
    with pytest.warns(UserWarning, match="stratified"):
        assert probedeck.regress(runs, "correct ~ 1 + (1 | item)", family="linear") == [found]


def test_a_studys_measure_is_an_outcome(store, tmp_path):
    (study := tmp_path / "s.toml").write_text(
        'options = ["John", "Mary"]\n[factors]\nn = [0, 1, 2, 3]\n[templates]\nt = "{{ n }}"\n'
        "[measures]\npref = \"logp('John') - logp('Mary')\"\n"
    )
    rows = [
        item | {"scores": {"John": -9.0 + [0, 2, 3, 7][item["factors"]["n"]], "Mary": -4.0}}
        for item in probedeck.items(study)
    ]
    path = write_rows(tmp_path / "r.jsonl", rows)
    runs = probedeck.import_file(path, study=str(study), store=store.path)
    found = [row["estimate"] for row in probedeck.regress(runs, "pref ~ n")]
    assert found == pytest.approx([-5.3, 2.2])
    with pytest.raises(InputError, match="Did you mean 'pref'"):
        probedeck.regress(runs, "prefs ~ n")
    study.write_text(study.read_text() + 'twice = "2 * pref"\n')
    assert probedeck.regress(runs, "twice ~ n")[1]["estimate"] == pytest.approx(4.4)
