"""Choosing a study, or a table to make one from."""

from pathlib import Path

from probedeck.console.app.widgets.dialogs import Form, Picker, typed_path
from probedeck.console.text import one_line
from probedeck.errors import InputError
from probedeck.prompts.selection import parse_names
from probedeck.prompts.study.studyfile import built_in_names, read_source
from probedeck.prompts.tables.delimited import NoHeader

TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".jsonl", ".json", ".parquet")
MOST_LISTED = 200


def is_table(name: str) -> bool:
    path = typed_path(name)
    return path.is_file() and any(suffix.lower() in TABLES for suffix in path.suffixes[-2:])


def nearby_files() -> dict[str, str]:
    """The studies, bundles and tables in the working directory."""
    # Excel keeps a lock file, ~$NAME.xlsx, beside an open workbook.
    nearby = [str(p) for pattern in ("[!.~]*", "data/[!.~]*") for p in sorted(Path().glob(pattern))]
    studies = [p for p in nearby if p.endswith((".toml", ".zip")) and p != "pyproject.toml"]
    tables = list(filter(is_table, nearby))[:MOST_LISTED]
    about = {p: "open these shared runs" if p.endswith(".zip") else "a study" for p in studies}
    about |= dict.fromkeys(tables, "make a study from this table")
    return {path: f"{path:<20} {text}" for path, text in about.items()}


def study_picker() -> Picker:
    own = {n: f"{n:<20} {read_source(n).parse().get('description', '')}" for n in built_in_names()}
    return Picker("Study, or a table to make one from", nearby_files() | own, free=True)


def names_form(table: NoHeader) -> Form[list[str]]:
    def names(typed: dict[str, str]) -> list[str]:
        if len(given := parse_names(typed["›"])) != table.width:
            raise InputError(f"That is {len(given)} names. Give {table.width}.")
        return given

    title = f"The table seems to have no header. Name its {table.width} columns, with commas"
    first = " | ".join(one_line(cell, 24) for cell in table.first_row)
    note = f"Its first row: {first}. If that is its header, type those names."
    return Form(title, {"›": ""}, names, note)
