import json
import os
import random
import shutil
import signal
from collections import Counter
from pathlib import Path
from statistics import fmean

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file

from probedeck.engine import finetune, runs
from probedeck.engine.backend import Channel
from probedeck.engine.local import training
from probedeck.engine.settings import Settings
from probedeck.errors import InputError, ProbedeckError
from probedeck.store.store import Store
from support import until, write_rows
from tiny import save_model

NAMES = ["Avery", "Casey", "Joseph", "Nicole", "Stephanie", "William"]
VERBS = ["told", "asked", "urged", "forced", "pushed", "ordered", "promised", "reminded"]
RECIPE = ("--lr", 3e-3, "--batch-size", 16, "--max-steps", 240, "--save-steps", 25)


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("task")
    rows = [
        {"input": f"Who {verb} {a} or {b}", "target": f"by {b}", "verb": verb}
        for verb in VERBS
        for a in NAMES
        for b in NAMES
    ]
    random.Random(0).shuffle(rows)
    return write_rows(folder / "task.jsonl", rows), save_model(
        folder / "bart", "bart", init_std=0.05
    )


def history(cli, run):
    return finetune.history(cli.folder(run).table("history").after())


def train_here(store, task, model=None, **changes):
    settings = Settings(model or task[1])
    folder = finetune.create_finetune(
        store, finetune.plan_file(task[0], None, None, changes), settings
    )
    events = []
    return (
        folder,
        events,
        lambda: training.train({"folder": str(folder.path)}, settings, Channel(events.append)),
    )


def test_it_learns_and_a_paused_and_killed_training_matches_an_uninterrupted_one(cli, task):
    command = ("finetune", task[0], "--model", task[1], *RECIPE)
    whole = cli.json(*command)
    losses = [entry["loss"] for entry in history(cli, whole) if "loss" in entry]
    assert len(losses) == 240 and fmean(losses[-10:]) < 0.2 * losses[0]
    trained = cli.json("report", whole["id"])[0]
    cli("rerun", whole["evaluations"]["best"], "--model", task[1])
    assert trained["items"] == 29 and cli.json("report", "last")[0]["correct"] == 0
    assert (
        trained["metrics"]["exact_match"] > 0.8
        and trained["metrics"]["copy_baseline"]["exact_match"] == 0
    )
    assert cli.json("rerun", "last", "--model", whole["checkpoint"])["cached"] == 29

    broken = cli.json(*command, "--detach")
    folder = cli.folder(broken)
    until(lambda: len(history(cli, broken)) > 10)
    runs.halt(Store(cli.store), folder, "paused")
    paused = folder.state()
    assert paused.status == "paused" and paused.completed < 150
    cli("resume", broken["id"], "--detach")
    until(lambda: history(cli, broken)[-1]["step"] > paused.completed + 30)
    os.kill(json.loads((cli.store / "engine.json").read_text())["pid"], signal.SIGKILL)
    assert cli.json("wait", broken["id"], status=1)["status"] == "interrupted"
    assert len(list(folder.path.glob("checkpoints/*"))) <= 2
    (folder.path / "checkpoints/checkpoint-239").mkdir()  # As a kill during a save leaves it.
    assert cli.json("resume", broken["id"])["status"] == "done"
    assert [entry["loss"] for entry in history(cli, broken) if "loss" in entry] == pytest.approx(
        losses, abs=1e-4
    )
    weights = [
        load_file(cli.folder(run).path / "last/model.safetensors") for run in (whole, broken)
    ]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-5)
    assert not (folder.path / "checkpoints").exists()


