"""What tab offers."""

import glob
import os
from pathlib import Path


def shared_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071


def typed_path(text: str) -> Path:
    """Unlike `Path.expanduser`, this leaves a name such as ~old.csv as it is."""
    return Path(os.path.expanduser(text.strip()))


def complete_path(before: str) -> list[str]:
    word = before.rpartition(" ")[2]
    whole = os.path.expanduser(word)
    return sorted(
        word + path[len(whole) :] + "/" * os.path.isdir(path)
        for path in glob.glob(glob.escape(whole) + "*")
    )
