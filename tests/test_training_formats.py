"""Each format of training data, from its file to the tokens that carry the loss."""

import csv

import pytest
import torch
import transformers as hf

from probedeck.console.text import marked_example
from probedeck.engine.backends.local.model.checkpoint import Checkpoint
from probedeck.engine.backends.local.model.sources import Source
from probedeck.engine.backends.local.tokens.encoding import Encoder
from probedeck.engine.backends.local.training import loop
from probedeck.engine.backends.local.training.sequences import encode_examples
from probedeck.engine.core.backend import Channel, Request
from probedeck.engine.core.settings import Settings
from probedeck.engine.papers.finetunes import plan_source
from probedeck.engine.runs.planning import create, fitted
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.study.studyfile import load_study
from probedeck.prompts.tables.examples import example_of, items_of, replies_of, seen_as, split_off
from probedeck.prompts.tables.training_files import read_examples
from support import write_rows
from tiny import CHAT, save_model, tokenizer

SYSTEM = {"role": "system", "content": "Be brief."}


def said(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def read(tmp_path, *rows, **options):
    told = []
    examples = read_examples(write_rows(tmp_path / "a.jsonl", rows), warn=told.append, **options)
    return [{n: v for n, v in e.items() if n not in ("factors", "origin")} for e in examples], told


TWO = said("Who?", "Ann", "Sure?", "Yes")
BOTH = {"earlier": TWO[:2], "input": "Sure?", "target": "Yes", "taught": [[1, 0]]}
LAST = {name: BOTH[name] for name in ("earlier", "input", "target")}
BRIEF = {"system": "Be brief."}
ONE = {"input": "Who?", "target": "Ann"}
SHAREGPT = [{"from": ("human", "gpt")[n % 2], "value": t["content"]} for n, t in enumerate(TWO)]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"prompt": "Who?", "completion": " Ann", **BRIEF}, ONE | BRIEF),
        ({"instruction": "Who?", "input": "", "output": "Ann", "text": "# Who? # Ann"}, ONE),
        ({"instruction": "Sure?", "output": "Yes", "history": [["Who?", "Ann"]]}, BOTH),
        ({"messages": [SYSTEM, *TWO], "prompt": "Who?", "prompt_id": "7"}, BOTH | BRIEF),
        ({"messages": [*TWO, TWO[0]], **BRIEF, "tools": None}, BOTH | BRIEF),
        ({"messages": [TWO[0], TWO[1] | {"weight": 0}, *TWO[2:]]}, LAST),
        ({"messages": [TWO[0] | {"content": [{"type": "text", "text": "Who?"}]}, TWO[1]]}, ONE),
        ({"messages": TWO[1:]}, LAST | {"earlier": TWO[1:2]}),
        ({"conversations": SHAREGPT}, BOTH),
        (ONE | {"question_type": "wh", "input_id": 7}, ONE),
        ({"input": "if a:\n", "target": "  b\n"}, {"input": "if a:\n", "target": "  b\n"}),
        (
            {"instruction": "Mend", "input": "  a\n  b", "output": "c"},
            {"input": "Mend\n\n  a\n  b", "target": "c"},
        ),
        ({"prompt": TWO[:3], "completion": TWO[3:]}, LAST),
        ({"prompt": TWO[:1], "completion": TWO[1:]}, BOTH),
        ({"prompt": [SYSTEM, TWO[0]], "completion": "Ann"}, ONE | BRIEF),
        ({"prompt": said("Who?", "It is"), "completion": TWO[1:2]}, ONE | {"prefill": "It is"}),
        (
            {"text": "Ann ran.", "url": "a.b"},
            {"input": "", "target": "Ann ran.", "kind": "passage"},
        ),
    ],
)
def test_each_format_gives_its_turns_from_json_and_from_a_spreadsheet(tmp_path, row, expected):
    assert read(tmp_path, row) == ([expected], [])
    with (tmp_path / "a.csv").open("w") as file:
        csv.writer(file).writerows([row, row.values()])
    assert read_examples(tmp_path / "a.csv")[0].items() >= expected.items()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": "Who?", "chosen": "Ann", "rejected": "Bo"}, "good and bad replies"),
        ({"prompt": "Who?", "completion": "Bo", "label": False}, "good and bad replies"),
        ({"messages": TWO, "tools": [{"type": "function"}]}, "line 1: tools cannot"),
        ({"messages": [TWO[0], TWO[1] | {"reasoning_content": "Hm"}]}, "reasoning_content cannot"),
        ({"messages": [TWO[0], TWO[1] | {"reasoning": "Hm"}]}, "reasoning cannot"),
        ({"messages": [TWO[0], {"role": "tool", "content": "4"}]}, "role is 'tool'"),
        ({"messages": [TWO[0] | {"content": [{"type": "image"}]}, TWO[1]]}, "more than text"),
        ({"messages": [TWO[0], *TWO]}, "must take turns"),
        ({"messages": TWO[:1]}, "reply is missing"),
        ({"messages": "Who?"}, "must list turns"),
    ],
)
def test_what_cannot_be_taught_is_refused(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, row)


