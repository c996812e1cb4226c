"""Finding, reading and checking study files."""

import math
import os
from collections.abc import Collection, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, cast

from probedeck.errors import InputError, suggest
from probedeck.prompts.files.text import read_typed
from probedeck.prompts.files.toml_source import KeyPath, Source
from probedeck.prompts.golds import is_tolerance
from probedeck.prompts.item import Kind
from probedeck.prompts.study.data import DATA_KEYS, own_places, read_data
from probedeck.prompts.study.definition import AS_LISTED
from probedeck.prompts.study.demonstrations import Demonstrations, by_template
from probedeck.prompts.study.design import Design, read_design
from probedeck.prompts.study.measures import SECTIONS, Formulas
from probedeck.prompts.study.rules import Rules, read_rules
from probedeck.prompts.study.script import script_of
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.turns import SPOKEN, Role, Turn, Wording, listed_turns
from probedeck.prompts.tables.dataset import Data
from probedeck.prompts.templates.rendering import Template
from probedeck.prompts.values.headings import stored_heading

Place = str | os.PathLike[str]
Places = Place | Sequence[Place] | None
"""Files, folders or globs."""
BUILT_IN = Path(__file__).parent.parent / "studies"
DEFAULT_MAX_NEW_TOKENS = 32
STARTS = ("auto", "on", "off", "tokenizer")
_KEYS = {
    **dict.fromkeys(["name", "description", "kind", "counterbalance"], str),
    **dict.fromkeys(["gold", "correct", "label", "baseline"], str),
    **dict.fromkeys(["group_by", "stratify_by", "balance_by", "item_by"], list[str]),
    **dict.fromkeys(["max_new_tokens", "base_max_new_tokens"], int),
    **dict.fromkeys(["options", "also_accept"], str | list[str | int]),
    "tolerance": object,
    "bos": STARTS,
    "data": DATA_KEYS,
    "demonstrations": list | dict,
    "regions": str | dict[str, str],
    **dict.fromkeys(["variables", "heuristics"], dict[str, str]),
    **dict.fromkeys(["factors", "templates", "scale", "extraction", "finetune", *SECTIONS], dict),
}
"""Every key of a study file, with its shape."""
_NEEDS = {
    "also_accept": ("gold", "the study has no gold. Add one, or take this out."),
    "tolerance": ("gold", "the study has no gold. Add one, or take this out."),
    "counterbalance": ("options", "there are no options to reorder. Add some."),
    "scale": ("options", "there are no options to rate with. Add some."),
}
"""The keys that need another, with what is said if that is absent."""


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
    return read_rules(read_source(name))


def asks_for_numbers(name: str) -> bool:
    return read_source(name).parse().get("kind") == "number"


def parse_study(source: Source, data: Places = None, encoding: str | None = None) -> Study:
    # A run stores its paths as one text, with a line for each.
    places = os.fspath(data).split("\n") if isinstance(data, str | os.PathLike) else data or []
    paths = [str(Path(place).expanduser().absolute()) for place in places if place]
    top = _checked(source)
    if "data" not in top and (paths or encoding):
        flag = "--data" if paths else "--encoding"
        raise InputError(f"{source.name} has no [data] section. Leave out {flag}.")
    if not paths and {"reader", "file"} <= top.get("data", {}).keys():
        paths = own_places(source, ("data",), top["data"])  # Else a corpus's sample stands in.
    design = read_design(source, top.get("factors", {}))
    rows = read_data(source, top["data"], paths, encoding) if "data" in top else None
    study = _Reader(source, top, design, rows).study("\n".join(paths) or None, encoding)
    _check_measuring(study)
    return study


