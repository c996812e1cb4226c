"""Files that are written for the user. Each appears whole or not at all, and destroys nothing."""

import fcntl
import filecmp
import hashlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path
from typing import IO, Literal

from probedeck.errors import InputError, warn_user

Replacing = Literal["nothing", "ours", "with a backup", "anything"]
"""`ours` is an output that is still as we left it, which a script may want to write again.
`with a backup` replaces other files too, and keeps them under another name."""
_STREAM_FOLDERS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "probedeck"


def save(path: Path, content: str | bytes, replacing: Replacing = "ours") -> None:
    with saving(path, replacing) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def saving(path: Path, replacing: Replacing = "ours") -> Iterator[IO[bytes]]:
    """What the block writes reaches `path` when it ends."""
    try:
        with _streamed(path) if _is_stream(path) else _guarded(path, replacing) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


@contextmanager
def whole(path: Path) -> Iterator[IO[bytes]]:
    """A hidden draft that takes the file's place in one step. It is locked while it is written."""
    draft = path.with_name(f"{_draft_stem(path)}{secrets.token_hex(4)}.part")
    try:
        with draft.open("xb") as file:
            with suppress(OSError):  # Not every file system has locks.
                fcntl.flock(file, fcntl.LOCK_EX)
            yield file
            file.flush()
            os.fsync(file.fileno())
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def is_ours(path: Path) -> bool:
    with suppress(OSError):
        known = _receipts(path).read_text().split()
        return _digest(path) in known
    return False


def keep_as_input(path: Path) -> None:
    """An output that has become a study's data is no longer ours to replace."""
    with suppress(OSError):
        _receipts(path).unlink()


def _is_stream(path: Path) -> bool:
    # /dev/stdout may lead to a plain file, which the shell has opened and we must not swap.
    return path.absolute().parent in _STREAM_FOLDERS or (path.exists() and not path.is_file())


@contextmanager
def _streamed(path: Path) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        with path.open("ab") as stream:
            shutil.copyfileobj(file, stream)


@contextmanager
def _guarded(path: Path, replacing: Replacing) -> Iterator[IO[bytes]]:
    target = Path(os.path.realpath(path))
    if replacing == "nothing" and target.exists():
        raise InputError(f"{path} exists already and was left as it is. Choose another name.")
    if target.exists():
        target.open("ab").close()  # A rename would pass over a write protection.
    _remove_abandoned_drafts(target)
    with whole(target) as file:
        yield file
        file.flush()
        draft = Path(file.name)
        if target.exists():
            shutil.copymode(target, draft)
        if replacing in ("nothing", "anything"):
            return
        if target.exists() and target.stat().st_size and not is_ours(target):
            if filecmp.cmp(draft, target, shallow=False):
                return
            if replacing == "ours":
                raise InputError(
                    f"{path} was left as it is: probedeck did not write it, or it has since been "
                    "edited or used as data. Choose another name, or move that file away."
                )
            backup = target.with_stem(f"{target.stem}.old-{_digest(target)[:8]}")
            shutil.copy2(target, backup)
            warn_user(f"The file that was at {path} is kept as {backup.name}.")
        _add_receipt(target, _digest(draft))


def _draft_stem(path: Path) -> str:
    return f".{path.name[:50]}."  # A name's length has a limit.


def _remove_abandoned_drafts(path: Path) -> None:
    for draft in path.parent.glob(f"{escape(_draft_stem(path))}????????.part"):
        with suppress(OSError), draft.open("rb") as file:
            if draft.stat().st_size:  # An empty one may be about to be locked.
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                draft.unlink()


def _receipts(path: Path) -> Path:
    """Lists the digest of everything that we have written to `path`."""
    place = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()
    return state_folder() / "written" / place


def _add_receipt(path: Path, digest: str) -> None:
    with suppress(OSError):  # A read-only home must not stop an export.
        state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        _receipts(path).parent.mkdir(exist_ok=True)
        with _receipts(path).open("a") as file:
            print(digest, file=file)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
