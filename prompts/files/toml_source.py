"""A TOML file's text, checks of what it holds, and errors that name the line at fault."""

import bisect
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

from probedeck.errors import InputError, suggest
from probedeck.prompts.files.limits import DEEPEST_NESTING, TOO_DEEP, is_too_deep

KeyPath = tuple[str | int, ...]
T = TypeVar("T")
_TYPE_NAMES: dict[type, str] = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number such as 3e-5",
    bool: "true or false",
    list: "a list in [brackets]",
    dict: "a table",
}
# tomllib takes quadratic time over the parts of a dotted key.
_KEY_PART = r"""(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])[ \t]*+(?:{_KEY_PART}){{{DEEPEST_NESTING}}}", re.M)
_MOST_REPARSED = 10_000_000
"""Characters. Beyond them, an error goes without its line number rather than come late."""


@dataclass(frozen=True)
class Source:
    name: str
    text: str

    def parse(self) -> dict[str, Any]:
        try:
            table = None if _DEEP_KEY.search(self.text) else tomllib.loads(self.text)
        except RecursionError:
            table = None
        except ValueError as error:
            problem = str(error).replace(
                "at end of document", f"still open at line {len(self.text.splitlines())}, the last"
            )
            raise InputError(
                f"{self.name} is not valid TOML: {problem}. Check the quotes and brackets there."
            ) from None
        if table is None or is_too_deep(table):
            raise InputError(f"{self.name}: {TOO_DEEP}. Flatten them.")
        return table

    def error(self, path: KeyPath, message: str, line_in_value: int = 1) -> InputError:
        line = self._line_of(path, line_in_value)
        place = f"{self.name}, line {line}" if line else self.name
        key = ".".join(part for part in path if isinstance(part, str))
        return InputError(f"{place}: {key}: {message}" if key else f"{place}: {message}")

    def expect(self, path: KeyPath, value: object, kind: type[T]) -> T:
        if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
            raise self.error(path, f"write {_TYPE_NAMES[kind]} here, not {value!r:.60}.")
        return value

    def checked(self, path: KeyPath, value: Any, shape: Any) -> Any:
        """The value, if it has the declared shape.

        A shape is a type, or a union of two; `list[str]`, which may be written as one bare text;
        `list[str | int]`, whose numbers become texts; `dict[str, SHAPE]`; a dictionary of the keys
        that a table may have, each with its shape; or a tuple of the texts that are allowed."""
        if isinstance(shape, dict):
            self.expect_keys(path, self.expect(path, value, dict), shape)
            return {key: self.checked((*path, key), value[key], shape[key]) for key in value}
        if isinstance(shape, tuple):
            if value not in shape:
                allowed = " or ".join(f'"{each}"' for each in shape)
                raise self.error(path, f"write {allowed} here, not {value!r:.60}.")
            return value
        if isinstance(shape, UnionType):
            first, second = get_args(shape)
            return self.checked(path, value, first if isinstance(value, first) else second)
        if get_origin(shape) is dict:
            keys = dict.fromkeys(self.expect(path, value, dict), get_args(shape)[1])
            return self.checked(path, value, keys)
        if shape == list[str | int]:
            texts = [str(n) if type(n) is int else n for n in self.expect(path, value, list)]
            return self.expect_texts(path, texts)
        if shape == list[str]:
            return self.expect_texts(path, value)
        return self.expect(path, value, shape)

    def expect_texts(self, path: KeyPath, value: object) -> list[str]:
        values = [value] if isinstance(value, str) else self.expect(path, value, list)
        return [self.expect(path, each, str) for each in values]

    def expect_among(self, path: KeyPath, name: str, known: Collection[str], problem: str) -> str:
        if name not in known:
            raise self.error(path, f"{problem} {name!r}. {suggest(name, known)}")
        return name

    def expect_keys(self, path: KeyPath, table: Mapping[str, Any], known: Iterable[str]) -> None:
        allowed = list(known)
        for key in table:
            if key not in allowed:
                raise self.error((*path, key), f"unknown key. {suggest(key, allowed)}")

    def _line_of(self, path: KeyPath, line_in_value: int) -> int | None:
        """tomllib keeps no positions, so find the shortest start of the file that has the key."""
        lines, reparsed = self.text.split("\n"), 0

        def defined_by(start: int) -> bool:
            nonlocal reparsed
            for end in range(start + 1, len(lines) + 1):
                if (reparsed := reparsed + len(text := "\n".join(lines[:end]))) > _MOST_REPARSED:
                    return False
                try:
                    value: Any = tomllib.loads(text)
                    for part in path:
                        value = value[part]
                except tomllib.TOMLDecodeError:
                    continue  # The cut fell inside a value of several lines.
                except (LookupError, TypeError):
                    return False
                return True
            return False

        index = bisect.bisect_left(range(len(lines)), True, key=defined_by)
        if not path or index == len(lines) or reparsed > _MOST_REPARSED:
            return None
        value_starts_below = lines[index].partition("=")[2].strip() in ('"""', "'''")
        return index + line_in_value + value_starts_below
