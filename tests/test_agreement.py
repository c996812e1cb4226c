"""Every command gives the same figure and interval for the same quantity."""

import csv
import io
import itertools
import random
import re

import pytest

import probedeck
from probedeck.console.app.widgets.live_figures import LiveFigures
from probedeck.console.app.widgets.record_values import RecordValues
from probedeck.engine.analysis import export
from probedeck.engine.analysis.charts import chart_across
from probedeck.engine.analysis.report import report
from probedeck.engine.analysis.rewording import Trial
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.runs.finding import open_results
from probedeck.errors import InputError
from support import write_rows

MEASURES = [None, "len(output) * weight", "mean(mode(answer, over=item) == gold)"]
MEASURES += ["sd(mean(correct, by=gold))", "corr(len(output), weight)"]


def random_study(chance, folder):
    """Rows in unequal strata, which may be crossed with conditions and with two orders."""
    size, story = chance.randint(12, 30), chance.random() < 0.3
    rows = [
        f"{n},{n // 2},{'ab'[n // 2 % 4 == 0]},{who},{chance.random():.2f}"
        for n, who in enumerate(chance.choices(["Ann", "Bob"], k=size))
    ]
    (folder / "rows.csv").write_text("\n".join(["n,story,level,who,weight", *rows]))
    top, factors = ['item_by = ["story"]'] * story, []
    if chance.random() < 0.5:
        top.append('counterbalance = "swapped"')
        factors.append("swapped = [false, true]")
    if chance.random() < 0.5:
        factors.append('voice = ["active", "passive"]')
    names = " ".join(f"{{{{ {line.split()[0]} }}}}" for line in factors)
    lines = ['options = ["Ann", "Bob"]', 'gold = "{{ who }}"', 'group_by = ["level"]', *top]
    lines += ["[data]", 'file = "rows.csv"', 'key = ["n"]', 'factors = ["level"]']
    lines += ["[factors]", *factors, "[templates]", f't = "{{{{ n }}}} {names}"']
    (folder / "s.toml").write_text("\n".join(lines))
    return folder / "s.toml"


def answers(chance, items, model, repeats):
    skill = {item["prompt"].split()[0]: chance.random() for item in items}
    for item, repeat in itertools.product(items, range(repeats)):
        said = item["gold"] if chance.random() < skill[item["prompt"].split()[0]] else "Bob"
        output = chance.choices([said, f"It is {said}.", "Hm.", None], [6, 6, 1, 0.3])[0]
        yield item | {"model": model, "repeat": repeat, "output": output}


def interval(row, value="value"):
    return pytest.approx([row[value], row["ci_low"], row["ci_high"]], nan_ok=True)


@pytest.mark.parametrize("seed", range(6))
def test_commands_agree_on_a_random_design(seed, store, tmp_path, monkeypatch):
    monkeypatch.setattr("probedeck.engine.analysis.stats.MOST_RESAMPLES", 100)
    chance = random.Random(seed)
    study, repeats = random_study(chance, tmp_path), chance.choice([1, 1, 3])
    items = probedeck.items(study, sample=chance.choice([None, 10]))

    def imported(name, rows, **options):
        return probedeck.import_file(
            write_rows(tmp_path / name, rows), store=store.path, **options
        )[0]

    first, second = (
        imported(f"{name}.jsonl", list(answers(chance, items, name, repeats)), study=str(study))
        for name in "ab"
    )
    a, b = (open_results(store, run.id) for run in (first, second))
    form, shuffled = chance.choice(["jsonl", "csv"]), chance.sample(a.rows, len(a.rows))
    (path := tmp_path / f"again.{form}").write_text(
        "".join(export.record_lines([(a, shuffled)], form))
    )
    (again,) = probedeck.import_file(path, store=store.path)
    for measure, by in itertools.product(MEASURES, ([], ["level"])):
        expected = [interval(row) for row in first.report(by, measure=measure)]
        pane = LiveFigures(a, by, measure).recount()
        table, chart = chart_across([a], by, {}, [measure] if measure else [], "bars", None)
        marks = [marks[0] for marks in chart.series.values()]
        assert [[mark.value, mark.low, mark.high] for mark in marks] == expected
        for rows in (
            again.report(by, measure=measure),
            table.rows,
            [r for r in side_by_side([b, a], by, None, measure).rows if r["run"] == first.id],
            report([b, a], by, {"model": ["a"]}, measure=measure).rows,
            list(pane.groups.values()) if by else [pane.total],
        ):
            assert [[row["value"], row["ci_low"], row["ci_high"]] for row in rows] == expected

        found = second.compare(first, by, measure=measure)
        expected = [
            pytest.approx([r["difference"], r["ci_low"], r["ci_high"], r["p"]]) for r in found
        ]
        rows = second.compare(again, by, measure=measure)
        assert [[r["difference"], r["ci_low"], r["ci_high"], r["p"]] for r in rows] == expected
        for run in (first, again):
            rows = run.compare(second, by, measure=measure)
            ends = [[r[n] and -r[n] for n in ("difference", "ci_high", "ci_low")] for r in rows]
            assert [[*own, row["p"]] for own, row in zip(ends, rows, strict=True)] == expected
        rows = [r for r in side_by_side([a, b], by, None, measure, True).rows if "against" in r]
        names = "difference", "difference_low", "difference_high", "p"
        assert [[row[name] for name in names] for row in rows] == expected
        others = [[Trial(b, a, measure).pairing.figures()]] if not by else []
        if measure in MEASURES[:2]:
            others.append(report([a, b], by, measure=measure, contrast=["model"]).rows)
        for rows in others:
            assert [[r["value"], r["ci_low"], r["ci_high"], r["p"]] for r in rows] == expected

    (whole,) = first.report()
    if whole["accuracy"] < 1:  # Else there is nothing to fit.
        (fit,) = probedeck.regress(first, "correct ~ 1", family="linear", store=store.path)
        assert fit["estimate"] == pytest.approx(whole["accuracy"])
    tidy = again.frame("item").dropna(subset="correct")
    weights = tidy.get("sample_weight", 1 + 0 * tidy.repeat)
    assert (tidy.correct * weights).sum() / weights.sum() == pytest.approx(whole["accuracy"])


