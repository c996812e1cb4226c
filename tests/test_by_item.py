"""Designs in which one item has several records, and whose numbers must count it once."""

import csv

import numpy
import pandas
import pytest
from scipy import stats

import probedeck
from probedeck.console.app.widgets.figure_lines import FigureLines
from probedeck.console.app.widgets.live_figures import LiveFigures
from probedeck.engine.analysis import export
from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.correlation import correlate
from probedeck.engine.analysis.render.style import Style
from probedeck.engine.analysis.report import report
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.stats import mean_by_item, paired_difference, wilson
from probedeck.engine.analysis.writeup.methods import methods
from probedeck.engine.core.settings import Settings
from probedeck.engine.extraction import Extractor
from probedeck.engine.papers import control
from probedeck.engine.runs.finding import open_results
from probedeck.engine.runs.planning import create, fitted
from probedeck.errors import InputError
from probedeck.prompts.templates.rendering import Template
from support import john

STUDY = """
options = ["he", "she"]
item_by = ["noun"]
{gold}
[data]
file = "nouns.csv"
factors = ["noun"]
[factors]
voice = ["active", "Passive"]
[templates]
t = "{{{{ noun }}}} {{{{ voice }}}}"
[measures]
pref = "logp('he') - logp('she')"
[predictions]
effect = "logp('he', voice='active') > logp('he', voice='Passive')"
"""
NOUNS = ["1.1", "1.2", "1.3", "1.4", "1.5", "1.10"]


@pytest.fixture
def scored(imported, tmp_path):
    """A run of six nouns in two voices, with its preferences as an array."""

    def make(seed, gold='gold = "he"', change=lambda rows: rows):
        lines = [f"{noun},{n * n}\n" for n, noun in enumerate(NOUNS)]
        (tmp_path / "nouns.csv").write_text("".join(["noun,Word Age\n", *lines]))
        (study := tmp_path / "s.toml").write_text(STUDY.format(gold=gold))
        values, rows = numpy.random.default_rng(seed).normal(size=(6, 2)), []
        for item in probedeck.items(study):
            noun, voice = item["prompt"].split()
            value = values[NOUNS.index(noun), int(voice == "Passive")]
            scores = {"he": value - 9, "she": -9}
            rows.append(item | {"scores": scores, "Word Age": NOUNS.index(noun) ** 2})
        return imported(change(rows), study=str(study)), values

    return make


def test_item_by_holds_for_accuracy_too(scored, store):
    (run, values), (other, others) = scored(0), scored(1)
    right = (values > 0).mean(axis=1)
    worth = min(12, right.mean() * (1 - right.mean()) / stats.sem(right) ** 2)
    (group,) = run.report()
    low, high = wilson(right.mean() * worth, worth, stats.t.ppf(0.975, 5))
    least, most = wilson(right.sum(), 6)
    assert (group["ci_low"], group["ci_high"]) == pytest.approx((max(low, least), min(high, most)))
    shown = (
        FigureLines(LiveFigures(open_results(store, run.id)).changed([], None)).line(0, 80).plain
    )
    assert f"{100 * group['ci_low']:.0f}–{100 * group['ci_high']:.0f}" in shown
    assert run.report(cluster="item")[0]["cluster_ci_low"] == pytest.approx(group["ci_low"])
    test, (found,) = stats.ttest_rel(right, (others > 0).mean(axis=1)), run.compare(other)
    assert (found["p"], found["ci_low"]) == pytest.approx((test[1], test.confidence_interval()[0]))
    (same,) = run.compare(run)
    assert same["p"] == 1 and same["ci_high"] > paired_difference(6, 0, 0, 6)[1]
    runs = [open_results(store, run.id)]
    assert "6 items, in 12 versions" in methods(runs, side_by_side(runs, []))


