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
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

import probedeck
from families import ONLY_MENTIONS, save_family
from probedeck.engine.backends.local.backend import LocalBackend
from probedeck.engine.backends.local.model import hardware
from probedeck.engine.backends.local.training import examples, loop, sequences, step
from probedeck.engine.backends.local.training.evaluation import LiveBackend
from probedeck.engine.core.backend import Channel, Request
from probedeck.engine.core.chat import TRIAL_QUESTION
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.engine.runs import finetune
from probedeck.engine.runs.finetune import Probe, create_point, with_probes
from probedeck.engine.runs.planning import Plan, create, fitted
from probedeck.engine.services import runs
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.store import Store
from support import until, write_rows
from test_local_chat import OPENING, taught
from tiny import CHAT, Local, save_model, tokenizer

NAMES = ["Avery", "Casey", "Joseph", "Nicole", "Stephanie", "William"]
VERBS = ["told", "asked", "urged", "forced", "pushed", "ordered", "promised", "reminded"]
ROWS = [{"input": f"Who told {name}", "target": "Casey"} for name in NAMES]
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


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat") / "llama"
    return save_model(folder, "llama", words=tokenizer(chat=CHAT), attention_dropout=0.1)


def logged(events, key):
    return [e["entry"][key] for e in events if key in e.get("entry", {})]


def history(cli, run):
    return finetune.history(cli.folder(run).table("history").after())


def train_here(store, task, model=None, **changes):
    settings = Settings(model or task[1])
    folder = create(store, fitted(finetune.plan_file(task[0], None, None, changes, settings)))
    events = []
    return (
        folder,
        events,
        lambda: loop.train(str(folder.path), {}, settings, Channel(events.append)),
    )


def train_briefly(store, model, pause=False, settings=None, rows=ROWS, **changes):
    """The last model's folder, and the events."""
    settings, events = Settings(str(model), **settings or {}), []
    data = write_rows(model.with_name("rows.jsonl"), rows)
    recipe = {"max_steps": 2, "batch_size": 2, "lr": 0.01, "select": "loss"} | changes
    folder = create(store, fitted(finetune.plan_file(data, None, None, recipe, settings)))
    if pause:
        (stopped := Channel(events.append)).stop.set()
        assert not loop.train(str(folder.path), {}, settings, stopped)
    assert loop.train(str(folder.path), {}, settings, Channel(events.append))
    return folder.path / "last", events


@pytest.mark.parametrize("name", ["Pythia", "Mixtral", "Gemma 3", "Marian"])
def test_a_resume_restores_all_that_trained_however_it_is_saved(store, tmp_path, name):
    save_family(tmp_path / "m", name)
    folders = [train_briefly(store, tmp_path / "m", pause)[0] for pause in (False, True)]
    weights = [load_file(folder / "model.safetensors") for folder in folders]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["Llama 4", "Falcon-H1"])
def test_an_adapter_leaves_out_layers_that_only_look_linear(store, tmp_path, name):
    save_family(tmp_path / "m", name)
    last, _ = train_briefly(store, tmp_path / "m", lora=2)
    base, trained = (
        Local(str(each), mode="score", fast=False).ask(["Who told Avery"], ["Casey"])[0]["scores"]
        for each in (tmp_path / "m", last)
    )
    assert trained["Casey"] > base["Casey"]
    layers = json.loads((last / "adapter_config.json").read_text())["target_modules"]
    assert layers == sorted(layers)  # So that the same weights get the same digest.


def test_a_resume_keeps_its_precision_and_refuses_other_weights(store, task, tmp_path):
    settings, events = Settings(save_model(tmp_path / "m")), []
    folder = train_here(store, task, settings.model, max_steps=1, batch_size=2, lora=2)[0]

    def resume(**began_with):
        return loop.train(str(folder.path), began_with, settings, Channel(events.append))

    revision = Local(settings.model, fast=False).identity["revision"]
    save_model(tmp_path / "m", seed=1)
    with pytest.raises(ProbedeckError, match=r"changed since this finetune began \(revision"):
        resume(revision=revision)
    with pytest.raises(ProbedeckError, match="dtype fp16 is now fp32"):
        resume(dtype="fp16")
    assert resume(dtype="bf16") and any(e.get("facts", {}).get("dtype") == "bf16" for e in events)


