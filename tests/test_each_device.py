"""What depends on the hardware. These run on the CPU, or with `pytest --gpu` on each kind of GPU.

They need no network. Those marked slow are left out only on the CPU."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from families import FAMILIES, save_family
from probedeck.engine.backends.local.model.precision import has_bf16
from probedeck.engine.backends.local.selftest import checks
from probedeck.engine.backends.local.selftest.outcome import NOT_RUN
from support import ROOT
from test_conformance import branching_requests, manual
from test_finetuning import logged, train_briefly
from test_half_precision import answers as decisions
from test_half_precision import torn  # noqa: F401
from tiny import Local

DTYPES = ["fp32", "bf16", "fp16"]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("device", metafunc.config.devices)


def cases(names, quick):
    """Each name in each precision. On a CPU, only the quick one runs by default."""
    return [
        pytest.param(name, dtype, marks=[] if (name, dtype) == quick else pytest.mark.slow)
        for name in names
        for dtype in DTYPES
    ]


def answers(local, requests):
    """Every option's score, and each greedy reply."""
    scored, written = local.ask(requests, mode="score"), local.ask(requests)
    assert not [each["error"] for each in scored + written if "error" in each]
    return np.array([score for each in scored for score in each["scores"].values()]), written


def assert_same(found, expected):
    (scores, replies), (true_scores, true_replies) = found, expected
    assert scores == pytest.approx(true_scores, abs=1e-3)
    pairs = zip(replies, true_replies, strict=True)
    sure = [(own["output"], true["output"]) for own, true in pairs if not own.get("near_tie")]
    assert len(sure) > len(replies) / 2 and all(own == true for own, true in sure)


@pytest.mark.parametrize(("name", "dtype"), cases(FAMILIES, quick=("Llama 3", "bf16")))
@pytest.mark.usefixtures("short_prefixes_count")
def test_both_paths_of_a_family_give_the_cpus_results(tmp_path, device, name, dtype):
    save_family(tmp_path, name)

    def on(device, dtype, fast):
        local = Local(str(tmp_path), device=device, dtype=dtype, fast=fast, thinking="off")
        assert local.backend.path.model.device.type == torch.device(device).type
        has_fast_path = fast and manual()[FAMILIES[name].model_type]
        assert (local.backend.path.name != "plain") == has_fast_path, local.facts["no_fast_path"]
        return answers(local, branching_requests())

    def errors(scores, replies):
        # Not the largest, since rounding sometimes sends a token to another expert.
        usual = np.quantile(abs(scores - expected[0]), 0.75)
        pairs = zip(replies, expected[1], strict=True)
        return usual, np.mean([own["output"] != true["output"] for own, true in pairs])

    expected = on("cpu", "fp32", fast=False)
    found = [on(device, dtype, fast) for fast in (True, False)]
    if dtype == "fp32":
        for each in found:
            assert_same(each, expected)
        return
    # How far this precision moves a model differs tenfold between families, so it is measured.
    rounding, changed = errors(*on("cpu", dtype, fast=False))
    for error, share in (errors(*each) for each in found):
        assert 0 < error < 4 * rounding and share < changed + 0.5


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_half_gives_a_familys_answers_in_fp32(tmp_path, device, name):
    save_family(tmp_path, name)
    half, exact = (
        Local(str(tmp_path), mode="score", device=place, dtype=dtype).ask(branching_requests())
        for place, dtype in ((device, "half"), ("cpu", "fp32"))
    )
    assert decisions(half) == decisions(exact)


@pytest.mark.slow
def test_half_decides_close_calls_as_fp32_does(torn, device):  # noqa: F811
    prompts = [f"Who told {n * 37}" for n in range(300)]
    half, rough, exact = (
        Local(torn, mode="score", device=place, dtype=dtype).ask(prompts, ["a", "to"])
        for place, dtype in ((device, "half"), (device, "fp16"), ("cpu", "fp32"))
    )
    assert decisions(half) == decisions(exact) != decisions(rough)
    assert 0 < sum("rescored" in each for each in half) < len(half)


