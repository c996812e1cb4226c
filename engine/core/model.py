"""Which model a run was on: the one source of labels, and of what counts as the same model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from probedeck.engine.core.spec import RunSpec
from probedeck.store.run import RunState


@dataclass(frozen=True)
class Model:
    name: str
    revision: str | None
    """The commit, or the digest of a folder's files, once the model has been found."""
    base_url: str | None
    quantize: str | None
    label: str = field(compare=False)

    @classmethod
    def of(cls, spec: RunSpec, state: RunState) -> "Model":
        settings, origin = spec.settings, spec.origin
        label = settings.model
        if origin and origin.model:
            stage = origin.role if origin.step is None else f"step {origin.step}"
            label = f"{origin.model} ({stage})"
        label += f"@{settings.revision}" if settings.revision else ""
        label += f" {settings.quantize}" if settings.quantize else ""
        revision = state.model.get("revision") or settings.revision
        return cls(settings.model, revision, settings.base_url, settings.quantize, label)


def distinct_labels(models: Sequence[Model]) -> dict[Model, str]:
    """Labels that also tell apart a retrained folder, or one name on two servers."""
    labels, sharing = {}, Counter(label for label, _ in {(each.label, each) for each in models})
    for model in models:
        shared = sharing[model.label] > 1
        detail = model.base_url or (model.revision or "")[:7]
        labels[model] = f"{model.label} [{detail}]" if shared and detail else model.label
    return labels


def distinct_wordings(specs: Sequence[RunSpec]) -> list[str | None]:
    """Templates' names, with the version where a template was edited between the runs."""
    texts = Counter(key[:2] for key in {(s.study, s.wording, s.template_text) for s in specs})
    return [
        f"{s.wording} v{s.version}" if s.version and texts[s.study, s.wording] > 1 else s.wording
        for s in specs
    ]
