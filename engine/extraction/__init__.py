"""Reading the answer from a model's output, with a trace of how it was read."""

from probedeck.engine.extraction.chain import Extractor
from probedeck.engine.extraction.decision import Decision

__all__ = ["Decision", "Extractor"]
