"""What counts as the same run, model, level, item and name."""

import csv
import json
import os
from dataclasses import replace

import numpy
import pytest

import probedeck
from probedeck.console.cli import main
from probedeck.engine.analysis.search import search
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.core.cache_keys import cache_name
from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import Origin, RunSpec, spec_of
from probedeck.engine.extraction import Extractor
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.planning import Plan, create, fitted, plan_rerun, plan_study
from probedeck.engine.runs.results import Results
from probedeck.engine.services import launch as launching
from probedeck.errors import InputError
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from support import john, write_rows

GPT = Settings("gpt2")


def answered(store, plan, answer=lambda item: {"output": item.options[0]}):
    """A finished run, without a model."""
    run = create(store, fitted(plan))
    with run.table("records", writable=True) as records:
        for item in plan.items:
            reading = Extractor().decide(item, answer(item)).reading()
            records.insert(item.to_doc() | answer(item) | {"repeat": 0, "first_reading": reading})
    run.save_state(replace(run.state(), status="done"))
    return run


def study(tmp_path, text, data=None):
    (tmp_path / "study.toml").write_text(text)
    return load_study(str(tmp_path / "study.toml"), data and str(data))


@pytest.fixture
def command(store, capsys):
    def call(*words, status=0):
        assert main([*map(str, words), "--json", "--store", str(store.path)]) == status
        out, call.said = capsys.readouterr()
        return json.loads(out) if out else None

    return call


@pytest.fixture
def relaunch(store, monkeypatch):
    monkeypatch.setattr(launching, "start", lambda *_: None)
    return lambda plan: launching.launch(store, [plan], reuse=True)[0]


def test_a_description_is_read_back_whole_and_tolerates_other_releases():
    for origin in (None, Origin("try", "a"), Origin("best", "a", "t5"), Origin("rerun", "a")):
        spec = plan_study(load_study("control"), Selection(sample=1), GPT).spec
        spec = replace(spec, origin=origin, recipe=Recipe(), extras={"condition": {"a": 1}})
        doc = json.loads(json.dumps(spec.to_doc()))
        assert RunSpec.from_doc(doc) == spec
    later = {"study": "s", "settings": {"model": "m", "new": 1}, "selection": {"new": 2}, "new": 3}
    assert RunSpec.from_doc(later).extras == {"new": 3}


def test_reuse_ignores_how_a_run_is_executed_and_nothing_else(relaunch):
    plan = plan_study(load_study("control"), Selection(sample=2), GPT)
    first = relaunch(plan)
    moved = relaunch(plan.on(replace(GPT, batch_size=4, timeout=9, device="cpu")))
    assert moved.id == first.id and moved.execution["batch_size"] == 4
    changes = ({"revision": "v2"}, {"fast": False}, {"mode": "score"}, {"bos": "on"})
    others = [plan.on(replace(GPT, **change)) for change in changes]
    others.append(replace(plan, items=plan.items[:1]))
    assert len({first.id, *(relaunch(other).id for other in others)}) == 6
    assert cache_name({}, GPT) != cache_name({}, replace(GPT, fast=False))


def test_finetunes_of_another_revision_or_a_retrained_folder_are_not_reused(relaunch, tmp_path):
    rows = [{"split": "train", "input": "a", "target": "b"}]
    plan = Plan(RunSpec("s", GPT, "finetune", recipe=Recipe()), [], rows)
    assert relaunch(plan).id == relaunch(plan).id
    assert relaunch(plan).id != relaunch(plan.on(replace(GPT, revision="v2"))).id
    (tmp_path / "m").mkdir()
    (config := tmp_path / "m" / "config.json").write_text("{}")
    plan = plan.on(Settings(str(config.parent)))
    before = relaunch(plan).id
    assert relaunch(plan).id == before
    os.utime(config, (0, 0))
    assert relaunch(plan).id != before


def test_two_revisions_are_two_models(store, john_study):
    plans = [
        plan_study(load_study(str(john_study())), Selection(name), replace(GPT, revision=revision))
        for revision in ("v1", "v2")
        for name in ("plain", "same")
    ]
    rows = side_by_side([Results(answered(store, plan)) for plan in plans], []).rows
    notes = {row["model"]: row["note"] for row in rows if "note" in row}
    assert notes == {"gpt2@v1": "best of 2 templates", "gpt2@v2": "best of 2 templates"}