def said(n, right, **more):
    row = {"id": n, "prompt": f"Who? {n}", "options": ["Ann", "Bob"], "gold": "Ann"}
    return row | {"output": {True: "Ann", False: "Bob", None: "Hm."}[right]} | more


def test_repeats_are_one_item_with_no_flag(imported):
    run = imported([said(n, n < 7, repeat=r) for n in range(10) for r in range(20)])
    (found,) = run.report(chance=True)
    assert (round(found["ci_low"], 2), round(found["ci_high"], 2)) == (0.40, 0.89)  # 7 of 10
    assert found["p_chance"] > 0.2


def test_clusters_that_cut_across_items_never_narrow_an_interval(imported):
    rows = (said(n, n < 7, repeat=r, factors={"day": r}) for n in range(10) for r in range(12))
    run = imported(list(rows))
    ((plain,), (clustered,)) = run.report(by=[]), run.report(by=[], cluster="day")
    assert (clustered["cluster_ci_low"], clustered["clusters"]) == (plain["ci_low"], 10)


@pytest.mark.parametrize(("measure", "shown"), [("count()", "10"), ("sum(correct)", "7")])
def test_a_count_is_shown_as_a_whole_number(imported, store, measure, shown):
    run = open_results(store, imported([said(n, n < 7) for n in range(10)]).id)
    text = report(run, measure=measure).render("markdown")
    assert re.search(rf"\| +{shown} +\|", text) and f"{shown}.0" not in text


def test_an_item_without_a_gold_is_in_no_comparison(imported):
    ours = {"factors": {}, "answer": None, "override": None}
    first, second = (
        imported([said(n, right, gold="Ann" if n < 4 else None, **ours) for n in range(8)])
        for right in (True, False)
    )
    (found,) = first.compare(second)
    assert (found["pairs"], found["first_accuracy"], found["difference"]) == (4, 1, 1)


def test_a_table_shows_the_figures_that_its_difference_is_of(imported, store):
    first = imported([said(n, n < 5, model="a") for n in range(10)])
    second = imported([said(n, None if n < 4 else n < 8, model="b") for n in range(10)])
    runs = [open_results(store, run.id) for run in (first, second)]
    table = side_by_side(runs, [], tests=runs[0])
    row = list(csv.DictReader(io.StringIO(table.render("csv"))))[1]
    shown = [float(row[name]) for name in ("first_mean", "second_mean", "difference")]
    assert shown == pytest.approx([4 / 6, 1 / 6, 3 / 6])


def test_the_interval_of_a_share_stays_between_0_and_1(imported):
    rows = [said(n, True, scores={"Ann": -0.01, "Bob": b}) for n, b in enumerate([-9, -9, -1])]
    (found,) = imported(rows).report(measure="share('Ann')")
    assert 0 < found["ci_low"] < found["value"] < found["ci_high"] == 1


def test_an_empty_cell_is_no_value(imported):
    cells = ["x", "y", None, "NA", "y"]
    run = imported([said(n, True, factors={"tag": cell}) for n, cell in enumerate(cells)])
    (found,) = run.report(measure="tag != 'x'")
    assert (found["value"], found["missing"]) == (pytest.approx(2 / 3), 2)
    assert run.report(measure="tag is missing")[0]["value"] == 0.4


