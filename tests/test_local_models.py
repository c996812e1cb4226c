import math
import random
from contextlib import ExitStack

import pytest
import torch
import transformers as hf

from probedeck.engine.backends.local.fast import kernels
from probedeck.engine.backends.local.fast.paths import choose_path
from probedeck.engine.backends.local.inference import plain
from probedeck.engine.backends.local.inference.plain import PlainPath
from probedeck.engine.core.backend import Request
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from support import JOHN
from tiny import ARCHITECTURES, CHAT, Local, save_model, tokenizer

ITEMS = list(load_study("control").items(Selection(sample=10)))
REQUESTS = [Request(item.id, item.prompt, item.options) for item in ITEMS]
WORDS = ["Avery", "Casey", "told", "to", "come", "Who", "Answer:", "was", "by", "zebra", "\n"]


@torch.no_grad()
def one_at_a_time(model, words, prompt, options, limit):
    """The plainest loop there is, sharing no code with the backend."""
    context = words(prompt).input_ids
    seq2seq = model.config.is_encoder_decoder
    start = context
    if seq2seq:
        start = [model.config.decoder_start_token_id]

    def following(tokens):
        inputs = (
            {"input_ids": context, "decoder_input_ids": tokens}
            if seq2seq
            else {"input_ids": tokens}
        )
        return (
            model(**{k: torch.tensor([v]) for k, v in inputs.items()}).logits[0, -1].log_softmax(-1)
        )

    scores = {}
    for option in options:
        tokens = words(option if seq2seq else " " + option, add_special_tokens=False).input_ids
        scores[option] = sum(
            following(start + tokens[:n])[token].item() for n, token in enumerate(tokens)
        )
    written = []
    while (
        len(written) < limit
        and (token := following(start + written).argmax().item()) != words.eos_token_id
    ):
        written.append(token)
    return scores, words.decode(
        written, skip_special_tokens=True, clean_up_tokenization_spaces=False
    )


def assert_matches_the_loop(local, requests, tolerance):
    name = local.settings.model
    kind = (
        hf.AutoModelForSeq2SeqLM if local.identity["kind"] == "seq2seq" else hf.AutoModelForCausalLM
    )
    model, words = (
        kind.from_pretrained(name, dtype=torch.float32).eval(),
        hf.AutoTokenizer.from_pretrained(name),
    )
    for request, scored, written in zip(
        requests, local.ask(requests, mode="score"), local.ask(requests), strict=True
    ):
        scores, text = one_at_a_time(model, words, request.prompt, request.options, 4)
        assert scored["scores"] == pytest.approx(scores, abs=tolerance)
        assert written["output"] == text or written.get("near_tie")


@pytest.mark.parametrize(
    ("name", "path"), [("gpt2", "trie"), ("google/flan-t5-small", "shared-encoder")]
)
def test_real_models_match_a_plain_loop(name, path):
    local = Local(name)
    assert local.backend.path.name == path
    assert local.facts["parameters"] == local.backend.path.model.num_parameters()
    assert_matches_the_loop(local, REQUESTS[:4], 1e-3)


def use_kernel(monkeypatch, kernel):
    if kernel == "onednn" and not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("this build of torch lacks oneDNN's operators")
    monkeypatch.setattr(kernels, "_onednn_is_faster", lambda: kernel == "onednn")


@pytest.mark.parametrize(
    ("fast", "kernel"), [(True, "onednn"), (True, "default"), (False, "default")]
)
@pytest.mark.parametrize("family", sorted(set(ARCHITECTURES) - {"bert"}))
def test_every_architecture_matches_a_plain_loop(tmp_path, monkeypatch, family, fast, kernel):
    use_kernel(monkeypatch, kernel)
    monkeypatch.setattr("probedeck.engine.backends.local.fast.paths.ENOUGH_TOKENS", 40)
    chance, prompts = random.Random(family), [[]]
    for _ in range(24):  # Branching from each other, from 1 to 60 tokens, past the sliding windows.
        base = chance.choice(prompts)
        prompts.append(
            base[: chance.randint(0, len(base))]
            + chance.choices(WORDS, k=chance.choice([1, 2, 5, 20]))
        )
    requests = [
        Request(
            str(n), " ".join(prompt) + ":", chance.sample(["Casey", "Avery", "a zebra", "a zoo"], 3)
        )
        for n, prompt in enumerate(prompts[1:] + prompts[-1:])
    ]
    local = Local(save_model(tmp_path, family), fast=fast, batch_size=16)
    assert (local.backend.path.name != "plain") == (fast and family != "bloom")
    assert local.backend.path.kernel == kernel
    assert_matches_the_loop(local, requests, 2e-4)


