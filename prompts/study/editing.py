"""Drafts of a template, and writing them to study files with comments and layout kept."""

import re
import tomllib
from collections.abc import Collection
from contextlib import suppress
from copy import copy
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from probedeck.errors import InputError
from probedeck.prompts.files.toml_source import KeyPath, Source
from probedeck.prompts.study.demonstrations import by_template
from probedeck.prompts.study.rules import RULE_NAMES, Rules, read_rules
from probedeck.prompts.study.script import script_of, turns_in
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.studyfile import reworded
from probedeck.prompts.study.turns import SPOKEN, Wording

STARTER = Path(__file__).with_name("starter.toml")
_NO_DESIGN = (
    *("name", "description", "label", "measures", "heuristics", "finetune"),
    *("group_by", "stratify_by", "balance_by"),
)
_HELD_APART = (
    *(*SPOKEN, "templates", "demonstrations", "extraction"),
    *("max_new_tokens", "base_max_new_tokens"),
)


def with_rules(source: Source, rules: Rules) -> str:
    """The study file `source`, changed only where its [extraction] section says otherwise."""
    import tomlkit

    old = read_rules(source)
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


@lru_cache(maxsize=16)
def differ(one: Source, other: Source, template: str) -> bool:
    """Whether a run of this template could tell them apart, by more than their rules."""
    first, second = (
        top | {"templates": top.get("templates", {}).get(template), "extraction": None}
        for top in (one.parse(), other.parse())
    )
    return first != second


@lru_cache(maxsize=256)
def design_of(source: Source, template: str | None) -> dict[str, str]:
    """Its keys that change a prompt or a verdict, but for those that a `Draft` or a setting has."""
    top = source.parse()
    own = top.get("templates", {}).get(template)
    keys = top | (own if isinstance(own, dict) else {})
    return {k: repr(v) for k, v in keys.items() if k not in (*_NO_DESIGN, *_HELD_APART)}


def _section(name: str, value: object) -> str:
    import tomlkit

    return tomlkit.dumps({name: value}) if value else ""


@dataclass(frozen=True)
class Draft:
    prompt: str
    """Or all turns but the system's, as `script.py` spells them."""
    system: str = ""
    demonstrations: str = ""
    """In TOML, as the study file has them."""
    extraction: str = ""
    """In TOML too."""

    @staticmethod
    @lru_cache(maxsize=256)
    def of(source: Source, template: str | None, prompt: str) -> "Draft":
        """This prompt, and the other parts as the study file has them."""
        top = source.parse()
        templates = top.get("templates", {})
        own = templates.get(template or next(iter(templates), None))
        own = own if isinstance(own, dict) else {}
        return Draft(
            prompt,
            (own.get("turns") or [own])[0].get("system", ""),
            *(_section(name, (top | own).get(name)) for name in ("demonstrations", "extraction")),
        )

    @cached_property
    def table(self) -> dict[str, Any]:
        """The template's keys in a study file, in their shortest spelling."""
        turns, system = turns_in(self.prompt), {"system": self.system} if self.system else {}
        if [list(turn) for turn in turns] == [["user"]]:
            return system | {"prompt": turns[0]["user"]}
        return {"turns": [system, *turns] if system else turns}

    @staticmethod
    def _asking(turns: list[dict[str, Any]]) -> dict[str, Any]:
        """The user's turn to which the model first replies."""
        return [t for t in takewhile(lambda turn: "model" not in turn, turns) if "user" in t][-1]

    def with_question(self, text: str) -> "Draft":
        self._asking(turns := turns_in(self.prompt))["user"] = text
        return replace(self, prompt=script_of(turns))

    def with_examples(self, names: Collection[str], keys: dict[str, Any] | None) -> "Draft":
        """Its question once for each demonstration, with the gold after it. `names` are those
        that the question uses. Without `keys` to draw them by, one is left to be typed."""
        blank = {name: ["", ""] if name == "options" else "" for name in (*names, "gold")}
        draft = replace(self, demonstrations=_section("demonstrations", keys or [blank]))
        if re.search(r"\bin demonstrations\b|^@@ shown", self.prompt, re.M):
            return draft
        asked = self._asking(turns_in(self.prompt))["user"]
        own = re.compile(rf"(?<![\w.'\"])(?=(?:{'|'.join(names) or '$^'})\b)")
        solved = re.sub(r"(?s)\{\{.*?}}|\{%.*?%}", lambda code: own.sub("shown.", code[0]), asked)
        solved += "" if solved[-1:].isspace() else " "
        loop = f"{{% for shown in demonstrations %}}{solved}{{{{ shown.gold }}}}\n\n{{% endfor %}}"
        return draft.with_question(loop + asked)

    def _part(self, name: str, kind: Any) -> Source:
        source = Source(f"The {name}", getattr(self, name))
        source.checked((), source.parse(), {name: kind})
        return source

    @property
    def shown(self) -> Any:
        """The demonstrations, or the keys that draw them."""
        return self._part("demonstrations", list | dict).parse().get("demonstrations", [])

    @property
    def rules(self) -> Rules:
        return read_rules(self._part("extraction", dict))

    @cached_property
    def meaning(self) -> str:
        """The same for two drafts that differ only in how their TOML is spelled."""
        return repr((self.prompt, self.system, self.shown, self.rules))

    def changes(self, base: "Draft") -> dict[str, str]:
        return {name: text for name, text in asdict(self).items() if text != getattr(base, name)}

    def with_alias(self, option: str, alias: str) -> "Draft":
        rules = self.rules
        aliases = rules.aliases | {option: [*rules.aliases.get(option, ()), alias]}
        text = with_rules(Source("", self.extraction), replace(rules, aliases=aliases))
        return replace(self, extraction=text)

    def written(self, source: Source, base: "Draft", template: str, name: str) -> str:
        """The study file with what differs from `base`, which is `template`, saved as `name`."""
        import tomlkit

        changed = self.changes(base)
        text = with_rules(source, self.rules) if "extraction" in changed else source.text
        document: Any = tomlkit.parse(text)
        old = source.parse().get("templates", {}).get(template)
        keys = {k: v for k, v in old.items() if k not in SPOKEN} if isinstance(old, dict) else {}
        if "demonstrations" in changed:  # They become its own, so that the others' stay.
            keys["demonstrations"] = self.shown
            if not self.shown and "demonstrations" not in document:
                del keys["demonstrations"]
        if name != template or changed.keys() - {"extraction"}:
            kept = Draft.of(source, template, "").system
            system = self.system if name != template or "system" in changed else kept
            keys = _laid_out(replace(self, system=system).table) | keys
            _set_template(document.setdefault("templates", {}), name, keys)
        return tomlkit.dumps(document)

    def applied(self, study: Study, template: str) -> tuple[Study, Wording]:
        """The study as it would be, without reading its data again."""
        saved = study.templates[template]
        base, shown = Draft.of(study.source, template, saved.script), saved.demonstrations
        changed = self.changes(base)
        if changed.keys() - {"prompt"} or (changed and "turns" in self.table | base.table):
            study = copy(study)
            study.rules = self.rules
            text = self.written(study.source, base, template, template)
            study.source = Source(study.source.name, text)
            if "demonstrations" in changed:
                top = study.source.parse()
                shown = by_template(study.source, top, study.design, study.data)[template]
        unsaved = _Unsaved(study.source.name, study.source.text)
        wording = reworded(study, unsaved, template, self.table, shown)
        if "demonstrations" in changed:
            study.templates = {template: wording}
        return study, wording


