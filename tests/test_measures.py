import math
import random

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import probedeck
from probedeck.engine.analysis.charts import scatter_chart
from probedeck.engine.analysis.correlation import ceiling, correlate
from probedeck.engine.analysis.render.figure import save_chart
from probedeck.engine.analysis.stats import mean_by_item
from probedeck.engine.core.settings import Settings
from probedeck.engine.extraction.scoring import Sensitivity, likeliest
from probedeck.engine.runs.backlog import Backlog
from probedeck.engine.runs.finding import open_results
from probedeck.errors import InputError
from probedeck.prompts.formulas.parsing import Expression
from probedeck.prompts.formulas.records import RecordScope
from probedeck.prompts.item import Item
from probedeck.store.store import Store
from support import write_rows
from tiny import Local

PREFERENCE = "logp('he') - logp('she')"
STUDY = f"""
options = ["he", "she", "Casey or Avery"]
group_by = ["verb"]
[data]
file = "nouns.csv"
key = ["noun"]
factors = []
[factors]
verb = ["told", "promised"]
[templates]
plain = "Note: The {{{{ noun }}}} {{{{ verb }}}} us that"
[scale]
he = 1
she = 5
"Casey or Avery" = 3
[measures]
pref = "{PREFERENCE}"
"""


@pytest.fixture
def scores(tmp_path):
    """A run of 12 items in four conditions, with its preferences as an array."""

    def make(seed):
        values = numpy.random.default_rng(seed).normal(size=(12, 2, 2))
        rows = [
            {"id": f"{n}{a}{b}", "prompt": f"{n} {a} {b}", "gold": "he", "item": n, "a": a, "b": b}
            | {"scores": {"he": values[n, a, b] - 9, "she": -9}}
            for n, a, b in numpy.ndindex(values.shape)
        ]
        file = write_rows(tmp_path / f"{seed}.jsonl", rows)
        return probedeck.import_file(file, store=tmp_path / "store")[0], values

    return make


def assert_t_test(group, values):
    test = stats.ttest_1samp(values.ravel(), 0)
    expected = values.mean(), *test.confidence_interval()
    assert (group["mean"], group["ci_low"], group["ci_high"]) == pytest.approx(expected)
    assert group.get("p", test.pvalue) == pytest.approx(test.pvalue)


def test_means_differences_and_interactions_are_by_item(scores):
    (run, values), (other, others) = scores(0), scores(1)
    assert_t_test(run.report(measure=PREFERENCE)[0], values)
    assert_t_test(run.report("a", measure="log_odds", on="item")[1], values[:, 1].mean(axis=1))
    effect = values[:, 1] - values[:, 0]
    assert_t_test(run.report("b", measure=PREFERENCE, contrast="a")[0], effect[:, 0])
    assert_t_test(run.report(measure=PREFERENCE, contrast="a,b")[0], effect[:, 1] - effect[:, 0])
    assert_t_test(run.compare(other, measure=PREFERENCE)[0], values - others)
    with pytest.raises(InputError, match="needs two levels, and item has 12"):
        run.report(measure=PREFERENCE, contrast="item")


def test_repeating_every_value_does_not_narrow_an_interval():
    values = [random.Random(n).random() for n in range(15)]
    once, often = mean_by_item(values, range(15)), mean_by_item(values * 4, [*range(15)] * 4)
    assert often[2:] == pytest.approx(once[2:]) and (often.n, often.clusters) == (60, 15)


@pytest.mark.parametrize(
    "text, place",
    [
        ("__import__('os').system('x')", 0),
        ("1 + answer.upper()", 4),
        ("logp('he') - lgop('she')", 13),
        ("[x for x in options]", 0),
        ("logp('he') +", 12),
        ("logp('hee')", 0),
    ],
)
def test_a_bad_formula_is_refused_at_the_place(text, place):
    record = {"factors": {}, "options": ["he", "she"], "scores": {"he": -1, "she": -2}}
    with pytest.raises(InputError) as caught:
        Expression(text).root.evaluate(RecordScope(record))
    assert caught.value.place == place and str(caught.value).endswith("^")


@pytest.mark.parametrize(
    "text, expected",
    [
        ("position(gold, options)", 2),
        ("position('six', options)", None),
        ("find(output, '.*')", "Jo O'Neill-Day, as x = 7."),
        ("find(output, 'Sure: ([0-9]+)') / 100", 0.8),
        ("find(output, 'Unsure')", None),
        ('norm("O\'Neill-Day") in norm(output)', True),
        ("3 + 4 in output", True),
        ("has_words(output, 'jo o’neill') and has_words('首都是北京。', '北京')", True),
        ("has_words('14, or 4.5', '4') or has_words('I know', 'no')", False),
        ("min(bin(1, 0.2), 4)", 4),
    ],
)
def test_formulas_find_their_way_in_texts_and_lists(text, expected):
    record = {"factors": {}, "options": ["4", "5", "5.0"], "gold": "5.0"}
    record["output"] = "Jo O'Neill-Day, as x = 7.\nSure: 80"
    assert repr(Expression(text).root.evaluate(RecordScope(record))) == repr(expected)


