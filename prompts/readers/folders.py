"""The files that a user means by some files, folders and globs."""

import glob
import os
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from probedeck.errors import InputError
from probedeck.prompts.limits import MOST_FILES, check_count

TABLES = ("csv", "tsv", "jsonl", "ndjson", "json", "xlsx", "parquet")
_PACKED = r"(\.(gz|bz2|xz|zst))?$"


def find_files(places: Iterable[str | Path], kinds: Iterable[str] = TABLES) -> dict[str, Path]:
    """By the shortest name that tells them apart. A folder stands for its files of these kinds,
    or for its subfolders' if it has none. Hidden files and Excel's locks are passed over."""
    wanted, found = re.compile(rf"^(?!~\$).*\.({'|'.join(kinds)}){_PACKED}", re.I), list[Path]()
    for place in map(str, places):
        if os.path.isdir(place):
            own = _matches(f"{glob.escape(place)}/*", wanted)
            own = own or _matches(f"{glob.escape(place)}/**", wanted)
        else:
            is_glob = not os.path.exists(place) and re.search(r"[*?[]", place)
            own = _matches(place, re.compile(r"(?!~\$)")) if is_glob else [Path(place)]
        if not own:
            raise InputError(f"There is no {' or '.join(kinds)} file at {place}. Check the path.")
        found += own
    found = list({os.path.abspath(path): path for path in found}.values())
    root = os.path.commonpath([os.path.abspath(path.parent) for path in found])
    whole = {os.path.relpath(path, root): path for path in found}
    short = {re.sub(rf"(?<=.)\.\w+?{_PACKED}", "", name): path for name, path in whole.items()}
    return short if len(short) == len(whole) else whole


def _matches(pattern: str, wanted: re.Pattern[str]) -> list[Path]:
    paths = map(Path, glob.iglob(pattern, recursive=True))
    found = list(islice((p for p in paths if wanted.match(p.name) and p.is_file()), MOST_FILES + 1))
    check_count(pattern, len(found), MOST_FILES, "files")
    return sorted(found)