@pytest.mark.parametrize(
    "row",
    [
        ONE | {"context": "At home"},
        ONE | {"system": "baseline"},
        {"messages": [SYSTEM, *TWO], "system": "Be kind."},
        ONE | {"choices": ["Ann", "Bo"]},
        {"messages": TWO, "article": "Ann left home early, and nobody saw her go."},
        {"text": "Ann ran.", "summary": "Ann left home early, and nobody saw her go."},
    ],
)
def test_a_column_that_looks_like_a_prompt_is_left_out_only_if_allowed(tmp_path, row):
    with pytest.raises(InputError, match="--allow unseen"):
        read(tmp_path, row)
    (warning,) = read(tmp_path, row, allowed=["unseen"])[1]
    assert f"does not see {[*row][-1]}" in warning


def test_a_gold_has_no_white_space_that_an_answer_would_lack(tmp_path):
    examples = read_examples(write_rows(tmp_path / "a.jsonl", [ONE | {"target": "  a\n  b\n"}]))
    assert items_of(examples)[0].gold == "a\n  b"


def test_empty_replies_are_counted_and_can_be_left_out(tmp_path):
    rows = [ONE, *[ONE | {"target": ""}] * 3]
    with pytest.raises(InputError, match=r"line 2: the target is empty, as in 2 more.*allow empty"):
        read(tmp_path, *rows)
    assert read(tmp_path, *rows, allowed=["empty"])[0] == [ONE]


def test_a_text_file_is_a_corpus_unless_it_has_a_header(tmp_path):
    (path := tmp_path / "a.txt").write_text('Well, "she said.\r\n\r\n[Laughs] So, no.\r\n')
    assert [e["target"] for e in read_examples(path)] == ['Well, "she said.', "[Laughs] So, no."]
    path.write_text("input,target\nWho?,Ann\n")
    assert read_examples(path)[0].items() >= ONE.items()


def test_a_held_out_reply_is_no_earlier_turn_of_a_trained_conversation(tmp_path):
    rows = [{"messages": said(f"{n}?", "a", "So?", "b")[:k]} for n in range(9) for k in (2, 4)]
    for seed in range(9):
        training, held_out = split_off(read(tmp_path, *rows)[0], seed, "")
        taught = {seen_as(reply) for each in training for reply in replies_of(each)}
        assert held_out and taught.isdisjoint(map(seen_as, held_out))


def first_step(store, source, model, **options):
    """The run, the loss over all its training examples before any update, and the shown one."""
    settings, events = Settings(model), []
    options = {"max_steps": 1, "batch_size": 64, "select": "loss"} | options
    run = create(store, fitted(plan_source(str(source), options, settings, [])))
    assert loop.train(str(run.path), {}, settings, Channel(events.append))
    (loss,) = [e["entry"]["loss"] for e in events if "loss" in e.get("entry", {})]
    (parts,) = [e["facts"]["example"] for e in events if "example" in e.get("facts", {})]
    return run, loss, marked_example(parts).plain


def loss_by_hand(folder, pairs):
    """Of each reply after its own prompt, in a pass of its own."""
    words = hf.AutoTokenizer.from_pretrained(folder)
    model = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    losses = []
    for prompt, reply in pairs:
        start, whole = (
            words(t, add_special_tokens=False).input_ids for t in (prompt, prompt + reply)
        )
        with torch.no_grad():
            scores = model(torch.tensor([whole])).logits[0].log_softmax(-1)
        losses += [-scores[n - 1, whole[n]].item() for n in range(len(start), len(whole))]
    return sum(losses) / len(losses)


def conversations(tmp_path):
    """A file to train on, its turns, and another for the validation."""
    talks = [
        [SYSTEM, *said("Who told Avery", "Casey did", "Sure?", "Yes, by all means", "Who", "me")],
        said("Who asked\nNicole", "Joseph.\n\nOr William", "Why", "to go"),
        said("Who", "Avery"),
    ]
    held = write_rows(tmp_path / "dev.jsonl", [{"messages": said("Whom", "me", "So", "no")}])
    return write_rows(tmp_path / "a.jsonl", [{"messages": t} for t in talks]), talks, str(held)


