"""probedeck against lm-eval, minicons and a plain batched loop, on the same items in one process.

    pip install -r benchmarks/requirements.txt
    python benchmarks/speed.py [--model NAME]… [--study NAME]… [--mode score|generate]… [--items N]

The items are a dense slice: the study's first N in the order of their prompts' tokens, starting at
a seeded place. `--study unrelated` is sentences with nothing in common. Each peer runs at the
batch size that was fastest on a trial part. Memory is the rise in resident memory during a run.
`same-kernel` is probedeck held to torch's default matrix kernel, which the peers use.
"""

import argparse
import ctypes
import gc
import random
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any
from unittest import mock

import psutil
import torch
from peers import NEW_TOKENS, LmEval, Minicons, PlainLoop

from probedeck.engine.backend import Channel, Request
from probedeck.engine.local import kernels
from probedeck.engine.local.backend import LocalBackend
from probedeck.engine.local.trie import Trie
from probedeck.engine.settings import Settings
from probedeck.prompts.studyfile import load_study

BATCH_SIZES = (8, 32, 64)
LIBC = ctypes.CDLL(None)
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def requests_of(study: str, count: int) -> list[Request]:
    chance = random.Random(0)
    if study == "unrelated":
        words = sorted({word for word in __doc__.split() if word.isalpha()})
        prompts = [" ".join(chance.choices(words, k=chance.randint(20, 40))) for _ in range(count)]
        return [Request(str(n), prompt, ["Avery", "Casey"]) for n, prompt in enumerate(prompts)]
    items = sorted(load_study(study).items(), key=lambda item: item.prompt)
    # From each format in proportion, since the two share differently.
    chosen = []
    for form in ("long", "short"):
        own = [item for item in items if item.factors["format"] == form]
        size = round(count * len(own) / len(items))
        start = chance.randint(0, len(own) - size)
        chosen += own[start : start + size]
    return [Request(item.id, item.prompt, item.options) for item in chosen]


class Probedeck:
    modes = ("score", "generate")

    def __init__(self, name: str) -> None:
        self.name, self.backend = name, LocalBackend(Channel(lambda _: None))
        self.backend.identify(Settings(name))
        self.backend.load(Settings(name))
        self.best_size = dict.fromkeys(self.modes, Settings.batch_size)
        self.throughputs: list[float] = []
        self.seconds_aside = 0.0

    def run(self, mode: str, requests: list[Request], size: int = 128) -> list[Any]:
        settings = Settings(self.name, mode, max_new_tokens=NEW_TOKENS, batch_size=size)
        found, self.throughputs, self.seconds_aside = {}, [], 0.0
        for batch in self.backend.answer(requests, settings):
            found |= batch
            # Between batches, since a shared machine's speed drifts from second to second.
            seconds, rate = timed(matrix_throughput)
            self.throughputs.append(rate)
            self.seconds_aside += seconds
        return [
            list(found[r.key]["scores"].values()) if mode == "score" else found[r.key]["output"]
            for r in requests
        ]

    def least_work(self, mode: str, requests: list[Request], outputs: list[Any]) -> float:
        """Operations in the weight matrices for the distinct tokens, and the head where needed."""
        model, encoder = self.backend.path.model, self.backend.encoder
        encoded = encoder.encode(requests, mode == "score")
        written = 0
        if mode == "generate":
            lengths = encoder.tokenizer(outputs, add_special_tokens=False).input_ids
            written = sum(min(NEW_TOKENS, len(tokens) + 1) for tokens in lengths)

        def weights(wanted: Callable[[str], bool]) -> int:
            named = model.named_parameters()
            skipped = ("wte", "wpe", "embed", "shared", "lm_head", "relative")
            return sum(
                p.numel()
                for n, p in named
                if p.dim() == 2 and wanted(n) and not any(s in n for s in skipped)
            )

        head, trie, asked = model.get_output_embeddings().weight.numel(), Trie(), set()
        for number, each in enumerate(encoded):
            end = trie.add(each.context if encoder.kind == "causal" else [-1 - number])[-1]
            asked |= {
                node for option in each.continuations for node in (end, *trie.add(option[:-1], end))
            }
        steps = len(trie) + (written and written - len(encoded))
        per_input = weights(
            lambda n: (
                n.startswith("encoder") or "EncDecAttention.k" in n or "EncDecAttention.v" in n
            )
        )
        inputs = sum(len(each.context) for each in encoded)
        return 2.0 * (
            steps * (weights(lambda _: True) - per_input)
            + inputs * per_input
            + (written or len(asked)) * head
        )


def same_kernel(name: str) -> Probedeck:
    with mock.patch.object(kernels, "_onednn_is_faster", lambda: False):
        return Probedeck(name)


def matrix_throughput() -> float:
    """Of the fastest kernel, whichever probedeck uses."""
    return max(kernels.matrix_throughputs(rows=1024, repeats=3).values())


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    value = work()
    return time.perf_counter() - start, value


