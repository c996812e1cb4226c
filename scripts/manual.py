"""Writes the parts of the manual that come from the program.

python scripts/manual.py outputs PAGE…    the real output under each command that shows one
"""

import os
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "src"), str(ROOT / "tests")]

from manual import play  # noqa: E402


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


if __name__ == "__main__":
    os.environ.pop("PROBEDECK_STORE", None)
    match sys.argv[1:]:
        case ["outputs", *pages]:
            for name in pages:
                write_outputs(Path(name).resolve())
        case _:
            sys.exit(__doc__)