def asked_by_template(folder, talks, end):
    words = hf.AutoTokenizer.from_pretrained(folder)
    return [
        (
            words.apply_chat_template(talk[:n], add_generation_prompt=True, tokenize=False),
            turn["content"] + end,
        )
        for talk in talks
        for n, turn in enumerate(talk)
        if turn["role"] == "assistant"
    ]


TURNS = "{% for m in messages %}[{{ m.role }}]\n{{ m.content }}</s>{% endfor %}"
ENDED = TURNS + "{{ '[assistant]\n' if add_generation_prompt }}"
# As a reasoning model's does, it writes a turn otherwise once later ones follow.
REWRITING = ENDED.replace(
    "[{{ m.role }}]", "[{{ m.role }}{{ '!' if m.role == 'user' and loop.revindex < 3 }}]"
)


@pytest.mark.parametrize(("chat", "shown"), [(CHAT, 3), (ENDED, 3), (REWRITING, 1)])
def test_every_reply_is_learnt_after_the_prompt_that_asks_for_it(store, tmp_path, chat, shown):
    model = save_model(tmp_path / "m", "llama", words=tokenizer(chat=chat), initializer_range=0.5)
    path, talks, held = conversations(tmp_path)
    _, loss, example = first_step(store, path, model, validation=held)
    assert loss == pytest.approx(loss_by_hand(model, asked_by_template(model, talks, "</s>")), 1e-5)
    assert "</s>»" in example and example.count("«") == shown


def test_a_base_model_learns_each_reply_and_its_end_in_a_plain_transcript(store, tmp_path):
    model = save_model(tmp_path / "m", "llama", initializer_range=0.5)
    path, talks, held = conversations(tmp_path)
    _, loss, example = first_step(store, path, model, validation=held)
    pairs = []
    for talk in talks:
        system = talk.pop(0)["content"] if talk[0] is SYSTEM else None
        for n in range(1, len(talk), 2):
            asked = Request("", talk[n - 1]["content"], [], system, earlier=talk[: n - 1])
            pairs.append((asked.flat, f" {talk[n]['content']}</s>"))
    assert loss == pytest.approx(loss_by_hand(model, pairs), 1e-5) and "</s>»" in example


def test_a_seq2seq_model_learns_each_reply_after_the_transcript_so_far(store, tmp_path):
    folder = save_model(tmp_path / "m", "t5", words=tokenizer("$A </s>"), dropout_rate=0.0)
    path = write_rows(tmp_path / "a.jsonl", [{"messages": [SYSTEM, *TWO]}])
    _, loss, _ = first_step(store, path, folder, validation=conversations(tmp_path / "m")[2])
    words = hf.AutoTokenizer.from_pretrained(folder)
    asked = ["Be brief.\n\nWho?", "Be brief.\n\nWho? Ann\n\nSure?"]
    batch = words(asked, text_target=["Ann", "Yes"], padding=True, return_tensors="pt")
    labels = batch.labels.masked_fill(batch.labels == words.pad_token_id, -100)
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(folder)
    by_hand = model(batch.input_ids, batch.attention_mask, labels=labels).loss.item()
    assert loss == pytest.approx(by_hand, 1e-5)


@pytest.mark.parametrize("to_write", [True, False])
def test_a_reply_to_a_blank_line_is_learnt_after_the_tokens_that_the_evaluation_gives(to_write):
    settings = Settings("gpt2", mode="score")
    encoder = Encoder(Checkpoint(Source(settings.model, None), Channel()), settings)
    (found,) = encode_examples(encoder, [{"input": "a\n\n", "target": "b"}], to_write)
    assert encoder.tokenizer.decode(found.prompt + found.reply) == "a\n\nb<|endoftext|>"
    assert found.as_asked == (found.prompt == encoder.inputs(["a\n\n"])[0]) == to_write


@pytest.mark.slow
def test_a_real_chat_models_loss_is_on_its_own_turns(store, tmp_path):
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    path, talks, held = conversations(tmp_path)
    _, loss, example = first_step(store, path, model, validation=held, lora=2)
    by_hand = loss_by_hand(model, asked_by_template(model, talks, "<|im_end|>"))
    assert loss == pytest.approx(by_hand, abs=1e-4)
    assert "assistant\n«Casey did<|im_end|>»\n<|im_start|>user\nSure?" in example


