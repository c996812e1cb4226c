"""Writing to study files, keeping their comments and layout."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from probedeck.errors import InputError
from probedeck.prompts.files.source import Source
from probedeck.prompts.study.rules import RULE_NAMES, Rules, read_rules
from probedeck.prompts.study.studyfile import read_source
from probedeck.saving import save

STARTER = Path(__file__).with_name("starter.toml")


def create_file(path: Path, text: str) -> None:
    save(path, text, "nothing")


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


def with_rules(source: Source, rules: Rules) -> str:
    """The study file `source`, changed only where its [extraction] section says otherwise."""
    import tomlkit

    old = read_rules(source, source.parse().get("extraction", {}))
    document: Any = tomlkit.parse(source.text)
    section = document.setdefault("extraction", {})
    for name, value in vars(rules).items():
        if value == getattr(old, name) or name == "scoring":
            continue
        if name == "order":
            for key in ("rules", "disable"):
                section.pop(key, None)
            disabled = [rule for rule in RULE_NAMES if rule not in value]
            usual = value == [rule for rule in RULE_NAMES if rule in value]
            name, value = ("disable", disabled) if usual else ("rules", value)
        section[name] = value
    return str(tomlkit.dumps(document))


def save_rules(path: Path, rules: Rules) -> None:
    save_edited(path, lambda source: with_rules(source, rules), "The run keeps its rules.")


def save_edited(path: Path, edit: Callable[[Source], str], comfort: str) -> None:
    # Read afresh, so that an edit made elsewhere in the meantime is kept.
    source = read_source(str(path))
    source.parse()
    edited = edit(source)
    try:
        save(path, edited, "anything")
    except InputError as error:
        raise InputError(f"{error} {comfort}") from None
