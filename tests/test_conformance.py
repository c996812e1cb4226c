"""Every family that the manual lists gives the numbers of an unbatched, eager reference."""

import random
import re

import pytest
import torch

from families import FAMILIES, WINDOW, save_family
from probedeck.engine.core.backend import Request
from support import ROOT
from tiny import Local

WORDS = ["Avery", "Casey", "told", "to", "come", "Who", "was", "by", "zebra"]
OPTIONS = ["Casey", "Avery", "a zebra", "a zoo", "to come by a zoo"]
LIMIT = 7


def manual():
    """For each model type that the manual lists, whether it is said to have a fast path."""
    page = (ROOT / "docs/models.md").read_text()
    lists = re.findall(r"^- (With the fast path|Without it): ([^.]+)", page, re.M)
    return {
        kind: heading != "Without it"
        for heading, kinds in lists
        for kind in re.findall(r"`(\w+)`", kinds)
    }


def branching_requests():
    """Prompts that share beginnings, or are the same. They end before, at and past the window."""
    chance, prompts = random.Random(0), [[]]
    for length in (1, 2, 2, 3, 4, 6, 8, 11, 14, 20, 28, 28, 45):
        base = chance.choice(prompts[-2:])[: chance.randint(length // 2, length - 1)]
        prompts.append(base + chance.choices(WORDS, k=length - len(base)))
    return [
        Request(str(n), " ".join(prompt) + ":", chance.sample(OPTIONS, 3))
        for n, prompt in enumerate([*prompts[1:], prompts[3]])
    ]


class Reference:
    """One sequence at a time, with no mask, no cache and none of the backend's code."""

    def __init__(self, model, words, chat, ends):
        self.model, self.words, self.chat, self.ends = model, words, chat, ends
        self.seq2seq = model.config.is_encoder_decoder

    def context(self, request):
        text = self.chat.before_answer.format(request.prompt) if self.chat else request.prompt
        return self.words(text).input_ids

    @torch.inference_mode()
    def following(self, request, tokens):
        """Log-probabilities after the prompt, and after each of the tokens."""
        inputs = {"input_ids": self.context(request)}
        if self.seq2seq:
            inputs["decoder_input_ids"] = [self.model.config.decoder_start_token_id, *tokens]
        else:
            inputs["input_ids"] += tokens
        output = self.model(**{k: torch.tensor([v]) for k, v in inputs.items()}, use_cache=False)
        return output.logits[0, -len(tokens) - 1 :].log_softmax(-1)

    def score(self, request, option):
        gap = "" if self.seq2seq else self.chat.gap if self.chat else " "
        tokens = self.words(text_target=gap + option, add_special_tokens=False).input_ids
        return self.following(request, tokens[:-1])[range(len(tokens)), tokens].sum().item()

    def write(self, request):
        tokens = []
        while len(tokens) < LIMIT:
            if (token := self.following(request, tokens)[-1].argmax().item()) in self.ends:
                break
            tokens.append(token)
        text = self.words.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return text, "stop" if len(tokens) < LIMIT else "length"


@pytest.mark.parametrize("name", FAMILIES)
def test_scores_and_greedy_text_equal_the_reference(tmp_path, name):
    family, requests = FAMILIES[name], branching_requests()
    model, words = save_family(tmp_path, name)
    # With many end tokens, replies leave their batch at different steps.
    model.generation_config.eos_token_id = ends = list(range(2, len(words), 13))
    model.generation_config.save_pretrained(tmp_path)
    if family.chat:
        ends = [*ends, words.convert_tokens_to_ids(family.chat.specials[0])]
    reference = Reference(model, words, family.chat, ends)
    lengths = [len(reference.context(request)) for request in requests]
    assert min(lengths) < WINDOW - 1 and max(lengths) > 2 * WINDOW
    scores = [{each: reference.score(r, each) for each in r.options} for r in requests]
    texts = list(map(reference.write, requests))
    assert len({round(each["Casey"], 2) for each in scores if "Casey" in each}) > 3

    for fast in (True, False):
        local = Local(str(tmp_path), fast=fast, batch_size=16, thinking="off")
        assert (local.backend.path.name != "plain") == (fast and manual()[family.model_type])
        scored = local.ask(requests, mode="score")
        assert [each["scores"] for each in scored] == [pytest.approx(s, abs=5e-4) for s in scores]
        written = local.ask(requests, max_new_tokens=LIMIT)
        sure = [n for n, each in enumerate(written) if not each.get("near_tie")]
        assert len(sure) > len(requests) / 2
        assert [(written[n]["output"], written[n]["finish"]) for n in sure] == [
            texts[n] for n in sure
        ]


def test_the_manual_lists_just_these_families():
    assert set(manual()) == {family.model_type for family in FAMILIES.values()}


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_rounding_cannot_hide_a_recurrent_layer_from_the_fast_paths_check(tmp_path, dtype):
    save_family(tmp_path, "Falcon-H1", initializer_range=0.02)
    assert Local(str(tmp_path), dtype=dtype).backend.path.name == "prefix-state"
