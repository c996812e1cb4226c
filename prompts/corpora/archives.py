"""A corpus's files inside the zip that it is published as."""

import zipfile
from pathlib import Path

from probedeck.prompts.files.limits import check_size
from probedeck.prompts.files.text import decode, unpacking


def read_zipped(path: Path, endings: tuple[str, ...]) -> tuple[str, str] | None:
    """The name and text of the first member with one of these paths, under any folders."""
    wanted = tuple(f"/{ending}" for ending in endings)
    with unpacking(path), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            # Windows PowerShell writes backslashes.
            if f"/{member.filename}".replace("\\", "/").endswith(wanted):
                check_size(name := f"{path}:{member.filename}", member.file_size)
                return name, decode(name, archive.read(member))
    return None
