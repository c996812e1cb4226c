"""probedeck's Python API: `items`, `run`, `runs`, `open_run`, `import_file`, `Run` and
`ProbedeckError`. Everything else is internal."""

from typing import TYPE_CHECKING, Any

from probedeck.errors import ProbedeckError
from probedeck.version import __version__

if TYPE_CHECKING:
    from probedeck.engine.notebook import Run, import_file, items, open_run, run, runs

__all__ = [
    "ProbedeckError",
    "Run",
    "__version__",
    "import_file",
    "items",
    "open_run",
    "run",
    "runs",
]


def __getattr__(name: str) -> Any:
    # On first use, so that the command line and the workers start without the whole engine.
    if name not in __all__:
        raise AttributeError(f"module 'probedeck' has no attribute {name!r}")
    from probedeck.engine import notebook

    return getattr(notebook, name)