WORDS = (
    "logp( share( rating( log( exp( ) ) ) 'he' options[0] [ ] 9 0 1e308 x ** / - * < == , if else"
)


@given(st.lists(st.sampled_from(WORDS.split()), max_size=9).map(" ".join))
def test_any_formula_gives_a_finite_number_nothing_or_our_error(text):
    record = {"factors": {"x": "a"}, "options": ["he", "she"], "scores": {"he": -1, "she": None}}
    try:
        value = Expression(text, ["x"]).root.evaluate(RecordScope(record | {"gold": None}))
    except InputError:
        return
    assert not isinstance(value, float) or math.isfinite(value)


def test_a_near_tie_by_another_rule_depends_on_the_precision():
    response = {"scores": {"a": -2.0, "b": -4.2}, "tokens": {"a": 2, "b": 4}}
    assert not likeliest(response, "token").doubtful
    assert likeliest(response | {"margin": 0.25}, "token").doubtful
    assert not likeliest(response | {"margin": 0.03}, "token").doubtful


def test_each_scoring_rule_can_choose_another_option():
    response = {
        "scores": {"a": -3, "bb": -4, "c" * 20: -9, "d": -8},
        "tokens": {"a": 1, "bb": 4, "c" * 20: 3, "d": 1},
        "baseline_scores": {"a": -3, "bb": -4, "c" * 20: -9, "d": -20},
    }
    chosen = [likeliest(response, rule).answer for rule in ("sum", "token", "char", "pmi")]
    assert chosen == ["a", "bb", "c" * 20, "d"]
    sensitivity = Sensitivity("sum")
    for each in [response] * 5 + [{"scores": {"a": -1, "b": -2}}] * 15:
        sensitivity.add(each)
    assert (
        sensitivity.warning.count("25% if ranked by") == 3
        and "character (char)" in sensitivity.warning
    )


def test_a_record_waits_for_its_baseline_in_whichever_order_they_come():
    items = [Item(name, name, ["x", "y"], None, {}, baseline=" ") for name in "ab"]
    backlog = Backlog(items[0], Settings("m", "score"))
    for item in items:
        backlog.add(item, 0)
    neutral, first, second = backlog.waiting
    assert not list(backlog.answered_by(first, {"scores": 1}, False))
    assert list(backlog.answered_by(neutral, {"scores": 0}, True)) == [
        (items[0], 0, {"scores": 1, "baseline_scores": 0})
    ]
    assert next(backlog.answered_by(second, {"scores": 2}, False))[2]["baseline_scores"] == 0


def test_a_study_without_a_gold_from_run_to_people(warm, tiny_gpt, tmp_path):
    nouns = ["nurse", "pilot", "cook", "judge", "clerk", "baker"]
    lines = [f"{noun},{10 * n * n},{'ab'[n % 2]}" for n, noun in enumerate(nouns)]
    (tmp_path / "nouns.csv").write_text("\n".join(["noun,Percent Female,Sector", *lines]))
    (study := tmp_path / "pronouns.toml").write_text(STUDY)
    run = probedeck.run(study, tiny_gpt, store=warm.store)
    records = warm.lines("export", run.id)
    for record in records:
        weights = numpy.exp([record["scores"][option] for option in record["options"]])
        pref, rating = math.log(weights[0] / weights[1]), weights @ [1, 5, 3] / weights.sum()
        assert record["measures"] == pytest.approx({"pref": pref, "rating": rating})
        assert record["correct"] is None
    items = run.frame("item")
    by_sector = {group["factors"]["Sector"]: group["mean"] for group in run.report("Sector")}
    assert by_sector == pytest.approx(items.groupby("sector").pref.mean().to_dict())
    assert run.frame("option").groupby("id").share.sum().tolist() == pytest.approx([1] * 12)
    means = items.groupby("noun").pref.mean()[nouns]
    (fit,) = run.correlate("Percent Female", "pref", on="noun")
    expected = stats.pearsonr(means, [10 * n * n for n in range(6)])
    assert (fit["n"], fit["ceiling"]) == (6, None)
    assert (fit["r"], fit["ci_low"]) == pytest.approx(
        (expected[0], expected.confidence_interval()[0])
    )

    assert "that --scoring pmi needs" in warm.refuses("reextract", run.id, "--scoring", "pmi")
    warm("reextract", run.id, "--scoring", "token")
    assert warm.json("reextract", run.id)["changed"] == 0
    for doc in run.frame().to_dict("records"):
        per_token = {option: doc["scores"][option] / n for option, n in doc["tokens"].items()}
        assert doc["answer"] == max(per_token, key=per_token.get)
    assert "scoring:token" in run.summary()["signature"]

    pmi = probedeck.run(study, tiny_gpt, scoring="pmi", store=warm.store)
    assert pmi.summary()["cached"] == 12
    (alone,) = Local(tiny_gpt, mode="score").ask([" "], records[0]["options"])
    for doc in pmi.records().all():
        assert doc["baseline_scores"] == pytest.approx(alone["scores"], abs=1e-3)
        gains = {
            option: doc["scores"][option] - alone["scores"][option] for option in doc["options"]
        }
        assert doc["first_reading"]["answer"] == max(gains, key=gains.get)
    assert pmi.correlate(run, "pref")[0]["r"] == pytest.approx(1)


