"""The files that a user means by some files, folders and globs."""

import glob
import os
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from probedeck.errors import InputError
from probedeck.prompts.files.limits import MOST_FILES, check_count

TABLES = ("csv", "tsv", "jsonl", "ndjson", "json", "xlsx", "parquet")
_PACKED = r"(\.(gz|bz2|xz|zst))?$"
_NO_LOCK = re.compile(r"(?!~\$)")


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
            own = _matches(place, _NO_LOCK) if is_glob else [Path(place)]
        if not own:
            raise InputError(f"There is no {' or '.join(kinds)} file at {place}. Check the path.")
        found += own
    found = list({os.path.abspath(path): path for path in found}.values())
    root = os.path.commonpath([os.path.abspath(path.parent) for path in found])
    whole = {os.path.relpath(path, root): path for path in found}
    short = {re.sub(rf"(?<=.)\.\w+?{_PACKED}", "", name): path for name, path in whole.items()}
    return short if len(short) == len(whole) else whole


def passed_over(places: Iterable[str | Path], taken: Iterable[Path]) -> list[str]:
    """A note for each of these folders that holds more files than were taken."""
    notes, found = [], set(map(os.path.abspath, taken))
    for place in filter(os.path.isdir, map(str, places)):
        files = _matches(f"{glob.escape(place)}/**", _NO_LOCK)
        if others := [os.path.relpath(f, place) for f in files if os.path.abspath(f) not in found]:
            more = f", and {len(others) - 10:,} more" if len(others) > 10 else ""
            notes.append(
                f"These files in {place} were left out, since they are not tables or are in a "
                f"subfolder: {', '.join(others[:10])}{more}. To have one read, name it or its "
                "folder."
            )
    return notes


def _matches(pattern: str, wanted: re.Pattern[str]) -> list[Path]:
    paths = map(Path, glob.iglob(pattern, recursive=True))
    found = list(islice((p for p in paths if wanted.match(p.name) and p.is_file()), MOST_FILES + 1))
    check_count(pattern, len(found), MOST_FILES, "files")
    return sorted(found)
