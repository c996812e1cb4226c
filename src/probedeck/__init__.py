"""probedeck's Python API: the names in `__all__`. Everything else is internal."""

from typing import TYPE_CHECKING, Any

from probedeck.errors import ProbedeckError
from probedeck.version import __version__

if TYPE_CHECKING:
    from probedeck.engine.public.functions import (
        bundle,
        experiment,
        finetune,
        history,
        import_file,
        items,
        new_study,
        open_run,
        regress,
        run,
        runs,
        surprisal,
        unbundle,
        variants,
    )
    from probedeck.engine.public.results import Experiment, Run

__all__ = [
    "Experiment",
    "ProbedeckError",
    "Run",
    "__version__",
    "bundle",
    "experiment",
    "finetune",
    "history",
    "import_file",
    "items",
    "new_study",
    "open_run",
    "regress",
    "run",
    "runs",
    "surprisal",
    "unbundle",
    "variants",
]


def __getattr__(name: str) -> Any:
    # On first use, so that the command line and the workers start without the whole engine.
    if name not in __all__:
        raise AttributeError(f"module 'probedeck' has no attribute {name!r}")
    from probedeck.engine.public import functions

    return getattr(functions, name)
