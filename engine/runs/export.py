"""Old names, until the commands import the new ones."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    name = "record_lines" if name == "lines" and __name__.endswith("export") else name
    return getattr(import_module("probedeck.engine.analysis.export"), name)