def test_a_corpus_is_learnt_whole_however_long_and_tested_as_passages(store, tmp_path):
    model = save_model(tmp_path / "m", "llama", initializer_range=0.5)
    lines = [f"Who told Avery {n}" for n in range(10)]
    (path := tmp_path / "corpus.txt").write_text("\n".join(lines))
    run, loss, example = first_step(store, path, model)
    trained = [row["target"] for row in run.table("items").after() if row["split"] == "train"]
    assert loss == pytest.approx(loss_by_hand(model, [("<s>", f"{t}</s>") for t in trained]), 1e-5)
    assert example == f"<s>«{trained[0]}</s>»" and len(trained) == 8
    assert [item["kind"] for item in run.table("tests").after()] == ["passage"]

    seen = []
    with pytest.MonkeyPatch.context() as patch:
        real = loop.Trainer.__init__
        patch.setattr(loop.Trainer, "__init__", lambda *a, **k: real(*a, **k) or seen.append(k))
        first_step(store, path, model, max_length=4)
    rows = seen[0]["train_dataset"]
    learnt = [label for row in rows for label in row["labels"] if label >= 0]
    assert tokenizer().decode(learnt) == "".join(f"{text}</s>" for text in trained)
    assert max(len(row["input_ids"]) for row in rows) == 3


def test_an_earlier_releases_finetune_on_lines_is_not_resumed(store, tmp_path):
    settings = Settings(save_model(tmp_path / "m", "llama"))
    rows = write_rows(tmp_path / "a.jsonl", [ONE | {"input": f"{n}\n"} for n in range(4)])
    run = create(store, fitted(plan_source(str(rows), {}, settings, [])))
    with pytest.raises(ProbedeckError, match="Start a new finetune"):
        loop.train(str(run.path), {"dtype": "fp32"}, settings, Channel())


SURE = """
gold = "{{ name }}"
[factors]
name = ["Avery", "Casey", "Nicole"]
[templates.sure]
turns = [
    { user = "Who" }, { assistant = "me" },
    { user = "Say {{ name }}" }, { model = "first", prefill = "It is"%s },
    { user = "Sure of {{ first.answer }}?" }, { model = "second" },
]
"""


def test_a_studys_turns_are_learnt_with_golds_for_what_the_model_would_say(store, tmp_path):
    model = save_model(tmp_path / "m", "llama", words=tokenizer(chat=ENDED))
    (path := tmp_path / "s.toml").write_text(SURE % "")
    held_out = {"name": ["Nicole"]}
    run, _, example = first_step(store, path, model, hold_out=held_out)
    name = run.table("items").after()[0]["target"]
    assert example.replace("\n", "").endswith(
        f"[user]Who</s>[assistant]me</s>[user]Say {name}</s>[assistant]It is« {name}</s>»"
        f"[user]Sure of {name}?</s>[assistant]«{name}</s>»"
    )
    path.write_text(SURE.replace("Say {{ name }}", "Say") % "")  # Its first turn is trained on.
    with pytest.raises(InputError, match="overlap with the training"):
        first_step(store, path, model, hold_out=held_out)
    path.write_text(SURE % ', kind = "text"')
    with pytest.raises(InputError, match="turn first has no gold"):
        first_step(store, path, model, hold_out=held_out)


def test_a_gold_stands_in_a_later_prefill_as_the_models_answer_would(tmp_path):
    quoting = 'model = "second", prefill = "Yes, ({{ first.answer }}), as in:{{ first.output }}"'
    (path := tmp_path / "s.toml").write_text(SURE.replace('model = "second"', quoting) % "")
    item = next(load_study(str(path)).items())
    assert example_of(item)["prefill"] == f"Yes, ({item.gold}), as in: {item.gold}"


def test_several_test_files_are_told_apart(tmp_path):
    for name in ("train", "same_test", "reverse_test"):
        write_rows(tmp_path / f"{name}.jsonl", [ONE | {"input": f"{name} {n}"} for n in range(3)])
    options = {"test": str(tmp_path / "*_test.jsonl")}
    plan = plan_source(str(tmp_path / "train.jsonl"), options, Settings("gpt2"), [])
    assert [i.factors["file"] for i in plan.items] == ["reverse_test"] * 3 + ["same_test"] * 3
    (tmp_path / "train.jsonl").rename(train := tmp_path / ".train.jsonl")
    (tmp_path / "more.txt").write_text("Ann ran.")
    plan = plan_source(str(train), {"test": str(tmp_path)}, Settings("gpt2"), [])
    assert "left out" in plan.warnings[0] and "more.txt" in plan.warnings[0]