def test_a_model_that_the_fast_path_gets_wrong_falls_back(tiny_gpt):
    model = hf.AutoModelForCausalLM.from_pretrained(tiny_gpt).eval()
    # A state carried from token to token, as in a recurrent layer.
    model.transformer.h[0].register_forward_hook(lambda _, __, states: states.cumsum(1))
    path, why = choose_path(PlainPath(model, "causal", tokenizer()), ExitStack())
    assert path.name == "plain" and why.startswith("sharing changed its results")


def test_a_kernel_that_changes_the_results_is_taken_out_again(tiny_gpt, monkeypatch):
    use_kernel(monkeypatch, "onednn")
    model, ids = hf.AutoModelForCausalLM.from_pretrained(tiny_gpt).eval(), torch.tensor([[5, 6]])
    # Between the product and its activation, which the kernel joins.
    model.transformer.h[0].mlp.c_fc.register_forward_hook(lambda _, __, states: -states)
    before = model(ids).logits
    path, why = choose_path(PlainPath(model, "causal", tokenizer()), ExitStack())
    assert (path.name, path.kernel, why) == ("trie", "default", None)
    assert torch.equal(model(ids).logits, before)


def test_a_trailing_space_does_not_change_scores(tiny_gpt):
    bare, spaced = Local(tiny_gpt, mode="score").ask(["Answer:", "Answer: "])
    assert bare["scores"] == pytest.approx(spaced["scores"], abs=1e-5)


def test_a_token_that_spans_prompt_and_option(tmp_path):
    words = tokenizer(split_words=False)
    assert len(words(": J").input_ids) == 1
    local = Local(save_model(tmp_path, words=words), mode="score")
    (response,) = local.ask(["Answer:"])
    assert all(map(math.isfinite, response["scores"].values())) and response["tokens"] == {
        "John": 4,
        "Mary": 5,
    }
    request = Request("", "Answer:", ["John", "Mary"])
    assert (
        local.backend.inspect([request, request], local.settings)["tokenization"]["spanning"] == 1
    )


@pytest.mark.parametrize("chat", [None, CHAT, CHAT.replace("{{ bos_token }}", "")])
def test_exactly_one_bos_and_no_space_after_the_assistant_header(tmp_path, chat):
    words = tokenizer("<s> $A", chat)
    local = Local(save_model(tmp_path, words=words))
    (encoded,) = local.backend.encoder.encode(
        [Request("", JOHN, ["John", "Mary"], "Be brief.")], True
    )
    assert encoded.context[0] == 1 and encoded.context.count(1) == 1
    assert (local.identity["adds_bos"], local.identity["chat_template"]) == (True, bool(chat))
    assert words.decode(encoded.continuations[0]) == ("John" if chat else " John")
    if chat:
        assert local.ask([JOHN])[0]["model_input"].endswith(f"[user]\n{JOHN}\n[assistant]\n")


def test_an_overlong_prompt_is_an_error_that_is_announced_first(tmp_path):
    local = Local(save_model(tmp_path, n_positions=64))
    short, long = local.ask(["Who came?", " Casey" * 80])
    assert "output" in short and "context of 64" in long["error"]
    assert local.warnings[0].startswith("1 of 2 prompts")


@pytest.mark.parametrize(
    ("family", "fast"), [("gpt2", True), ("gpt2", False), ("gpt_neo", False), ("bart", True)]
)
def test_a_reply_goes_on_until_the_context_is_full(tmp_path, family, fast):
    name = save_model(tmp_path, family, max_position_embeddings=24)
    local, prompts = Local(name, max_new_tokens=1024, fast=fast), ["Who", " Casey" * 21, "by a"]
    model, words = local.backend.path.model, local.backend.checkpoint.tokenizer
    for prompt, reply in zip(prompts, local.ask(prompts), strict=True):
        room = 23 if family == "bart" else 24 - len(words(prompt).input_ids)
        assert reply["output"] == one_at_a_time(model, words, prompt, [], room)[1]
        assert reply["finish"] == "length" and reply["context_full"]
    assert "context_full" not in local.ask(["Who"], max_new_tokens=3)[0]


def test_a_run_says_that_the_context_cut_its_replies_and_not_the_limit(warm, john_study, tmp_path):
    room = len(tokenizer()(f"0. {JOHN}").input_ids) + 2
    name = save_model(tmp_path / "m", max_position_embeddings=room)
    for cached in (0, 1):
        run = warm.json("run", john_study(), "--model", name)
        (warning,) = run["warnings"]
        assert "context was full" in warning and run["cached"] == cached