def test_repeats_do_not_narrow_a_table_or_a_test(imported, store):
    def repeated(marks):
        rows = [john(["Mary", "John"][int(m)], id=n) for n, m in enumerate(marks)]
        rows = [row | {"repeat": k} for row in rows for k in range(20)]
        return imported([*rows, john(None, id="failed")])

    first, second = repeated("11110"), repeated("01010")
    (row,) = side_by_side([open_results(store, first.id)], []).rows
    assert row["ci_low"] == pytest.approx(wilson(4, 5)[0])
    assert (row["answered"], row["errors"]) == (100, 1)
    (found,) = first.compare(second, on="id,repeat")
    assert found["p"] == pytest.approx(stats.ttest_1samp([1, 0, 1, 0, 0], 0).pvalue)


def test_conditions_are_paired_in_whichever_order_they_were_stored(scored, store):
    run, other = scored(0, gold="")[0], scored(1, gold="", change=lambda rows: rows[::-1])[0]
    assert run.compare(other)[0]["pairs"] == 6
    runs = [open_results(store, run.id)]
    assert "predictions all hold" in methods(runs, side_by_side(runs, []))


def test_an_item_with_an_error_is_no_pending_item(scored):
    def fail(rows):
        return [rows[0] | {"scores": None, "output": None}, *rows[1:]]

    (group,) = scored(0, gold="", change=fail)[0].report()
    assert (group["items"], group["errors"], group["pending"]) == (5, 1, 0)


def test_averaging_with_on_keeps_groups_items_and_filters_right(scored):
    (run, values), (other, others) = scored(0), scored(1)
    (found,) = run.compare(other, on="voice", measure="pref")
    assert found["p"] == pytest.approx(stats.ttest_rel(values.mean(0), others.mean(0)).pvalue)
    (fit,) = run.correlate(other, "pref", where={"voice": "active"}, on="noun")
    assert fit["r"] == pytest.approx(stats.pearsonr(values[:, 0], others[:, 0])[0])
    groups = run.correlate(other, "pref", by="voice", on="noun")
    assert fit | {"factors": {"voice": "active"}} in groups


def test_a_contrast_is_in_alphabetical_order_whatever_the_case(scored):
    run, values = scored(0)
    (group,) = run.report(measure="pref", contrast="voice")
    assert group["mean"] == pytest.approx((values[:, 1] - values[:, 0]).mean())


def test_a_contrast_takes_its_levels_in_the_order_given_and_reports_t(scored):
    run, values = scored(0)
    expected = stats.ttest_rel(values[:, 0], values[:, 1])
    for contrast in ("voice=active", "voice=active,Passive"):
        (group,) = run.report(measure="pref", contrast=contrast)
        assert group["contrast"] == {"voice": ["active", "Passive"]}
        assert (group["t"], group["df"]) == pytest.approx((expected.statistic, expected.df))
    with pytest.raises(InputError, match="Did you mean 'Passive'"):
        run.report(measure="pref", contrast="voice=pasive")


def test_a_contrast_chooses_two_of_several_levels_and_spells_out_an_interaction(imported, store):
    rows = [
        john(id=f"{n}{a}{b}", text=n, a=a, b=b)
        | {"scores": {"John": n * "wxy".index(a) * (b == "+") - 9, "Mary": -9}}
        for n in range(4)
        for a in "wxy"
        for b in "+-"
    ]
    results = open_results(store, imported(rows).id)
    table = report(results, measure="log_odds", contrast=["a=y", "w", "b=+"], on=["text"])
    assert (table.rows[0]["value"], table.shown[0].title) == (
        pytest.approx(3),
        "interaction (nats)",
    )
    assert (
        "The interaction is the effect of a (“y” minus “w”) where b is “+”, minus that effect "
        "where it is “-”."
    ) in table.notes
    renamed = Style({"a=w": "W", "b=+": "plus"}).applied(table)
    assert "(“y” minus “W”) where b is “plus”, minus" in " ".join(renamed.notes)
    with pytest.raises(InputError, match="No item has log_odds at both levels of b"):
        report(results, measure="log_odds", contrast=["b"], on=["id"])


def test_a_contrast_of_aggregates_says_why_it_has_no_p(scored, store):
    results = open_results(store, scored(0)[0].id)
    table = report(results, measure="mean(pref < 99, where=pref < 50)", contrast=["voice"])
    assert table.rows[0]["p"] is None and "There is no p" in " ".join(table.notes)