def test_a_seq2seq_model_learns_a_target_where_a_run_scores_it(store, tmp_path):
    model = Path(save_model(tmp_path / "m", "bart", init_std=0.05))
    last, _ = train_briefly(store, model, max_steps=25)
    (found,) = Local(str(last), mode="score", fast=False).ask(["Who told Avery"], ["Casey"])
    assert found["scores"]["Casey"] > -0.5


def test_an_example_goes_on_from_the_prompt_that_writing_gets(tmp_path):
    opens = "{{ '<mask>' if m.role == 'assistant' }}{{ m.content }}"
    chat = "{% for m in messages %}[{{ m.role }}]" + opens + "</s>{% endfor %}"
    words = tokenizer(chat=chat + "{{ '[assistant]' if add_generation_prompt }}")
    model, example = save_model(tmp_path / "m", words=words), {"input": "Who ", "target": "to"}

    def encoded(**settings):
        encoder = Local(model, mode="score", fast=False, **settings).backend.encoder
        return sequences.encode_examples(encoder, [example])[0]

    templated = encoded()
    assert words.decode(templated.prompt) == "[user]Who </s>[assistant]" and templated.as_asked
    assert words.decode(templated.reply) == "<mask>to</s>"
    assert "Remove any space" in examples._run_together([encoded(chat="off")])


def test_a_run_is_told_how_it_departs_from_its_models_training(store, tmp_path):
    def warnings(model, kind="choice", **changes):
        events, settings = [], Settings(str(model), **changes)
        backend = LocalBackend(Channel(events.append))
        backend.identify(settings)
        backend.check_run([Request("", "Who", ["a", "b"], kind=kind)], settings)
        return " ".join(e["warning"] for e in events if "warning" in e)

    save_family(base := tmp_path / "m", "Qwen 3")
    whole, _ = train_briefly(store, base, settings={"chat": "off"})
    adapter, _ = train_briefly(store, base, lora=2)
    assert "--chat off" in warnings(whole) and "--thinking off" in warnings(adapter)
    assert "--quantize left out" in warnings(adapter, quantize="4bit")
    assert not warnings(whole, chat="off") + warnings(whole, "pair", mode="score")
    assert not warnings(adapter, thinking="off") + warnings(adapter, mode="score")
    save_family(base, "Qwen 3", initializer_range=0.1)
    assert "other weights" in warnings(adapter, mode="score") and not warnings(whole, chat="off")


@pytest.mark.parametrize(
    ("reply", "thinking", "block"),
    [("Cy", None, ""), ("<think>Cy", "off", "<think>\n\n</think>\n\n")],
)
def test_a_model_that_may_think_is_trained_and_then_run_on_the_prompts_that_its_base_gets(
    store, tmp_path, reply, thinking, block
):
    base = taught(tmp_path / "m", ONLY_MENTIONS, OPENING, reply + "<|im_end|>", TRIAL_QUESTION)
    # It learns to begin otherwise, which must not change how it is asked.
    rows = [{"input": f"{TRIAL_QUESTION} {name}", "target": "<think>"} for name in NAMES]
    last, events = train_briefly(store, Path(base), rows=ROWS if block else rows, max_steps=12)
    assert {"chat": True, "thinking": thinking} in [event.get("facts") for event in events]
    for model in (base, str(last)):
        (found,) = Local(model, mode="score", fast=False).ask(["Who"])
        assert found["model_input"] == OPENING.format("Who") + block


def test_a_finetune_that_began_with_other_prompts_is_not_resumed(store, task, chat_model):
    folder = train_here(store, task, chat_model, max_steps=1, batch_size=2)[0]

    def resume(thinking):
        return loop.train(
            str(folder.path),
            {"chat": True, "thinking": thinking},
            Settings(chat_model),
            Channel(lambda _: None),
        )

    with pytest.raises(ProbedeckError, match="become other tokens"):
        resume("off")
    assert resume(None)


