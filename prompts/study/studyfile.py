"""Finding, reading and checking study files."""

import math
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from probedeck.errors import InputError, suggest
from probedeck.prompts.files.source import KeyPath, Source
from probedeck.prompts.files.text import read_typed
from probedeck.prompts.golds import Grading
from probedeck.prompts.item import Kind
from probedeck.prompts.study.data import Data, read_data
from probedeck.prompts.study.design import Design, read_design
from probedeck.prompts.study.measures import Formulas
from probedeck.prompts.study.rules import Rules, read_rules
from probedeck.prompts.study.study import AS_LISTED, Study, Wording
from probedeck.prompts.templates.rendering import Template
from probedeck.prompts.values.cells import column_name

Place = str | os.PathLike[str]
Places = Place | Sequence[Place] | None
"""Files, folders or globs."""
BUILT_IN = Path(__file__).parent.parent / "studies"
DEFAULT_MAX_NEW_TOKENS = 32
STARTS = ("auto", "on", "off", "tokenizer")
_SETTINGS = (
    *("name", "description", "kind", "options", "counterbalance", "gold", "label"),
    *("group_by", "stratify_by", "balance_by", "max_new_tokens", "item_by", "baseline", "bos"),
    *("also_accept", "tolerance", "base_max_new_tokens"),
)
_SECTIONS = (
    *("factors", "data", "demonstrations", "variables", "templates"),
    *("heuristics", "extraction", "finetune", "measures", "predictions", "regions", "scale"),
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


def load_study(name: str, data: Places = None, encoding: str | None = None) -> Study:
    """A built-in study by name or a study file by path, with its data from `data` if given."""
    return parse_study(read_source(name), data, encoding)


def load_rules(name: str) -> Rules:
    """A study's extraction rules. The file need hold nothing else."""
    source = read_source(name)
    return read_rules(
        source, source.expect(("extraction",), source.parse().get("extraction", {}), dict)
    )


def asks_for_numbers(name: str) -> bool:
    return read_source(name).parse().get("kind") == "number"


def parse_study(source: Source, data: Places = None, encoding: str | None = None) -> Study:
    # A run stores its paths as one text, with a line for each.
    places = os.fspath(data).split("\n") if isinstance(data, str | os.PathLike) else data or []
    paths = [str(Path(place).expanduser().absolute()) for place in places if place]
    return _Reader(source, paths, encoding).study()


def _check_measuring(study: Study) -> None:
    source = study.source
    if study.kind == "passage" and study.gold:
        raise source.error(("gold",), "a passage has no answer. Write [predictions] instead.")
    if study.kind == "passage" and any(each.system for each in study.templates.values()):
        raise source.error(("templates",), "a passage is plain text, with no system prompt.")
    if study.bos not in STARTS:
        raise source.error(("bos",), f"unknown value. {suggest(study.bos, STARTS)}")
    for name, formula in study.formulas.all.items():
        if clash := [factor for factor in formula.crossed if factor in study.item_by]:
            raise source.error(("item_by",), f"{name} compares levels of {clash[0]}. Take it out.")
        if study.data and set(formula.crossed) & set(study.data.factors) and not study.item_by:
            raise source.error(
                ("data",),
                f"{name} compares rows, so say which belong together: add a line such as "
                'item_by = ["item"] above the first [section].',
            )


class _Reader:
    def __init__(self, source: Source, paths: list[str], encoding: str | None) -> None:
        self.source, self.paths, self.encoding = source, paths, encoding
        self.top = source.parse()
        source.expect_keys((), self.top, (*_SETTINGS, *_SECTIONS))
        misplaced = {"gold", "options", "group_by", "stratify_by", "item_by", "also_accept"}
        for section in ("factors", "variables", "templates", "measures", "predictions", "regions"):
            if isinstance(table := self.top.get(section), dict):
                for key in misplaced & set(table):
                    raise source.error((section, key), "move this key above the first [section].")
        if self.top.get("kind") == "pair" or self.top.get("regions"):
            self.top.setdefault("templates", {"bare": ""})
        if not self.top.get("templates"):
            raise source.error((), "the study has no templates. Add a [templates] section.")

    def table(self, key: str) -> dict[str, Any]:
        return self.source.expect((key,), self.top.get(key, {}), dict)

    def text(self, key: str, default: str) -> str:
        return self.source.expect((key,), self.top.get(key, default), str)

    def tokens(self, key: str, default: int) -> int:
        if (limit := self.source.expect((key,), self.top.get(key, default), int)) < 1:
            raise self.source.error((key,), "allow at least one token.")
        return limit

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
        names = [*(data.names if data else []), *constants]
        for name in design.factors:
            self.claim(("factors", name), names)
        variables = {}
        for name, text in self.table("variables").items():
            variables[name] = self.template(("variables", name), text, names)
            self.claim(("variables", name), names)
        options = self.options(columns, names)
        names += ["options", AS_LISTED]
        if isinstance(top.get("gold"), list):
            raise source.error(("gold",), "give one, and list the others in also_accept = […].")
        gold = self.optional("gold", names)
        if not gold and "gold" in names:
            raise source.error(
                (), 'the study has no gold, but its data do. Add gold = "{{ gold }}".'
            )
        names += ["gold"] if gold else []
        group_by = self.factor_names("group_by", [], factors)
        base_tokens = self.tokens("base_max_new_tokens", DEFAULT_MAX_NEW_TOKENS)
        study = Study(
            source=source,
            name=self.text("name", Path(source.name).stem),
            description=self.text("description", ""),
            kind=self.kind(bool(options)),
            design=design,
            data=data,
            data_path="\n".join(self.paths) or None,
            encoding=self.encoding,
            constants=constants,
            variables=variables,
            templates={
                name: self.wording(("templates", name), value, names, columns)
                for name, value in self.table("templates").items()
            },
            options=options,
            counterbalance=self.counterbalance(design),
            gold=gold,
            grading=Grading.read(
                source,
                top,
                lambda name: self.column(("also_accept",), name, columns),
                lambda text: self.template(("also_accept",), text, names),
            ),
            label=self.optional("label", names),
            heuristics={
                name: self.template(("heuristics", name), text, names)
                for name, text in self.table("heuristics").items()
            },
            balance_by=self.factor_names("balance_by", [], factors),
            group_by=group_by,
            stratify_by=self.factor_names("stratify_by", group_by, factors),
            max_new_tokens=self.tokens("max_new_tokens", base_tokens),
            rules=read_rules(source, self.table("extraction")),
            finetune=self.table("finetune"),
            formulas=Formulas(source),
            regions=self.regions(columns, names),
            scale=self.scale(bool(options)),
            baseline=self.optional("baseline", names),
            item_by=self.factor_names("item_by", [], [*factors, *columns]),
            bos=self.text("bos", "auto"),
        )
        study.formulas = Formulas.read(source, top, names, study.levels)
        _check_measuring(study)
        return study

    def optional(self, key: str, names: list[str]) -> Template | None:
        if self.top.get(key, "") == "":
            return None
        return self.template((key,), self.top[key], names)

    def regions(self, columns: list[str], names: list[str]) -> dict[str, Template] | str:
        if isinstance(value := self.top.get("regions"), str) and columns:
            return self.column(("regions",), value, columns)
        texts = self.table("regions").items()
        return {name: self.template(("regions", name), text, names) for name, text in texts}

    def scale(self, has_options: bool) -> dict[str, float]:
        for option, value in (scale := self.table("scale")).items():
            if not has_options:
                raise self.source.error(("scale",), "there are no options to rate with. Add some.")
            if type(value) not in (int, float) or not math.isfinite(value):
                raise self.source.error(("scale", option), f"write a number, not {value!r:.60}.")
        return scale

    def data(self) -> Data | None:
        if "data" not in self.top:
            if self.paths or self.encoding:
                flag = "--data" if self.paths else "--encoding"
                raise InputError(f"{self.source.name} has no [data] section. Leave out {flag}.")
            return None
        return read_data(self.source, self.table("data"), self.paths, self.encoding)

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
        self.source.expect_keys(path, value, ["prompt", "system", "restore", "regions"])
        wording = Wording(self.template((*path, "prompt"), value.get("prompt"), names))
        if "system" in value:
            wording.system = self.template((*path, "system"), value["system"], names)
        if "restore" in value:
            wording.restore = self.column((*path, "restore"), value["restore"], columns)
        if "regions" in value:
            if not self.top.get("regions"):
                raise self.source.error((*path, "regions"), "the study has none. Add some first.")
            wording.regions = self.column((*path, "regions"), value["regions"], columns)
        return wording

    def column(self, path: KeyPath, value: object, columns: list[str]) -> str:
        name = column_name(self.source.expect(path, value, str))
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
        allowed: tuple[Kind, ...] = (
            ("choice", "pair") if has_options else ("text", "number", "passage")
        )
        if self.top.get("regions"):
            if has_options or self.text("kind", "passage") != "passage":
                raise self.source.error(("regions",), "only a passage has them, with no options.")
            return "passage"
        for kind in allowed:
            if self.text("kind", kind) == kind:
                return kind
        raise self.source.error(
            ("kind",), "use choice or pair with options, else text, number or passage."
        )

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