def test_conditions_are_compared_within_each_factor_that_they_do_not_name(imported, tmp_path):
    (tmp_path / "rows.csv").write_text("n\n1\n2\n")
    text = """options = ["a", "b"]
item_by = ["n"]
[data]
file = "rows.csv"
[factors]
negated = [false, true]
truth = [false, true]
[templates]
t = "{{ n }} {{ negated }} {{ truth }}"
"""
    (study := tmp_path / "s.toml").write_text(text)
    gains = {(False, True): 5, (True, True): -1}
    rows = [
        item | {"scores": {"a": gains.get((f["negated"], f["truth"]), 0) - 9, "b": -1}}
        for item in probedeck.items(study)
        for f in [item["factors"]]
    ]
    run, test = imported(rows, study=str(study)), "logp('a', truth=true) > logp('a', truth=false)"
    (found,) = run.report(measure=test)
    assert (found["value"], found["n"], found["clusters"]) == (0.5, 4, 2)
    assert [group["value"] for group in run.report("negated", measure=test)] == [1, 0]
    with pytest.raises(InputError, match="differ in truth"):
        run.report("truth", measure=test)

    study.write_text(f"{text}[measures]\nlater = \"logp('a') + 9\"\n")
    assert run.frame("item").later.sum() == 8
    assert probedeck.regress(run, "later ~ 1")[0]["estimate"] == pytest.approx(1)


@pytest.fixture
def crossed(imported, tmp_path):
    """Makes runs of six rows in two orders. Each answer is right in just one of two repeats."""
    (tmp_path / "rows.csv").write_text("n,tag,flag\n1,x,yes\n2,,no\n3,y,yes\n4,,no\n5,x,no\n6,y,no")
    (study := tmp_path / "s.toml").write_text("""options = ["Ann", "Bob"]
gold = "Ann"
counterbalance = "swapped"
[data]
file = "rows.csv"
key = ["n"]
[factors]
swapped = [false, true]
[templates]
t = "{{ n }} {{ swapped }} {{ tag }} {{ flag }}"
[measures]
both = "correct(swapped=true) and correct(swapped=false)"
""")

    def make(step=1):
        rows = [
            {"id": item["id"], "repeat": n, "output": "Ann" if right else "Bob"}
            for item in sorted(probedeck.items(study), key=lambda item: item["prompt"])[::step]
            for n in range(2)
            for right in [bool(n) == (item["factors"]["swapped"] or item["prompt"] < "3")]
        ]
        return imported(rows, study=str(study))

    return make


def test_truths_and_texts_of_conditions_are_compared_repeat_by_repeat(crossed):
    run, same = crossed(), "answer(swapped=true) == answer(swapped=false)"
    found = run.report(measure=["both", same, "correct(swapped=true) > correct(swapped=false)"])
    assert [row["value"] for row in found] == pytest.approx([1 / 6, 2 / 6, 0])


def test_the_console_compares_a_record_with_its_own_repeat(crossed, store):
    values = RecordValues(results := open_results(store, crossed().id))
    both = values.measures.find("both")
    held = [row for row in results.rows if both.formula.evaluate(values.unit(row, both))]
    assert [row.doc["repeat"] for row in held] == [1] * 4


def test_a_value_for_each_item_is_paired_whatever_the_order_of_the_records(crossed):
    (found,) = crossed().compare(crossed(-1), measure="mean(max(correct, by=item))")
    assert (found["pairs"], found["unpaired"]) == (6, 0)


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_an_export_brings_its_study_s_measures(crossed, store, tmp_path, form):
    results = open_results(store, (run := crossed()).id)
    lines = export.record_lines([(results, results.rows)], form)
    (path := tmp_path / f"again.{form}").write_text("".join(lines))
    (again,) = probedeck.import_file(path, store=store.path)
    assert again.report(measure="both") == run.report(measure="both")


@pytest.mark.parametrize(
    "where, kept", [("n == 2 or tag == 'x'", [1, 2, 5]), ("flag", [1, 3]), ("tag != 'x'", [3, 6])]
)
def test_a_filter_takes_the_same_rows_of_a_study_a_run_and_a_file(crossed, tmp_path, where, kept):
    mean = pytest.approx(sum(kept) / len(kept))
    assert crossed().report(where=where, measure="n")[0]["value"] == mean
    assert len(probedeck.items(tmp_path / "s.toml", where=where)) == 2 * len(kept)
    assert probedeck.regress(tmp_path / "rows.csv", "n ~ 1", where=where)[0]["estimate"] == mean


def test_a_cluster_changes_no_value_of_a_weighted_sample(imported):
    ours = {"answer": None, "override": None}
    rows = [
        said(n, n % 3 == 0, factors={"verb": n // 2}, sample_weight=1 + n, **ours) for n in range(8)
    ]
    run, expected = imported(rows), (1 / 3 + 4 / 7 + 0 + 7 / 15) / 4
    for cluster in (None, "verb"):
        (found,) = run.report(measure="mean(mean(correct, by=verb))", cluster=cluster)
        assert found["value"] == pytest.approx(expected)


def test_an_aggregate_of_runs_with_no_item_in_common_has_no_difference(imported):
    first, second = (imported([said(start + n, n < 3) for n in range(6)]) for start in (0, 10))
    with pytest.raises(probedeck.ProbedeckError, match="no item in common"):
        first.compare(second, measure="sd(correct)")