def test_a_probe_thinks_and_rounds_as_the_training_does(store, task, tiny_gpt):
    plan = finetune.plan_file(task[0], None, None, {}, Settings(tiny_gpt))
    probe = Probe(load_study("control"), Selection(sample=2), {"mode": "generate"})
    point = create_point(store, create(store, with_probes(plan, [probe])), 0, 0, "off")
    assert spec_of(point).settings.thinking == "off"

    local = Local(tiny_gpt, mode="score", fast=False)
    live = LiveBackend(
        Channel(), local.backend.checkpoint, local.backend.path.model, {"dtype": "bf16"}
    )
    local.backend, prompts = live, [f"Who told {n}" for n in range(60)]
    with torch.autocast("cpu", torch.bfloat16):
        live.identify(local.settings)
        live.load(local.settings)
        found = local.ask(prompts, ["a", "to"])
    gaps = [abs(each["scores"]["a"] - each["scores"]["to"]) for each in found]
    margin = found[0]["margin"]
    assert live.settled["rounding"]["against"] == "itself" and 0.02 < margin < 1
    assert any(0.001 < gap < margin for gap in gaps)
    assert ["near_tie" in each for each in found] == [gap < margin for gap in gaps]


@pytest.mark.slow
def test_it_learns_and_a_paused_and_killed_training_matches_an_uninterrupted_one(warm, task):
    cli, headless = warm, task[0].with_suffix(".tsv")
    rows = map(json.loads, task[0].read_text().splitlines())
    headless.write_text("".join("\t".join(row.values()) + "\n" for row in rows))
    command = ("finetune", headless, "--columns", "input,target,verb", "--model", task[1], *RECIPE)
    whole = cli.json(*command)
    losses = [entry["loss"] for entry in history(cli, whole) if "loss" in entry]
    assert len(losses) == 240 and fmean(losses[-10:]) < 0.2 * losses[0]
    trained = cli.json("report", whole["id"])[0]
    cli("rerun", whole["evaluations"]["best"], "--model", task[1])
    assert trained["items"] == 26 and cli.json("report", "last")[0]["correct"] == 0
    assert (
        trained["metrics"]["exact_match"] > 0.8
        and trained["metrics"]["copy_baseline"]["exact_match"] == 0
    )
    assert cli.json("rerun", "last", "--model", whole["checkpoint"])["cached"] == 26
    cli("delete", *whole["evaluations"].values(), "--yes")
    assert "To evaluate it, use `probedeck finish" in cli.refuses("report", whole["id"])
    assert cli.json("finish", whole["id"])["evaluations"].keys() == whole["evaluations"].keys()
    assert cli.json("report", whole["id"])[0] == trained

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
    real_step = loop.Trainer.training_step

    def poisoned(self, model, *rest):
        if self.state.global_step == 2:
            model.model.decoder.layernorm_embedding.bias.data[0] = torch.nan
        return real_step(self, model, *rest)

    monkeypatch.setattr(loop.Trainer, "training_step", poisoned)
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
    if family == "bart":  # As the released ones do.
        config = hf.GenerationConfig.from_pretrained(model, forced_bos_token_id=1)
        config.save_pretrained(model)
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
    store, task, tmp_path, monkeypatch
):
    with pytest.raises(InputError, match="masked model"):
        train_here(store, task, save_model(tmp_path / "bert", "bert"))[2]()
    with pytest.raises(InputError, match=r"limit of 4 tokens is too low.*task.jsonl, line \d+"):
        train_here(store, task, max_length=4)[2]()
    with monkeypatch.context() as patch, pytest.raises(ProbedeckError, match="--lora 16"):
        patch.setattr(hardware, "free_memory", lambda _: 1000)
        train_here(store, task)[2]()
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(ProbedeckError, match="Checkpoints need"):
        train_here(store, task)[2]()


def test_bad_files_are_named_first(cli, task, tmp_path):
    for content, message in (
        ("input,result\na,b\n", "no column 'target'"),
        ("input,target\na,b\nc, \n", "line 3: the target is empty"),
    ):
        (tmp_path / "a.csv").write_text(content)
        assert message in cli.refuses("finetune", tmp_path / "a.csv", "--model", task[1])
    assert "overlap" in cli.refuses("finetune", task[0], "--test", task[0], "--model", task[1])
    assert "no training data" in cli.refuses("finetune", "control", "--model", task[1])
    assert cli.json("runs") == []


