"""Whatever the prefix cache holds, and however replies interleave, results are the plain ones."""

import math
import random

import pytest
import torch

from families import save_family
from probedeck.engine.backends.local.fast import (
    attention,
    continuous,
    statepath,
    triepath,
)
from probedeck.engine.backends.local.inference import sampling
from probedeck.engine.backends.local.inference.decoding import (
    Chooser,
    Generation,
    Writing,
    is_settled,
)
from probedeck.engine.backends.local.tokens.encoding import Encoded
from probedeck.engine.core.backend import Request
from tiny import Local

WORDS = ["Avery", "Casey", "told", "to", "come", "Who", "was", "by"]
OPTIONS = ["Casey", "a zebra", "a zoo"]


pytestmark = pytest.mark.usefixtures("short_prefixes_count")


def both_paths(folder, name, **settings):
    model, words = save_family(folder, name)
    model.generation_config.eos_token_id = list(range(2, len(words), 29))
    model.generation_config.save_pretrained(folder)
    return (Local(str(folder), fast=fast, chat="off", **settings) for fast in (True, False))


def edits(seed, count):
    """A few-shot study, as somebody changes its examples, questions, last line and options."""
    chance = random.Random(seed)

    def words(low, high):
        return chance.choices(WORDS, k=chance.randint(low, high))

    shots, questions = words(35, 45), [words(1, 30) for _ in range(8)]
    last, options = words(1, 3), OPTIONS
    for _ in range(count):
        prompts = [" ".join(shots * (n > 0) + own + last) for n, own in enumerate(questions)]
        yield [Request(str(n), prompt, options, seed=n) for n, prompt in enumerate(prompts)]
        match chance.choice(["shots", "question", "last", "last", "options", "nothing"]):
            case "shots":
                shots[chance.randrange(len(shots))] = chance.choice(WORDS)
            case "question":
                questions[chance.randrange(8)] = chance.choice(questions)[:9] + words(0, 9)
            case "last":
                last = words(0, 4)
            case "options":
                options = [*chance.sample(OPTIONS, 2), " ".join(words(2, 6))]


def assert_same_text(found, expected):
    sure = [(a, b) for a, b in zip(found, expected, strict=True) if "near_tie" not in a | b]
    assert len(sure) > len(found) / 2 and all(a == b and "output" in a for a, b in sure)


def count_tokens(local):
    counts = []
    embedding = local.backend.path.model.get_input_embeddings()
    embedding.register_forward_hook(lambda _, ids, __: counts.append(ids[0].numel()))
    return counts


@pytest.mark.parametrize(
    ("name", "kept", "fused"),
    [
        ("GPT-2", 10_000, True),
        ("GPT-Neo", 150, True),
        ("Qwen 2", 0, False),
        ("Mistral", 220, True),
        ("Gemma 2", 10_000, True),
        ("gpt-oss", 150, True),
    ],
)
def test_a_seeded_sequence_of_edits(tmp_path, monkeypatch, name, kept, fused):
    monkeypatch.setattr(attention, "_fuses", lambda *_: fused)
    if name in ("Qwen 2", "Mistral"):  # As on a GPU.
        monkeypatch.setattr(attention, "_reads_in_place", lambda _: False)
    monkeypatch.setattr(attention, "MOST_SCORES", 2000)
    fast, plain = both_paths(tmp_path, name, batch_size=5, max_new_tokens=20)
    fast.backend.path.pool.limit = kept
    for step, requests in enumerate(edits(name, 6)):
        expected = [pytest.approx(r["scores"], abs=1e-3) for r in plain.ask(requests, mode="score")]
        assert [each["scores"] for each in fast.ask(requests, mode="score")] == expected
        if step % 3 == 1:
            drawn = {"temperature": 0.8} if step > 1 else {}
            assert_same_text(fast.ask(requests, **drawn), plain.ask(requests, **drawn))
    assert 0 < len(fast.backend.path.pool) <= kept + 600


@pytest.mark.parametrize("name", ["Qwen 3.5", "Falcon-H1"])
def test_a_recurrent_model_goes_on_from_its_prefixs_state(tmp_path, name):
    fast, plain = both_paths(tmp_path, name)
    counts = count_tokens(fast), count_tokens(plain)
    for _, *requests in edits(name, 2):
        expected = [pytest.approx(r["scores"], abs=1e-3) for r in plain.ask(requests, mode="score")]
        assert [each["scores"] for each in fast.ask(requests, mode="score")] == expected
    assert_same_text(fast.ask(requests), plain.ask(requests))
    assert sum(counts[0]) < 0.7 * sum(counts[1])


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_a_model_that_ignores_a_saved_state_is_found_out(tmp_path, monkeypatch, dtype):
    save_family(tmp_path, "Falcon-H1", initializer_range=0.02)
    forward = statepath.StatePath._forward

    def forgetful(path, rows, given):
        for state in statepath._tensors(given.get(path.cache_name), "recurrent_states"):
            state.zero_()
        return forward(path, rows, given)

    monkeypatch.setattr(statepath.StatePath, "_forward", forgetful)
    assert Local(str(tmp_path), dtype=dtype).backend.path.name == "plain"


