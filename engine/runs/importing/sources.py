"""The files that are given to import, each read as what it is."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from probedeck.engine.runs.importing import inspectlog, lmeval
from probedeck.engine.runs.importing.logs import Batch
from probedeck.errors import InputError, warn_user
from probedeck.prompts import corpora
from probedeck.prompts.readers.folders import TABLES, find_files
from probedeck.prompts.readers.tables import Table, read_table

_EXPECTED = {"prompt", "output", "gold", "options", "doc_id"}


def read_batches(places: Iterable[str | Path], encoding: str | None = None) -> list[Batch]:
    files, left_out = find_files(places, (*TABLES, "eval")), list[str]()
    if len(files) > 1:
        files = {
            name: path
            for name, path in files.items()
            if not lmeval.is_summary(path) and not inspectlog.is_index(path)
        }
    samples: dict[Path, Table] = {}
    batches = list(_read(files, encoding, samples))
    batches += lmeval.read_samples(samples, left_out.append)
    if not any(batch.table.rows for batch in batches):
        raise InputError(" ".join([*left_out[:3], "There are no outputs to import."]))
    for note in left_out:
        warn_user(note)
    return [batch for batch in batches if batch.table.rows]


def _read(
    files: dict[str, Path], encoding: str | None, samples: dict[Path, Table]
) -> Iterator[Batch]:
    """lm-eval's files go to `samples`, since several of them make one run."""
    for name, path in files.items():
        notes: list[str] = []
        if path.suffix == ".eval":
            yield inspectlog.read_log(inspectlog.read_archive(path))
            continue
        table = read_table(path, _EXPECTED, encoding, notes.append)
        if inspectlog.is_log(table):
            yield inspectlog.read_log(table)
        elif lmeval.is_samples(table):
            samples[path] = table
        elif lmeval.is_summary(path) and "prompt" not in table.columns:
            raise InputError(
                f"{path} holds lm-eval's totals. Import its folder, after a run with --log_samples."
            )
        else:
            corpora.translate_outputs(table)
            yield Batch(path.name, name, table, notes)