def test_a_users_names_never_collide_with_ours(store, tmp_path, command):
    names = ("label", "kind", "system", "rule", "Verb")
    own = study(
        tmp_path,
        'options = ["a", "b"]\ngold = "a"\n[factors]\nid = [1, 2]\nn = [1, 2]\n'
        'x = [{ name = "Kim", identity = "nurse" }]\n'
        + "".join(f'{name} = ["my {name}"]\n' for name in names)
        + '[templates]\nt = "{{ x.identity }} {{ id }} {{ n }}"\n',
    )
    plan = plan_study(own, Selection(), GPT)
    assert all(item.prompt.startswith("nurse ") for item in plan.items)
    run = answered(store, plan)
    assert command("compare", run.id, run.id)[0]["pairs"] == 4
    frame = probedeck.open_run(run.id, store.path).frame()
    assert [frame[c][0] for c in ("label", "kind", "factor_rule", "Verb")] == [
        f"my {name}" for name in ("label", "kind", "rule", "Verb")
    ]
    command("export", run.id, "--output", tmp_path / "out.csv")
    assert next(csv.DictReader((tmp_path / "out.csv").open()))["Verb"] == "my Verb"
    (back,) = probedeck.import_file(tmp_path / "out.csv", store=store.path)
    assert [row["factors"] for row in back.records()] == [item.factors for item in plan.items]
    results = Results(run)
    assert search("rule='my rule' .verdict=correct", results) == results.rows


def test_levels_that_python_holds_equal_stay_apart(store, tmp_path, command):
    own = study(
        tmp_path,
        'options = ["1", "1.0", "True"]\ngold = "{{ n }}"\n[factors]\nn = [1, 1.0, true]\n'
        'm = { other_than = "n" }\n[templates]\nt = "{{ n }} {{ m }}"\n',
    )
    plan = plan_study(own, Selection(), GPT)
    assert sorted(item.gold for item in plan.items) == sorted(["1", "1.0", "True"] * 2)
    groups = command("report", answered(store, plan).id, "--by", "n")
    assert sorted((repr(g["factors"]["n"]), g["items"]) for g in groups) == [
        (level, 2) for level in ("1", "1.0", "True")
    ]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_an_export_holds_all_that_reading_it_again_needs(store, tmp_path, command, suffix):
    responses = {
        "a": {"scores": {"x": -0.1, "y": None}, "unknown_below": -5.0},
        "b": {"scores": {"x": -1.0, "y": -1.0001}, "near_tie": True},
        "c": {"output": "x", "thinking": "Say y?\n", "finish": "stop"},
    }
    plan = Plan(RunSpec("s", GPT), [Item(key, "?", ["x", "y"], "x", {}) for key in responses])
    run = answered(store, plan, lambda item: responses[item.id])
    command("export", run.id, "--output", tmp_path / f"out.{suffix}")
    (back,) = probedeck.import_file(tmp_path / f"out.{suffix}", store=store.path)
    for record in back.records():
        assert responses[record["id"]].items() <= record.items() and record["factors"] == {}
    assert command("reextract", back.id)["changed"] == 0
    assert [group["ids"] for group in command("review", back.id)] == [["b"]]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_an_export_keeps_its_scoring_rule(store, tmp_path, command, suffix):
    plan = Plan(RunSpec("s", GPT), [Item("a", "?", ["x", "long"], "x", {})])
    run = answered(store, plan, lambda _: {"scores": {"x": -1.0, "long": -2.0}})
    assert command("reextract", run.id, "--scoring", "char")["changed"] == 1
    command("export", run.id, "--output", tmp_path / f"out.{suffix}")
    (back,) = probedeck.import_file(tmp_path / f"out.{suffix}", store=store.path)
    assert "scoring:char" in back.summary()["signature"]
    assert command("reextract", back.id)["changed"] == 0


@pytest.mark.parametrize("base", ["{}/base", "base", "../base"])
def test_an_adapter_is_another_model_once_its_base_has_changed(tmp_path, base):
    for name in ("base", "adapter"):
        (tmp_path / name).mkdir()
    (tmp_path / "base/config.json").touch()
    (weights := tmp_path / "base/model.safetensors").touch()
    config = json.dumps({"base_model_name_or_path": base.format(tmp_path)})
    (tmp_path / "adapter/adapter_config.json").write_text(config)
    plan = Plan(RunSpec("s", Settings(str(tmp_path / "adapter"))), [Item("a", "?", [], "x", {})])
    before = fitted(plan).spec.folder_stamp
    os.utime(weights, (1, 1))
    assert fitted(plan).spec.folder_stamp != before


