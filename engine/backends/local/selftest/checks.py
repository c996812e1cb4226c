"""The checks of `doctor --exercise` that need torch. They print a line of JSON each."""

import json
import platform
import random
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil
import tokenizers
import torch
import transformers

from probedeck.engine.backends.local.backend import LocalBackend
from probedeck.engine.backends.local.model import hardware, precision
from probedeck.engine.backends.local.selftest.outcome import (
    NOT_RUN,
    Outcome,
    attempt,
    require,
    score_gap,
)
from probedeck.engine.core.backend import Channel, Event, Request, all_answers
from probedeck.engine.core.records import Response
from probedeck.engine.core.settings import BATCH_SIZE, Settings
from probedeck.version import __version__

COMPARED = 24
"""How many items are also run on the CPU, one at a time."""
ALLOWED = {"fp32": 0.002, "half": 0.06, "fp16": 0.06, "bf16": 0.5, "8bit": 1.0, "4bit": 4.0}
"""In nats, for an option of two tokens of these random models. A broken device would measure
its own error as large, so the check cannot go by that."""
VOCABULARY = 4096
"""After the special tokens, the words are numbers, each the same as its token's id."""
_SPECIAL = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}


def save_random(folder: Path, family: str, width: int, layers: int) -> None:
    """A model that needs no network. `family` is llama or t5."""
    words = [*_SPECIAL.values(), *map(str, range(len(_SPECIAL), VOCABULARY))]
    vocabulary = {word: token for token, word in enumerate(words)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, _SPECIAL["unk_token"]))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **_SPECIAL).save_pretrained(folder)
    heads = max(4, width // 64)
    common = {"vocab_size": VOCABULARY, "pad_token_id": 0, "eos_token_id": 1}
    torch.manual_seed(0)
    if family == "t5":
        config = transformers.T5Config(
            d_model=width,
            d_ff=3 * width,
            num_layers=layers,
            num_heads=heads,
            decoder_start_token_id=0,
            **common,
        )
        model = transformers.T5ForConditionalGeneration(config)
    else:
        config = transformers.LlamaConfig(
            hidden_size=width,
            intermediate_size=3 * width,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            num_key_value_heads=heads // 2,
            initializer_range=width**-0.5,  # So that a wrong mask moves the scores far.
            **common,
        )
        model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(folder)


class Loaded:
    def __init__(self, model: str, **settings: Any) -> None:
        self.events: list[Event] = []
        self.settings = Settings(model, max_new_tokens=4, **settings)
        self.backend = LocalBackend(Channel(self.events.append))
        self.backend.identify(self.settings)
        self.backend.load(self.settings)

    def answer(self, requests: list[Request], mode: str) -> list[Response]:
        found = all_answers(self.backend, requests, replace(self.settings, mode=mode))
        for response in found.values():
            require("error" not in response, response.get("error", ""))
        return [found[request.key] for request in requests]

    def rate(self, requests: list[Request], mode: str) -> str:
        start = time.perf_counter()
        self.answer(requests, mode)
        return f"{len(requests) / (time.perf_counter() - start):,.0f}"

    def said(self, fact: str) -> Any:
        return [e["facts"].get(fact) for e in self.events if fact in e.get("facts", ())][-1]


def requests(count: int, options: int = 3) -> list[Request]:
    """Prompts of 8 to 23 tokens, in fours that begin alike. Options have two tokens."""
    chance = random.Random(0)

    def words(length: int) -> str:
        return " ".join(map(str, chance.sample(range(3, VOCABULARY), length)))

    starts = [words(7) for _ in range(count)]
    return [
        Request(str(n), f"{starts[n // 4]} {words(1 + n % 16)}", [words(2) for _ in range(options)])
        for n in range(count)
    ]


@cache
def _reference(model: str) -> tuple[list[Response], list[Response]]:
    plain = Loaded(model, device="cpu", fast=False, batch_size=1)
    return plain.answer(requests(COMPARED), "score"), plain.answer(requests(COMPARED), "generate")


def _agreement(loaded: Loaded, margin: float) -> str:
    scores, texts = _reference(loaded.settings.model)
    gap = score_gap(loaded.answer(requests(COMPARED), "score"), scores, margin)
    for own, expected in zip(loaded.answer(requests(COMPARED), "generate"), texts, strict=True):
        excused = own.get("near_tie") or loaded.settings.quantize
        require(own["output"] == expected["output"] or excused, "The greedy text differs.")
    return f"within {gap:.1g} nats"


def versions(devices: list[str]) -> str:
    parts = [f"probedeck {__version__}", f"Python {platform.python_version()}", platform.platform()]
    parts += [f"{name} {version(name)}" for name in ("torch", "transformers", "accelerate")]
    for device in map(hardware.pick_device, devices):
        if device.startswith("cuda"):
            gpu = torch.cuda.get_device_properties(device)
            parts.append(
                f"{device} {gpu.name} (sm_{gpu.major}{gpu.minor}, CUDA {torch.version.cuda})"
            )
        else:
            parts.append(f"{device} ({torch.get_num_threads()} threads)")
    return ", ".join(parts)


def path_in(model: str, device: str, dtype: str, fast: bool, count: int) -> str:
    if dtype == "bf16" and not precision.has_bf16(device):
        return f"{NOT_RUN}this GPU only emulates bf16."
    loaded = Loaded(model, device=device, dtype=dtype, fast=fast)
    why_plain = loaded.said("no_fast_path")
    require(not why_plain, f"The fast path was dropped: {why_plain}.")
    agreement = _agreement(loaded, ALLOWED[dtype])
    scored, written = (loaded.rate(requests(count), mode) for mode in ("score", "generate"))
    return f"{agreement}; scores {scored} items/s, writes {written} items/s"


def quantized(model: str, device: str, bits: str) -> str:
    if find_spec("bitsandbytes") is None:
        return f"{NOT_RUN}bitsandbytes is not installed."
    return _agreement(Loaded(model, device=device, quantize=bits), ALLOWED[bits])


def spreading(model: str, devices: list[str]) -> str:
    if len(devices) < 2 or not devices[0].startswith("cuda"):
        return f"{NOT_RUN}it needs two GPUs."
    loaded = Loaded(model, device="+".join(devices), dtype="fp32")
    used = sorted({str(each.device) for each in loaded.backend.path.model.parameters()})
    require(len(used) > 1, f"All of the model lies on {used[0]}.")
    agreement = _agreement(loaded, ALLOWED["fp32"])
    return f"{agreement} on {'+'.join(used)}, by the {loaded.said('path')} path"


def out_of_memory(model: str, device: str) -> str:
    if device == "mps" or not psutil.LINUX:
        return f"{NOT_RUN}memory cannot be limited here."
    # The CPU's fast kernel compiles code as it goes, and never works again if that is refused.
    many, settings = requests(128, 4), {"device": device, "dtype": "fp32", "fast": device != "cpu"}
    expected = Loaded(model, batch_size=8, **settings).answer(many, "score")
    loaded = Loaded(model, **settings)
    for mebibytes in (48, 24, 12):
        with _only_room_for(mebibytes << 20, device):
            found = loaded.answer(many, "score")
        if (size := loaded.said("batch_size")) < BATCH_SIZE:
            score_gap(found, expected, ALLOWED["fp32"])
            return f"with {mebibytes} MiB left, the batch shrank to {size} and gave the same scores"
    return f"{NOT_RUN}memory did not run out even with {mebibytes} MiB left."


@contextmanager
def _only_room_for(more: int, device: str) -> Iterator[None]:
    """The allocator really fails, at a limit on this process, so nobody else goes short."""
    hardware.release_memory()
    if device.startswith("cuda"):
        total = torch.cuda.mem_get_info(device)[1]
        share = (torch.cuda.memory_reserved(device) + more) / total
        torch.cuda.set_per_process_memory_fraction(share, torch.device(device).index)
        try:
            yield
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0, torch.device(device).index)
    else:
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + more, hard))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def outcomes(folder: Path, devices: list[str]) -> Iterator[Outcome]:
    """Leaves a very small model in `folder`/small, for the checks that go through the engine."""
    yield (found := attempt("versions", versions, devices))
    if not found.ok:
        return
    device = devices[0]
    width, layers, count = (64, 2, 64) if device == "cpu" else (1024, 8, 2048)
    transformers.logging.disable_progress_bar()
    save_random(folder / "small", "llama", 32, 2)
    for family in ("llama", "t5"):
        save_random(folder / family, family, width, layers)
    llama = str(folder / "llama")
    # First, since a heap that has once been large has room that no limit counts.
    yield attempt("out of memory", out_of_memory, llama, device)
    for family in ("llama", "t5"):
        for dtype in ("fp32", "half", "bf16", "fp16"):
            for path in ("plain", "fast"):
                arguments = str(folder / family), device, dtype, path == "fast", count
                yield attempt(f"{family} {dtype} {path}", path_in, *arguments)
    for bits in ("8bit", "4bit"):
        yield attempt(f"quantize {bits}", quantized, llama, device, bits)
    yield attempt("spreading", spreading, llama, devices)


if __name__ == "__main__":
    results = sys.stdout
    with redirect_stdout(sys.stderr):
        for outcome in outcomes(Path(sys.argv[1]), sys.argv[2:]):
            print(json.dumps(outcome), file=results, flush=True)