class _Unsaved(Source):
    def error(self, path: KeyPath, message: str, line_in_value: int = 1) -> InputError:
        """Names a place in the draft, since the file's lines are not in sight."""
        match path:
            case ("templates", _, "prompt"):
                return InputError(f"Line {line_in_value}: {message}")
            case ("templates", _, "system"):
                return InputError(f"System prompt, line {line_in_value}: {message}")
            case ("templates", _, "turns", int(place), *_) if not message.startswith("turn "):
                return InputError(f"Turn {place + 1}, line {line_in_value}: {message}")
            case ("templates", *_):
                return InputError(message[:1].upper() + message[1:])
        return super().error(path, message, line_in_value)


def _laid_out(table: dict[str, Any]) -> dict[str, Any]:
    """With a line for each turn."""
    import tomlkit

    if "turns" not in table:
        return table | {"prompt": on_its_lines(table["prompt"])}
    turns = tomlkit.array().multiline(True)
    turns.extend(table["turns"])
    return {"turns": turns}


def on_its_lines(text: str) -> Any:
    """A text of several lines in triple quotes, unless it needs escapes, which tomlkit writes."""
    import tomlkit

    spelled = f'value = """\n{text}"""'
    with suppress(tomllib.TOMLDecodeError):
        if "\n" in text and "\\" not in text and tomllib.loads(spelled) == {"value": text}:
            return tomlkit.parse(spelled).item("value")
    return text


def _inline(value: Any) -> Any:
    """tomlkit would give a table a [heading], which an inline or dotted template cannot hold."""
    import tomlkit

    if type(value) not in (dict, list):
        return value
    holder = tomlkit.array()
    holder.append(value)
    return holder[0]


def _set_template(templates: Any, name: str, keys: dict[str, Any]) -> None:
    """A template is a bare text unless it has more than a prompt."""
    import tomlkit

    if isinstance(own := templates.get(name), dict):
        for key in own.keys() - keys.keys():
            del own[key]
        own.update({k: _inline(value) for k, value in keys.items() if own.get(k) != value})
    elif list(keys) != ["prompt"]:
        # A [table] would move behind the bare ones, and the first template is the default.
        templates[name] = inline = tomlkit.inline_table()
        inline.update({key: _inline(value) for key, value in keys.items()})
    else:
        templates[name] = keys["prompt"]


PARTS = tuple(each.name for each in fields(Draft))