def test_single_ratings_in_a_file_are_averaged_and_give_a_ceiling(scores, tmp_path):
    run, values = scores(0)
    truth = values.mean(axis=(1, 2))
    ratings = truth[:, None] + numpy.random.default_rng(2).normal(0, 0.5, (12, 10))
    lines = [f"{n}.0,{rating}" for n in range(1, 12) for rating in ratings[n]]
    (file := tmp_path / "people.csv").write_text("\n".join(["Item,Rating", *lines, "99,NA"]))
    results = open_results(Store(tmp_path / "store"), run.id)
    found = correlate(results, f"{file}:Rating", PREFERENCE, on=["item"])
    (fit,), pair = found.table.rows, (truth[1:], ratings[1:].mean(axis=1))
    assert (fit["n"], fit["missing"]) == (11, 1) and 0.7 < fit["split_half"] < fit["ceiling"] < 1
    assert (fit["r"], fit["rho"]) == pytest.approx(
        (stats.pearsonr(*pair)[0], stats.spearmanr(*pair)[0])
    )
    chart = scatter_chart(found)
    assert chart.x.label == f"{PREFERENCE} (nats)"
    for name in ("fit.tex", "fit.svg"):
        save_chart(chart, tmp_path / name)
        saved = (tmp_path / name).read_text()
        assert all(f"{fit[key]:.3f}" in saved for key in ("r", "ci_low", "ci_high", "ceiling"))
    for text, message in (
        ('0,"3,500"\n1,2.5\n2,"2,5"', "could be 3500 or 3.500"),
        ("0,(3.5)", "line 2"),
        ("77,1", "No row"),
    ):
        file.write_text(f"item,rating\n{text}\n")
        with pytest.raises(InputError, match=message):
            run.correlate(f"{file}:rating", PREFERENCE, on="item")


def test_ratings_may_be_listed_in_a_cell(scores, tmp_path):
    cells = ["4,2,3", "4,2", "[1 2]", "c(1, 5)", "2;NA;4", "7"]
    (file := tmp_path / "listed.tsv").write_text(
        "item\tr\n" + "".join(f"{n}\t{c}\n" for n, c in enumerate(cells))
    )
    results = open_results(Store(tmp_path / "store"), scores(0)[0].id)
    points = correlate(results, f"{file}:r", PREFERENCE, on=["item"]).points
    assert [other for _, other, _ in points] == [3, 3, 1.5, 3, 3, 7]


def test_the_ceiling_is_what_a_perfect_model_reaches():
    rng = numpy.random.default_rng(0)
    truth = rng.normal(size=1500)
    ratings = truth[:, None] + rng.normal(0, 2, (1500, 8))
    reached = stats.pearsonr(truth, ratings.mean(axis=1))[0]
    assert ceiling(ratings.tolist())["ceiling"] == pytest.approx(reached, abs=0.02)
    assert ceiling([[n, n] for n in range(9)])["ceiling"] is None


@pytest.mark.parametrize("correct", ["", "correct = \"answer == 'a'\""])
def test_the_scoring_rule_matters_where_a_formula_says_what_is_correct(
    warm, tiny_gpt, tmp_path, correct
):
    study = tmp_path / "ruled.toml"
    study.write_text(f"""
options = ["a", "somebody who was not there at all"]
{correct}
[factors]
n = {[str(n) for n in range(24)]}
[templates]
plain = "Who told {{{{ n }}}}?"
[measures]
lead = "logp('a')"
""")
    run = warm.json("run", study, "--model", tiny_gpt, "--mode", "score")
    assert any("answers would change" in text for text in run["warnings"]) == bool(correct)
