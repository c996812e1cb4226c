"""--dtype half: the measured error, the choice of precision, and fp32's answers."""

import asyncio
import json
import math
import weakref
from dataclasses import replace
from types import SimpleNamespace

import peft
import pytest
import torch
import transformers as hf

from families import FAMILIES, save_family
from pretended import pretended_gpus
from probedeck.engine.backends.local import loaded
from probedeck.engine.backends.local.inference.rounding import log_probabilities
from probedeck.engine.backends.local.inference.scoring import too_close
from probedeck.engine.backends.local.model import hardware
from probedeck.engine.core.backend import Request
from probedeck.engine.extraction.scoring import likeliest
from probedeck.engine.process.answering import AnswerJob
from probedeck.errors import DeviceError, ProbedeckError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from support import underway
from tiny import Local, save_model

PYTHIA, SMOL = "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M-Instruct"
GENTLE = {"initializer_range": 0.1}


def control(count):
    items = load_study("control").items(Selection(sample=count))
    return [Request(item.id, item.prompt, item.options) for item in items]


def answers(responses):
    return [likeliest(each, "sum").answer for each in responses]


def resave(folder, dtype=None, change=lambda model: None):
    model = hf.AutoModelForCausalLM.from_pretrained(folder)
    with torch.no_grad():
        change(model)
    model.to(dtype).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def torn(tmp_path_factory):
    """A model that gives ` a` and ` to` nearly the same probability after any prompt."""
    folder = save_model(tmp_path_factory.mktemp("torn"), "llama", **GENTLE)
    (one,), (other,) = hf.AutoTokenizer.from_pretrained(folder)([" a", " to"]).input_ids

    def alike(model):
        rows = model.lm_head.weight
        rows[other] = rows[one] + 0.002 * torch.randn_like(rows[one])

    return resave(folder, change=alike)


@pytest.fixture(scope="module")
def rough(tmp_path_factory):
    return save_model(
        tmp_path_factory.mktemp("rough"), "llama", initializer_range=1.0, num_hidden_layers=4
    )


@pytest.mark.parametrize("fast", [True, False])
def test_close_calls_and_no_others_are_scored_again_and_get_fp32s_answers(torn, fast):
    def ask(dtype):
        local = Local(torn, mode="score", dtype=dtype, fast=fast)
        return local.ask([f"Who told {n * 37}" for n in range(300)], ["a", "to"])

    half, rough, exact = map(ask, ("half", "fp16", "fp32"))
    assert answers(half) == answers(exact) != answers(rough)
    again = [(a, b) for a, b in zip(half, exact, strict=True) if "rescored" in a]
    assert 0 < len(again) < len(half)
    assert all(a["scores"] == pytest.approx(b["scores"], abs=1e-5) for a, b in again)
    assert not any(too_close(each, "sum") for each in half if "rescored" not in each)
    # An explicit precision is obeyed, and every answer that it changes is marked.
    assert not any("rescored" in each for each in rough)
    changed = [a for a, b in zip(rough, exact, strict=True) if answers([a]) != answers([b])]
    assert all(each["near_tie"] for each in changed)


def test_a_call_can_be_close_by_character_alone():
    response = {"scores": {"ab": -2.0, "abcd": -4.01}, "tokens": {"ab": 1, "abcd": 1}}
    assert [too_close(response | {"margin": 0.03}, rule) for rule in ("sum", "char")] == [0, 1]
    assert not too_close(response | {"margin": 0.003}, "char")


@pytest.mark.parametrize(
    ("family", "saved", "dtype"),
    [
        *((family, None, "half") for family in ("gpt2", "gptj", "bloom", "t5", "bart")),
        ("llama", torch.bfloat16, "half"),
        ("llama", torch.float16, "bf16"),
    ],
)
def test_the_reference_is_fp32_on_the_weights_as_they_were_saved(tmp_path, family, saved, dtype):
    model = save_model(tmp_path, family)
    if saved:
        resave(model, saved)
    else:  # A configuration that is wrong about its weights must not mislead.
        config = json.loads((tmp_path / "config.json").read_text())
        (tmp_path / "config.json").write_text(json.dumps(config | {"dtype": "float16"}))
    half, full = (Local(model, mode="score", dtype=each).backend for each in (dtype, "fp32"))
    probes = full.encoder.encode(control(4), scoring=True)
    held = half.path.model.get_memory_footprint()
    expected = log_probabilities(full.path, probes, 8)
    assert (log_probabilities(half.model.wide_path, probes, 8) - expected).abs().max() < 1e-4
    assert (log_probabilities(half.path, probes, 8) - expected).abs().max() > 1e-4
    assert half.path.model.get_memory_footprint() == held


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_can_be_widened(tmp_path, name):
    save_family(tmp_path, name)
    half, full = (Local(str(tmp_path), mode="score", dtype=each) for each in ("half", "fp32"))
    probes, wide = full.backend.encoder.encode(control(3), True), half.backend.model.wide_path
    expected = log_probabilities(full.backend.path, probes, 8)
    assert (log_probabilities(wide, probes, 8) - expected).abs().max() < 1e-3
    assert half.facts["path"] == wide.name == full.facts["path"]


