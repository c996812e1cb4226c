"""The time that a decoding step of 128 rows spends outside the model, early and late in a reply.

    PYTHONPATH=tests python benchmarks/steps.py

Planning and bookkeeping are timed with a tiny model, as they do not depend on its size: a step's
time less the forward pass's, with the building of its masks and indexes added back. It is the
mean of 32 steps, since one plan serves for 16. Picking tokens is a few kernels on the model's
device, timed apart on logits of SmolLM2's width.
"""

import statistics
import tempfile
import time

import torch

from probedeck.engine.backends.local.fast import parts
from probedeck.engine.backends.local.inference import sampling
from probedeck.engine.backends.local.inference.decoding import Generation, Writing
from probedeck.engine.core.backend import Request
from tiny import Local, save_model

ROWS = 128


def milliseconds(work, *arguments):
    start = time.thread_time()
    work(*arguments)
    return 1000 * (time.thread_time() - start)


def timing(function, total, sign):
    def timed(*arguments, **options):
        start = time.thread_time()
        result = function(*arguments, **options)
        total[0] += sign * 1000 * (time.thread_time() - start)
        return result

    return timed


torch.set_num_threads(1)
with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
    backend = Local(save_model(folder, "llama")).backend
    model, aside = backend.path.model, [0.0]
    model.generation_config.eos_token_id = []
    model.forward = timing(model.forward, aside, -1)
    sampling.greedy = timing(sampling.greedy, aside, -1)
    parts.Pass._block = timing(parts.Pass._block, aside, 1)
    parts.Pass._mask = timing(parts.Pass._mask, aside, 1)
    prompts = [Request(str(n), f"{n} told Casey" + " to" * (n % 40), []) for n in range(ROWS)]
    decoder, outside = backend.path.decoder(Writing(1100)), []
    decoder.begin([Generation(each) for each in backend.encoder.encode(prompts, False)])
    for _ in range(1040):
        aside[0] = 0.0
        outside.append(milliseconds(decoder.step) + aside[0])
    for token in (1, 1000):
        print(f"planning, from token {token}: {statistics.mean(outside[token - 1 :][:32]):.2f} ms")
    logits, draws = torch.randn(ROWS, 49152), torch.arange(ROWS).expand(2, -1)
    for name, pick in {
        "greedy": lambda: sampling.greedy(logits),
        "sampled": lambda: sampling.sample(logits, 1.0, draws),
    }.items():
        print(f"picking, {name}: {statistics.median(milliseconds(pick) for _ in range(7)):.1f} ms")
