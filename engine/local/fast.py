"""The fast paths, which compute what prompts and options share only once."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import groupby
from typing import Any

import torch

from probedeck.engine.backend import Request
from probedeck.engine.local.decoding import Chooser, Generation, tie_margin
from probedeck.engine.local.encoding import Encoded, shared_length
from probedeck.engine.local.hardware import is_out_of_memory
from probedeck.engine.local.kernels import speed_up
from probedeck.engine.local.plain import PlainPath, TokenScores, decoder_start, pad, pick_scores
from probedeck.engine.local.treeattention import TreeForward, Unsupported
from probedeck.engine.local.trie import Trie

NODES_PER_ITEM = 20
"""A batch holds at most this many distinct tokens for each item of the batch size."""
ENOUGH_TOKENS = 384
"""For a CPU's matrix kernel to reach its full speed."""
_CROSS_PROJECTIONS = (
    "EncDecAttention.k",
    "EncDecAttention.v",
    "encoder_attn.k_proj",
    "encoder_attn.v_proj",
)


class TriePath(PlainPath):
    name = "trie"
    largest_window = 16384

    def __init__(self, model: Any, kind: str, tokenizer: Any) -> None:
        super().__init__(model, kind, tokenizer)
        names = ("sliding_window", "window_size", "attention_chunk_size")
        windows = [size for name in names if (size := getattr(model.config, name, None))]
        self._reach = min(windows, default=10**9)
        """Sequences longer than a local attention window take the plain path."""

    def batches(self, window: list[Encoded], size: int) -> list[list[Encoded]]:
        batches: list[list[Encoded]] = []
        previous: list[int] = []
        nodes = 0
        for each in sorted((e for e in window if e.length <= self._reach), key=lambda e: e.context):
            new = each.length - shared_length([previous, each.context])
            if not batches or len(batches[-1]) == size or nodes + new > size * NODES_PER_ITEM:
                batches.append([])
                nodes, new = 0, each.length
            batches[-1].append(each)
            nodes, previous = nodes + new, each.context
        return batches + super().batches([e for e in window if e.length > self._reach], size)

    def score(self, batch: list[Encoded]) -> list[TokenScores]:
        if max(each.length for each in batch) > self._reach:
            return super().score(batch)
        trie, wanted = Trie(), []
        rows: dict[int, int] = {}
        for each in batch:
            end, options = trie.add(each.context)[-1], []
            for tokens in each.continuations:
                nodes = [end, *trie.add(tokens[:-1], end)]
                at = [rows.setdefault(node, len(rows)) for node in nodes]
                options.append(list(zip(at, tokens, strict=True)))
            wanted.append(options)
        return pick_scores(TreeForward(self.model, trie, None).logits(list(rows)), wanted)

    def generate(self, batch: list[Encoded], limit: int, temperature: float) -> list[Generation]:
        if max(each.length for each in batch) + limit > self._reach:
            return super().generate(batch, limit, temperature)
        trie, chooser = Trie(), Chooser(self.model, batch, temperature)
        tips = {row: trie.add(each.context)[-1] for row, each in enumerate(batch)}
        forward = TreeForward(self.model, trie, len(trie) + len(batch) * (limit - 1))
        for _ in range(limit):
            tokens = chooser.choose(list(tips), forward.logits(list(tips.values())))
            tips = {
                row: trie.grow(tip, token)
                for (row, tip), token in zip(tips.items(), tokens, strict=True)
                if not chooser.generations[row].ended
            }
            if not tips:
                break
        return chooser.generations