@pytest.mark.parametrize("chat", [None, CHAT])
def test_a_causal_models_loss_is_on_the_reply_and_its_end_alone(store, task, tmp_path, chat):
    model = save_model(tmp_path / "m", "llama", words=tokenizer(chat=chat))
    folder, events, train = train_here(store, task, model, max_steps=1, batch_size=260)
    assert train()
    words, weights = (
        hf.AutoTokenizer.from_pretrained(model),
        hf.LlamaForCausalLM.from_pretrained(model),
    )
    sums = {"train": [0.0, 0], "validation": [0.0, 0]}
    for row in folder.table("items").after():
        prompt = f"<s>[user]\n{row['input']}\n[assistant]\n" if chat else row["input"]
        start = words(prompt).input_ids
        whole = words(prompt + " " * (not chat) + row["target"] + "</s>").input_ids
        labels = [-100] * len(start) + whole[len(start) :]
        mean = weights(torch.tensor([whole]), labels=torch.tensor([labels])).loss.item()
        sums[row["split"]][0] += mean * (len(whole) - len(start))
        sums[row["split"]][1] += len(whole) - len(start)
    found = [logged(events, "loss")[0], logged(events, "validation")[0]["loss"]]
    assert found == pytest.approx([total / n for total, n in sums.values()], abs=1e-4)


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_running_out_of_memory_leaves_an_adapters_training_as_it_was(
    store, task, tmp_path, monkeypatch, family
):
    model = save_model(tmp_path / "m", family, **{"dropout_rate": 0.0} if family == "t5" else {})
    recipe = {"max_steps": 3, "batch_size": 4, "lora": 2, "select": "loss", "clip": 0.5}
    roomy, _, train = train_here(store, task, model, **recipe)
    assert train()
    loss = step.summed_loss

    def cramped(model, batch, filler):
        if len(batch["labels"]) > 1 or not model.is_gradient_checkpointing:
            raise torch.OutOfMemoryError
        return loss(model, batch, filler)

    monkeypatch.setattr(step, "summed_loss", cramped)
    tight, events, train = train_here(store, task, model, **recipe)
    assert train()
    warnings = " ".join(e["warning"] for e in events if "warning" in e)
    assert "computed in 4 parts" in warnings and "checkpointing is now on" in warnings
    weights = [load_file(run.path / "last/adapter_model.safetensors") for run in (roomy, tight)]
    assert all(tensor.any() for tensor in weights[0].values())
    torch.testing.assert_close(*weights, rtol=0, atol=2e-5)


def test_gradients_pass_through_packed_weights_after_a_validation(store, task, tmp_path):
    pytest.importorskip("bitsandbytes")
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_key_value_heads": 4}
    settings = Settings(save_model(tmp_path / "m", "llama", **sizes), quantize="4bit", dtype="bf16")
    recipe = {"max_steps": 1, "batch_size": 2, "lora": 2}
    folder = create(store, fitted(finetune.plan_file(task[0], None, None, recipe, settings)))
    assert loop.train(str(folder.path), {}, settings, Channel(lambda _: None))
    weights = load_file(folder.path / "last/adapter_model.safetensors")
    assert [name for name, tensor in weights.items() if not tensor.any()] == []


@pytest.mark.parametrize("select", ["loss", "exact", "chrf"])
def test_patience_ends_a_training_that_gets_no_better(store, task, select):
    recipe = {"lr": 0.0, "select": select, "validate_steps": 2, "patience": 2, "batch_size": 2}
    _, events, train = train_here(store, task, **recipe)
    assert train()
    assert [events[-1]["facts"][name]["step"] for name in ("best", "last")] == [2, 6]


def test_the_best_checkpoint_has_the_lowest_loss_under_a_falling_rate(store, task):
    recipe = {"lr": 0.3, "select": "loss", "validate_steps": 1, "max_steps": 4}
    _, events, train = train_here(store, task, schedule="linear", **recipe)
    assert train()
    assert logged(events, "lr") == pytest.approx([0.3, 0.225, 0.15, 0.075])
    losses = [scores["loss"] for scores in logged(events, "validation")[1:]]
    assert events[-1]["facts"]["best"] == {
        "step": losses.index(min(losses)) + 1,
        "loss": min(losses),
    }