def test_an_edit_costs_only_the_tokens_that_it_changed(tiny_gpt):
    local = Local(tiny_gpt, mode="score", batch_size=2)
    counts, prompts = count_tokens(local), [" Avery told" * 100 + f" {word} to" for word in WORDS]
    local.ask([prompt + " come" for prompt in prompts], [" Avery", " Casey"])
    first = sum(counts)
    assert 200 < first < 280
    local.backend.load(local.settings)
    local.ask([prompt + " Casey" for prompt in prompts], [" Avery", " Casey"])
    assert sum(counts) - first <= 2 * len(prompts)


def test_the_cache_gives_way_before_the_batch_does(tiny_gpt, monkeypatch):
    local = Local(tiny_gpt, mode="score")
    requests, path = next(edits(0, 1)), local.backend.path
    expected = local.ask(requests)

    def once(*_):
        hook.remove()
        raise torch.OutOfMemoryError("CUDA out of memory")

    hook = local.backend.path.model.transformer.h[0].register_forward_hook(once)
    edited = [Request(r.key, "Who " + r.prompt, r.options) for r in requests]
    assert local.ask(edited + [Request(f"_{r.key}", r.prompt, r.options) for r in requests])[
        8:
    ] == [each | {"scores": pytest.approx(each["scores"], abs=1e-3)} for each in expected]
    assert path.pool.limit == 0 and not local.warnings
    local.backend.load(local.settings)
    assert path.pool.limit and len(path.pool)
    monkeypatch.setattr(triepath, "spare_memory", lambda _: 1000)
    local.backend.path.review_memory()
    assert not path.pool.layers


def test_ended_replies_are_replaced_and_wait_if_memory_is_short(tmp_path, monkeypatch):
    fast, plain = both_paths(tmp_path, "GPT-2", batch_size=8, max_new_tokens=60)
    prompts = [f"{a} {b}" for a in WORDS for b in WORDS[:3]]
    drawn = {"temperature": 1.0}
    calls, steps = count_tokens(fast), count_tokens(plain)
    expected = plain.ask(prompts, **drawn)
    assert_same_text(fast.ask(prompts, **drawn), expected)
    assert len(calls) < 0.85 * len(steps)

    room = 200 * fast.backend.path.pool.token_bytes / triepath.FOR_KEYS
    fast.backend.path.give_way()
    monkeypatch.setattr(continuous, "HEADROOM", 1)
    pool = fast.backend.path.pool
    monkeypatch.setattr(triepath, "spare_memory", lambda _: room - len(pool) * pool.token_bytes)
    begun, begin = [], continuous.Decoder.begin
    monkeypatch.setattr(continuous.Decoder, "begin", lambda *a: (begun.extend(a[1]), begin(*a)))
    assert_same_text(fast.ask(prompts, **drawn), expected)
    assert len(begun) > len(prompts) and 0 < len(pool) <= 200


def test_a_text_that_goes_on_from_a_reply_costs_only_its_new_tokens(tmp_path):
    fast, plain = (each.backend.path for each in both_paths(tmp_path, "Mistral"))
    texts, counts = [list(range(5, 5 + n)) for n in range(20, 30)], []
    fast.model.register_forward_pre_hook(lambda _, ids: counts.append(ids[0].numel()))
    endings = set()
    for turn in range(3):
        counts.clear()
        prompts = [Encoded(Request("", "", []), "", text) for text in texts]
        with torch.inference_mode():
            found, expected = (path.write(prompts, Writing(20)) for path in (fast, plain))
        assert [each.tokens for each in found] == [each.tokens for each in expected]
        assert not turn or counts[0] <= 4 * len(texts)
        texts = [each.prompt.context + each.tokens + [7, 8, 9] for each in found]
        endings |= {each.stopped for each in found}
    assert endings == {True, False}


def test_replies_go_on_when_their_pool_gives_way(tmp_path):
    fast, plain = both_paths(tmp_path, "GPT-2", batch_size=4, max_new_tokens=20)
    path, calls, old = fast.backend.path, count_tokens(fast), fast.backend.path.pool

    def give_way(*_):
        if len(calls) == 5:
            path.give_way()

    path.model.register_forward_hook(give_way)
    assert_same_text(fast.ask(WORDS), plain.ask(WORDS))
    assert path.pool is not old and len(path.pool) and not old.leases


def test_a_stopped_run_goes_on_from_its_last_token(tiny_gpt):
    local = Local(tiny_gpt, max_new_tokens=30, temperature=1.0)
    requests = next(edits(1, 1))
    expected, calls = local.ask(requests), count_tokens(local)
    stop = local.backend.channel.stop
    hook = local.backend.path.model.register_forward_hook(
        lambda *_: stop.set() if len(calls) == 20 else None
    )
    early = {
        k: v for part in local.backend.answer(requests, local.settings) for k, v in part.items()
    }
    hook.remove()
    stop.clear()
    local.ask(["A try in between."], mode="score")
    calls.clear()
    rest = [each for each in requests if each.key not in early]
    assert_same_text(local.ask(rest), [expected[int(each.key)] for each in rest])
    assert rest and len(calls) < 20


