"""Any continuation's log-probability and rank, against plain loops over transformers."""

import json
import math

import pytest
import torch
import transformers as hf

from loopback import CliHere, refused, said
from probedeck.engine.core.backend import Request
from probedeck.engine.core.cache_keys import request_key
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.planning import plan_study
from probedeck.errors import InputError
from probedeck.prompts.continuations import SLOT
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.cache import digest
from support import command_line, shared
from tiny import CHAT, Local, save_model, tokenizer

SENTINEL = "<extra_id_0>"


class Loop:
    """One token at a time, with none of our code."""

    def __init__(self, name):
        self.words, config = (
            hf.AutoTokenizer.from_pretrained(name),
            hf.AutoConfig.from_pretrained(name),
        )
        self.is_masked = "bert" in config.model_type
        kind = hf.AutoModelForMaskedLM if self.is_masked else hf.AutoModelForCausalLM
        self.model = (
            hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else kind
        ).from_pretrained(name)

    def ids(self, text, special=False):
        return self.words(text, add_special_tokens=special).input_ids

    def logits(self, before, done, left, after):
        model, ids = self.model, self.ids
        if model.config.is_encoder_decoder:
            text = f"{before} {SENTINEL}{after}" if after else before
            start = [0, *(ids(SENTINEL) if after else ()), *done]
            return model(
                torch.tensor([ids(text, True)]), decoder_input_ids=torch.tensor([start])
            ).logits[0, -1]
        if not self.is_masked:
            return model(torch.tensor([ids(before) + done])).logits[0, -1]
        start, end = ids(before, True)[:-1] + done, ids(after, True)[1:]
        masks = [self.words.mask_token_id] * left
        return model(torch.tensor([start + masks + end])).logits[0, len(start)]

    @torch.no_grad()
    def __call__(self, before, text, after=""):
        """The log-probability, and the worst rank."""
        tokens, logp, rank = self.ids(text), 0.0, 0
        for n, token in enumerate(tokens):
            scores = self.logits(before, tokens[:n], len(tokens) - n, after).log_softmax(-1)
            logp += scores[token].item()
            rank = max(rank, scores.argsort(descending=True).tolist().index(token) + 1)
        return logp, rank


@pytest.fixture(scope="module")
def models(tmp_path_factory, tiny_gpt):
    spans = tokenizer("$A </s>")
    spans.add_special_tokens({"additional_special_tokens": [SENTINEL]})
    return {
        "gpt2": tiny_gpt,
        "bert": save_model(tmp_path_factory.mktemp("bert"), "bert"),
        "t5": save_model(tmp_path_factory.mktemp("t5"), "t5", words=spans),
    }


def ask(local, prompt, *texts, options=(), ranked=True, **more):
    wanted, kind = dict.fromkeys(texts, ranked), "choice" if options else "text"
    return local.ask(
        [Request("0", prompt, list(options), kind=kind, continuations=wanted, **more)]
    )[0]


def assert_equals_the_loop(name, before, texts, after):
    local, loop = Local(name, mode="score"), Loop(name)
    found = ask(local, f"{before} {SLOT}{after}", *texts)
    assert found["tokens"][texts[-1]] > 1
    for text in texts:
        is_reply = loop.model.config.is_encoder_decoder and not after
        logp, rank = loop(before, text if is_reply else f" {text}", after)
        assert found["logps"][text] == pytest.approx(logp, abs=1e-3)
        assert abs(found["ranks"][text] - rank) <= rank // 1000  # Far down, tokens nearly tie.
    with torch.no_grad():
        best = loop.logits(before, [], 1, after).log_softmax(-1)[: len(loop.words)].max().item()
    for others in ((), texts[-1:]):
        top = ask(local, f"{before} {SLOT}{after}", *others)["top"]
        assert top[0][1] == pytest.approx(best, abs=1e-3)
    beside = ask(local, f"{before} {SLOT}{after}", texts[0], texts[-1], options=texts[:2])
    assert beside["scores"] | beside["logps"] == pytest.approx(found["logps"], abs=1e-3)
    assert beside["ranks"][texts[0]] == found["ranks"][texts[0]]


