"""The one way in which a study file is written: its new text is tried first."""

from collections.abc import Callable
from pathlib import Path

from probedeck.errors import InputError
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import Places, parse_study, read_source
from probedeck.saving import save

MOST_ROWS, MOST_CELLS = 20_000, 300
"""Any row of a table may be the faulty one. In a design or a corpus, a few show a fault."""


def _faults(source: Source, data: Places, encoding: str | None) -> dict[str | None, InputError]:
    """By the template that makes no items, or under None if the study does not even load."""
    try:
        study = parse_study(source, data, encoding)
    except InputError as error:
        return {None: error}
    sample = min(MOST_ROWS, len(study.data.rows)) if study.data and study.reads_table else 0
    faults: dict[str | None, InputError] = {}
    for name, wording in study.templates.items():
        try:
            for key, cell in study.select(Selection(sample=max(sample, MOST_CELLS)), False).items():
                study.item(key, cell, wording)
        except InputError as error:
            faults[name] = error
    return faults


def write_study(
    path: Path,
    text: str,
    old: Source | None = None,
    data: Places = None,
    encoding: str | None = None,
    replaces: bool = False,
) -> None:
    """A fault is let through if `old`, the study that it was made from, has it too. Otherwise two
    faults could not be mended one after the other."""
    if faults := _faults(Source(str(path.absolute()), text), data, encoding):
        known = _faults(old, data, encoding) if old else {}
        fresh = [error for template, error in faults.items() if template not in known]
        if fresh and None not in known:
            raise InputError(f"{fresh[0]} Nothing was saved.")
    save(path, text, "anything" if replaces else "nothing")


def save_edited(
    old: Source,
    edit: Callable[[Source], str],
    data: Places = None,
    encoding: str | None = None,
    copy: Path | None = None,
) -> None:
    """The file is read afresh, so that an edit made elsewhere in the meantime is kept."""
    source = old if copy else read_source(old.name)
    source.parse()
    write_study(copy or Path(source.name), edit(source), source, data, encoding, copy is None)