def test_memory_is_taken_as_replies_grow_and_not_for_their_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(plain, "WORTH_REGROUPING", 2)
    name = save_model(tmp_path, "llama", eos_token_id=list(range(2, 22)))
    pooled, padded = (Local(name, max_new_tokens=1024, fast=fast) for fast in (True, False))
    quick, slow = pooled.ask(WORDS), padded.ask(WORDS)
    assert [each["output"] for each in quick] == [each["output"] for each in slow]
    assert {each["finish"] for each in quick} == {"stop"}
    assert len(pooled.backend.path.pool) < len(WORDS) * 200


def starve(local, most):
    def limited(_module, _inputs, logits):
        if len(logits.flatten(0, 1)) > most:
            raise torch.OutOfMemoryError("CUDA out of memory")

    local.backend.path.model.lm_head.register_forward_hook(limited)


@pytest.mark.parametrize("fast", [True, False])
def test_the_batch_shrinks_when_memory_runs_out(tiny_gpt, fast):
    local, prompts = Local(tiny_gpt, batch_size=16, fast=fast), [f"{n} came" for n in range(20)]
    expected = local.ask(prompts)
    starve(local, 4)
    assert local.ask(prompts) == expected
    assert local.warnings[-1].endswith("now 4.")
    warned = len(local.warnings)
    assert local.ask(prompts) == expected and len(local.warnings) == warned
    starve(local, 0)
    with pytest.raises(ProbedeckError, match="even with one item"):
        local.ask(prompts)


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_half_precision_works_and_t5_gets_a_warning(tmp_path, family, dtype):
    model = save_model(tmp_path, family)
    local = Local(model, dtype=dtype)
    (half,), (full,) = local.ask([JOHN], mode="score"), Local(model).ask([JOHN], mode="score")
    assert half["scores"] == pytest.approx(full["scores"], rel=0.05) and half != full
    assert "output" in local.ask([JOHN])[0]
    assert any("bf16" in text for text in local.warnings) == ((family, dtype) == ("t5", "fp16"))


@pytest.mark.parametrize("mode", ["generate", "score"])
def test_nan_is_an_error_never_a_choice(tiny_gpt, mode):
    local = Local(tiny_gpt, mode=mode)
    local.backend.path.model.transformer.ln_f.bias.data[0] = math.nan
    assert list(local.ask([JOHN])[0]) == ["error"]


def test_samples_depend_on_their_seed_and_not_on_the_batch(tiny_gpt):
    together = Local(tiny_gpt, temperature=1.0).ask([JOHN] * 8)
    assert Local(tiny_gpt, temperature=1.0, batch_size=1, fast=False).ask([JOHN] * 8) == together
    assert len({response["output"] for response in together}) > 4


def test_samples_follow_the_models_probabilities(tiny_gpt):
    local = Local(tiny_gpt, temperature=1.0, max_new_tokens=1)
    request = Request("", JOHN, [])
    token, chance = local.backend.inspect([request], local.settings)["top"][0]
    drawn = [response["output"] for response in local.ask([JOHN] * 2000)].count(token)
    assert drawn / 2000 == pytest.approx(chance, abs=0.03)


def test_minimal_pairs_with_a_causal_and_a_masked_model(tmp_path, tiny_gpt):
    pair = ["Avery told Casey.", "Avery told to Casey."]
    (causal,) = Local(tiny_gpt, mode="score").ask([""], pair, "pair")
    model, words = hf.AutoModelForCausalLM.from_pretrained(tiny_gpt), tokenizer()
    ids = torch.tensor([[1, *words(pair[0]).input_ids]])
    expected = -model(ids, labels=ids).loss.item() * (ids.shape[1] - 1)
    assert causal["scores"][pair[0]] == pytest.approx(expected, abs=1e-3)
    tokens, bits = zip(*causal["surprisals"][pair[0]], strict=True)
    assert "".join(tokens) == pair[0] and sum(bits) == pytest.approx(
        -expected / math.log(2), abs=1e-3
    )

    masked = Local(save_model(tmp_path, "bert"), mode="score")
    model, ids, expected = masked.backend.path.model, [1, *words(pair[0]).input_ids, 2], 0
    for place in range(1, len(ids) - 1):
        logits = model(torch.tensor([[*ids[:place], 3, *ids[place + 1 :]]])).logits
        expected += logits[0, place].log_softmax(-1)[ids[place]].item()
    assert masked.ask([""], pair, "pair")[0]["scores"][pair[0]] == pytest.approx(expected, abs=1e-3)
    with pytest.raises(InputError, match="masked model"):
        Local(str(tmp_path)).ask([JOHN])


def test_broken_model_folders(tmp_path):
    save_model(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="files are complete"):
        Local(str(tmp_path))
    (tmp_path / "config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "a.B"}}'
    )
    with pytest.raises(InputError, match="never runs"):
        Local(str(tmp_path))