@pytest.mark.parametrize(
    ("family", "after"), [("gpt2", ""), ("bert", " to go."), ("t5", " to go."), ("t5", "")]
)
def test_each_kind_of_model_equals_a_plain_loop(models, family, after):
    assert_equals_the_loop(models[family], "Mary told", ["to", "John", "a quiet zebra"], after)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "after"),
    [
        ("gpt2", ""),
        *((name, ".") for name in ("bert-base-uncased", "roberta-base", "google-t5/t5-small")),
        *((name, " on Sundays.") for name in ("roberta-base", "google/flan-t5-small")),
        *((name, "") for name in ("google-t5/t5-small", "google/flan-t5-small")),
    ],
)
def test_real_models_equal_a_plain_loop(name, after):
    texts = ["chess", "Paris", "backgammon with Zoltan"]
    assert_equals_the_loop(name, "She set up the board, since she loved to play", texts, after)


def test_a_space_comes_only_where_a_word_would_have_one(models):
    local, loop = Local(models["gpt2"], mode="score"), Loop(models["gpt2"])
    for prompt, text, before, spelled in [
        ("Who?", "John", "Who?", " John"),
        ("Who?", " John", "Who?", " John"),
        ("Who?\n", "John", "Who?\n", "John"),
        ("Who?\n ", "John", "Who?\n", " John"),
        (f"Who?{SLOT}\n", "John", "Who?", "John"),
    ]:
        expected = pytest.approx(loop(before, spelled)[0], abs=1e-3)
        assert ask(local, prompt, text)["logps"][text] == expected
        assert ask(local, prompt, options=[text, "Mary"])["scores"][text] == expected


@pytest.mark.slow
def test_a_blank_line_is_no_part_of_what_follows_it():
    model, loop = Local("gpt2", mode="score"), Loop("gpt2")
    *before, yes = loop.ids("Is it?\n\nYes")
    assert before != loop.ids("Is it?\n\n")
    expected = loop.model(torch.tensor([before])).logits[0, -1].log_softmax(-1)[yes].item()
    found = ask(model, "Is it?\n\n", options=["Yes", "No"])
    assert found["scores"]["Yes"] == pytest.approx(expected, abs=1e-3)


def test_only_scores_that_were_spelled_otherwise_leave_the_cache(models):
    def key(prompt, model="openai:m", **settings):
        item = Item("a", prompt, ["Yes", "No"], "Yes", {})
        return request_key(item, 0, Settings(model, mode="score", **settings))

    def released(prompt):
        return digest([None, prompt, ["choice", ["Yes", "No"]], None])

    assert key("Is it?", endpoint="completions") == released("Is it?")
    assert key("Is it?\n", endpoint="completions") != released("Is it?\n")
    assert key("Is it?\n", endpoint="chat") == key("Is it?\n", "gpt2") == released("Is it?\n")
    local = Local(models["gpt2"], mode="score")
    for prompt, identity in (("Is it?", {}), ("Is it?\n", {"corrections": ["line-start"]})):
        requests = [Request("0", prompt, ["Yes", "No"])]
        assert local.backend.check_run(requests, local.settings) == identity


def test_what_has_no_honest_number_is_an_error(models):
    causal, masked = (Local(models[name], mode="score") for name in ("gpt2", "bert"))
    for local in (causal, masked):
        assert "share a token" in ask(local, f"Mary told t{SLOT}", "o")["error"]
    assert "share a token" in ask(masked, f"Mary told {SLOT}o", "t")["error"]
    with pytest.raises(InputError, match="cannot read the text after"):
        ask(causal, f"Mary told {SLOT} to go.", "John")
    with pytest.raises(InputError, match="holds <mask>"):
        ask(masked, "Mary told <mask> to go.", "John")
    with pytest.raises(InputError, match=r"replace\('____', slot\)"):
        ask(masked, "Mary told ____ to go.", "John")


@pytest.mark.slow
def test_text_that_cannot_be_spelled_is_an_error():
    for name, text in (("bert-base-uncased", "🙂"), ("google-t5/t5-small", "a{b")):
        assert "cannot spell" in ask(Local(name, mode="score"), f"It is {SLOT}.", text)["error"]


def test_a_slot_is_plain_text_in_a_prompt_and_part_of_the_reply_in_a_prefill(tmp_path):
    local = Local(save_model(tmp_path, words=tokenizer(chat=CHAT)), mode="score")
    assert ask(local, f"Mary told {SLOT}", "John")["model_input"] == "Mary told "
    prefilled = ask(local, "Who?", "John", prefill=f"({SLOT}")
    assert prefilled["model_input"].endswith("[assistant]\n(")
    expected = Loop(str(tmp_path))(prefilled["model_input"], "John")[0]
    assert prefilled["logps"]["John"] == pytest.approx(expected, abs=1e-3)