def test_short_golds_get_accuracy_and_a_wrong_word_is_no_repetition(imported, store):
    outputs = ["wugen", "wugs", "wugen wugen", "wugen"]
    rows = [{"prompt": f"{n} wug", "output": o, "gold": "wugen"} for n, o in enumerate(outputs)]
    table = report(open_results(store, imported(rows).id))
    assert table.cells()[0][:2] == ["50.0%", "[15.0, 85.0]"]
    assert table.rows[0]["metrics"]["errors"]["repetition"] == 0.25
    assert "metrics_chrf" in table.render("csv")


def test_runs_with_no_item_in_common_are_not_compared(scored, imported):
    with pytest.raises(InputError, match="different studies"):
        scored(0)[0].compare(imported([john()]))


@pytest.mark.parametrize("name", ["t.xlsx", "t.docx", "t.html", "t.json", "t.png"])
def test_a_table_is_not_saved_under_another_formats_ending(imported, tmp_path, name):
    with pytest.raises(InputError, match=r"\.md, \.csv or \.tex"):
        imported([john()]).report(output=tmp_path / name)
    assert not (tmp_path / name).exists()


def test_an_export_is_not_saved_as_a_workbook(tmp_path):
    with pytest.raises(InputError, match=r"\.csv or \.jsonl"):
        export.format_of(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    "tag, advice",
    [("True Value", "as true_value"), ("True-Value", "as true_value"), ("row.Cue", "mean 'cue'")],
)
def test_a_template_says_how_to_write_a_heading(tag, advice):
    context = {"true_value": 1, "row": {"cue": 2}}
    with pytest.raises(InputError, match=advice):
        Template(f"{{{{ {tag} }}}}", context, lambda text, _: InputError(text)).render(context)


def test_values_that_do_not_vary_have_no_t_test():
    assert {mean_by_item([0.1 * n] * n, range(n)).p for n in range(2, 60)} == {None}


def test_raters_who_agree_each_count(imported, store):
    ratings = {"a": [1, 1, 1, 5], "b": [2, 7, 7], "c": [3, 3]}
    rows = [
        john(id=f"{item}{rater}", text=item, rater=rater, rating=rating)
        for item, own in ratings.items()
        for rater, rating in enumerate(own)
    ]
    points = correlate(open_results(store, imported(rows).id), "rating", on=["text"]).points
    assert [mean for _, mean, _ in points] == pytest.approx([2, 16 / 3, 3])


def test_correlating_with_a_column_or_a_file_goes_by_the_datas_rows(scored, store, tmp_path):
    run, values = scored(0)
    expected = stats.pearsonr(values.mean(axis=1), numpy.arange(6) ** 2)[0]
    for other in ("Word Age", f"{tmp_path / 'nouns.csv'}:Word Age"):
        assert run.correlate(other, "pref", on="noun")[0]["r"] == pytest.approx(expected)
    (fit,) = run.correlate("Word Age", "pref")
    assert (fit["n"], fit["r"]) == (6, pytest.approx(expected))


def test_a_tidy_table_has_the_logicals_of_r(scored, store):
    rows = export.tidy([open_results(store, scored(0)[0].id)], "option", {"Word Age": ["4"]})
    table = list(csv.DictReader(export.lines(rows, "csv")))
    assert len(table) == 4 and {row["chosen"] for row in table} == {"TRUE", "FALSE"}


def test_a_formula_typed_later_never_takes_a_column_for_the_models_answer(imported):
    run = imported([john("Mary", factors={"answer": "John"})])
    with pytest.raises(InputError, match="model_answer"):
        run.report(measure="answer == gold")
    assert run.report(measure="model_answer == gold")[0]["mean"] == 0


def test_imports_with_one_id_for_two_questions_are_not_paired_unsaid(imported, store):
    one, other = (imported([john(id="1", prompt=prompt)]) for prompt in ("Who?", "Why?"))
    table = compare(open_results(store, one.id), open_results(store, other.id))
    assert "1 pairs share an id but not a prompt" in " ".join(table.notes)