@pytest.mark.parametrize("room", [True, False])
def test_a_rough_model_computes_in_fp32_even_without_room_for_it(rough, monkeypatch, room):
    model, requests = rough, control(6)
    monkeypatch.setattr(loaded, "ROOM_TO_WIDEN", 0 if room else math.inf)
    half, full = Local(model, dtype="half"), Local(model)
    found, expected = (each.ask(requests, mode="score") for each in (half, full))
    facts = half.backend.settled
    assert facts["dtype"] == "fp32" and facts["rounding"]["mean"] >= 0.02
    assert [e["scores"] for e in found] == [pytest.approx(e["scores"], abs=2e-3) for e in expected]
    assert [e["output"] for e in half.ask(requests)] == [e["output"] for e in full.ask(requests)]
    assert half.backend.path.model.dtype == (torch.float32 if room else torch.float16)
    # The next run is measured on the same weights as the first.
    again = half.backend.measure(requests, replace(half.settings, mode="score"))
    assert again == facts


def test_what_overflows_fp16_takes_bf16_or_is_done_again(tmp_path):
    folder = save_model(tmp_path, "llama", initializer_range=0.02)
    (token,) = hf.AutoTokenizer.from_pretrained(folder)("~").input_ids
    resave(folder, change=lambda model: model.model.embed_tokens.weight[token].mul_(1e7))
    late = Local(folder, dtype="half")
    late.ask(["Who left?"])
    for mode, field in (("generate", "output"), ("score", "scores")):
        (found,), (exact,) = (each.ask(["Who ~"], mode=mode) for each in (late, Local(folder)))
        assert found["rescored"] and found[field] == pytest.approx(exact[field], abs=1e-4)
    assert late.backend.settled["dtype"] == "fp16" and not late.warnings
    early = Local(folder, dtype="half")
    assert "output" in early.ask(["Who ~ left?"])[0] and early.backend.settled["dtype"] == "bf16"


@pytest.mark.parametrize("dtype", ["half", "bf16"])
def test_every_reply_that_rounding_changed_is_marked(torn, dtype):
    requests = control(110)
    found, exact = (Local(torn, dtype=d, max_new_tokens=12).ask(requests) for d in (dtype, "fp32"))
    changed = [a for a, b in zip(found, exact, strict=True) if a["output"] != b["output"]]
    assert changed and all(each["near_tie"] for each in changed)
    assert dtype == "bf16" or not all("near_tie" in each for each in found)


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_passages_are_measured_too(tmp_path, family):
    model, text = save_model(tmp_path, family, **GENTLE), "Avery told Casey to leave. " * 4
    half, full = (Local(model, mode="score", dtype=each) for each in ("half", "fp32"))
    found, exact = (e.ask([text], [], "passage")[0]["surprisals"]["text"] for e in (half, full))
    worst = max(abs(a[1] - b[1]) for a, b in zip(found, exact, strict=True)) * math.log(2)
    assert 0 < worst < half.backend.settled["rounding"]["margin"]


def test_an_adapter_gives_fp32s_scores_unmerged(torn, tmp_path):
    config = peft.LoraConfig(target_modules=["q_proj", "lm_head"], init_lora_weights=False)
    base = hf.AutoModelForCausalLM.from_pretrained(torn)
    peft.get_peft_model(base, config).save_pretrained(tmp_path, save_embedding_layers=False)
    half, full = (Local(str(tmp_path), mode="score", dtype=d).backend for d in ("half", "fp32"))
    probes = full.encoder.encode(control(4), scoring=True)
    found = (log_probabilities(path, probes, 8) for path in (half.model.wide_path, full.path))
    assert torch.allclose(*found, rtol=0, atol=1e-4)