def reworded(
    study: Study, source: Source, name: str, spoken: dict[str, Any], shown: Demonstrations | None
) -> Wording:
    """The template `name` with other turns, checked as it would be in the study's file."""
    top, study = _checked(source), copy(study)
    old = top["templates"][name]
    kept = {k: v for k, v in old.items() if k not in SPOKEN} if isinstance(old, dict) else {}
    reader = _Reader(source, top | {"templates": {name: kept | spoken}}, study.design, study.data)
    reader.names = [*study.names, "demonstrations"] if shown else study.names
    study.source, study.templates = source, study.templates | {name: reader.wording(name, shown)}
    _check_measuring(study)
    if any(formula.turns for formula in study.formulas.all.values()):
        Formulas.read(source, top, study.columns, study.levels, _turn_names(study))
    return study.templates[name]


def _turn_names(study: Study) -> set[str]:
    return {turn.name for each in study.templates.values() for turn in each.turns if turn.name}


def _checked(source: Source) -> dict[str, Any]:
    """The file's keys, each of its shape, and each with the others that it needs."""
    top = source.parse()
    misplaced = {"gold", "options", "group_by", "stratify_by", "item_by", "also_accept"}
    for section in ("factors", "variables", "templates", "regions", *SECTIONS):
        if isinstance(table := top.get(section), dict):
            for key in misplaced & set(table):
                raise source.error((section, key), "move this key above the first [section].")
    if isinstance(top.get("gold"), list):
        raise source.error(("gold",), "give one, and list the others in also_accept = […].")
    top = dict(source.checked((), top, _KEYS))
    if top.get("kind") == "pair" or top.get("regions"):
        top.setdefault("templates", {"bare": ""})
    if not top.get("templates"):
        raise source.error((), "the study has no templates. Add a [templates] section.")
    for key, (needed, problem) in _NEEDS.items():
        if top.get(key) not in (None, "", {}) and not top.get(needed):
            raise source.error((key,), problem)
    if isinstance(options := top.get("options"), list) and len(options) == 1:
        raise source.error(("options",), "list two or more, or none for a free-text answer.")
    for key in ("base_max_new_tokens", "max_new_tokens"):
        if top.get(key, 1) < 1:
            raise source.error((key,), "allow at least one token.")
    for option, value in top.get("scale", {}).items():
        if type(value) not in (int, float) or not math.isfinite(value):
            raise source.error(("scale", option), f"write a number, not {value!r:.60}.")
    if "tolerance" in top:
        top["tolerance"] = str(top["tolerance"]).strip()
        if top.get("kind") != "number":
            raise source.error(("tolerance",), 'only a number has one. Add kind = "number".')
        if not is_tolerance(top["tolerance"]):
            raise source.error(("tolerance",), 'write an amount such as 0.01, or a share: "1%".')
    return top


def _check_measuring(study: Study) -> None:
    source = study.source
    if study.kind == "passage" and study.gold:
        raise source.error(("gold",), "a passage has no answer. Write [predictions] instead.")
    for key, wording in study.templates.items() if study.kind in ("pair", "passage") else ():
        if study.kind == "passage" and wording.turns[0].role == "system":
            raise source.error(("templates",), "a passage is plain text, with no system prompt.")
        if not wording.is_plain:
            problem = f"a {study.kind} is plain text, with no turns. Write one prompt."
            raise source.error(("templates", key), problem)
    for (*_, name), formula in study.formulas.all.items():
        if clash := [factor for factor in formula.crossed if factor in study.item_by]:
            raise source.error(("item_by",), f"{name} compares levels of {clash[0]}. Take it out.")
        if study.data and set(formula.crossed) & set(study.data.factors) and not study.item_by:
            raise source.error(
                ("data",),
                f"{name} compares rows, so say which belong together: add a line such as "
                'item_by = ["item"] above the first [section].',
            )