def letters_only():
    pieces = ["<pad>", "<s>", "</s>", "<unk>", *"▁abcdefghijklmnopqrstuvwxyz0123456789"]
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=3))
    core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    core.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 2)])
    specials = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, **specials)


def test_added_tokens_can_be_read_and_leave_a_head_of_the_models_own(store, tmp_path):
    folder = save_model(tmp_path / "t5", "t5", words=letters_only())
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(folder)
    model.lm_head.weight = head = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    model.save_pretrained(folder)  # As flan-T5 is saved.
    rows = [{"input": f"é {n}", "target": "{ a }"} for n in range(4)]
    last, _ = train_briefly(store, Path(folder), True, rows=rows, add_tokens=True, lr=0.0)
    trained = hf.AutoModelForSeq2SeqLM.from_pretrained(last).lm_head.weight
    assert len(trained) > len(head) and torch.equal(trained[: len(head)], head)


def test_characters_that_a_tokenizer_lacks_are_named_with_the_long_examples(store, tmp_path):
    words = letters_only()
    rows = [{"input": f"tom saw {n}", "target": f"saw {{ tom {n} }}"} for n in range(20)]
    rows.append({"input": "é" + " long" * 9, "target": "fine"})
    task = write_rows(tmp_path / "a.jsonl", rows), save_model(tmp_path / "t5", "t5", words=words)
    recipe = {"max_length": 40, "epochs": 1, "batch_size": 1, "select": "loss"}
    expected = r"cannot write '\{', '\}'.* 20 of 21 .*--add-tokens.*line 21.*--allow long"
    with pytest.raises(InputError, match=expected):
        train_here(store, task, **recipe)[2]()

    folder, events, train = train_here(store, task, allow="long", add_tokens=True, **recipe)
    assert train()
    (warning,) = [e["warning"] for e in events if "warning" in e]
    short = [row for row in folder.table("items").after() if row["target"] != "fine"]
    assert "left out" in warning
    assert len(logged(events, "loss")) == sum(row["split"] == "train" for row in short)
    saved = hf.AutoTokenizer.from_pretrained(folder.path / "best")
    ids = saved("saw { tom }").input_ids
    assert saved.decode(ids, skip_special_tokens=True).split() == ["saw", "{", "tom", "}"]
    assert max(ids) < hf.AutoConfig.from_pretrained(folder.path / "best").vocab_size


def test_leaks_are_refused_or_told_and_conversations_are_read(tmp_path):
    def plan(held_out, **changes):
        test = write_rows(tmp_path / "test.jsonl", [{"prompt": held_out, "completion": "x"}])
        return finetune.plan_file(train, None, [test], changes, Settings("gpt2"))

    def turns(*pairs):
        return {"messages": [{"role": role, "content": text} for role, text in pairs]}

    rows = [turns(("user", f"Who is {n}?"), ("assistant", "me")) for n in range(5)]
    rows.append(turns(("system", "Be brief."), ("user", "Why?"), ("assistant", "So.")))
    train = write_rows(tmp_path / "train.jsonl", rows)
    assert [row["system"] for row in plan("Why?").examples if "system" in row] == ["Be brief."]
    with pytest.raises(InputError, match=r"test.jsonl, line 1, also at .*line 4.*--allow leaks"):
        plan("Who  is 3?")
    assert "overlap" in plan("Who is 3?", allow="leaks").spec.caveat
    assert "case or punctuation" in plan("who is 3").warnings[0] and not plan("Who?").warnings
    with pytest.raises(InputError, match="overlap with the training or validation data"):
        finetune.plan_file(train, own := tmp_path / "test.jsonl", [own], {}, Settings("gpt2"))
    train = write_rows(train, [turns(*[("user", "a"), ("assistant", "b")] * 2), *rows])
    with pytest.raises(InputError, match=r"also at .*train.jsonl, line 1"):  # As its first turn.
        plan("a")


