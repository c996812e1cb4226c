"""Writes the parts of the manual that come from the program.

python scripts/manual.py outputs PAGE…    the real output under each command that shows one
python scripts/manual.py reference        docs/commands.md and docs/keys.md
python scripts/manual.py picture          the README's picture, from the tutorial's steps
"""

import asyncio
import os
import re
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "src"), str(ROOT / "tests")]

import reference  # noqa: E402
from manual import follow_tutorial, play  # noqa: E402


def write_outputs(page: Path) -> None:
    """An output that is shown in part is only printed, for you to choose its lines again."""
    text, changes = page.read_text(), []
    with tempfile.TemporaryDirectory() as folder:
        for command, done in play(page, Path(folder)):
            if not command.shown or command.agrees_with(done):
                continue
            if "…" in command.shown:
                print(f"{page.name}: mend by hand: {command.words}\n{done.stdout}")
                continue
            lines = (done.stdout or done.stderr).rstrip().splitlines()
            changes.append((command.place, [(command.indent + x).rstrip() + "\n" for x in lines]))
    for place, lines in reversed(changes):
        text = text[: place.start] + "".join(lines) + text[place.stop :]
    page.write_text(text)
    print(f"{page.name}: {len(changes)} outputs written")


def write_picture() -> None:
    with tempfile.TemporaryDirectory() as folder:
        picture, _ = asyncio.run(follow_tutorial(Path(folder), size=(100, 28)))
    # Without the web fonts, which a repository's page would not fetch.
    (ROOT / "docs/console.svg").write_text(re.sub(r"@font-face \{.*?\}", "", picture, flags=re.S))


if __name__ == "__main__":
    os.environ.pop("PROBEDECK_STORE", None)
    match sys.argv[1:]:
        case ["outputs", *pages]:
            for name in pages:
                write_outputs(Path(name).resolve())
        case ["reference"]:
            for name, text in reference.PAGES.items():
                (ROOT / "docs" / name).write_text(text())
        case ["picture"]:
            write_picture()
        case _:
            sys.exit(__doc__)
