"""The real supervisor and workers, through the command line."""

import json
import os
import signal
import socket
import stat
from collections import Counter
from pathlib import Path

import pytest

import probedeck
from loopback import Reply
from probedeck.engine.process import protocol
from probedeck.engine.process.client import Engine
from probedeck.errors import ProbedeckError
from probedeck.store.store import Store
from support import ROOT, SLOW, gone, john, underway, until, write_rows
from tiny import save_model


def test_a_run_its_report_its_export_and_its_repeat_from_the_cache(warm, tiny_gpt):
    command = ("run", "control", "--model", tiny_gpt, "--sample", 44, "--mode", "score")
    run = warm.json(*command)
    assert (run["status"], run["items"], run["completed"], run["errors"], run["cached"]) == (
        "done",
        44,
        44,
        0,
        0,
    )
    assert "dtype:fp32" in run["signature"] and "bos:False" in run["signature"]
    rows = warm.lines("export", run["id"][:6])
    assert {r["id"]: r["prompt"] for r in rows} == {
        i["id"]: i["prompt"] for i in warm.lines("items", "control", "--sample", 44)
    }
    assert all(row["answer"] == max(row["scores"], key=row["scores"].get) for row in rows)
    groups = warm.json("report", "last", "--by", "construction,verb")
    assert len(groups) == 22 and sum(g["correct"] for g in groups) == sum(
        r["answer"] == r["gold"] for r in rows
    )
    assert warm.json(*command)["cached"] == 44
    assert warm.json(*command, "--no-cache")["cached"] == 0
    assert warm.json(*command, "--dtype", "bf16")["cached"] == 0


def test_a_checkpoint_retrained_at_the_same_path_misses_the_cache(warm, tmp_path, john_study):
    command = ("run", john_study(3), "--model", tmp_path / "model", "--mode", "score")
    scores = []
    for seed in (1, 2):
        save_model(tmp_path / "model", seed=seed)
        run = warm.json(*command)
        assert run["cached"] == 0
        scores.append(warm.records(run)[0]["scores"])
    assert scores[0] != scores[1]


def test_pause_resume_cancel_and_a_try_that_goes_first(warm, tmp_path):
    model = save_model(tmp_path / "model", seed=3)
    run = warm.json("run", "control", "--model", model, *SLOW, "--detach")
    underway(warm, run)
    assert len(warm.json("try", "control", "--model", model, "--sample", 22)) == 22
    underway(warm, run, len(warm.records(run)) + 5)
    paused = warm.json("pause", "last")
    assert paused["status"] == "paused" and 0 < paused["completed"] == len(warm.records(run)) < 9900
    (group,) = warm.json("report", "last")
    assert (group["items"], group["pending"]) == (paused["completed"], 9900 - paused["completed"])
    save_model(tmp_path / "model", seed=4)
    assert "model has changed" in warm.refuses("resume", "last", status=1)
    assert warm.json("cancel", "last")["status"] == "cancelled"
    assert "cancelled" in warm.refuses("resume", "last")
    assert warm.json("wait", "last", status=1)["completed"] == paused["completed"]


def test_a_partial_run_is_balanced(warm, tiny_gpt):
    run = warm.json(
        "run", "control", "--model", tiny_gpt, "--sample", 2200, "--mode", "score", "--no-cache"
    )
    for count in (300, 1000, 1600):
        sizes = Counter(
            (r["factors"]["construction"], r["factors"]["verb"]) for r in warm.records(run)[:count]
        )
        assert len(sizes) == 22 and min(sizes.values()) > 0.5 * count / 22


def test_ctrl_c_pauses_and_says_how_to_resume(warm, tiny_gpt):
    process = warm.start("run", "control", "--model", tiny_gpt, *SLOW, "--json")
    run = {"id": process.stderr.readline().partition(":")[0]}
    underway(warm, run, 5)
    process.send_signal(signal.SIGINT)
    out, err = process.communicate()
    assert (process.returncode, json.loads(out)["status"]) == (130, "paused")
    assert f"probedeck resume {run['id']}" in err