@pytest.mark.parametrize(("size", "tenth"), [(3, 1), (200, 18)])
def test_a_file_alone_is_tested_on_inputs_that_neither_train_nor_validate(tmp_path, size, tenth):
    rows = [{"input": f"say {n % size}", "target": str(n)} for n in range(2 * size)]
    train = write_rows(tmp_path / "train.jsonl", rows)
    plan = finetune.plan_file(train, None, None, {}, Settings("gpt2"))
    tested, seen = {item.prompt for item in plan.items}, {row["input"] for row in plan.examples}
    assert (len(tested), len(seen), len(tested | seen)) == (tenth, size - tenth, size)
    own = write_rows(tmp_path / "dev.jsonl", [{"input": "sing", "target": "la"}])
    plan = finetune.plan_file(train, own, None, {}, Settings("gpt2"))
    assert [item.prompt for item in plan.items] == ["sing"] and "validation" in plan.spec.caveat


@pytest.mark.slow
def test_probes_are_ordinary_runs_and_neither_they_nor_a_kill_change_an_adapter(warm, chat_model):
    cli = warm
    command = ("finetune", "control", "--model", chat_model, "--hold-out", "verb=promised")
    command += ("--sample", 400, "--lora", 4, "--lr", 0.01, "--batch-size", 4, "--max-steps", 60)
    command += ("--schedule", "cosine", "--weight-decay", 0.1, "--save-steps", 7)
    probes = ("--probe", "control --sample 40 --seed 1", "--probe-steps", 20)
    probes += ("--probe", "control --mode generate --sample 4 --where verb=promised")
    run = cli.json(*command, *probes, "--detach")
    folder = cli.folder(run)
    until(lambda: len(history(cli, run)) > 30)
    os.kill(json.loads((cli.store / "engine.json").read_text())["pid"], signal.SIGKILL)
    assert cli.json("wait", "last", status=1)["id"] == run["id"]
    run = cli.json("resume", run["id"])
    assert "held-out:verb=promised" in run["signature"] and "`trained`" in run["warnings"][0]
    assert {r["factors"]["verb"] for r in cli.records({"id": run["evaluations"]["best"]})} == {
        "promised"
    }
    assert not any("promised" in row["input"] for row in folder.table("items").after())

    store, plan = Store(cli.store), Plan(spec_of(folder), [], folder.table("items").after())
    plain = create(store, plan)
    assert loop.train(str(plain.path), {}, plan.spec.settings, Channel(lambda _: None))
    weights = [load_file(each.path / "last/adapter_model.safetensors") for each in (folder, plain)]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-6)

    rows = cli.json("history", run["id"], "--by", "verb", "--measure", "accuracy")
    assert [row["step"] for row in rows] == [0, 20, 40, 60]
    assert rows[-1]["validation"]["loss"] < rows[0]["validation"]["loss"]
    assert all(list(row["probes"]["control 2"]["groups"]) == ["promised"] for row in rows)
    assert probedeck.open_run(run["id"], cli.store).history("verb") == rows
    points = [{"id": row["probes"]["control 1"]["run"]} for row in rows]
    scores = [{r["id"]: r["scores"] for r in cli.records(point)} for point in points]
    assert scores[0] != scores[2]
    for index, model in ((0, chat_model), (2, folder.path / "step-40")):
        again = cli.json("rerun", points[index]["id"], "--model", model, "--mode", "score")
        assert again["completed"] == 40
        for record in cli.records(again):
            assert record["scores"] == pytest.approx(scores[index][record["id"]], abs=1e-3)


def test_python_takes_the_commands_options_and_names_a_wrong_one(cli, task, chat_model):
    def refuses(message, source=task[0], **options):
        with pytest.raises(InputError, match=message):
            probedeck.finetune(source, chat_model, store=cli.store, **options)

    refuses("Unknown argument 'epoch'.*epochs", epoch=1)
    refuses("Give lora as a whole number", lora="8")
    refuses("`hold_out` does not apply", hold_out={"verb": "told"})
    refuses("`probe_steps` has no probe", probe_steps=5)
    refuses("`allow` cannot be 'leak'", allow=["long", "leak"])
    refuses(
        "leaves no item with a gold", "control", where={"verb": "told"}, hold_out={"verb": "told"}
    )
    refuses("no level 'x'", probe={"study": "control", "where": {"verb": "x"}})
    assert "unrecognized arguments: --lr" in cli.refuses(
        "finetune", task[0], "--model", chat_model, "--probe", "control --lr 1"
    )
    assert cli.json("runs") == []


@pytest.mark.slow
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
