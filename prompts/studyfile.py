"""Finding, reading and checking study files."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from probedeck.errors import InputError, suggest
from probedeck.prompts.data import Data, read_data
from probedeck.prompts.design import Design, read_design
from probedeck.prompts.item import Kind
from probedeck.prompts.rules import Rules, read_rules
from probedeck.prompts.source import KeyPath, Source
from probedeck.prompts.study import Study, Wording
from probedeck.prompts.templating import Template
from probedeck.prompts.textfile import read_typed

BUILT_IN = Path(__file__).parent / "studies"
DEFAULT_MAX_NEW_TOKENS = 32
_SETTINGS = (
    *("name", "description", "kind", "options", "counterbalance", "gold", "label"),
    *("group_by", "stratify_by", "balance_by", "max_new_tokens"),
)
_SECTIONS = (
    *("factors", "data", "demonstrations", "variables", "templates"),
    *("heuristics", "extraction", "finetune"),
)


def built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def study_path(name: str) -> Path:
    if name in built_in_names():
        return BUILT_IN / f"{name}.toml"
    path = Path(name).expanduser()
    if not path.is_file():
        known = built_in_names() + [str(other) for other in path.parent.glob("*.toml")]
        raise InputError(f"{name!r} is neither a built-in study nor a file. {suggest(name, known)}")
    return path.absolute()


def read_source(name: str) -> Source:
    path = study_path(name)
    return Source(str(path), read_typed(path))


def load_study(name: str, data: str | None = None) -> Study:
    """A built-in study by name or a study file by path, with its data from `data` if given."""
    return parse_study(read_source(name), data)


def load_rules(name: str) -> Rules:
    """A study's extraction rules. The file need hold nothing else."""
    source = read_source(name)
    return read_rules(
        source, source.expect(("extraction",), source.parse().get("extraction", {}), dict)
    )


def parse_study(source: Source, data_path: str | None = None) -> Study:
    return _Reader(source, data_path and str(Path(data_path).expanduser().absolute())).study()


