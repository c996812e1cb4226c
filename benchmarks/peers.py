"""Other tools doing one job of speed.py, which is read as JSON from standard input.

The model is loaded and warmed first, so the time that is printed holds the work alone.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers


class Peer:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job, self.size = job, job["batch_size"]
        self.words = transformers.AutoTokenizer.from_pretrained(job["model"], padding_side="left")
        self.words.pad_token = self.words.pad_token or self.words.eos_token
        self.model = self.load(job["model"])

    def load(self, name: str) -> Any:
        raise NotImplementedError

    def run(self, items: list[dict[str, Any]], limit: int) -> list[Any]:
        if not limit:
            pairs = [(each["prompt"], f" {o}") for each in items for o in each["options"]]
            scores = iter(self.score(pairs))
            return [[next(scores) for _ in each["options"]] for each in items]
        return self.generate([each["prompt"] for each in items], limit)

    def score(self, pairs: list[tuple[str, str]]) -> list[float]:
        raise NotImplementedError

    def generate(self, prompts: list[str], limit: int) -> list[str]:
        raise NotImplementedError

    def sampling(self) -> dict[str, Any]:
        temperature = self.job["temperature"]
        drawn = {"do_sample": True, "temperature": temperature, "top_k": 0}
        return drawn if temperature else {"do_sample": False}

    def by_length(self, texts: list[str], work: Callable[[list[int]], Any]) -> list[Any]:
        lengths = list(map(len, self.words(texts).input_ids))
        order, found = sorted(range(len(texts)), key=lengths.__getitem__), {}
        for start in range(0, len(order), self.size):
            chosen = order[start : start + self.size]
            found |= dict(zip(chosen, work(chosen), strict=True))
        return [found[n] for n in range(len(texts))]

    def texts(self, rows: Any) -> list[str]:
        return self.words.batch_decode(
            rows, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )


class LmEval(Peer):
    def load(self, name: str) -> Any:
        from lm_eval.models.huggingface import HFLM

        return HFLM(name, device="cpu", dtype="float32", batch_size=self.size)

    def _ask(self, method: str, arguments: list[Any]) -> Any:
        from lm_eval.api.instance import Instance

        instances = [Instance(method, {}, each, n) for n, each in enumerate(arguments)]
        return getattr(self.model, method)(instances, disable_tqdm=True)

    def score(self, pairs: list[tuple[str, str]]) -> list[float]:
        return [score for score, _ in self._ask("loglikelihood", pairs)]

    def generate(self, prompts: list[str], limit: int) -> list[str]:
        options = {"max_gen_toks": limit, "until": [], **self.sampling()}
        return self._ask("generate_until", [(prompt, options) for prompt in prompts])


class Minicons(Peer):
    def load(self, name: str) -> Any:
        from minicons import scorer

        return scorer.IncrementalLMScorer(name, "cpu", dtype=torch.float32)

    def score(self, pairs: list[tuple[str, str]]) -> list[float]:
        def work(chosen: list[int]) -> list[float]:
            prompts, options = [pairs[n][0] for n in chosen], [pairs[n][1][1:] for n in chosen]
            return self.model.conditional_score(
                prompts, options, reduction=lambda x: x.sum().item()
            )

        return self.by_length([prompt + option for prompt, option in pairs], work)


class Transformers(Peer):
    """A careful user's own loop: sorted by length, with logits only where they are needed, and one
    row for the options that differ in their last token alone."""

    def load(self, name: str) -> Any:
        return transformers.AutoModelForCausalLM.from_pretrained(
            name,
            dtype=self.job.get("dtype", "float32"),
            device_map=self.job.get("device"),
            use_kernels=False,  # Else, on a GPU, it needs the network to fetch them.
        ).eval()

    def score(self, pairs: list[tuple[str, str]]) -> list[float]:
        options = self.words([option for _, option in pairs], add_special_tokens=False).input_ids
        wholes = self.words([prompt + option for prompt, option in pairs]).input_ids
        sharing: dict[tuple[int, ...], list[int]] = {}
        for n, whole in enumerate(wholes):
            sharing.setdefault(tuple(whole[:-1]), []).append(n)
        scores = [0.0] * len(pairs)
        for rows in self._batches(sorted(sharing, key=len)):
            inputs = self.words.pad({"input_ids": list(map(list, rows))}, return_tensors="pt")
            inputs = inputs.to(self.model.device)
            kept = max(len(options[n]) for row in rows for n in sharing[row])
            positions = (inputs.attention_mask.cumsum(1) - 1).clamp(min=0)
            output = self.model(
                **inputs, position_ids=positions, logits_to_keep=kept, use_cache=False
            )
            wanted = [
                (n, r, place, token)
                for r, row in enumerate(rows)
                for n in sharing[row]
                for place, token in enumerate(options[n], -len(options[n]))
            ]
            owners, *index = map(list, zip(*wanted, strict=True))
            # One trip to the host for the whole batch.
            found = output.logits.float().log_softmax(-1)[tuple(index)].tolist()
            for n, score in zip(owners, found, strict=True):
                scores[n] += score
        return scores

    def _batches(self, rows: list[Any]) -> Iterator[list[Any]]:
        return (rows[start : start + self.size] for start in range(0, len(rows), self.size))

    def generate(self, prompts: list[str], limit: int) -> list[str]:
        def work(chosen: list[int]) -> list[str]:
            inputs = self.words([prompts[n] for n in chosen], padding=True, return_tensors="pt")
            made = self.model.generate(
                **inputs.to(self.model.device),
                max_new_tokens=limit,
                pad_token_id=self.words.pad_token_id,
                **self.sampling(),
            )
            return self.texts(made[:, inputs.input_ids.shape[1] :].tolist())

        return self.by_length(prompts, work)


class CTranslate2(Peer):
    def load(self, name: str) -> Any:
        import ctranslate2

        with tempfile.TemporaryDirectory() as folder:
            ctranslate2.converters.TransformersConverter(name).convert(folder, force=True)
            threads = torch.get_num_threads()
            return ctranslate2.Generator(folder, compute_type="float32", intra_threads=threads)

    def _tokens(self, texts: list[str]) -> list[list[str]]:
        return list(map(self.words.convert_ids_to_tokens, self.words(texts).input_ids))

    def score(self, pairs: list[tuple[str, str]]) -> list[float]:
        wholes = self._tokens([prompt + option for prompt, option in pairs])
        results = self.model.score_batch(wholes, max_batch_size=self.size)
        options = self._tokens([option for _, option in pairs])
        return [sum(r.log_probs[-len(o) :]) for r, o in zip(results, options, strict=True)]

    def generate(self, prompts: list[str], limit: int) -> list[str]:
        temperature = self.job["temperature"]
        results = self.model.generate_batch(
            self._tokens(prompts),
            max_batch_size=self.size,
            max_length=limit,
            include_prompt_in_result=False,
            **({"sampling_topk": 0, "sampling_temperature": temperature} if temperature else {}),
        )
        return self.texts([each.sequences_ids[0] for each in results])


PEERS = {
    "lm-eval": LmEval,
    "minicons": Minicons,
    "transformers": Transformers,
    "ctranslate2": CTranslate2,
}

if __name__ == "__main__":
    job = json.load(sys.stdin)
    peer = PEERS[job["peer"]](job)
    with torch.inference_mode():
        peer.run([{"prompt": "Warm up:", "options": ["yes", "no"]}] * 2, min(job["limit"], 2))
        start, busy = time.perf_counter(), time.process_time()
        outputs = peer.run(job["items"], job["limit"])
    times = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - busy}
    print(json.dumps(times | {"outputs": outputs}))