@pytest.mark.slow
def test_killing_the_worker_and_then_the_supervisor_loses_and_repeats_nothing(cli, tiny_gpt):
    run = cli.json("run", "control", "--model", tiny_gpt, "--sample", 600, *SLOW, "--detach")
    underway(cli, run)
    os.kill(Engine(Store(cli.store)).status()["workers"][0]["pid"], signal.SIGKILL)
    stopped = cli.json("wait", "last", status=1)
    assert stopped["status"] == "interrupted" and "killed" in stopped["reason"]
    cli("resume", "last", "--detach")
    underway(cli, run, stopped["completed"] + 20)
    status = Engine(Store(cli.store)).status()
    os.kill(status["pid"], signal.SIGKILL)
    until(lambda: gone(status["workers"][0]["pid"]))
    assert (
        cli.json("runs")[0]["status"] == "interrupted"
        and not cli.json("engine", "status")["running"]
    )
    shown = cli.records(run)
    cli.environment["PROBEDECK_IDLE_SECONDS"] = "0"
    assert cli.json("resume", "last")["completed"] == 600
    records = cli.records(run)
    assert (
        len(records) == len({record["id"] for record in records}) == 600
        and records[: len(shown)] == shown
    )
    until(lambda: not Engine(Store(cli.store)).running)
    assert cli.json("resume", "last")["status"] == "done" and not Engine(Store(cli.store)).running


def test_errors_are_counted_apart_and_fail_the_command(warm, tmp_path):
    model = save_model(tmp_path / "model", n_positions=44)
    done = warm(
        "run",
        "control",
        "--model",
        model,
        "--sample",
        30,
        "--max-new-tokens",
        2,
        "--json",
        status=1,
    )
    run, (group,) = json.loads(done.stdout), warm.json("report", "last")
    assert 0 < run["errors"] < 30 and f"{run['errors']} of 30 prompts" in done.stderr
    assert (group["items"], group["errors"]) == (30 - run["errors"], run["errors"])
    assert warm.json("resume", "last", status=1)["errors"] == run["errors"]


def test_two_clients_start_one_private_engine_on_a_long_path(cli, tmp_path, server, john_study):
    cli.store = tmp_path / ("long " * 30) / "store"
    held = Reply(None, delay=60)
    server.respond = lambda body: held
    command = (
        "run",
        john_study(),
        "--model",
        "openai:m",
        "--base-url",
        server.url,
        "--timeout",
        3,
        "--detach",
    )
    assert [p.communicate() and p.returncode for p in [cli.start(*command) for _ in range(3)]] == [
        0
    ] * 3
    assert {run["status"] for run in cli.json("runs")} <= {"queued", "running"}
    path = Path(json.loads((cli.store / "engine.json").read_text())["socket"])
    assert [stat.S_IMODE(p.stat().st_mode) for p in (path, path.parent)] == [0o600, 0o700]
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        connection.sendall(b"not json\n")
        assert b"cannot read" in connection.recv(999)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ProbedeckError, match="engine stop"):
        patch.setattr(protocol, "VERSION", "9.9")
        Engine(Store(cli.store)).submit("last")
    assert cli.json("engine", "stop") == {"running": False, "pid": None, "workers": []}
    assert {run["status"] for run in cli.json("runs")} == {"paused"} and not path.exists()


