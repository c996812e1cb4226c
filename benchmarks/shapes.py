"""Llamas of real sizes with random weights, and the least time that a device needs to run one."""

import json
import string
import time
from itertools import count, pairwise, product
from typing import NamedTuple

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from probedeck.engine.core.nested_options import shared_length

_SIZES = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"
_SIZES += "num_key_value_heads", "vocab_size", "tie_word_embeddings"
SHAPES = {
    "8b": (4096, 14336, 32, 32, 8, 128256, False),  # Llama 3.1
    "1b": (2048, 8192, 16, 32, 8, 128256, True),  # Llama 3.2
    "tiny": (64, 192, 2, 4, 2, 2048, False),
}
WEIGHTS_IN_A_FILE = 1 << 29
INDEX = "model.safetensors.index.json"


def config_of(shape):
    """It has no end token, so every reply runs to its limit."""
    return transformers.LlamaConfig(
        **dict(zip(_SIZES, SHAPES[shape], strict=True)),
        max_position_embeddings=8192,
        bos_token_id=None,
        eos_token_id=None,
        dtype="bfloat16",
    )


def tokenizer_for(texts, size):
    """Each word of the texts is one token, as nearly all are for Llama 3. Made-up words follow."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=["<pad>"], initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(texts, trainer)
    saved = json.loads(core.to_str())
    vocabulary = saved["model"]["vocab"]
    spellings = (each for n in count(1) for each in product(string.ascii_lowercase, repeat=n))
    while len(vocabulary) < size:
        vocabulary.setdefault("Ġ" + "".join(next(spellings)), len(vocabulary))  # Ġ is a space.
    core = Tokenizer.from_str(json.dumps(saved))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>")


def save_weights(folder, config, device):
    """A file at a time, so that the whole model is never in memory. The index comes last."""
    with torch.device("meta"):
        weights = list(transformers.LlamaForCausalLM(config).named_parameters())
    config.save_pretrained(folder)
    torch.manual_seed(0)
    files, held = {}, {}
    for number, (name, empty) in enumerate(weights, 1):
        made = torch.ones(empty.shape, dtype=torch.bfloat16, device=device)
        held[name] = (made.normal_(std=config.initializer_range) if made.ndim > 1 else made).cpu()
        if number == len(weights) or sum(map(torch.numel, held.values())) > WEIGHTS_IN_A_FILE:
            save_file(held, folder / (file := f"model-{number}.safetensors"), {"format": "pt"})
            files, held = files | dict.fromkeys(held, file), {}
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": files}))


class Work(NamedTuple):
    operations: int
    """In matrix products, attention's among them."""
    numbers: int
    """Weights, keys and values that must be read."""


def _distinct_prefixes(rows):
    """The length of each, so that what several rows begin with counts once."""
    return [
        length + 1
        for before, row in pairwise([[], *sorted(rows)])
        for length in range(shared_length([before, row]), len(row))
    ]


def least_work(config, prompts, wholes, limit):
    """For prompts' tokens: to write `limit` more after each, or else to score `wholes`, which
    holds each prompt's tokens with each of its options."""
    width, layers = config.hidden_size, config.num_hidden_layers
    keys = 2 * config.num_key_value_heads * config.head_dim
    body = layers * width * (2 * width + keys + 3 * config.intermediate_size)
    head = width * config.vocab_size
    if limit:
        given, steps = _distinct_prefixes(prompts), limit - 1  # The last token is never read.
        lengths = given + [len(row) + 1 + n for row in prompts for n in range(steps)]
        scored = len(set(map(tuple, prompts))) + steps * len(prompts)
        keys_read = limit * len(given) + len(prompts) * sum(range(limit))
    else:
        lengths = _distinct_prefixes(row[:-1] for own in wholes for row in own)
        contexts = (
            tuple(row[:n])
            for prompt, own in zip(prompts, wholes, strict=True)
            for row in own
            for n in range(len(prompt), len(row))
        )
        scored, keys_read = len(set(contexts)), len(lengths)
    operations = 2 * (body * len(lengths) + head * scored) + 4 * width * layers * sum(lengths)
    return Work(operations, (body + head) * (limit or 1) + layers * keys * keys_read)


def _best_seconds(work, device):
    wait = getattr(torch, torch.device(device).type).synchronize
    times = []
    for _ in range(10):
        wait()
        start = time.perf_counter()
        work()
        wait()
        times.append(time.perf_counter() - start)
    return min(times)


def teraflops(device, dtype):
    size = 1024 if device == "cpu" else 8192
    matrix = torch.randn(size, size, dtype=dtype, device=device)
    return 2 * size**3 / _best_seconds(lambda: matrix @ matrix, device) / 1e12


def terabytes_a_second(device):
    """Of a copy that no cache holds, counting what is read and what is written."""
    source, target = torch.ones(2, 1 << (26 if device == "cpu" else 29), device=device)
    return 2 * source.nbytes / _best_seconds(lambda: target.copy_(source), device) / 1e12
