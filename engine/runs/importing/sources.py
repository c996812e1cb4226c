"""The files that are given to import, each read as what it is."""

from collections.abc import Iterable
from pathlib import Path

from probedeck.engine.runs.importing import inspectlog, lmeval
from probedeck.engine.runs.importing.logs import Batch
from probedeck.errors import InputError, warn_user
from probedeck.prompts import corpora
from probedeck.prompts.files.folders import TABLES, find_files, passed_over
from probedeck.prompts.tables.reading import Table, read_table
from probedeck.prompts.tables.roles import NAMES, Stated

_NAMES = {*NAMES, "doc_id"}


def read_batches(places: Iterable[str | Path], stated: Stated) -> list[Batch]:
    files = find_files(places := list(places), (*TABLES, "eval"))
    batches, samples, totals = list[Batch](), dict[Path, Table](), list[Path]()
    left_out = passed_over(places, files.values())
    for name, path in files.items():
        notes: list[str] = []
        if len(files) > 1 and inspectlog.is_index(path):
            left_out.append(f"{path} only lists Inspect's logs, and was left out.")
            continue
        if path.suffix == ".eval":
            table = inspectlog.read_archive(path)
        else:
            table = read_table(path, _NAMES, stated.encoding, notes.append, columns=stated.columns)
        if inspectlog.is_log(table):
            batches += inspectlog.read_log(table, left_out.append)
        elif lmeval.is_samples(table):
            samples[path] = table  # Several of them make one run.
        elif lmeval.is_totals(table):
            totals.append(path)
        else:
            corpora.translate_outputs(table)
            # A file that needs this flag often has a column for each model.
            model = " ".join(filter(None, [name, stated.output_column]))
            batches.append(Batch(path.name, model, table, notes))
    batches += lmeval.read_samples(samples, totals, left_out.append)
    if not any(batch.table.rows for batch in batches):
        raise InputError(" ".join([*left_out[:3], "There are no outputs to import."]))
    for note in left_out:
        warn_user(note)
    return [batch for batch in batches if batch.table.rows]
