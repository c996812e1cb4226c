"""The formula language over many records, against pandas and SciPy."""

import numpy
import pandas
import pytest
from scipy import stats

import probedeck
from probedeck.engine.analysis.summary import Summary
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.finding import open_results
from probedeck.errors import InputError
from probedeck.store.store import Store
from support import write_rows

ITEMS, REPEATS = 24, 5


def rows_of(frame):
    return [
        {"id": row.item, "prompt": f"Who? {row.item}", "options": ["Ann", "Bob", "Cy"]}
        | {"gold": row.gold, "output": row.said or "Hm.", "topic": row.topic}
        | {"repeat": row.repeat, "conf": row.conf, "size": row.size}
        for row in frame.itertuples()
    ]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    random, folder = numpy.random.default_rng(0), tmp_path_factory.mktemp("aggregates")
    frame = pandas.DataFrame(
        {"item": f"i{item:02}", "repeat": repeat, "gold": gold, "topic": "xyz"[item % 3]}
        | {"said": random.choice([gold, gold, "Ann", "Bob", "Cy", ""]), "size": item // 2}
        | {"conf": round(random.random(), 2) + 0.001}
        for item in range(ITEMS)
        for gold in [random.choice(["Ann", "Bob", "Cy"])]
        for repeat in range(REPEATS)
    )
    frame["right"] = (frame.said == frame.gold).astype(float).where(frame.said != "")
    path = write_rows(folder / "r.jsonl", rows_of(frame))
    (run,) = probedeck.import_file(path, store=folder / "store")
    return run, frame, open_results(Store(folder / "store"), run.id)


def vote(frame):
    modes = frame[frame.said != ""].groupby("item").said.agg(lambda own: list(own.mode()))
    won = modes[modes.map(len) == 1].str[0]
    return (won == frame.groupby("item").gold.first()[won.index]).mean()


def ece(frame):
    bins = frame.groupby(frame.conf // 0.2)
    return (bins.right.transform("mean") - bins.conf.transform("mean")).abs().mean()


def auroc(frame):
    true, false = (frame.conf[frame.right == value] for value in (1, 0))
    return stats.mannwhitneyu(true, false).statistic / len(true) / len(false)


EXPECTED = {
    "mean(correct)": lambda f: f.right.mean(),
    "mean(conf, where=not correct)": lambda f: f.conf[f.right == 0].mean(),
    "mean(conf, topic='x')": lambda f: f.conf[f.topic == "x"].mean(),
    "sum(correct) / count()": lambda f: f.right.sum() / len(f),
    "count(answer)": lambda f: f.right.count(),
    "count(where=answer is missing)": lambda f: f.right.isna().sum(),
    "sd(conf)": lambda f: f.conf.std(),
    "median(conf, where=correct)": lambda f: f.conf[f.right == 1].median(),
    "range(conf)": lambda f: f.conf.max() - f.conf.min(),
    "corr(conf, correct)": lambda f: f.conf.corr(f.right),
    "auroc(conf, correct)": auroc,
    "auroc(correct, conf)": auroc,
    "mean(mode(answer, over=item) == gold)": vote,
    "accepted(mode(answer, by=item))": vote,
    "mean(max(correct, by=item))": lambda f: f.groupby("item").right.max().mean(),
    "sd(mean(correct, by=item))": lambda f: f.groupby("item").right.mean().std(),
    "sd(mean(correct, by=gold))": lambda f: f.groupby("gold").right.mean().std(),
    "sd(count(by=bin(size, 5)))": lambda f: f.groupby(f["size"] // 5).size().std(),
    "median(sd(conf, by=[topic, size > 5]))": lambda f: (
        f.groupby(["topic", f["size"] > 5]).conf.std().median()
    ),
    "mean(conf, where=conf > mean(conf))": lambda f: f.conf[f.conf > f.conf.mean()].mean(),
    "sum(conf, where=correct or conf > mean(conf))": lambda f: f.conf[
        (f.right == 1) | (f.conf > f.conf.mean())
    ].sum(),
    "mean(answer is not missing and correct)": lambda f: (f.right == 1).mean(),
    "mean(correct or answer is missing)": lambda f: (f.right != 0).mean(),
    "count(sd(conf, by=[answer, repeat])) + mean(conf)": lambda f: (
        (f[f.said != ""].groupby(["said", "repeat"]).size() > 1).sum() + f.conf.mean()
    ),
    "mean(conf > median(conf, over=topic))": lambda f: (
        f.conf > f.groupby("topic").conf.transform("median")
    ).mean(),
    "median(abs(conf - mean(conf)))": lambda f: (f.conf - f.conf.mean()).abs().median(),
    "mean(conf) if sd(conf) > 0 else 0": lambda f: f.conf.mean(),
    "mean(abs(mean(correct, over=bin(conf, 0.2)) - mean(conf, over=bin(conf, 0.2))))": ece,
}


@pytest.mark.parametrize("formula", EXPECTED)
def test_an_aggregate_has_its_value_in_the_data_and_in_a_resample(made, formula):
    run, frame, results = made
    (found,) = run.report(measure=formula)
    assert found["value"] == pytest.approx(EXPECTED[formula](frame))
    assert found["ci_low"] <= found["value"] <= found["ci_high"] > found["ci_low"]
    for group in run.report("topic", measure=formula) if "topic" not in formula else ():
        own = frame[frame.topic == group["factors"]["topic"]]
        assert group["value"] == pytest.approx(EXPECTED[formula](own))
    table = Observations.of(results)
    drawn = numpy.random.default_rng(1).multinomial(ITEMS, [1 / ITEMS] * ITEMS, 3)
    summary = Summary(table, table.measures.find(formula))
    resampled = summary.evaluation.values(summary.node, drawn.astype(float))[:, 0]
    for times, value in zip(drawn, resampled, strict=True):
        copies = [
            own.assign(item=f"{name} {n}")
            for (name, own), count in zip(frame.groupby("item"), times, strict=True)
            for n in range(count)
        ]
        assert value == pytest.approx(EXPECTED[formula](pandas.concat(copies, ignore_index=True)))


def test_a_formula_stands_wherever_a_column_can(made):
    run, frame, _ = made
    groups = run.report("bin(conf, 0.5), topic", "mean(correct, over=item) >= 0.5 and size != 3")
    kept = frame[(frame.groupby("item").right.transform("mean") >= 0.5) & (frame["size"] != 3)]
    expected = kept.groupby([kept.conf // 0.5, "topic"]).right.mean()
    found = {tuple(each["factors"].values()): each["accuracy"] for each in groups}
    assert found == pytest.approx(expected.to_dict())


def test_a_mean_has_the_same_interval_however_it_is_spelled(made):
    run, *_ = made
    spellings = None, "correct", "mean(correct)", "answer == gold", "mean(correct, where=true)"
    found = [run.report(measure=each)[0] for each in spellings]
    assert len({(each["mean"], each["ci_low"], each["ci_high"]) for each in found}) == 1


@pytest.mark.parametrize(
    "formula",
    [
        "mean(mode(answer, over=size) == gold)",
        "mean(bin(mean(conf, over=size), 0.1))",
        "sd(mean(correct, by=size if size > 7 else item))",
    ],
)
def test_groups_of_items_that_cannot_be_resampled_get_an_interval_only_as_clusters(made, formula):
    (plain,), (clustered,) = (made[0].report(measure=formula, cluster=c) for c in (None, "size"))
    assert plain["value"] == pytest.approx(clustered["value"])
    assert plain["ci_low"] is None
    assert clustered["ci_low"] < clustered["value"] < clustered["ci_high"]


@pytest.mark.parametrize(
    "formula",
    [
        "sd(mean(size < 2, by=bin(size, 2)))",  # It changes only as a resample loses a group.
        "median(size > 2)",
        "count(sd(conf, by=[size, repeat]))",
    ],
)
def test_a_figure_that_resamples_say_nothing_of_gets_no_interval(made, formula):
    (found,) = made[0].report(measure=formula)
    assert (found["value"] > 0, found["ci_low"]) == (True, None)


def test_a_mode_may_be_a_word_and_is_missing_in_a_tie(made):
    run, frame, _ = made
    (found,) = run.report(measure="mode(answer)")
    assert (found["value"], found["ci_low"]) == (frame.said[frame.said != ""].mode()[0], None)
    assert run.report(measure="mode(topic)")[0]["value"] is None


@pytest.mark.parametrize(
    "formula, problem, place",
    [
        ("mean(correct, by=gold) - conf", "Use over=", 0),
        ("1 + mean(answer)", "a number is needed", 9),
        ("mean(correct, by=gold, over=gold)", "not both", 0),
        ("auroc(conf, size)", "a score and a test", 0),
        ("sd(correct, topic='w')", "no level 'w'", 0),
        ("any(mean(conf) for a in options)", "about one record", 0),
        ("matches(output, '(')", "not a regular expression", 0),
        ("len([[options]])", "only two deep", 4),
        ("conf * 1e305", "too large", 0),
        ("size == 0x" + "f" * 3900, "too large", 8),
        ("sd(conf(repeat=0) - conf(repeat=1), repeat=0)", "repeat differs", 0),
        ("any(any(" * 5 + "false" + " for a in [1, 2, 3, 4, 5, 6])" * 10, "steps", 32),
    ],
)
def test_a_mistake_is_marked(made, formula, problem, place):
    with pytest.raises(InputError, match=problem) as caught:
        made[0].report(measure=formula)
    assert caught.value.place == place


def test_measures_that_name_each_other_cannot_grow_without_end(tmp_path):
    lines = [f'm{n + 1} = "m{n} + m{n}"' for n in range(40)]
    start = 'options = ["a", "b"]\n[factors]\nx = [1]\n[templates]\nt = "{{ x }}"\n[measures]\n'
    for first, problem in (('m0 = "x"', "at most 4,000"), ('m0 = "m1"', "unknown name 'm0'")):
        (tmp_path / "s.toml").write_text(start + "\n".join([first, *lines]))
        with pytest.raises(InputError, match=problem):
            probedeck.items(tmp_path / "s.toml")
