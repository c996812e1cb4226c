"""The fast path of seq2seq models, and choosing a path by checking it against the plain one."""

import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby
from typing import Any

import torch

from probedeck.engine.backends.local.fast.kernels import speed_up
from probedeck.engine.backends.local.fast.packed import Unsupported
from probedeck.engine.backends.local.fast.statepath import STEP, StatePath
from probedeck.engine.backends.local.fast.triepath import TriePath
from probedeck.engine.backends.local.inference import rounding
from probedeck.engine.backends.local.inference.decoding import Chooser, Generation, Writing
from probedeck.engine.backends.local.inference.plain import PlainPath, decoder_start, pad
from probedeck.engine.backends.local.model.hardware import is_out_of_memory
from probedeck.engine.backends.local.tokens.encoding import Encoded
from probedeck.engine.core.backend import Request
from probedeck.engine.core.nested_options import FP32_MARGIN

ENOUGH_TOKENS = 384
"""For a CPU's matrix kernel to reach its full speed."""
NO_FAST_PATH = "masked models have none"
ROUNDINGS = 2
"""Two paths may differ by so many margins, since a few tokens show a margin only roughly."""
_AT_ONCE = 128
_TEXT = "The old man walked down to the river, and sat for an hour in his small wooden boat."
_CROSS_PROJECTIONS = (
    "EncDecAttention.k",
    "EncDecAttention.v",
    "encoder_attn.k_proj",
    "encoder_attn.v_proj",
)


class SharedEncoderPath(PlainPath):
    """Options share the encoder's keys and values too, and finished rows leave the batch."""

    name = "shared-encoder"

    def encode(self, batch: list[Encoded]) -> tuple[Any, Any]:
        """On a CPU, padding costs as much as text, so the encoder takes like lengths together.
        That saves flan-t5-small about a tenth of its time to score."""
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

    def _write(self, generations: list[Generation], chooser: Chooser) -> None:
        states, mask = self.encode([each.prompt for each in generations])
        rows, memory = generations, None
        ids = torch.tensor([decoder_start(self.model)] * len(rows), device=mask.device)
        for _step in range(chooser.writing.limit):
            output = self.model(
                encoder_outputs=(states,),
                attention_mask=mask,
                decoder_input_ids=ids,
                use_cache=True,
                **{self.cache_name: memory},
            )
            memory = output["cache" if "cache" in output else "past_key_values"]
            chosen = chooser.choose(rows, output.logits[:, -1])
            ids = torch.tensor(chosen, device=ids.device)[:, None]
            going = [index for index, row in enumerate(rows) if not row.ended]
            if not going:
                break
            if len(going) <= 0.75 * len(rows):  # Shrinking copies the cache, so not for a few.
                memory.batch_select_indices(torch.tensor(going))
                states, mask, ids = states[going], mask[going], ids[going]
                rows = [rows[index] for index in going]


def choose_path(plain: PlainPath, kernels: ExitStack | None) -> tuple[PlainPath, str | None]:
    """The fast path if it differs from the plain one by no more than this model's own rounding,
    else why not. Quicker arithmetic is put into the model until `kernels` is closed."""
    if plain.kind == "masked":
        return plain, NO_FAST_PATH
    causal = StatePath if plain.traits.recurrent else TriePath
    kind = causal if plain.kind == "causal" else SharedEncoderPath
    try:
        expected = _try_probes(plain)
    except Exception as error:
        return plain, _cause(error)
    fast = kind(plain.model, plain.kind, plain.tokenizer)
    fast.margin, fast.arithmetic = plain.margin, plain.arithmetic
    if plain.traits.counts_places:
        why_not: str | None = "its attention counts places in the batch"
    else:
        why_not = _objection(fast, expected)
    path = plain if why_not else fast
    if kernels is None:
        return path, why_not
    with ExitStack() as undo:
        kernel = speed_up(plain.model, undo)
        if _objection(path, expected) is None:
            path.kernel = kernel
            kernels.push(undo.pop_all())
    return path, why_not


def own_margin(path: PlainPath) -> float:
    """How far the model's scores of ordinary text can move by rounding alone."""
    if path.kind == "masked":
        return 0.0
    probes = _probes(path)
    scores = rounding.log_probabilities(path, probes, _AT_ONCE)
    return rounding.margin_of(scores - rounding.nudged_log_probabilities(path, probes, _AT_ONCE))


def _objection(path: PlainPath, expected: tuple[Any, list[Generation]]) -> str | None:
    try:
        own_scores, own_texts = _try_probes(path)
    except Exception as error:  # An architecture can differ from the known ones in any way.
        return _cause(error)
    scores, texts = expected
    # A margin is many times the mean error, and a fault may hide under it at every token.
    apart = (scores - own_scores).abs()[scores.isfinite() | own_scores.isfinite()]
    is_near = (apart <= max(ROUNDINGS * path.margin, FP32_MARGIN)).all()
    is_near &= apart.sum() <= len(scores) * max(path.margin / 4, FP32_MARGIN)
    if is_near and all(
        a.tokens == b.tokens or a.near_tie for a, b in zip(texts, own_texts, strict=True)
    ):
        return None
    return "sharing changed its results by more than rounding"


def _cause(error: Exception) -> str:
    if isinstance(error, Unsupported):
        return str(error)
    traceback.print_exception(error)  # For the log, in case the fault is ours.
    if is_out_of_memory(error):
        return "memory ran out while sharing was checked"
    return f"this architecture does not allow it ({type(error).__name__})"


def _try_probes(path: PlainPath) -> tuple[Any, list[Generation]]:
    probes = _probes(path)
    try:
        with torch.inference_mode(), path.arithmetic():
            if isinstance(path, StatePath):
                path.check_that_states_are_read(probes[0].context[:8])
            path.expect(probes)
            scores = [value for item in path.score(probes) for each in item for value in each]
            writing = Writing(3, margin=ROUNDINGS * path.margin)
            return torch.tensor(scores), path.write(probes, writing)
    finally:
        path.give_way()  # The next check must compute everything anew.


def _probes(path: PlainPath) -> list[Encoded]:
    """Prompts that branch from each other at different depths."""
    ids, size = path.tokenizer(_TEXT).input_ids, len(path.tokenizer)
    if len(set(ids)) < 12 or len(ids) < 16:  # It cannot spell English.
        ids = [(size // 7 + 31 * step) % size for step in range(16)]
    contexts = [ids[:5], ids[:3] + ids[8:10], ids[:2] + ids[10:12], ids[:1] + ids[12:13]]
    if path.kind == "causal" and path.traits.recurrent:
        contexts = [(ids * STEP)[:STEP] + context for context in contexts[:2]]
    options = [ids[5:7], ids[14:16], *([token] for token in ids[7:14])]
    return [
        Encoded(Request(str(n), "", []), "", context, options) for n, context in enumerate(contexts)
    ]
