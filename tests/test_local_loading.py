"""What loads, in what precision, and what is said when it does not."""

import json
import math
import shutil
import warnings
from pathlib import Path

import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file

from families import save_family
from probedeck.engine.backends.devices import weight_bytes
from probedeck.engine.backends.local.model import precision, sources
from probedeck.engine.backends.local.training.monitor import SkippedSteps
from probedeck.engine.core.backend import Channel, Request
from probedeck.errors import InputError
from support import JOHN
from tiny import Local, save_model, tokenizer


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return save_model(folder, "llama", hidden_size=64, initializer_range=0.1)


def scores(model, **settings):
    return Local(str(model), mode="score", **settings).ask([JOHN])[0]["scores"]


def change(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


@pytest.mark.parametrize(
    ("family", "saved", "generation", "expected"),
    [
        ("gpt2", "float32", 8, "fp16"),
        ("llama", "float16", 9, "fp16"),
        ("llama", "bfloat16", 8, "bf16"),
        ("llama", "bfloat16", 7, "fp16"),
        ("gemma3", "float32", 8, "bf16"),
        ("t5", "float32", 8, "bf16"),
    ],
)
def test_a_quantised_model_takes_bf16_where_it_is_needed_and_the_gpu_has_it(
    monkeypatch, family, saved, generation, expected
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (generation, 0))
    config = hf.AutoConfig.for_model(family, dtype=saved)
    assert precision.pick_dtype("auto", config, "cuda:0", exact=False) == expected
    assert precision.pick_dtype("auto", config, "cuda:0", exact=True) == "half"
    assert precision.pick_dtype("auto", config, "cpu", exact=True) == "fp32"
    assert precision.pick_dtype("fp16", config, "cuda:0", exact=True) == "fp16"


@pytest.mark.parametrize("mode", ["generate", "score"])
def test_a_real_overflow_names_the_remedy_and_the_remedy_works(tmp_path, mode):
    model, _ = save_family(tmp_path, "Gemma 3")
    model.model.language_model.layers[0].post_feedforward_layernorm.weight.data.fill_(6e4)
    model.save_pretrained(tmp_path)
    half = Local(str(tmp_path), mode=mode, dtype="fp16")
    assert "use --dtype bf16" in half.ask([JOHN])[0]["error"] and "overflow" in half.warnings[0]
    assert "error" not in Local(str(tmp_path), mode=mode, dtype="bf16").ask([JOHN])[0]


def save_adapter(folder, model, **options):
    """Leaves a model with the adapter merged into it in `folder`/merged."""
    config = peft.LoraConfig(r=2, init_lora_weights=False, **options)
    wrapped = peft.get_peft_model(model, config)
    wrapped.save_pretrained(folder / "adapter")
    wrapped.merge_and_unload().save_pretrained(folder / "merged")
    return folder / "adapter"


@pytest.mark.parametrize(
    ("name", "kind", "targets"),
    [
        ("Llama 3", hf.AutoModelForCausalLM, ["q_proj", "down_proj"]),
        ("Gemma 3", hf.AutoModelForImageTextToText, ["v_proj"]),
        ("T5", hf.AutoModelForSeq2SeqLM, ["k", "v"]),
    ],
)
def test_an_adapter_scores_as_the_merged_model_does(tmp_path, name, kind, targets):
    _, words = save_family(tmp_path / "base", name)
    model = kind.from_pretrained(str(tmp_path / "base"))
    adapter = save_adapter(tmp_path, model, target_modules=targets)
    words.save_pretrained(tmp_path / "merged")
    merged, base = scores(tmp_path / "merged"), scores(tmp_path / "base")
    assert scores(adapter) == pytest.approx(merged, abs=1e-3) != base
    half = scores(adapter, dtype="bf16")  # Not merged, since that would round the change.
    assert math.dist(half.values(), merged.values()) < math.dist(half.values(), base.values())
    assert Local(str(adapter)).identity["base"].startswith(f"{tmp_path}/base@")


@pytest.mark.parametrize("target", ["lm_head", "embed_tokens"])
def test_an_adapter_on_one_of_two_tied_layers_leaves_the_other_alone(tmp_path, target):
    base = save_model(tmp_path / "base", "llama", tie_word_embeddings=True)
    config = peft.LoraConfig(r=2, target_modules=[target], init_lora_weights=False)
    ids = torch.tensor([[5, 6, 7, 8]])
    with warnings.catch_warnings(action="ignore"):
        adapted = peft.get_peft_model(hf.AutoModelForCausalLM.from_pretrained(base), config).eval()
        adapted.save_pretrained(tmp_path / "adapter")
    merged = Local(str(tmp_path / "adapter"), fast=False).backend.path.model
    merged.save_pretrained(tmp_path / "whole")  # As a finetune of the adapter saves it.
    for model in (merged, hf.AutoModelForCausalLM.from_pretrained(tmp_path / "whole")):
        torch.testing.assert_close(model(ids).logits, adapted(ids).logits, rtol=0, atol=1e-3)


def test_an_adapter_finds_its_base_or_says_what_is_wrong(tmp_path, llama):
    model = hf.AutoModelForCausalLM.from_pretrained(llama)
    adapter = save_adapter(tmp_path, model, target_modules=["q_proj"])
    expected, config = scores(adapter), adapter / "adapter_config.json"
    shutil.copytree(llama, tmp_path / "models/base")
    change(config, base_model_name_or_path="models/base")
    assert scores(adapter) == expected
    for base, refusal in {
        "/gone": "is not at /gone",
        save_model(tmp_path / "narrow", "llama"): "does not fit",
        save_model(tmp_path / "other", "gpt2"): "does not fit",
    }.items():
        change(config, base_model_name_or_path=base)
        with pytest.raises(InputError, match=refusal):
            Local(str(adapter))


@pytest.mark.parametrize(("quantize", "within"), [("8bit", 0.2), ("4bit", 1.5)])
def test_quantised_weights_are_smaller_as_forecast_and_score_alike(
    tmp_path, llama, quantize, within
):
    local = Local(llama, mode="score", quantize=quantize)
    (packed,), whole, model = local.ask([JOHN]), scores(llama), local.backend.path.model
    assert packed["scores"] == pytest.approx(whole, abs=within) and packed["scores"] != whole
    assert "output" in local.ask([JOHN], mode="generate")[0]
    assert local.facts["quantized"] == f"bitsandbytes-{quantize}"
    assert any("others in its batch" in text for text in local.warnings) == (quantize == "8bit")
    forecast = weight_bytes(local.backend.checkpoint.weigh(), 4, int(quantize[0]))
    assert forecast == pytest.approx(model.get_memory_footprint(), rel=0.03)

    options = precision.quantization(quantize, "fp32")
    hf.AutoModelForCausalLM.from_pretrained(llama, **options).save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    saved = Local(str(tmp_path), mode="score")
    assert saved.ask([JOHN])[0]["scores"] == pytest.approx(packed["scores"], abs=1e-3)
    assert saved.facts["quantized"] == local.facts["quantized"]
    assert saved.facts["parameters"] == local.facts["parameters"]
    with pytest.raises(InputError, match="quantised already"):
        Local(str(tmp_path), quantize="4bit")


@pytest.mark.slow
def test_fit_counts_quantisation(warm, tmp_path):
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
    config = hf.LlamaConfig(**sizes, num_attention_heads=64, num_key_value_heads=8)
    config.save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    needs = {row["use"]: round(row["bytes"] / 1.15e9) for row in warm.json("fit", tmp_path)}
    assert [needs[use] for use in ("fp16 or bf16", "--quantize 4bit")] == [138, 40]
    change(tmp_path / "config.json", quantization_config={"quant_method": "awq", "bits": 4})
    assert round(warm.json("fit", tmp_path)[0]["bytes"] / 1.15e9) == 40


def cut_old_weights(folder):
    weights, old = folder / "model.safetensors", folder / "pytorch_model.bin"
    torch.save(load_file(weights), old)
    old.write_bytes(old.read_bytes()[:3000])
    weights.unlink()


@pytest.mark.parametrize(
    ("damage", "refusal"),
    [
        (cut_old_weights, "a file of weights is damaged"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer files"),
        (lambda folder: (folder / "generation_config.json").write_text("{"), "are complete"),
        ({"intermediate_size": 8}, "sizes that its config.json gives"),
        ({"hidden_size": "64"}, "hidden_size"),
        ({"num_hidden_layers": 3}, "lacks 9"),
        ({"model_type": "vit"}, "not a language model"),
        ({"model_type": "llama9"}, "upgrade transformers"),
        ({"quantization_config": {"quant_method": "own"}}, r"does not know \(own\)"),
        ({"quantization_config": {"bits": 4, "group_size": 64}}, "does not know"),
    ],
)
def test_a_folder_that_cannot_load_says_why(tmp_path, llama, damage, refusal):
    shutil.copytree(llama, tmp_path, dirs_exist_ok=True)
    damage(tmp_path) if callable(damage) else change(tmp_path / "config.json", **damage)
    with pytest.raises(InputError, match=refusal):
        Local(str(tmp_path))


def test_no_traceback_is_hidden_and_our_own_error_is_not_laid_on_the_files(
    llama, monkeypatch, capsys
):
    def fail_with(error):
        def fail(**_):
            raise error

        monkeypatch.setattr(hf.AutoModelForCausalLM, "from_pretrained", fail)

    for error in (TypeError("ours"), KeyError("ours"), ValueError("ours"), RuntimeError("ours")):
        fail_with(error)
        with pytest.raises(type(error), match="ours"):
            Local(llama)
    fail_with(OSError("no weights"))
    with pytest.raises(InputError, match="no weights"):
        Local(llama)
    assert "Traceback" in capsys.readouterr().err


def test_a_missing_revision_is_not_called_a_missing_model():
    with pytest.raises(InputError, match="has no revision 'no-such-branch'"):
        Local("google/flan-t5-small", revision="no-such-branch")


def test_a_folder_is_hashed_once_until_it_changes(tmp_path, llama, monkeypatch):
    folder, hashed, real = Path(shutil.copytree(llama, tmp_path / "m")), [], sources._named_digest
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(sources, "WORTH_NOTING", 0)
    first = sources.folder_digest(folder)
    monkeypatch.setattr(sources, "_named_digest", lambda path: hashed.append(path) or real(path))
    assert sources.folder_digest(folder) == first and not hashed
    change(folder / "config.json", rms_norm_eps=0.1)
    assert sources.folder_digest(folder) != first


def test_a_token_that_the_model_lacks_fails_only_its_own_items(tmp_path, llama):
    shutil.copytree(llama, tmp_path, dirs_exist_ok=True)
    words = tokenizer()
    words.add_tokens(["<new>"])
    words.save_pretrained(tmp_path)
    good, bad = Local(str(tmp_path)).ask([JOHN, "Who is <new>?"])
    assert "output" in good and "'<new>' for which the model has no weights" in bad["error"]


@pytest.fixture(scope="module")
def flan():
    return Local("google/flan-t5-small", mode="score", fast=False)


@pytest.mark.parametrize("mode", ["generate", "score"])
def test_text_that_cannot_be_spelt_fails_an_option_and_warns_of_a_prompt(flan, mode):
    (response,) = flan.ask(["Is 3 less or greater than 5?"], ["<", ">"], mode=mode)
    assert "cannot spell '<'" in response["error"]
    flan.backend.check_run([Request("0", "Is {3} odd?", ["yes", "no"])], flan.settings)
    assert "cannot spell '{'" in flan.warnings[-1]


def test_an_option_that_begins_with_another_can_win(flan):
    prompt = "The person who sang is called {}. What is the full name of the person who sang?"
    for name in ("Ann Marie", "Ann"):
        found = flan.ask([prompt.format(name)], ["Ann", "Ann Marie"])[0]["scores"]
        assert max(found, key=found.get) == name


@pytest.mark.parametrize("fast", [True, False])
def test_many_options_do_not_make_a_batch_larger(llama, fast):
    local, sizes = Local(llama, mode="score", fast=fast, batch_size=16), []
    options = [f"{n} came by" for n in range(400)]
    head = local.backend.path.model.get_output_embeddings()
    head.register_forward_hook(lambda _, __, logits: sizes.append(logits[..., 0].numel()))
    many = local.ask(["Who?", "Who came?", "By whom?"], options)
    assert sum(sizes) > 3 * 400 and max(sizes) <= 16 * 24 * 4
    (few,) = local.ask(["Who?"], options[-2:])
    assert few["scores"] == pytest.approx({o: many[0]["scores"][o] for o in options[-2:]}, abs=1e-4)


def test_the_batch_grows_back_after_memory_ran_out_once(llama):
    local, sizes = Local(llama, mode="score", fast=False, batch_size=16), []
    score = local.backend.path.score

    def failing_once(batch, pick):
        sizes.append(len(batch))
        if len(sizes) == 1:
            raise torch.OutOfMemoryError
        return score(batch, pick)

    local.backend.path.score = failing_once
    local.ask([f"{n} came" for n in range(180)])
    assert max(sizes[1:6]) == 8 and max(sizes[6:]) == 16


def test_a_text_that_the_token_limit_cuts_is_reported(warm, tmp_path, llama):
    study = tmp_path / "translate.toml"
    study.write_text('gold = "Wer kam?"\n[templates]\nplain = "Translate: Who came?"\n')
    run = warm.json("run", study, "--model", llama)
    assert "cut at 32 tokens" in run["warnings"][0] and "|tokens:32|" in run["signature"]


def test_a_passage_with_a_token_that_has_no_weights_is_an_error(tmp_path):
    words = tokenizer()
    size = len(words)
    words.add_tokens(["Zq"])
    local = Local(save_model(tmp_path, words=words, vocab_size=size), mode="score", fast=False)
    bad, good = local.ask(["to Zq", "to come"], [], "passage")
    assert "has no weights" in bad["error"] and "surprisals" in good


def test_fp32_is_never_computed_as_tf32(llama):
    torch.set_float32_matmul_precision("high")  # As TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1 does.
    torch.backends.cudnn.allow_tf32 = True
    Local(llama, fast=False)
    assert not torch.backends.cuda.matmul.allow_tf32 and not torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(("overflows", "warned"), [(4, []), (9, ["At least 5 of 100 steps"])])
def test_fp16_training_says_when_it_skips_many_steps(overflows, warned):
    events, weight = [], torch.nn.Parameter(torch.zeros(1))
    scaler, optimizer = torch.amp.GradScaler("cpu"), torch.optim.AdamW([weight], fused=True)
    watcher = SkippedSteps(scaler, Channel(events.append))
    for step in range(12):
        watcher.on_step_begin()
        optimizer.zero_grad()
        scaler.scale(weight.sum() * (math.inf if step < overflows else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        watcher.on_step_end(None, hf.TrainerState(max_steps=100))
    assert [event["warning"].partition(" taught")[0] for event in events] == warned