@pytest.mark.parametrize(("method", "dtype"), cases(["whole", "lora"], quick=("lora", "bf16")))
def test_a_finetune_learns_and_goes_on_as_if_never_paused(
    store, tmp_path, monkeypatch, device, method, dtype
):
    on_cuda = device.startswith("cuda")
    if (dtype == "fp16" and not on_cuda) or (dtype == "bf16" and not has_bf16(device)):
        pytest.skip(f"{device} does not train in {dtype}")
    if on_cuda:  # As the engine arranges, since the trainer takes every GPU that it sees.
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    save_family(base := tmp_path / "m", "Qwen 2", attention_dropout=0.2)
    settings = {"device": device, "dtype": dtype}
    recipe = {"max_steps": 16} | ({"lora": 4} if method == "lora" else {})
    (_, steady), (last, paused) = (
        train_briefly(store, base, pause, settings, **recipe) for pause in (False, True)
    )
    losses = logged(paused, "loss")
    # A GPU adds in no fixed order, so two trainings drift apart in time.
    assert len(losses) == 16 and losses[:4] == pytest.approx(logged(steady, "loss")[:4], rel=0.01)
    before, after = (
        Local(str(each), mode="score", **settings).ask(["Who told Avery"], ["Casey"])[0]["scores"]
        for each in (base, last)
    )
    assert after["Casey"] > before["Casey"] + 1


def test_results_stay_the_same_when_a_gpus_memory_really_runs_out(tmp_path, device):
    if not device.startswith("cuda"):
        pytest.skip("needs a GPU; doctor --exercise does the like on a CPU")
    checks.save_random(tmp_path, "llama", 1024, 8)
    # Together they need several hundred MiB for one layer's MLP alone.
    long = [replace(each, prompt=f"{each.prompt} " * 12 + "5") for each in checks.requests(128)]
    expected = answers(Local(str(tmp_path), device=device, dtype="fp32", batch_size=8), long)
    local = Local(str(tmp_path), device=device, dtype="fp32")
    failures = torch.cuda.memory_stats(device)["num_ooms"]
    with checks._only_room_for(128 << 20, device):
        found = answers(local, long)
    assert torch.cuda.memory_stats(device)["num_ooms"] > failures
    assert_same(found, expected)


@pytest.mark.slow
def test_the_doctors_exercise_passes_and_leaves_nothing_behind(cli, device):
    cli.environment["HF_HUB_OFFLINE"] = "1"
    # Left to itself, it takes two GPUs where there are two.
    chosen = "auto" if device.startswith("cuda") else device
    done = cli.finish(["doctor", "--exercise", "--device", chosen, "--json"], "")
    assert done[0] == 0, done
    rows = json.loads(done[1])
    assert all(list(row) == ["name", "ok", "detail"] and row["ok"] for row in rows)
    made = {row["name"] for row in rows if not row["detail"].startswith(NOT_RUN)}
    assert made >= {"llama fp16 fast", "t5 fp16 plain", "finetune"}
    if device == "cpu":
        assert made >= {"out of memory", "llama bf16 fast", "splitting"} and "spreading" not in made
    assert sorted(path.name for path in cli.store.iterdir()) == ["runs", "store.json"]
    assert "Add --exercise" in cli.refuses("doctor", "--device", "cpu")


@pytest.mark.slow
def test_the_gpu_benchmark_runs_and_its_loop_does_the_same_work(device):
    words = ["--shape", "tiny", "--device", device, "--items", "6", "--loop-items", "3"]
    words += ["--row", "five-shot", "--row", "try"]
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks/gpu.py", *words],
        env=os.environ | {"PYTHONPATH": f"{ROOT / 'src'}:{ROOT / 'tests'}", "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert re.findall(r"(?m)^\| (\S+), 6 \|", done.stdout) == ["five-shot", "try"]
    (gap,) = re.findall(r"scores within (\S+); timed on 3 items and scaled", done.stdout)
    assert float(gap) < 0.05
    assert "under 3 s" in done.stdout and "under 20%" in done.stdout
