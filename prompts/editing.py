"""Writing to study files, keeping their comments and layout."""

import shutil
import tomllib
from pathlib import Path
from typing import Any

from probedeck.errors import InputError
from probedeck.prompts.studyfile import read_source

STARTER = Path(__file__).with_name("starter.toml")


def create_file(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(
            f"{path} exists already and was left as it is. Choose another name."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def with_template(source: str, name: str, text: str) -> str:
    """The study file `source`, with the named template's prompt set to `text`."""
    import tomlkit

    value: Any = text
    spelled = f'value = """\n{text}"""'
    if "\n" in text and "\\" not in text and '"""' not in text:
        try:
            if tomllib.loads(spelled)["value"] == text:
                value = tomlkit.parse(spelled).item("value")
        except tomllib.TOMLDecodeError:
            pass  # It needs escapes, which tomlkit writes.
    document: Any = tomlkit.parse(source)
    templates = document.setdefault("templates", {})
    if isinstance(templates.get(name), dict):
        templates[name]["prompt"] = value
    else:
        templates[name] = value
    return str(tomlkit.dumps(document))


def save_template(path: Path, name: str, text: str) -> None:
    # Read afresh, so that an edit made elsewhere in the meantime is kept.
    source = read_source(str(path))
    source.parse()
    path = path.resolve()
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.write_text(with_template(source.text, name, text), encoding="utf-8")
        shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. The draft is kept.") from None