def test_ranks_in_half_precision_are_those_of_fp32(models):
    def ranks(dtype, wanted):
        texts = dict.fromkeys(["John", "to", "Mary to go"], wanted)
        requests = [
            Request(str(n), f"{n} told", [], kind="text", continuations=texts) for n in range(30)
        ]
        return Local(models["gpt2"], mode="score", dtype=dtype).ask(requests)

    exact, half, rough = (ranks(dtype, True) for dtype in ("fp32", "half", "bf16"))
    assert [each["ranks"] for each in half] == [each["ranks"] for each in exact]
    assert any("rescored" in each for each in half)
    moved = [own for own, true in zip(rough, exact, strict=True) if own["ranks"] != true["ranks"]]
    assert moved and all(each["near_tie"] for each in moved)
    for own, true in zip(ranks("half", False), exact, strict=True):
        assert own["ranks"].items() <= true["ranks"].items()


def test_formulas_say_which_texts_are_scored(tmp_path):
    (path := tmp_path / "study.toml").write_text(
        """
        options = ["a", "b"]
        [factors]
        n = [1, 2]
        [templates.t]
        turns = [
            { user = "{{ n }} {{ slot }}" }, { model = "first" },
            { user = "?" }, { model = "second", prefill = "({{ slot }})" },
            { user = "?" }, { model = "last" },
        ]
        [measures]
        plain = "logp('a') + logp(n)"
        either = "rank('a') if answer == 'a' else tokens('long')"
        earlier = "first.rank('x')"
        one = "logp('y', n=1) - logp('z', n=2, model='m')"
        """
    )
    item = next(each for each in load_study(str(path)).items() if each.factors["n"] == 2)
    assert item.continuations == {"2": False, "a": True, "long": False, "z": False}
    assert item.turns["first"]["continuations"] == {"x": True}
    said = [each["content"] for each in item.earlier]
    assert said == ["2 ___", "⟦first.output⟧", "?", "(⟦second.answer⟧)"]


CLOZE = """
gold = "{{ word }}"
[factors]
verb = ["told", "asked"]
word = ["John", "a quiet zebra"]
[templates]
t = "Mary {{ verb }} {{ slot }}"
[measures]
lead = "logp(gold) - logp('the')"
"""


def test_a_cloze_study_from_its_file_to_an_export_and_back(warm, models, tmp_path):
    loop, local = Loop(models["gpt2"]), Local(models["gpt2"], mode="score")
    best = ask(local, "Mary told")["top"][0]
    (study := tmp_path / "cloze.toml").write_text(CLOZE)
    run = warm.json("run", study, "--model", models["gpt2"])["id"]
    here = CliHere(warm.store)
    rows = here.lines("export", run)
    for row in rows:
        before = f"Mary {row['factors']['verb']}"
        logp, rank = loop(before, " " + row["gold"])
        assert row["measures"]["lead"] == pytest.approx(logp - loop(before, " the")[0], abs=1e-3)
        assert (row["ranks"][row["gold"]], row["correct"]) == (rank, rank == 1)
    measures = ("--measure", "rank(gold)", "--measure", "logp(answer)", "--by", "verb")
    before = [each["value"] for each in here.json("report", run, *measures)]
    assert pytest.approx(best[1], abs=1e-3) in before
    assert "under [measures]" in here.refuses("report", run, "--measure", "logp('Bill')")
    assert "--mode score" in here.refuses(
        "run", study, "--model", models["gpt2"], "--mode", "generate"
    )
    for name in ("out.csv", "out.jsonl"):
        here("export", run, "--output", tmp_path / name)
        with command_line(tmp_path / f"{name}-store", CliHere) as other:
            other("import", tmp_path / name)
            assert [each["value"] for each in other.json("report", "last", *measures)] == before
            assert other.json("reextract", "last", "--dry-run")["changed"] == 0


def echoing(body):
    """Each word is a token, and " b" is always the likeliest."""
    first, *words = body["prompt"].split(" ")
    tokens, listed = [first, *(f" {word}" for word in words), "!"], {" b": -0.5, " c": -2.0}
    values = [None, *(listed.get(token, -7.0) for token in tokens[1:])]
    given = {"tokens": tokens, "token_logprobs": values, "top_logprobs": [listed] * len(tokens)}
    return said("!", usage=(len(tokens) - 1, 1), logprobs=given)


