"""Reading the answer from a model's output, with a trace of how it was read."""

from probedeck.engine.extraction.decision import Decision
from probedeck.engine.extraction.extractor import Extractor

__all__ = ["Decision", "Extractor"]