def test_a_nan_in_one_reply_spoils_no_later_one(tiny_gpt):
    local = Local(tiny_gpt, batch_size=1, max_new_tokens=20)
    expected, calls = local.ask(WORDS), count_tokens(local)
    local.backend.path.model.transformer.wte.register_forward_hook(
        lambda _, __, states: states * math.nan if len(calls) == 10 else states
    )
    found = local.ask(WORDS)
    assert ["error" in a for a, b in zip(found, expected, strict=True) if a != b] == [True]


@pytest.mark.parametrize("size", [5, 256, 700])
def test_picking_by_blocks_is_the_argmax_and_the_softmax(size):
    logits = 2 * torch.randn(size, generator=torch.Generator().manual_seed(size))
    logits[1 : size // 2] = -torch.inf
    rows = torch.stack([logits.roll(n) for n in range(0, size, 3)])
    token, best, lead = sampling.greedy(rows)
    top = rows.topk(2).values
    assert token.equal(rows.argmax(1)) and best.equal(top[:, 0]) and lead.equal(-top.diff()[:, 0])

    from scipy.stats import chisquare

    draws = torch.cartesian_prod(torch.arange(100), torch.arange(100)).T
    drawn = sampling.sample(logits.expand(10_000, -1), 0.7, draws)[0].bincount(minlength=size)
    expected = 10_000 * (logits.double() / 0.7).softmax(0)
    assert not drawn[expected == 0].any()
    common = expected > 5
    pooled = ([*each[common], each[~common].sum() + 1e-9] for each in (drawn, expected))
    assert chisquare(*pooled).pvalue > 0.001


def test_a_stored_seed_keeps_its_draws(tiny_gpt):
    draws = [373, 205, 372, 74, 247]
    path = Local(tiny_gpt).backend.path
    chooser = Chooser(path.model, path.tokenizer, Writing(9, temperature=0.7))
    reply = Generation(Encoded(Request("", "", [], seed=123456), "", [1]))
    for _ in draws:
        chooser.choose([reply], torch.arange(600.0).sin()[None])
    assert reply.tokens == draws


@pytest.mark.parametrize(
    ("text", "settled"),
    [
        (" Casey.\nQuestion", True),
        ("\n**casey**\n", True),
        (" Casey", False),
        (" Casey and Avery\n", False),
        ("The people are:\nCasey\nAvery\n", False),
        ("Casey told Avery.\nSo the answer is Avery.\n", True),
        ("The answer is Avery or Casey\n", False),
        ("Hm.\nTherefore, the answer is (B).\n", True),
        ("The answer is a\n", False),
        ("Who left?\nAnswer: Casey\n", False),
        ("If the answer is Avery\n", False),
    ],
)
def test_when_an_answer_is_settled(text, settled):
    assert is_settled(text, "Who left?\nAnswer: Casey\nWho came?", ["Avery", "Casey"]) == settled


def test_writing_stops_once_the_answer_is_settled(tiny_gpt):
    local = Local(tiny_gpt, max_new_tokens=24)
    script = local.backend.checkpoint.tokenizer(" Mary\n" + " told" * 30).input_ids
    calls = count_tokens(local)
    local.backend.path.model.lm_head.register_forward_hook(
        lambda _, __, logits: logits.index_fill(-1, torch.tensor(script[len(calls) - 1]), 99.0)
    )
    assert local.ask(["Who?"], until="settled") == [{"output": " Mary\n", "finish": "settled"}]


@pytest.mark.parametrize("mode", ["score", "generate"])
def test_an_item_that_overflows_spoils_neither_its_batch_nor_later_runs(tmp_path, mode):
    _, words = save_family(tmp_path, "Pythia")
    prompts = [f"Avery told Casey to {end}" for end in ("come", "~ go", "sing", "run")]
    first, _, *others = Local(str(tmp_path), fast=False).ask(prompts, mode=mode)
    local = Local(str(tmp_path))
    local.backend.path.model.get_input_embeddings().weight.data[words("~").input_ids] = torch.inf
    found = local.ask(prompts, mode=mode)
    assert "NaN" in found.pop(1)["error"]
    assert "NaN" in local.ask(prompts[1:2], mode=mode)[0]["error"]
    found += local.ask(prompts[:1], mode=mode)
    for each, expected in zip(found, [first, *others, first], strict=True):
        assert each.get("output") == expected.get("output")
        assert each.get("scores", {}) == pytest.approx(expected.get("scores", {}), abs=1e-3)


def test_a_low_temperature_does_not_hide_a_near_tie(tmp_path):
    model, words = save_family(tmp_path, "GPT-2")
    logits = torch.full((200, len(words)), -9.0)
    logits[:, 5], logits[:, 6] = 0.0, 1e-4
    replies = [Generation(Encoded(Request("", "", [], seed=n), "", [])) for n in range(200)]
    Chooser(model, words, Writing(1, temperature=1e-6)).choose(replies, logits)
    assert all(each.tokens == [6] and each.near_tie for each in replies)