def test_a_heading_that_two_columns_resemble_means_neither(store, tmp_path, command):
    factors = [{"Verb": "told", "verb": verb, "Word Class": verb} for verb in ("a", "a", "b")]
    rows = [john(id=str(n), factors=each) for n, each in enumerate(factors)]
    (run,) = command("import", write_rows(tmp_path / "a.jsonl", rows))
    results = Observations.of(Results(store.find(run["id"])))
    assert len(results.where({"Verb": ["told"]})) == 3
    assert len(results.where({"verb": ["a"]})) == len(results.where({"WORD_CLASS": ["a"]})) == 2
    with pytest.raises(InputError, match="VERB"):
        results.where({"VERB": ["a"]})
    command("report", run["id"], "--by", "VERB", status=2)
    assert "VERB" in command.said


def test_no_accepted_flag_is_ignored(store, tmp_path, command):
    rows = [john(g, id=str(n), gold=g, part=n % 2) for n, g in enumerate(["John"] * 5 + ["Mary"])]
    (run,) = command("import", write_rows(tmp_path / "a.jsonl", rows))
    results = Results(store.find(run["id"]))
    golds = [item.gold for item in plan_rerun(results, Selection(balance=True), GPT).items]
    assert sorted(golds) == ["John", "Mary"]
    audit = command("review", "last", "--audit", 9, "--where", "part=1")
    assert sorted(row["id"] for row in audit) == ["1", "3", "5"]
    assert command("review", "last", "--audit", 0) == command("review", "last")
    command("rerun", "last", "--model", "gpt2", "--template", "other", status=2)
    command("tokens", "control", "--model", "a", "--model", "b", status=2)
    assert "--model" in command.said and "twice" in command.said
    assert len(command("review", "last", "--audit", 9, "--audit", 2)) == 2
    assert "--audit" in command.said and "twice" in command.said


def test_a_finetune_stands_for_its_evaluation_everywhere(store, tmp_path, command):
    items = [Item(key, "a", [], "b", {}, "text") for key in "12"]
    rows = [{"split": "train", "input": "a", "target": "b"}]
    tuned = create(store, fitted(Plan(RunSpec("s", GPT, "finetune", recipe=Recipe()), items, rows)))
    spec = replace(spec_of(tuned), kind="run", origin=Origin("best", tuned.id, "gpt2"))
    best = answered(store, Plan(spec, items), lambda _: {"output": "b"})
    (group,) = probedeck.open_run(tuned.id, store.path).report()
    assert group["items"] == 2 and [group] == command("report", tuned.id)
    assert "partitive" not in str(group) and "preposition" not in str(group)
    assert command("bundle", tuned.id, "--output", tmp_path / "b.zip")["runs"][1:] == [best.id]


def test_a_run_holds_its_data_and_says_which(store, tmp_path, command):
    text = (
        'options = ["x", "y"]\ngold = "x"\n[data]\nkey = "id"\n[templates]\nt = "{{ sentence }}"\n'
        '[heuristics]\nnearest = "{{ near }}"\n'
    )
    runs = []
    for name, second in (("a", "two"), ("b", "other")):
        (data := tmp_path / f"{name}.csv").write_text(f"id,sentence,near\n1,one,x\n2,{second},x\n")
        runs.append(answered(store, plan_study(study(tmp_path, text, data), Selection(), GPT)).id)
        data.write_text(data.read_text().replace(",x", ",y"))
    assert command("heuristics", runs[0])[0]["agreement"] == 1
    assert len({run["signature"] for run in command("runs")}) == 2
    (group,) = command("compare", *runs)
    assert (group["pairs"], group["unpaired"]) == (1, 2) and "other data" in command.said
    assert command("compare", *runs, "--on", "id")[0]["pairs"] == 2


def test_python_takes_values_as_python_has_them(store, relaunch):
    run = probedeck.run(
        "control",
        "gpt2",
        sample=numpy.int64(4),
        seed=numpy.int32(1),
        batch_size=numpy.int64(2),
        chat=False,
        store=store.path,
        detach=True,
    )
    assert run.summary()["items"] == 4 and spec_of(store.find(run.id)).settings.chat == "off"
    with pytest.raises(InputError, match="repeats"):
        probedeck.run("control", "gpt2", sample=1, repeats="2", store=store.path)
