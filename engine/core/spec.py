"""What a run was asked to do, which never changes."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal

from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.errors import InputError
from probedeck.prompts.files.source import Source
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.rules import BESIDE, Rules
from probedeck.prompts.study.studyfile import DEFAULT_MAX_NEW_TOKENS
from probedeck.store.files import Doc, damaged
from probedeck.store.run import RunFolder
from probedeck.version import __version__

TRY_ROLES = ("try", "confirm", "variant", "rival")
CHECKPOINTS = ("best", "last")
READER = "reader"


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

    def to_doc(self) -> Doc:
        """Under the keys of format 1, where it had one for this role."""
        if self.role in TRY_ROLES:
            return {"trial": {"of": self.of, "role": self.role}}
        if self.role in CHECKPOINTS:
            return {
                "evaluates": {"finetune": self.of, "checkpoint": self.role, "model": self.model}
            }
        return {"prompts_of": self.of} if self.role == "rerun" else {"origin": asdict(self)}

    @classmethod
    def take_from(cls, doc: Doc) -> "Origin | None":
        if tuned := doc.pop("evaluates", None):
            return cls(tuned["checkpoint"], tuned["finetune"], tuned["model"])
        if given := doc.pop("trial", None) or doc.pop("origin", None):
            return cls(**_known(cls, given))
        return cls("rerun", doc.pop("prompts_of")) if "prompts_of" in doc else None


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
    caveat: str | None = None
    template: str | None = None
    template_text: str | None = None
    versions_tried: int | None = None
    selection: Selection | None = None
    group_by: list[str] = field(default_factory=list)
    stratify_by: list[str] = field(default_factory=list)
    rules: Rules = field(default_factory=Rules)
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
    """Its settings and paths are a stranger's, and must never be acted on."""
    probedeck: str = __version__
    created: str = ""
    extras: Doc = field(default_factory=dict)
    """Keys that the core does not know: a paper's, or a later release's."""

    @property
    def role(self) -> str | None:
        return self.origin.role if self.origin else None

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

    def to_doc(self) -> Doc:
        doc = {each.name: getattr(self, each.name) for each in fields(self)}
        for name in _PARTS:
            if (part := doc[name]) is not None:
                doc[name] = part.to_doc() if hasattr(part, "to_doc") else asdict(part)
        doc |= self.rules.stored()
        extras, origin = doc.pop("extras"), doc.pop("origin")
        # Format 1 reads some keys by their presence, and expects these two beside a study.
        kept = ("data", "caveat") if self.source else ()
        doc = {k: v for k, v in doc.items() if k in kept or v not in (None, False)}
        return {**extras, **doc, **(origin.to_doc() if origin else {})}

    @classmethod
    def from_doc(cls, stored: Doc) -> "RunSpec":
        doc = dict(stored)
        origin = Origin.take_from(doc)
        known = _known(cls, doc)
        for name, kind in _PARTS.items():
            if (part := known.get(name)) is not None:
                known[name] = _read(kind, part)
        beside = {name: doc.pop(name, absent) for name, absent in BESIDE.items()}
        known["rules"] = replace(known.get("rules", Rules()), **beside)
        extras = {name: value for name, value in doc.items() if name not in known}
        return replace(cls(**known), origin=origin, extras=extras)


_PARTS: dict[str, Any] = {
    "settings": Settings,
    "source": Source,
    "selection": Selection,
    "rules": Rules,
    "recipe": Recipe,
}


def _read(kind: Any, doc: Doc) -> Any:
    return kind.from_doc(doc) if hasattr(kind, "from_doc") else kind(**_known(kind, doc))


def _known(kind: Any, doc: Doc) -> Doc:
    return {name: value for name, value in doc.items() if name in kind.__dataclass_fields__}


def spec_of(run: RunFolder) -> RunSpec:
    try:
        return RunSpec.from_doc(run.description)
    except (AttributeError, LookupError, TypeError, InputError) as error:
        raise damaged(run.path / "run.json") from error