class _Reader:
    def __init__(self, source: Source, data_path: str | None) -> None:
        self.source, self.data_path = source, data_path
        self.top = source.parse()
        source.expect_keys((), self.top, (*_SETTINGS, *_SECTIONS))
        for section in ("factors", "variables", "templates"):
            for key in {"gold", "options", "group_by", "stratify_by"} & set(self.table(section)):
                raise source.error((section, key), "move this key above the first [section].")
        if self.top.get("kind") == "pair":
            self.top.setdefault("templates", {"bare": ""})
        for key, example in (("gold", 'gold = "…"'), ("templates", "a [templates] section")):
            if not self.top.get(key):
                raise source.error((), f"the study has no {key}. Add {example}.")

    def table(self, key: str) -> dict[str, Any]:
        return self.source.expect((key,), self.top.get(key, {}), dict)

    def text(self, key: str, default: str) -> str:
        return self.source.expect((key,), self.top.get(key, default), str)

    def study(self) -> Study:
        source, top = self.source, self.top
        design, data = read_design(source, self.table("factors")), self.data()
        columns = data.columns if data else []
        factors = [*(data.factors if data else []), *design.factors]
        constants = {}
        if "demonstrations" in top:
            constants["demonstrations"] = source.expect(
                ("demonstrations",), top["demonstrations"], list
            )
        names = [*columns, *constants]
        for name in design.factors:
            self.claim(("factors", name), names)
        variables = {}
        for name, text in self.table("variables").items():
            variables[name] = self.template(("variables", name), text, names)
            self.claim(("variables", name), names)
        options = self.options(columns, names)
        gold = self.template(("gold",), top["gold"], [*names, "options"])
        names += ["options", "gold"]
        group_by = self.factor_names("group_by", [], factors)
        max_new_tokens = top.get("max_new_tokens", DEFAULT_MAX_NEW_TOKENS)
        if source.expect(("max_new_tokens",), max_new_tokens, int) < 1:
            raise source.error(("max_new_tokens",), "allow at least one token.")
        return Study(
            source=source,
            name=self.text("name", Path(source.name).stem),
            description=self.text("description", ""),
            kind=self.kind(bool(options)),
            design=design,
            data=data,
            data_path=self.data_path,
            constants=constants,
            variables=variables,
            templates={
                name: self.wording(("templates", name), value, names, columns)
                for name, value in self.table("templates").items()
            },
            options=options,
            counterbalance=self.counterbalance(design),
            gold=gold,
            label=self.template(("label",), top["label"], names) if "label" in top else None,
            heuristics={
                name: self.template(("heuristics", name), text, names)
                for name, text in self.table("heuristics").items()
            },
            balance_by=self.factor_names("balance_by", [], factors),
            group_by=group_by,
            stratify_by=self.factor_names("stratify_by", group_by, factors),
            max_new_tokens=max_new_tokens,
            rules=read_rules(source, self.table("extraction")),
            finetune=self.table("finetune"),
        )

    def data(self) -> Data | None:
        if "data" not in self.top:
            if self.data_path:
                raise InputError(f"{self.source.name} has no [data] section. Leave out --data.")
            return None
        given = Path(self.data_path) if self.data_path else None
        named = set(re.findall(r"\w+", self.source.text))
        return read_data(self.source, self.table("data"), given, named)

    def claim(self, path: tuple[str, str], names: list[str]) -> None:
        if path[1] in names:
            raise self.source.error(path, "a factor or column has this name. Rename one of them.")
        names.append(path[1])

    def template(self, path: KeyPath, text: object, names: Collection[str]) -> Template:
        source = self.source
        return Template(
            source.expect(path, text, str),
            names,
            lambda message, line: source.error(path, message, line),
        )

    def wording(
        self, path: KeyPath, value: object, names: list[str], columns: list[str]
    ) -> Wording:
        if not isinstance(value, dict):
            return Wording(self.template(path, value, names))
        self.source.expect_keys(path, value, ["prompt", "system", "restore"])
        wording = Wording(self.template((*path, "prompt"), value.get("prompt"), names))
        if "system" in value:
            wording.system = self.template((*path, "system"), value["system"], names)
        if "restore" in value:
            wording.restore = self.column((*path, "restore"), value["restore"], columns)
        return wording

    def column(self, path: KeyPath, value: object, columns: list[str]) -> str:
        name = self.source.expect(path, value, str)
        if name not in columns:
            raise self.source.error(path, f"no data column {name!r}. {suggest(name, columns)}")
        return name

    def options(self, columns: list[str], names: list[str]) -> list[Template] | str:
        path, value = ("options",), self.top.get("options", [])
        if isinstance(value, str) and columns:
            return self.column(path, value, columns)
        if len(self.source.expect(path, value, list)) == 1:
            raise self.source.error(path, "list two or more, or none for a free-text answer.")
        return [self.template(path, text, names) for text in value]

    def kind(self, has_options: bool) -> Kind:
        allowed: tuple[Kind, ...] = ("choice", "pair") if has_options else ("text",)
        for kind in allowed:
            if self.text("kind", kind) == kind:
                return kind
        raise self.source.error(("kind",), "use choice or pair with options, and text without.")

    def factor_names(self, key: str, default: list[str], known: Collection[str]) -> list[str]:
        names = self.source.expect_texts((key,), self.top.get(key, default))
        for name in names:
            if name not in known:
                raise self.source.error((key,), f"unknown factor {name!r}. {suggest(name, known)}")
        return names

    def counterbalance(self, design: Design) -> str | None:
        if not self.text("counterbalance", ""):
            return None
        path = ("counterbalance",)
        (name,) = self.factor_names(path[0], [], design.factors)
        if not self.top.get("options"):
            raise self.source.error(path, "there are no options to reorder. Add some.")
        if not all(isinstance(level, int) for level in design.factors[name].levels):
            raise self.source.error(
                path, f"give {name} the levels [false, true] to reverse, or [0, 1, …] to rotate."
            )
        return name
