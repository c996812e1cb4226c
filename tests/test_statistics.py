import csv
import gzip
import io
import json
import math
import random
from collections import Counter

import numpy
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import proportion_confint

from probedeck.console.cli import main
from probedeck.engine.analysis.charts import usual_chart
from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.heuristics import bias, heuristics
from probedeck.engine.analysis.regression.tables import regress
from probedeck.engine.analysis.render.figure import save_chart
from probedeck.engine.analysis.render.table import Table, column
from probedeck.engine.analysis.report import report
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.stats import mcnemar_p, mean_by_item, paired_difference, wilson
from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from support import john, write_rows


@pytest.fixture
def results(store, tmp_path):
    return lambda rows, study=None: Results(
        import_file(store, write_rows(tmp_path / "r.jsonl", rows), study)[0]
    )


def outcomes(pattern, start=0, **factors):
    words = {"1": "John", "0": "Mary", "?": "", "!": None}
    return [john(words[mark], id=f"i{n}", **factors) for n, mark in enumerate(pattern, start)]


def test_the_rules_of_the_numbers(results):
    (group,) = report(results(outcomes("111110??!!")), chance=True).rows
    expected = {
        "items": 8,
        "answered": 6,
        "correct": 5,
        "errors": 2,
        "accuracy": 5 / 6,
        "coverage": 0.75,
    }
    expected |= {"strict_accuracy": 5 / 8, "upper_bound": 7 / 8, "chance": 0.5, "majority": 1}
    assert {key: group[key] for key in expected} == expected
    assert group["p_chance"] == pytest.approx(2 * 7 / 64)
    (empty,) = report(results(outcomes("?"))).rows
    assert (empty["accuracy"], empty["ci_low"], empty["coverage"]) == (None, None, 0)


