"""The other ways to get the same numbers, behind one interface, for speed.py."""

from typing import Any

import torch
import transformers

from probedeck.engine.backend import Request

NEW_TOKENS = 4


class Peer:
    modes: tuple[str, ...] = ("score", "generate")

    def __init__(self, name: str) -> None:
        self.best_size: dict[str, int] = {}
        self.seq2seq = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder

    def run(self, mode: str, requests: list[Request], size: int) -> list[Any]:
        with torch.inference_mode():
            if mode == "generate":
                return self.generate([request.prompt for request in requests], size)
            scores = iter(
                self.score([(r.prompt, option) for r in requests for option in r.options], size)
            )
        return [[next(scores) for _ in request.options] for request in requests]

    def score(self, pairs: list[tuple[str, str]], size: int) -> list[float]:
        raise NotImplementedError

    def generate(self, prompts: list[str], size: int) -> list[str]:
        raise NotImplementedError


class LmEval(Peer):
    def __init__(self, name: str) -> None:
        from lm_eval.models.huggingface import HFLM

        super().__init__(name)
        self.model = HFLM(name, device="cpu", dtype="float32")
        if self.seq2seq:
            # lm-eval 0.4.13 ties the output head to the embeddings, which ruins flan-t5; and it
            # adds the prompt's length to the decoder's limit.
            whole = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)
            self.model._model = whole.eval()
            generate = whole.generate
            whole.generate = lambda **given: generate(**given | {"max_length": 1 + NEW_TOKENS})

    def _ask(self, method: str, arguments: list[Any], size: int) -> Any:
        from lm_eval.api.instance import Instance

        self.model.batch_size_per_gpu = size
        instances = [Instance(method, {}, each, n) for n, each in enumerate(arguments)]
        return getattr(self.model, method)(instances, disable_tqdm=True)

    def score(self, pairs: list[tuple[str, str]], size: int) -> list[float]:
        gap = "" if self.seq2seq else " "
        return [
            score for score, _ in self._ask("loglikelihood", [(p, gap + o) for p, o in pairs], size)
        ]

    def generate(self, prompts: list[str], size: int) -> list[str]:
        options = {"max_gen_toks": NEW_TOKENS, "until": [], "do_sample": False}
        return list(self._ask("generate_until", [(prompt, options) for prompt in prompts], size))


class Minicons(Peer):
    def __init__(self, name: str) -> None:
        from minicons import scorer

        super().__init__(name)
        # Its seq2seq scorer scores other tokens than ours, so the two cannot be compared.
        self.modes = () if self.seq2seq else ("score",)
        if self.modes:
            self.model = scorer.IncrementalLMScorer(name, "cpu", dtype=torch.float32)

    def score(self, pairs: list[tuple[str, str]], size: int) -> list[float]:
        batches = (zip(*pairs[n : n + size], strict=True) for n in range(0, len(pairs), size))
        return [
            score
            for prompts, options in batches
            for score in self.model.conditional_score(
                list(prompts), list(options), reduction=lambda x: x.sum(0).item()
            )
        ]


class PlainLoop(Peer):
    """A row for each prompt and option, sorted by length, with logits only where needed."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        kind = (
            transformers.AutoModelForSeq2SeqLM
            if self.seq2seq
            else transformers.AutoModelForCausalLM
        )
        self.model = kind.from_pretrained(name, dtype=torch.float32).eval()
        side = "right" if self.seq2seq else "left"
        self.words = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
        self.words.pad_token = self.words.pad_token or self.words.eos_token

    def _in_batches(self, texts: list[str], size: int, work: Any) -> list[Any]:
        lengths = list(map(len, self.words(texts).input_ids))
        order, found = sorted(range(len(texts)), key=lengths.__getitem__), {}
        for start in range(0, len(order), size):
            chosen = order[start : start + size]
            inputs = self.words([texts[n] for n in chosen], padding=True, return_tensors="pt")
            found |= dict(zip(chosen, work(chosen, inputs), strict=True))
        return [found[n] for n in range(len(texts))]

    def score(self, pairs: list[tuple[str, str]], size: int) -> list[float]:
        gap = "" if self.seq2seq else " "

        def work(chosen: list[int], inputs: Any) -> list[float]:
            options = [gap + pairs[n][1] for n in chosen]
            wanted = self.words(
                options, add_special_tokens=False, padding=True, return_tensors="pt"
            )
            if self.seq2seq:
                logits = self.model(**inputs, labels=wanted.input_ids, use_cache=False).logits
            else:
                ids, mask = inputs.input_ids[:, :-1], inputs.attention_mask[:, :-1]
                positions, kept = (mask.cumsum(1) - 1).clamp(min=0), wanted.input_ids.shape[1]
                logits = self.model(
                    ids,
                    attention_mask=mask,
                    position_ids=positions,
                    logits_to_keep=kept,
                    use_cache=False,
                ).logits
            scores = logits.log_softmax(-1).gather(2, wanted.input_ids[..., None])[..., 0]
            return list((scores * wanted.attention_mask).sum(1).tolist())

        return self._in_batches([p if self.seq2seq else f"{p} {o}" for p, o in pairs], size, work)

    def generate(self, prompts: list[str], size: int) -> list[str]:
        def work(_: list[int], inputs: Any) -> list[str]:
            made = self.model.generate(
                **inputs,
                max_new_tokens=NEW_TOKENS,
                do_sample=False,
                pad_token_id=self.words.pad_token_id,
            )
            new = made if self.seq2seq else made[:, inputs.input_ids.shape[1] :]
            return list(
                self.words.batch_decode(
                    new, skip_special_tokens=True, clean_up_tokenization_spaces=False
                )
            )

        return self._in_batches(prompts, size, work)