class _Reader:
    """Compiles a study's templates, each of which can name what was read before it."""

    def __init__(
        self,
        source: Source,
        top: dict[str, Any],
        design: Design,
        data: Data | None,
        at: KeyPath = (),
    ) -> None:
        """`top` is the file's table, or the one `at` a turn that asks a question of its own."""
        self.source, self.top, self.design, self.data, self.at = source, top, design, data, at
        self.columns = data.columns if data else []
        self.names = data.names if data else []

    def study(self, data_path: str | None, encoding: str | None) -> Study:
        source, top, names = self.source, self.top, self.names
        factors = [*(self.data.factors if self.data else []), *self.design.factors]
        shown = by_template(source, top, self.design, self.data)
        names += ["demonstrations"] if any(shown.values()) else []
        for name in self.design.factors:
            self.claim("factors", name)
        variables = {}
        for name, text in top.get("variables", {}).items():
            variables[name] = self.template(("variables", name), text)
            self.claim("variables", name)
        options = self.listed("options")
        names += ["options", AS_LISTED]
        if gold := self.optional("gold"):
            names.append("gold")
        elif "gold" in names:
            raise source.error(
                (), 'the study has no gold, but its data do. Add gold = "{{ gold }}".'
            )
        base_tokens = top.get("base_max_new_tokens", DEFAULT_MAX_NEW_TOKENS)
        study = Study(
            source=source,
            name=top.get("name", Path(source.name).stem),
            description=top.get("description", ""),
            kind=self.kind(),
            design=self.design,
            data=self.data,
            data_path=data_path,
            encoding=encoding,
            variables=variables,
            templates={name: self.wording(name, own) for name, own in shown.items()},
            options=options,
            counterbalance=self.counterbalance(),
            gold=gold,
            also_accept=self.listed("also_accept"),
            tolerance=top.get("tolerance"),
            label=self.optional("label"),
            heuristics=self.section("heuristics"),
            balance_by=self.chosen("balance_by", factors),
            group_by=self.chosen("group_by", factors),
            stratify_by=self.chosen("stratify_by" if "stratify_by" in top else "group_by", factors),
            max_new_tokens=top.get("max_new_tokens", base_tokens),
            rules=read_rules(source),
            finetune=top.get("finetune", {}),
            formulas=Formulas(source),
            regions=self.column_for("regions") or self.section("regions"),
            scale=top.get("scale", {}),
            baseline=self.optional("baseline"),
            item_by=self.chosen("item_by", [*factors, *self.columns]),
            bos=top.get("bos", "auto"),
        )
        study.formulas = Formulas.read(source, top, study.columns, study.levels, _turn_names(study))
        return study

    def claim(self, section: str, name: str) -> None:
        if name in self.names:
            raise self.source.error(
                (section, name), "a factor or column has this name. Rename one of them."
            )
        self.names.append(name)

    def template(self, path: KeyPath, text: str, turns: Collection[str] = ()) -> Template:
        return Template(text, self.names, partial(self.source.error, path), turns)

    def optional(self, key: str) -> Template | None:
        return self.template((*self.at, key), self.top[key]) if self.top.get(key) else None

    def section(self, key: str) -> dict[str, Template]:
        texts = self.top.get(key, {})
        return {name: self.template((key, name), text) for name, text in texts.items()}

    def listed(self, key: str) -> list[Template] | str:
        texts = self.top.get(key, ())
        return self.column_for(key) or [self.template((*self.at, key), str(t)) for t in texts]

    def column_for(self, key: str) -> str | None:
        """A text in place of several templates names a column of the data."""
        if not isinstance(value := self.top.get(key), str):
            return None
        if not self.columns:
            self.source.expect((*self.at, key), value, dict if key == "regions" else list)
        return self.column((*self.at, key), value)

    def column(self, path: KeyPath, name: str) -> str:
        name = stored_heading(name, self.columns)
        return self.source.expect_among(path, name, self.columns, "no data column")

    def chosen(self, key: str, known: Collection[str]) -> list[str]:
        names = [stored_heading(name, {*known, *self.columns}) for name in self.top.get(key, ())]
        for name in (n for n in names if self.data and n in self.data.columns and n not in known):
            problem = f"the column {name!r} is not a factor. List it in factors = […] under [data]."
            raise self.source.error((key,), problem)
        return [self.source.expect_among((key,), name, known, "unknown factor") for name in names]

    def wording(self, name: str, shown: Demonstrations | None) -> Wording:
        source, path, table = self.source, ("templates", name), self.top["templates"][name]
        listed = listed_turns(source, path, table)
        wording = Wording([], demonstrations=shown, script=script_of([turn for _, turn in listed]))
        for place, given in listed:
            wording.turns.append(self.turn(place, given, [t.name for t in wording.turns if t.name]))
        asking = [turn for turn in wording.turns if turn.role == "model"]
        is_free = any(not t.question.get("options", self.top.get("options")) for t in asking)
        if any(turn.mode for turn in asking) or (is_free and len(asking) > 1):
            for turn in asking:  # The run's mode cannot suit them all.
                turn.mode = turn.mode or "generate"
        if wording.shows_demonstrations and not shown:
            raise source.error(path, "it has no demonstrations to show. Add [demonstrations].")
        table = table if isinstance(table, dict) else {}
        if "restore" in table:
            wording.restore = self.column((*path, "restore"), table["restore"])
        if "regions" in table:
            if not self.top.get("regions"):
                raise source.error((*path, "regions"), "the study has none. Add some first.")
            wording.regions = self.column((*path, "regions"), table["regions"])
        return wording

    def turn(self, path: KeyPath, given: dict[str, Any], earlier: list[str]) -> Turn:
        if halves := given.get("demonstrations"):
            known = [*(name for name in self.names if name != "gold"), "shown"]
            blame = partial(self.source.error, path)
            pair = (Turn(r, Template(halves[r], known, blame)) for r in ("user", "assistant"))
            return Turn("demonstrations", pair=tuple(pair))
        if "model" not in given:
            ((role, text),) = given.items()
            return Turn(cast(Role, role), self.template(path, text, earlier))
        name, prefill = given["model"], given.get("prefill")
        if name in (*self.names, *earlier):
            raise self.source.error(path, f"a column or turn is called {name}. Rename this one.")
        text = self.template(path, prefill, earlier) if prefill else None
        turn = Turn("model", text, name, given.get("mode"), given.get("max_new_tokens"))
        own = _Reader(self.source, given, self.design, self.data, path)
        own.names = [each for each in self.names if each not in ("gold", "options", AS_LISTED)]
        if given.keys() & {"options", "kind"}:
            turn.question = {"kind": own.kind(), "options": own.listed("options"), "scale": {}}
            turn.question |= dict.fromkeys(["tolerance", "counterbalance", "baseline"])
        if turn.question or "gold" in given:
            own.names += ["options", AS_LISTED]
            turn.question |= {"gold": own.optional("gold"), "also_accept": [], "heuristics": {}}
        return turn

    def kind(self) -> Kind:
        top = self.top
        allowed: list[Kind] = ["text", "number", "passage"]
        if top.get("options"):
            allowed = ["choice", "pair"]
        kind: Kind = top.get("kind", "passage" if top.get("regions") else allowed[0])
        if top.get("regions") and (top.get("options") or kind != "passage"):
            raise self.source.error(("regions",), "regions are for passages, with no options.")
        if kind not in allowed:
            raise self.source.error(
                (*self.at, "kind"), "use choice or pair with options, else text, number or passage."
            )
        return kind

    def counterbalance(self) -> str | None:
        if not (name := self.top.get("counterbalance")):
            return None
        path, factors = ("counterbalance",), self.design.factors
        self.source.expect_among(path, name, factors, "unknown factor")
        if not all(isinstance(level, int) for level in factors[name].levels):
            raise self.source.error(
                path, f"give {name} the levels [false, true] to reverse, or [0, 1, …] to rotate."
            )
        return str(name)