def test_a_nan_loss_stops_training_and_keeps_the_last_good_checkpoint(store, task, monkeypatch):
    folder, events, train = train_here(store, task, save_steps=1)
    step = training.Trainer.training_step

    def poisoned(trainer, model, *rest):
        if trainer.state.global_step == 2:
            model.model.decoder.layernorm_embedding.bias.data[0] = torch.nan
        return step(trainer, model, *rest)

    monkeypatch.setattr(training.Trainer, "training_step", poisoned)
    with pytest.raises(ProbedeckError, match=r"at step 3.*checkpoint-2"):
        train()
    kept = load_file(folder.path / "checkpoints/checkpoint-2/model.safetensors")
    assert all(tensor.isfinite().all() for tensor in kept.values())
    assert max(e["entry"]["step"] for e in events if "entry" in e) == 2


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_the_loss_is_the_models_own_with_and_without_accumulation(store, task, tmp_path, family):
    model = save_model(
        tmp_path / "m", family, **{"dropout_rate" if family == "t5" else "dropout": 0.0}
    )
    found = []
    for parts in (1, 2):
        folder, events, train = train_here(
            store, task, model, max_steps=1, batch_size=260, accumulation=parts
        )
        assert train()
        found += [e["entry"]["loss"] for e in events if "loss" in e.get("entry", {})]
    rows = [row for row in folder.table("items").after() if row["split"] == "train"]
    words = hf.AutoTokenizer.from_pretrained(model)
    batch = words(
        [r["input"] for r in rows],
        text_target=[r["target"] for r in rows],
        padding=True,
        return_tensors="pt",
    )
    batch["labels"][batch["labels"] == 0] = -100
    assert found == pytest.approx(
        [hf.AutoModelForSeq2SeqLM.from_pretrained(model)(**batch).loss.item()] * 2, abs=1e-4
    )


def test_bad_models_long_examples_and_a_full_disk_are_named_first(
    store, task, tiny_gpt, monkeypatch
):
    with pytest.raises(InputError, match="causal model"):
        train_here(store, task, tiny_gpt)[2]()
    with pytest.raises(InputError, match=r"exceed the limit of 4 tokens.*task.jsonl, line \d+"):
        train_here(store, task, max_length=4)[2]()
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(ProbedeckError, match="Checkpoints need"):
        train_here(store, task)[2]()


def test_bad_files_are_named_first(cli, task, tmp_path):
    for content, message in (
        ("input,output\na,b\n", "no column 'target'"),
        ("input,target\na,b\nc, \n", "line 3: the target is empty"),
    ):
        (tmp_path / "a.csv").write_text(content)
        assert message in cli.refuses("finetune", tmp_path / "a.csv", "--model", task[1])
    assert "overlap" in cli.refuses("finetune", task[0], "--test", task[0], "--model", task[1])
    assert "no training data" in cli.refuses("finetune", "control", "--model", task[1])
    assert cli.json("runs") == []


def test_the_grid_resumes_and_prints_the_papers_table(cli, task):
    grid = ("grid", "run", "--model", task[1], "--inputs", "observed", "--head-words", "with")
    grid += ("--seeds", 2, "--max-steps", 2, "--sample", 36)
    queued = cli.json(*grid)
    assert [run["status"] for run in queued] == ["done"] * 2 and Path(
        queued[0]["checkpoint"]
    ).is_dir()
    assert cli.json(*grid) == queued
    evaluation = next(
        run
        for run in cli.json("runs")
        if run.get("evaluates", {}).get("finetune") == queued[0]["id"]
    )
    evaluated_at = cli.folder(evaluation).table_path("records").stat().st_mtime
    assert evaluated_at < cli.folder(queued[1]).table_path("history").stat().st_mtime
    rows = cli.json("grid", "tables")
    assert Counter((row["words"], row["targets"]) for row in rows) == {
        ("novel", "DO IN LOC PO"): 3,
        ("observed", "DO IN LOC PO"): 3,
        ("observed", "DO PO"): 3,
    }
    cleft = next(row for row in rows if (row["words"], row["test"]) == ("novel", "cleft"))
    assert cleft["seeds"] == 2 and cleft["bleu_sd"] is not None and "lr 3e-06" in cleft["budget"]
    assert cleft["published"] == {"edit_distance": 3.54, "bleu": 89.36, "meteor": 88.73}