@pytest.mark.slow
def test_unknown_gated_and_unreachable_models(cli, server, tmp_path):
    cli.environment |= {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub")}
    for code, status, message in (
        ("RepoNotFound", 404, "Check the spelling"),
        ("GatedRepo", 403, "is gated"),
    ):
        server.respond = lambda body, reply=Reply({}, status, (("X-Error-Code", code),)): reply  # noqa: B008
        assert message in cli.refuses("run", "control", "--sample", 1, "--model", f"some/{code}")
    assert "no device cuda:9" in cli.refuses(
        "run", "control", "--sample", 1, "--model", "a/b", "--device", "cuda:9"
    )
    cli.environment["HF_HUB_OFFLINE"] = "1"
    assert "not downloaded yet" in cli.refuses(
        "run", "control", "--sample", 1, "--model", "a/b", status=1
    )
    assert "neither a folder" in cli.refuses("run", "control", "--model", "./nowhere")


def test_an_imported_runs_prompts_on_a_new_model(warm, tiny_gpt, tmp_path):
    (old,) = warm.json(
        "import", write_rows(tmp_path / "a.jsonl", [john(prompt=f"{n}?") for n in range(3)])
    )
    new = warm.json("rerun", old["id"], "--model", tiny_gpt, "--mode", "score")
    assert warm.json("compare", old["id"], new["id"])[0]["pairs"] == 3


def test_the_examples_and_a_new_study_run_without_python(warm, tiny_gpt, tmp_path):
    warm("new", tmp_path / "mine.toml")
    blimp = write_rows(
        tmp_path / "b.jsonl",
        [{"sentence_good": "A b.", "sentence_bad": "B a.", "UID": "x", "pairID": "0"}],
    )
    for study, data, size in (
        (tmp_path / "mine.toml", None, 144),
        (ROOT / "examples/agreement.toml", None, 192),
        (ROOT / "examples/pronouns.toml", None, 48),
        (ROOT / "examples/blimp.toml", str(blimp), 1),
    ):
        run = probedeck.run(study, tiny_gpt, data=data, mode="score", store=warm.store)
        assert run.report()[0]["answered"] == size


@pytest.mark.parametrize(
    "example, settings, measures",
    [
        ("option-order", "--mode score", {"recall_spread": 160, "always_right": 160}),
        ("calibration", "", {"ece": 40, "separation": 40}),
        ("self-consistency", "--temperature 1 --repeats 3", {"single": 90, "vote": 90}),
    ],
)
def test_the_recipes_give_their_measures(warm, tiny_gpt, example, settings, measures):
    study = ROOT / f"examples/{example}.toml"
    run = warm.json("run", study, "--model", tiny_gpt, *settings.split())
    for measure, size in measures.items():
        (group,) = warm.json("report", run["id"], "--measure", measure)
        assert group["n"] == size and group["ci_low"] <= group["value"] <= group["ci_high"]


def test_token_warnings_variants_and_confirmation(warm, tiny_gpt, tmp_path):
    warm("new", study := tmp_path / "mine.toml")
    bench = (study, "--model", tiny_gpt, "--sample", 12)
    seen = warm.json("tokens", *bench, "--max-new-tokens", 1)
    assert "".join(token["text"] for token in seen["tokens"]) == seen["text"]
    assert (
        "token-limit" in [each["code"] for each in seen["warnings"]] and 0 < seen["option_mass"] < 1
    )
    assert (
        len(warm.json("variants", *bench, "--mode", "score", "--wording", "Choose => Pick")) == 19
    )
    (tmp_path / "draft").write_text("{{ statement }} {{ question }}\n")
    for extra in ((), ("--confirm",)):
        warm("try", *bench, "--draft", tmp_path / "draft", *extra)
    *_, tried, _, confirmed = warm.json("runs", "--all")
    ids = [{record["id"] for record in warm.records(run)} for run in (tried, confirmed)]
    assert len(ids[1]) == 12 and ids[0].isdisjoint(ids[1])


@pytest.mark.slow
def test_the_whole_paper_is_one_resumable_command(warm, tiny_gpt, tmp_path):
    command = (
        "paper",
        "--model",
        tiny_gpt,
        "--sample",
        24,
        "--max-new-tokens",
        2,
        "--output",
        tmp_path,
    )
    first = warm.json(*command)
    assert len(first["runs"]) == 10 and warm.json(*command) == first
    assert (tmp_path / "control-score.pdf").read_bytes().startswith(b"%PDF")
    assert "best of 2 templates" in (tmp_path / "proto-roles.md").read_text()
    assert "model-labelled" in (tmp_path / "proto-roles.tex").read_text()
    assert ",score,agent-patient," in (tmp_path / "priming.csv").read_text()