def test_a_server_that_echoes_answers_a_cloze_test(server, tmp_path):
    server.respond = echoing
    (study := tmp_path / "cloze.toml").write_text(CLOZE.replace("John", "b b"))
    served = ("--model", "openai:m", "--base-url", server.url, "--yes")
    with command_line(tmp_path / "store", CliHere) as cli:
        assert "--endpoint completions" in cli.refuses("run", study, *served)
        served += ("--endpoint", "completions")
        for change in (("logp(gold)", "rank(gold)"), ("slot }}", "slot }}.")):
            (other := tmp_path / "other.toml").write_text(CLOZE.replace(*change))
            assert "locally" in cli.refuses("run", other, *served)
        assert not server.requests
        cli("run", study, *served)
        found = {
            (r["answer"], r["correct"], r["measures"]["lead"]) for r in cli.lines("export", "last")
        }
    assert found == {("b b", True, 6), ("b", False, -14)}


@pytest.mark.parametrize("first", [[], [refused(400, "echo is not supported")]])
def test_a_server_with_only_top_lists_is_refused_at_its_first_reply(server, tmp_path, first):
    server.script = list(first)
    server.respond = lambda body: said(
        " b", logprobs={"tokens": [" b"], "token_logprobs": [math.log(0.5)]}
    )
    (study := tmp_path / "cloze.toml").write_text(CLOZE)
    served = ("--model", "openai:m", "--base-url", server.url, "--endpoint", "completions")
    with command_line(tmp_path / "store", CliHere) as cli:
        assert "nothing but options" in cli.refuses("run", study, *served, "--yes")
    assert len(server.requests) == len(first) + 1


def test_a_paused_run_that_had_a_space_after_the_line_break_is_not_resumed(server, tmp_path):
    server.respond = lambda body: (
        refused(402, "Pay") if "asked" in body["prompt"] else echoing(body)
    )
    (study := tmp_path / "s.toml").write_text(
        'options = ["b", "c"]\nfactors.verb = ["told", "asked"]\ntemplates.t = "I {{ verb }}\\n"'
    )
    served = ("--model", "openai:m", "--base-url", server.url, "--endpoint", "completions")
    with command_line(tmp_path / "store", CliHere) as cli:
        cli.finish(("run", study, *served, "--yes"), "")
        (path,) = (tmp_path / "store").glob("runs/*/run.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"probedeck": "0.2.0"}))
        assert "put a space" in cli.finish(("resume", "last"), "")[2]


CPRAG = """
gold = "{{ expected }}"
[data]
[templates]
gap = "{{ context_s1 }} {{ context_s2 }} {{ slot }}."
[measures]
top5 = "rank(gold) <= 5"
"""
NEGATION = """
[data]
[factors]
negated = [false, true]
holds = [true, false]
[variables]
word = "{{ target_aff if holds != negated else target_neg }}"
article = "{{ 'an' if word[0] in 'aeiou' else 'a' }}"
[templates]
gap = "{{ (context_neg if negated else context_aff) | replace('(a|an)', article) }} {{ slot }}."
[measures]
prefers_true = "logp(word, holds=true) > logp(word, holds=false)"
"""


@pytest.mark.slow
def test_ettingers_figures(warm, tmp_path):
    def run(text, file):
        (study := tmp_path / "study.toml").write_text(text)
        data = shared("papers/ettinger") / file
        return warm.json("run", study, "--data", data, "--model", "bert-base-uncased")["id"]

    found = warm.json(
        "report", run(CPRAG, "CPRAG-102.tsv"), "--measure", "sum(correct)", "--measure", "sum(top5)"
    )
    assert [(each["value"], each["n"]) for each in found] == [(8, 34), (18, 34)]
    found = warm.json("report", run(NEGATION, "NEG-136-SIMP.tsv"), "--by", "negated")
    assert [(each["value"], each["n"]) for each in found] == [(1, 18), (0, 18)]


@pytest.mark.parametrize(
    ("template", "mode", "warns"),
    [
        ("{{ frame }}", "score", True),
        ("{{ frame }}", "generate", False),
        ("{{ frame }} Answer:", "score", False),
        ("{{ frame | replace('____', slot) }}", "score", False),
    ],
)
def test_a_gap_that_is_no_slot_is_pointed_out(tmp_path, template, mode, warns):
    factors = '[factors]\nframe = ["Bread and ____."]'
    (path := tmp_path / "s.toml").write_text(
        f'gold = "jam"\n{factors}\n[templates]\nt = "{template}"'
    )
    caveat = plan_study(load_study(str(path)), Selection(), Settings("m", mode)).spec.caveat
    assert ("{{ frame | replace('____', slot) }}" in (caveat or "")) == warns