@pytest.mark.parametrize("bits", ["8bit", "4bit"])
def test_a_quantised_model_is_measured_against_itself(tmp_path, bits):
    model = save_model(tmp_path, "llama", hidden_size=64, **GENTLE)
    local = Local(model, mode="score", dtype="half", quantize=bits)
    together = local.ask(requests := control(6))
    assert local.backend.settled["rounding"]["against"] == "itself"
    assert local.facts["path"] == "trie" and "half" not in local.backend.settled
    for own, request in zip(together, requests, strict=True):
        assert local.ask([request])[0]["scores"] == pytest.approx(own["scores"], abs=own["margin"])


def test_the_view_of_a_prompt_and_a_streamed_reply_work_in_half(torn):
    half, full, (request,) = Local(torn, dtype="half"), Local(torn), control(1)
    found, exact = (each.backend.inspect([request], each.settings) for each in (half, full))
    assert dict(found["top"]) == pytest.approx(dict(exact["top"]), rel=1e-5)
    reply = half.backend.stream(request, half.settings)
    assert reply["output"] == exact["output"] or reply["near_tie"]


@pytest.mark.parametrize("device", ["cuda:1", "cuda:0+cuda:1"])
def test_auto_is_half_on_a_gpu(torn, monkeypatch, device):
    prompts = [f"Who told {n * 37}" for n in range(12)]
    exact = Local(torn, mode="score").ask(prompts, ["a", "to"])
    monkeypatch.setattr(hardware, "release_memory", lambda: None)
    with pretended_gpus():
        local = Local(torn, mode="score", device=device)
        found = local.ask(prompts, ["a", "to"])
    assert local.backend.settled["half"] and any("rescored" in each for each in found)
    assert answers(found) == answers(exact)


def test_a_run_records_shows_and_caches_its_precision(warm, torn, rough):
    command = ("run", "control", "--model", torn, "--sample", 22, "--mode", "score", "--dtype")
    run = warm.json(*command, "half")
    facts = run["backend"]
    assert (facts["dtype"], facts["half"], facts["rounding"]["against"]) == ("fp16", True, "fp32")
    assert f"close-calls:fp32|rounding:{facts['rounding']['mean']}" in run["signature"]
    again = warm.json(*command, "half")
    assert again["cached"] == 22 and again["backend"]["rounding"] == facts["rounding"]
    assert "path" not in again["backend"]  # No model was loaded.
    assert [warm.json(*command, other)["cached"] for other in ("fp16", "fp32")] == [0, 0]
    assert "fp16 differed from fp32 by" in warm(*command, "half").stdout
    assert warm.json(*command, "half", "--scoring", "char")["cached"] == 0
    assert warm.json(*command, "half", "--scoring", "pmi")["backend"]["dtype"] == "fp32"
    obeyed = warm.json("run", "control", "--model", rough, "--sample", 22, "--dtype", "bf16")
    assert any("Use --dtype half" in text for text in obeyed["warnings"])


def test_half_does_not_resume_where_fp32_cannot_be_had(warm, torn):
    options = ("--sample", 22, "--mode", "score", "--dtype", "half")
    run = warm.json("run", "control", "--model", torn, *options)
    job, backend = AnswerJob(warm.folder(run), {}, None), Local(torn).backend
    job._left = job._find_work()

    async def ask(op, *_, **__):
        with pretended_gpus():
            return backend.identify(replace(job.settings, device="cuda:0+cpu"))

    with pytest.raises(ProbedeckError, match="dtype half is now fp16"):
        asyncio.run(job._identify(SimpleNamespace(ask=ask)))


@pytest.mark.slow
def test_a_resumed_and_split_run_keeps_to_what_was_measured(cli, torn):
    options = ("--sample", 2200, "--mode", "score", "--dtype", "half", "--batch-size", 2)
    options += ("--device", "cpu:0,1")
    run = cli.json("run", "control", "--model", torn, *options, "--no-cache", "--detach")
    underway(cli, run)
    cli("pause", run["id"])
    file = cli.folder(run).path / "state.json"
    state = json.loads(file.read_text())
    assert 0 < state["completed"] < 2200
    state["model"]["rounding"]["margin"] = 0.0123  # No new measurement would give this.
    file.write_text(json.dumps(state))
    done = cli.json("resume", run["id"])
    assert done["completed"] == 2200 and done["backend"]["rounding"] == state["model"]["rounding"]
    later = [json.loads(line) for line in file.with_name("records.jsonl").open()]
    later = later[state["completed"] :]
    margins = {
        round(each["margin"] / math.sqrt(max(each["tokens"].values())), 3)
        for each in later
        if "rescored" not in each
    }
    assert margins == {0.012}