class SharedEncoderPath(PlainPath):
    """Options share the encoder's keys and values too, and finished rows leave the batch."""

    name = "shared-encoder"

    @cached_property
    def _cache_name(self) -> str:
        """transformers is renaming this argument, a model at a time."""
        known = inspect.signature(self.model.forward).parameters
        return "cache" if "cache" in known else "past_key_values"

    def encode(self, batch: list[Encoded]) -> tuple[Any, Any]:
        """On a CPU, padding costs as much as text, so the encoder takes like lengths together."""
        if self.model.device.type != "cpu":
            return super().encode(batch)
        lengths = [len(each.context) for each in batch]
        groups: list[list[int]] = [[]]
        for length, rows in groupby(
            sorted(range(len(batch)), key=lengths.__getitem__), lengths.__getitem__
        ):
            if len(groups[-1]) * length >= ENOUGH_TOKENS:
                groups.append([])
            groups[-1] += rows
        _, mask = pad([each.context for each in batch], self.model.device)
        states = None
        for group in groups:
            part, _ = super().encode([batch[row] for row in group])
            states = part.new_zeros((*mask.shape, part.shape[2])) if states is None else states
            states[group, : part.shape[1]] = part
        return states, mask

    def decode(self, states: Any, mask: Any, owners: list[int], decoder_ids: Any) -> Any:
        with self._projecting_once(states, owners):
            return super().decode(states, mask, owners, decoder_ids)

    @contextmanager
    def _projecting_once(self, states: Any, owners: list[int]) -> Iterator[None]:
        with ExitStack() as hooks:
            for name, module in self.model.named_modules():
                if name.endswith(_CROSS_PROJECTIONS) and len(owners) > len(states):
                    hooks.enter_context(module.register_forward_pre_hook(lambda *_: states))
                    hooks.enter_context(module.register_forward_hook(lambda *a: a[2][owners]))
            yield

    def generate(self, batch: list[Encoded], limit: int, temperature: float) -> list[Generation]:
        chooser = Chooser(self.model, batch, temperature)
        states, mask = self.encode(batch)
        rows, memory = list(range(len(batch))), None
        ids = torch.tensor([decoder_start(self.model)] * len(batch), device=mask.device)
        for _ in range(limit):
            output = self.model(
                encoder_outputs=(states,),
                attention_mask=mask,
                decoder_input_ids=ids,
                use_cache=True,
                **{self._cache_name: memory},
            )
            memory = output["cache" if "cache" in output else "past_key_values"]
            ids = torch.tensor(chooser.choose(rows, output.logits[:, -1]), device=ids.device)[
                :, None
            ]
            going = [index for index, row in enumerate(rows) if not chooser.generations[row].ended]
            if not going:
                break
            if len(going) <= 0.75 * len(rows):  # Shrinking copies the cache, so not for a few.
                memory.batch_select_indices(torch.tensor(going))
                states, mask, ids = states[going], mask[going], ids[going]
                rows = [rows[index] for index in going]
        return chooser.generations


def choose_path(plain: PlainPath) -> tuple[PlainPath, str | None]:
    """The fast path if it gives the plain one's results on this model, else why it does not."""
    kind = {"causal": TriePath, "seq2seq": SharedEncoderPath}.get(plain.kind)
    if kind is None:
        return plain, "masked models have none"
    try:
        expected = _try_probes(plain)
    except Exception as error:
        return plain, _cause(error)
    fast = kind(plain.model, plain.kind, plain.tokenizer)
    why_not = _objection(fast, expected)
    path = plain if why_not else fast
    with ExitStack() as undo:
        kernel = speed_up(plain.model, undo)
        if _objection(path, expected) is None:
            path.kernel = kernel
            undo.pop_all()
    return path, why_not


def _objection(path: PlainPath, expected: tuple[Any, list[Generation]]) -> str | None:
    try:
        own_scores, own_texts = _try_probes(path)
    except Exception as error:  # An architecture can differ from the known ones in any way.
        return _cause(error)
    scores, texts = expected
    margin = tie_margin(path.model.dtype) * (1 if path.model.dtype == torch.float32 else 4)
    if torch.allclose(scores, own_scores, rtol=0, atol=margin) and all(
        a.tokens == b.tokens or a.near_tie for a, b in zip(texts, own_texts, strict=True)
    ):
        return None
    return "its results differ from the plain path's"


def _cause(error: Exception) -> str:
    if isinstance(error, Unsupported):
        return str(error)
    if is_out_of_memory(error):
        return "memory ran out while checking it"
    return f"this architecture does not allow it ({type(error).__name__})"


def _try_probes(path: PlainPath) -> tuple[Any, list[Generation]]:
    probes = _probes(len(path.tokenizer))
    with torch.inference_mode():
        scores = [value for item in path.score(probes) for each in item for value in each]
        return torch.tensor(scores), path.generate(probes, 3, 0.0)


def _probes(vocabulary: int) -> list[Encoded]:
    """Prompts that branch from each other at different depths."""
    ids = [(vocabulary // 7 + 31 * step) % vocabulary for step in range(16)]
    contexts = [ids[:5], ids[:3] + ids[8:10], ids[:2] + ids[10:12], ids[12:14]]
    options = [[ids[6]], ids[14:16], ids[7:9]]
    return [
        Encoded(Request(str(n), "", []), "", context, options) for n, context in enumerate(contexts)
    ]
