"""A loaded model: the path on which it answers, and the precision in which it computes."""

from contextlib import ExitStack
from functools import cached_property
from typing import Any

from probedeck.engine.backends.local.fast.paths import choose_path, own_margin
from probedeck.engine.backends.local.inference import rounding
from probedeck.engine.backends.local.inference.plain import PlainPath
from probedeck.engine.backends.local.inference.scoring import too_close
from probedeck.engine.backends.local.model import hardware
from probedeck.engine.backends.local.model.checkpoint import Checkpoint
from probedeck.engine.backends.local.model.widening import Widening
from probedeck.engine.backends.local.tokens.encoding import Encoded
from probedeck.engine.core.records import Response
from probedeck.store.run import ModelFacts, Rounding

ROOM_TO_WIDEN = 1.5
"""Times the weights' size in half precision, which must be free to hold them all in fp32."""


class LoadedModel:
    def __init__(
        self, checkpoint: Checkpoint, model: Any, fast: bool, exact: bool, half: bool = False
    ) -> None:
        """`exact` says that fp32's results can be had from these weights, and `half` that they
        are wanted."""
        self._checkpoint, self._model, self._fast = checkpoint, model, fast
        self._exact, self._half, self._in_fp32 = exact, half, False
        self._kernels = ExitStack()
        self.settled: ModelFacts = {}
        """For the latest run. A single answer outside any run keeps to it."""
        self._wide_path: PlainPath | None = None
        if half:
            self._widening.keep_in_fp32(model.get_output_embeddings())
        self.path, self.why_plain = self._choose_path()

    @cached_property
    def _widening(self) -> Widening:
        return Widening(self._model, self._checkpoint.unrounded(self._model))

    def _choose_path(self, wide: bool = False) -> tuple[PlainPath, str | None]:
        plain = PlainPath(self._model, self._checkpoint.kind, self._checkpoint.tokenizer)
        if wide:
            widening = self._widening
            plain.arithmetic = lambda: widening
        plain.margin = hardware.if_it_fits(own_margin, plain) or 0.0
        return choose_path(plain, None if wide else self._kernels) if self._fast else (plain, None)

    @property
    def wide_path(self) -> PlainPath:
        """Gives fp32's results, and has keys of its own."""
        if self._wide_path is None:
            self._wide_path, _ = self._choose_path(wide=True)
            self._wide_path.review_memory(new_run=True)
        return self._wide_path

    @property
    def paths(self) -> set[PlainPath]:
        return {self.path, self._wide_path or self.path}

    @property
    def truest_path(self) -> PlainPath:
        return self.wide_path if self._half and not self._in_fp32 else self.path

    def keep_to(self, settled: ModelFacts) -> None:
        """Get ready for a run, in the precision that was chosen for it, if one has been."""
        if settled:
            self.settled = settled
            self._compute_in_fp32(self._half and settled["dtype"] == "fp32")
        if "rounding" in settled and not self._in_fp32:
            self.path.margin = settled["rounding"]["margin"]
        for path in self.paths:
            path.review_memory(new_run=True)

    def _compute_in_fp32(self, wanted: bool) -> None:
        """For a run that half precision is too rough for, or back again for the next."""
        if wanted == self._in_fp32:
            return
        for path in self.paths:
            path.give_way()
        self._kernels.close()
        hardware.release_memory()
        needed = ROOM_TO_WIDEN * self._model.get_memory_footprint()
        if wanted and hardware.spare_memory(self._model) < needed:
            self.path = self.wide_path
        else:
            self._widening.hold_weights(in_fp32=wanted)
            self.path, self.why_plain = self._choose_path()
        self._in_fp32 = wanted

    def measure(self, probes: list[Encoded], dtype: str, size: int) -> Rounding:
        self._compute_in_fp32(False)
        own, other = rounding.log_probabilities(self.path, probes, size), None
        if self._exact:
            other = hardware.if_it_fits(rounding.log_probabilities, self.wide_path, probes, size)
            self.wide_path.give_way()  # Most runs never need these keys again.
            # A precision that the user has named must run even where fp32 has no room.
            if other is None and self._half:
                raise MemoryError
        against = "itself" if other is None else "fp32"
        if other is None:
            # In other batches too, since 8 bits make an item depend on its batch.
            other = rounding.nudged_log_probabilities(self.path, probes, min(size, 4))
        errors = (own - other).abs()
        margin = rounding.margin_of(errors)
        found = Rounding(dtype=dtype, against=against, tokens=len(errors), margin=margin)
        if errors.isfinite().all():
            found["mean"] = rounding.brief(errors.mean())
            found["largest"] = rounding.brief(errors.max())
        return found

    def needs_fp32(self, response: Response, rule: str) -> bool:
        """Whether this response overflowed, or is too close to call, and can be made again."""
        if not self._half or self._in_fp32:
            return False
        return "error" in response or too_close(response, rule)
