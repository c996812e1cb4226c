"""What a run was asked to do, which never changes."""

import os
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.rules import Rules
from probedeck.prompts.study.studyfile import DEFAULT_MAX_NEW_TOKENS
from probedeck.store.files import decoding
from probedeck.store.run import RunFolder
from probedeck.version import __version__

TRY_ROLES = ("try", "confirm", "variant", "rival")
CHECKPOINTS = ("best", "last")
MARKER = "probedeck.done"
"""Written last into a saved model's folder. Not .json, which would alter the model's digest."""
FINISH = "finish.json"
"""In a finetune's folder, it ends the training at the present step."""
READER = "reader"
DRAFT_SUFFIX = "-draft"
"""After the name of a template whose edits are not in the study file."""


@dataclass(frozen=True)
class Origin:
    """What a run was made for."""

    role: str
    """`rerun`, `probe`, READER, one of TRY_ROLES, or for an evaluation one of CHECKPOINTS."""
    of: str
    """The id of a run. For a try, a digest that names the study file and template."""
    model: str | None = None
    """The model that was finetuned."""
    step: int | None = None
    """How far it had trained when it was probed."""


@dataclass(frozen=True)
class RunSpec:
    study: str
    settings: Settings
    kind: Literal["run", "import", "finetune"] = "run"
    source: Source | None = None
    """The study file as it was, so that later edits change nothing."""
    data: str | None = None
    encoding: str | None = None
    """Of the data, if the user stated it apart from the study file."""
    data_digest: str | None = None
    """Of the rows that a study read from a user's file."""
    demonstrations: str | None = None
    """A digest of their table, and the seed that drew them, which a rerun's may not be."""
    caveat: str | None = None
    template: str | None = None
    template_text: str | None = None
    modes: dict[str, str] = field(default_factory=dict)
    """Of each of the model's turns by name, if the template states them."""
    version: int | None = None
    """The number of its prompt and settings in its study's history."""
    edited_from: str | None = None
    """The key of the version that was in the editor before it."""
    versions_tried: int | None = None
    selection: Selection | None = None
    group_by: list[str] = field(default_factory=list)
    stratify_by: list[str] = field(default_factory=list)
    correct: str | None = None
    """The formula by which its items say what is correct, if they have one."""
    rules: Rules = field(default_factory=Rules)
    renew_match: bool = False
    """Nobody chose the rules' match, so re-extraction changes it to the default."""
    max_new_tokens: int = DEFAULT_MAX_NEW_TOKENS
    """The study's limit. The run's own is in `settings`."""
    recipe: Recipe | None = None
    origin: Origin | None = None
    file: str | None = None
    """What an import read."""
    ids: Literal["prompt"] | None = None
    """Set where items had no ids, so that their prompts stand in."""
    folder_stamp: str | None = None
    """Of a model folder's files, to tell cheaply that it has been retrained."""
    unbundled: bool = False
    """Its settings are a stranger's, and must never be acted on."""
    adopted: bool = False
    """It came from a bundle whose study was written out, and its paths name those files."""
    probedeck: str = __version__
    created: str = ""
    extras: dict[str, Any] = field(default_factory=dict)
    """Keys that the core does not know: a paper's, or a later release's."""

    @property
    def role(self) -> str | None:
        return self.origin.role if self.origin else None

    @property
    def saved_template(self) -> str | None:
        """Its template's name in the study file."""
        return self.template and self.template.removesuffix(DRAFT_SUFFIX)

    @property
    def wording(self) -> str | None:
        """What tables call its template. All drafts of one have the same name."""
        is_draft = self.version and self.template != self.saved_template
        return f"v{self.version}" if is_draft else self.template

    @property
    def is_foreign(self) -> bool:
        """Its paths are a stranger's, and must never be read."""
        return self.unbundled and not self.adopted

    @property
    def study_file(self) -> str | None:
        """Its study's file, if that is the user's own and is still there."""
        source = None if self.is_foreign else self.source
        return source.name if source and os.path.isfile(source.name) else None

    @property
    def is_try(self) -> bool:
        return self.role in TRY_ROLES

    @property
    def is_listed(self) -> bool:
        """Quick tries and a second reader's work stay out of lists, and are never `last`."""
        return not self.is_try and self.role != READER

    def identity(self) -> tuple[object, ...]:
        """What two runs of the same items must share for one to stand for the other, apart from
        the rules, which can change once a run is stored."""
        what = self.kind, self.study, self.template, self.template_text, self.origin
        return *what, self.settings.identity(), self.recipe and self.recipe.identity()

    def to_doc(self) -> dict[str, Any]:
        stored = asdict(self)
        return {**stored.pop("extras"), **stored}

    @classmethod
    def from_doc(cls, stored: dict[str, Any]) -> "RunSpec":
        """A field that is missing has its default."""
        known = _known(cls, stored)
        extras = {name: value for name, value in stored.items() if name not in known}
        for name, kind in _PARTS.items():
            if known.get(name) is not None:
                known[name] = kind(**_known(kind, known[name]))
        return cls(**known, extras=extras)


_PARTS = {
    "settings": Settings,
    "source": Source,
    "selection": Selection,
    "rules": Rules,
    "recipe": Recipe,
    "origin": Origin,
}


def _known(kind: type, stored: dict[str, Any]) -> dict[str, Any]:
    return {each.name: stored[each.name] for each in fields(kind) if each.name in stored}


def spec_of(run: RunFolder) -> RunSpec:
    with decoding(run.path / "run.json"):
        return RunSpec.from_doc(run.description)