def test_wilson_against_statsmodels():
    for trials in (1, 2, 7, 60, 9900):
        for successes in {0, 1, trials // 3, trials}:
            assert wilson(successes, trials) == pytest.approx(
                proportion_confint(successes, trials, method="wilson"), abs=1e-12
            )


def test_paired_data_gets_a_paired_test(cli, tmp_path):
    first = outcomes("1" * 70 + "0" * 30 + "?1")
    second = outcomes("1" * 60 + "0" * 10 + "11" + "0" * 28 + "1")
    random.Random(0).shuffle(second)
    a, b = (
        cli.json("import", write_rows(tmp_path / "r.jsonl", rows))[0]["id"]
        for rows in (first, second)
    )
    (group,) = cli.json("compare", a, b)
    counts = [
        group[key] for key in ("pairs", "unanswered", "unpaired", "only_first", "only_second")
    ]
    assert counts == [100, 1, 1, 10, 2] and group["difference"] == pytest.approx(0.08)
    assert group["p"] == pytest.approx(0.0386, abs=5e-5) == stats.binomtest(2, 12).pvalue
    assert cli.json("compare", a, a)[0]["p"] == 1


@pytest.mark.parametrize(("changed", "notes"), [(1, 0), (4, 1), (6, 0)])
def test_a_note_says_when_an_interval_and_its_p_disagree(results, changed, notes):
    first, second = (results(outcomes("0" * n + "1" * (6 - n))) for n in (0, changed))
    assert sum("Go by p" in note for note in compare(first, second).notes) == notes


def test_an_experiment_of_two_runs_can_be_compared(results, store, capsys):
    def says(*names):
        main(["compare", *names, "--json", "--store", str(store.path)])
        return capsys.readouterr()

    runs = [results(outcomes(pattern)).folder for pattern in ("11", "10", "00")]
    for run, place in zip(runs[:2], "ba", strict=True):
        run.join("some", place)
    assert json.loads(says("@some").out)[0]["difference"] == -0.5
    runs[2].join("some", "c")
    assert "names 3. Name two, or use `probedeck table`" in says("@some").err


def test_holm_leaves_out_groups_without_pairs(results):
    first = outcomes("1" * 8, g="a") + outcomes("1" * 6, 8, g="b") + outcomes("?", 14, g="c")
    rows = compare(results(first), results(outcomes("0" * 15)), ["g"]).rows
    assert [row["p"] for row in rows] == [2 / 2**8, 2 / 2**6, None]
    assert [row["p_holm"] for row in rows] == [2 * 2 / 2**8, 2 / 2**6, None]


def test_values_that_share_a_key_are_averaged_and_the_table_says_over_what(results):
    primed = results(
        outcomes("1", verb="told", primes="a") + outcomes("0", 1, verb="told", primes="b")
    )
    plain = results(outcomes("0", 5, verb="told"))
    both = compare(primed, plain, on=["verb"])
    assert both.rows[0]["difference"] == 0.5 and "averaged over primes" in " ".join(both.notes)
    assert (
        compare(primed, plain, wheres=({"primes": ["a"]}, {}), on=["verb"]).rows[0]["only_first"]
        == 1
    )


@pytest.mark.parametrize("cells", [(0.6, 0.1, 0.02, 0.28), (0.25,) * 4, (0.9, 0.04, 0.03, 0.03)])
def test_the_paired_interval_covers(cells):
    tables = numpy.random.default_rng(0).multinomial(60, cells, 4000)
    intervals = (paired_difference(*map(int, table)) for table in tables)
    assert 0.935 < sum(low <= cells[1] - cells[2] <= high for low, high in intervals) / 4000 < 0.995


def test_the_paired_interval_against_the_large_sample_formula():
    half = 1.96 * math.sqrt(1200 - 800**2 / 10000) / 10000
    assert paired_difference(6000, 1000, 200, 2800) == pytest.approx(
        (0.08 - half, 0.08 + half), abs=1e-4
    )


def test_the_clustered_interval_covers_where_wilsons_does_not():
    chance, covered = numpy.random.default_rng(0), Counter()
    clusters = numpy.repeat(range(12), 40)
    for _ in range(600):
        right = (chance.random(480) < chance.beta(3.5, 1.5, 12)[clusters]).tolist()
        for name, (low, high) in (
            ("clustered", mean_by_item(right, clusters, is_rate=True)[3:5]),
            ("plain", wilson(sum(right), 480)),
        ):
            covered[name] += low <= 0.7 <= high
    assert 0.92 < covered["clustered"] / 600 < 0.98 and covered["plain"] / 600 < 0.7
    assert mean_by_item([True, False], ["a", "a"], is_rate=True).ci_low is None


def test_regression_against_the_odds_ratio_and_a_sandwich_by_hand(results):
    chance = random.Random(0)
    rows = [
        john(
            "John" if chance.random() < 0.4 + 0.3 * (n % 2) + n % 15 / 75 else "Mary",
            id=n,
            g=n % 2,
            verb=n % 15,
        )
        for n in range(600)
    ]
    run, cells = results(rows), Counter((row["g"], row["output"]) for row in rows)
    _, plain = regress([run], ["g"]).rows
    assert plain["estimate"] == pytest.approx(
        math.log(cells[1, "John"] * cells[0, "Mary"] / cells[1, "Mary"] / cells[0, "John"])
    )
    assert plain["std_error"] == pytest.approx(math.sqrt(sum(1 / n for n in cells.values())))
    rate, influence = [cells[g, "John"] / 300 for g in (0, 1)], Counter()
    for row in rows:
        p = rate[row["g"]]
        influence[row["verb"]] += (
            (2 * row["g"] - 1) * ((row["output"] == "John") - p) / (300 * p * (1 - p))
        )
    variance = sum(value**2 for value in influence.values()) * 15 / 14 * 599 / 598
    assert regress([run], ["g"], cluster="verb").rows[1]["std_error"] ** 2 == pytest.approx(
        variance
    )


def test_regression_says_why_it_cannot(results):
    def cell(pattern, start, a, b):
        return outcomes(pattern, start, a=a, b=b, same=a, one="x")

    crossed = results(
        cell("00", 0, 0, 0) + cell("10", 2, 0, 1) + cell("10", 4, 1, 0) + cell("11", 6, 1, 1)
    )
    for factors, cluster, message in (
        (["a", "b"], None, "Separation"),
        (["a", "same"], None, "cannot be told apart"),
        (["one"], None, "in every row"),
        (["a"], "one", "1 clusters"),
    ):
        with pytest.raises(InputError, match=message):
            regress([crossed], factors, cluster=cluster)
    with pytest.raises(InputError, match="such as those at a=1"):
        regress([results(cell("10", 0, 0, 0) + cell("11", 2, 1, 0))], ["a"])


def test_heuristics_weight_constructions_equally_and_bias_sees_position(results):
    study = load_study("control")
    items = study.items(Selection(where={"format": ["short"], "action": ["go"]}))
    run = results(
        [{"prompt": i.prompt, "output": i.factors["first"], **i.factors} for i in items], study
    )
    ranked = {row["name"]: (row["agreement"], row["n"]) for row in heuristics(run).rows}
    assert next(iter(ranked)) == "first-np" and ranked["first-np"] == (1, 660)
    assert ranked["adult"][0] == pytest.approx(2 / 3) and ranked["first-option"] == (None, 0)
    first = bias(run).rows[0]
    assert (first["option"], first["chosen"], first["gold"]) == ("1", 1, 360 / 660)


def test_text_stays_text_in_every_format():
    table = Table(
        "50% & up",
        [column("x")],
        [{"x": "=1+1"}, {"x": "a|b <i>_$\\input{x}\n"}],
        signatures=["one\ntwo"],
    )
    assert r"| a\|b \<i>\_\$\\input{x}  |" in table.render("markdown")
    assert [row[0] for row in csv.reader(io.StringIO(table.render("csv")))][:2] == ["x", "'=1+1"]
    latex = table.render("latex")
    assert (
        r"\_\$\textbackslash{}input\{x\}" in latex
        and r"50\% \& up" in latex
        and latex.startswith("% one two\n")
    )
    latex = Table("", [column("x")], [{"x": "-1 [-2, 3] gpt-2 --a α≥é 模 ű ħ"}]).render("latex")
    assert r"$-$1 {[}$-$2, 3] gpt-2 {-}-a \ensuremath{\alpha}\ensuremath{\geq}\'e " in latex
    assert r"\ifdefined\Umathchar 模\else{[}U+6A21]\fi{} ű \ifdefined\Umathchar ħ" in latex


@pytest.mark.parametrize(
    ("suffix", "start"), [(".pdf", b"%PDF"), (".svg", b"<?xml"), (".png", b"\x89PNG")]
)
def test_figures(results, tmp_path, suffix, start):
    runs = [
        results(outcomes(marks, g="a", model=r"$\bad$") + outcomes("?", 9, g="b", model=r"$\bad$"))
        for marks in ("110", "00")
    ]
    save_chart(usual_chart(side_by_side(runs, ["g"])), tmp_path / f"f{suffix}")
    assert (tmp_path / f"f{suffix}").read_bytes().startswith(start)


def test_frequency(cli, tmp_path):
    yes = [
        "She told her little brother to wait.",
        "They keep urging us not to go.",
        "He promised Mary to come.",
        "We called upon the mayor to resign.",
    ]
    no = [
        "He promised to come.",
        "They pushed him to the ground.",
        "She was told by Tom to go.",
        "The order of the judge to leave stood.",
        "I told her I want to go.",
        "It forced them to Paris.",
    ]
    (tmp_path / "a.txt").write_text(" ".join(yes + no))
    (tmp_path / "c4.json.gz").write_bytes(
        gzip.compress(json.dumps({"text": "\n".join(yes)}).encode())
    )
    counts = cli.json("frequency", tmp_path / "a.txt", tmp_path / "c4.json.gz")
    assert (
        counts["sentences"],
        counts["object"],
        counts["subject"],
        counts["by_verb"]["called upon"],
    ) == (14, 6, 2, 2)
    assert cli.json("frequency", tmp_path / "a.txt", "--limit", 2)["object"] == 2


@pytest.mark.parametrize("changed", [(0, 0), (0, 1), (7, 0), (5, 5), (4, 5), (3, 21), (9000, 8700)])
def test_mcnemars_p_is_statsmodels(changed):
    expected = mcnemar([[0, changed[0]], [changed[1], 0]], exact=True).pvalue
    assert mcnemar_p(*changed) == pytest.approx(expected, rel=1e-12)