@contextmanager
def memory_rise() -> Iterator[list[int]]:
    gc.collect()
    LIBC.malloc_trim(0)
    process, done = psutil.Process(), threading.Event()
    before, rise = process.memory_info().rss, [0]

    def watch() -> None:
        while not done.wait(0.05):
            rise[0] = max(rise[0], process.memory_info().rss - before)

    threading.Thread(target=watch).start()
    try:
        yield rise
    finally:
        done.set()


def disagreement(mode: str, ours: list[Any], theirs: list[Any]) -> str:
    if mode == "score":
        gap = (torch.tensor(ours) - torch.tensor(theirs)).abs().max().item()
        return f"within {gap:.0e}" if gap < 1e-3 else f"DISAGREES by {gap:.1f}"
    same = sum(a.strip() == b.strip() for a, b in zip(ours, theirs, strict=True))
    return f"{'DISAGREES: ' * (same < 0.99 * len(ours))}{same}/{len(ours)} same"


def compare(systems: dict[str, Any], mode: str, requests: list[Request], rounds: int) -> None:
    own = systems["probedeck"]
    runs = {"probedeck": partial(own.run, mode, requests)}
    for name, peer in systems.items():
        if peer is not own and mode in peer.modes:
            if mode not in peer.best_size:
                trial = partial(peer.run, mode, requests[: 64 if mode == "generate" else 32])
                peer.run(mode, requests[:2], 2)
                peer.best_size[mode] = min(
                    BATCH_SIZES, key=lambda size: timed(partial(trial, size))[0]
                )
            runs[name] = partial(peer.run, mode, requests, peer.best_size[mode])
    seconds, memory, outputs = dict.fromkeys(runs, float("inf")), {}, {}
    for _, (name, run) in product(range(rounds), runs.items()):
        with memory_rise() as rise:
            run.func(mode, requests[:2], 2)
            elapsed, outputs[name] = timed(run)
        elapsed -= getattr(systems[name], "seconds_aside", 0.0)
        if name == "probedeck" and elapsed < seconds[name]:
            throughput = statistics.mean(own.throughputs)
        seconds[name], memory[name] = min(seconds[name], elapsed), max(rise[0], memory.get(name, 0))
    limit = own.least_work(mode, requests, outputs["probedeck"]) / throughput
    for name in runs:
        notes = [
            f"{limit / seconds[name]:.0%} of the limit of {len(requests) / limit:.0f}/s",
            f"{own.backend.path.kernel} kernel",
            f"{throughput / 1e9:.0f} GFLOP/s",
        ]
        if name != "probedeck":
            notes = [
                f"probedeck is {seconds[name] / seconds['probedeck']:.2f}×",
                f"batch {systems[name].best_size[mode]}",
                disagreement(mode, outputs["probedeck"], outputs[name]),
            ]
        figures = f"{len(requests) / seconds[name]:7.1f}/s {memory[name] / 2**20:6.0f} MB"
        print(f"  {name:<12}{figures}  {' · '.join(notes)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--model", "--study", "--mode"):
        parser.add_argument(flag, action="append")
    parser.add_argument("--without", action="append", default=[], help="leave this peer out")
    parser.add_argument("--items", type=int, default=330, help="of control; half for the rest")
    parser.add_argument("--rounds", type=int, default=1, help="interleaved; the best counts")
    arguments = parser.parse_args()
    models = [
        "gpt2",
        "EleutherAI/gpt-neo-125m",
        "HuggingFaceTB/SmolLM2-135M",
        "google/flan-t5-small",
    ]
    # The allocator's settings in a probedeck worker. Here the peers gain from them too.
    LIBC.mallopt(M_MMAP_MAX, 0)
    LIBC.mallopt(M_TRIM_THRESHOLD, 1 << 30)
    print(f"fp32, {torch.get_num_threads()} threads")
    for model in arguments.model or models:
        kinds = {
            "probedeck": Probedeck,
            "same-kernel": same_kernel,
            "lm-eval": LmEval,
            "minicons": Minicons,
            "plain": PlainLoop,
        }
        loaded = {
            name: timed(partial(kind, model))
            for name, kind in kinds.items()
            if name not in arguments.without
        }
        print(
            f"\n{model}: loading takes",
            ", ".join(f"{n} {pair[0]:.1f} s" for n, pair in loaded.items()),
        )
        systems = {name: pair[1] for name, pair in loaded.items()}
        for mode, study in product(
            arguments.mode or ["score", "generate"],
            arguments.study or ["control", "control-primed"],
        ):
            count = arguments.items // 2 if study != "control" else arguments.items
            print(f" {mode}, {study}, {count} items")
            compare(systems, mode, requests_of(study, count), arguments.rounds)


if __name__ == "__main__":
    main()