@pytest.mark.parametrize(
    "model",
    [
        PYTHIA,
        "google/flan-t5-small",
        *(
            pytest.param(m, marks=pytest.mark.slow)
            for m in ("gpt2", SMOL, "EleutherAI/pythia-160m")
        ),
    ],
)
@pytest.mark.parametrize(
    "dtype", ["half", *(pytest.param(d, marks=pytest.mark.slow) for d in ("fp16", "bf16"))]
)
def test_real_weights_keep_the_fast_path_and_fp32s_answers(request, model, dtype):
    requests = control(44 if request.node.get_closest_marker("slow") else 6)
    found = []
    for each in (dtype, "fp32"):
        local = Local(model, mode="score", dtype=each)
        found.append(local.ask(requests))
        assert local.facts["path"] != "plain", local.facts["no_fast_path"]
    for own, exact in zip(*found, strict=True):
        same = likeliest(own, "sum").answer == likeliest(exact, "sum").answer
        assert same or (own["near_tie"] and dtype != "half")


def refusing(monkeypatch, refuses):
    """Memory runs out for the scoring that `refuses` picks. Gives the sizes that were tried."""
    sizes = []

    def limited(path, probes, size):
        if refuses(path, size):
            sizes.append(size)
            assert len(sizes) < 20, "It tries for ever."
            raise torch.OutOfMemoryError
        return log_probabilities(path, probes, size)

    monkeypatch.setattr(loaded.rounding, "log_probabilities", limited)
    return sizes


def test_measuring_takes_smaller_batches_when_memory_runs_out(torn, monkeypatch):
    local = Local(torn, mode="score", dtype="half")
    sizes = refusing(monkeypatch, lambda path, size: size > 32)
    assert all("scores" in each for each in local.ask(control(4)))
    assert 64 in sizes and local.backend.settled["rounding"]["against"] == "fp32"


def test_a_named_precision_runs_where_fp32_has_no_room(torn, monkeypatch):
    named, half = (Local(torn, mode="score", dtype=each) for each in ("fp16", "half"))
    wide = {each.backend.model.wide_path for each in (named, half)}
    refusing(monkeypatch, lambda path, size: path in wide)
    assert all("scores" in each for each in named.ask(control(4)))
    assert named.backend.settled["rounding"]["against"] == "itself" and not named.warnings
    with pytest.raises(DeviceError, match="--dtype bf16"):
        half.ask(control(4))


def test_the_weights_that_overflowed_are_freed_before_others_load(tmp_path, monkeypatch):
    folder = save_model(tmp_path, "llama", initializer_range=0.02)
    resave(folder, change=lambda model: model.model.embed_tokens.weight.mul_(1e7))
    local, held = Local(folder, dtype="half"), []
    # How a chat model thinks is tried out before anything is measured.
    assert local.backend._trial() == Local(folder).backend._trial() != ""
    first = weakref.ref(local.backend.path.model)
    monkeypatch.setattr(hardware, "check_fit", lambda *_: held.append(first() is not None))
    local.ask(["Who left?"])
    assert local.backend.settled["dtype"] == "bf16" and held == [False]


def test_widening_casts_only_the_embeddings_that_are_read(tmp_path):
    folder = resave(save_model(tmp_path, "llama"), torch.bfloat16)
    model = Local(folder, dtype="half").backend.model
    wide = model.wide_path
    table = model.path.model.get_input_embeddings()
    with torch.profiler.profile(profile_memory=True) as profile, wide.arithmetic():
        found = table(torch.tensor([[3, 5]]))
    exact = hf.AutoModelForCausalLM.from_pretrained(folder).get_input_embeddings()
    assert torch.equal(found[0], exact.weight[[3, 5]].float())
    assert max(each.cpu_memory_usage for each in profile.events()) <= found.nbytes