@pytest.mark.slow
def test_the_papers_tables_count_a_repeated_item_once(store, tmp_path):
    models = [Settings(name, temperature=1, repeats=3) for name in ("first", "second")]
    done, random, shares = [], numpy.random.default_rng(0), {}
    for plan in control.plan(models, "generate", None, 88):
        if plan.spec.study not in ("control", "control-primed"):
            continue
        run = create(store, fitted(plan))
        with run.table("records", writable=True) as records:
            for item in plan.items:
                outputs = [item.options[n] for n in random.integers(2, size=3)]
                for repeat, output in enumerate(outputs):
                    said = {"output": output, "repeat": repeat}
                    said["first_reading"] = Extractor().decide(item, said).reading()
                    records.insert(item.to_doc() | said)
                if plan.spec.study == "control":
                    group = shares.setdefault(item.factors["construction"], {})
                    by_item = group.setdefault(item.factors["format"], {})
                    by_item.setdefault(item.id, []).append(outputs.count(item.gold) / 3)
        done.append(open_results(store, run))
    control.write(done, tmp_path)
    models, priming = (pandas.read_csv(tmp_path / f"{name}.csv") for name in ("models", "priming"))
    assert models.pairs.sum() == 88
    assert priming.pairs.sum() == 88 * priming.groupby(["model", "primes"]).ngroups
    for row in models.itertuples():
        ones, others = zip(*shares[row.construction][row.format].values(), strict=True)
        assert row.p == pytest.approx(stats.ttest_rel(ones, others).pvalue)


@pytest.mark.parametrize("right", range(15))
def test_more_of_the_same_answers_leave_the_interval_as_it_is(right):
    once = [float(n < right) for n in range(14)]
    found = mean_by_item(once * 3, [*range(14)] * 3, is_rate=True)
    assert (found.ci_low, found.ci_high) == pytest.approx(wilson(right, 14))


def test_a_table_tells_its_values_from_its_items_and_names_its_test(scored, tmp_path):
    run, _ = scored(0)
    run.report("voice", measure=["accuracy", "pref"], overall=True, output=tmp_path / "t.md")
    text = (tmp_path / "t.md").read_text()
    assert "| n | items |" in text and "| 6 | 6 |\n" in text and "| 12 | 6 |\n" in text
    assert "clustered by noun" in text
    tests = [run.report(measure=m, contrast="voice")[0]["test"] for m in ("accuracy", "pref")]
    assert tests == ["an exact McNemar test", "a paired t test by item"]


def test_a_table_has_every_factor_of_the_grouping(scored, store):
    run, _ = scored(0, gold='gold = "he"\ngroup_by = ["voice", "noun"]')
    runs = [open_results(store, run.id)]
    assert (len(side_by_side(runs).rows), len(side_by_side(runs, depth=1).rows)) == (12, 2)


def test_a_column_that_is_alike_in_three_corners_does_not_split_an_interaction(imported):
    corners = [(n, a, b) for n in range(4) for a in "xy" for b in "pq"]
    rows = [
        john(id=f"{n}{a}{b}", text=n, a=a, b=b, rating=n * ((a, b) == ("x", "p")))
        for n, a, b in corners
    ]
    (found,) = imported(rows).report(measure="rating", contrast="a,b", on="text")
    assert (found["value"], found["n"], found["missing"]) == (1.5, 4, 0)


@pytest.mark.parametrize(
    ("measure", "fewest"), [("sd(x)", 8), ("corr(x, y)", 4)], ids=["sd", "corr"]
)
def test_too_few_items_get_no_bootstrap_interval(imported, measure, fewest):
    points = numpy.random.default_rng(0).normal(size=(2 * fewest, 2)).round(3).tolist()
    rows = [john(id=n, text=n // 2, x=x, y=y) for n, (x, y) in enumerate(points)]
    for items in (fewest - 1, fewest):
        (found,) = imported(rows[: 2 * items]).report(measure=measure, on="text")
        assert (found["clusters"], found["ci_low"] is None) == (items, items < fewest)
