"""A run as --json prints it."""

from probedeck.engine.core.spec import CHECKPOINTS, spec_of
from probedeck.engine.runs.results import current_reader
from probedeck.engine.runs.signature import signature
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder, RunState


def summary(run: RunFolder, state: RunState | None = None) -> Doc:
    state, spec = state or run.state(), spec_of(run)
    described: Doc = {
        "id": run.id,
        "name": run.name,
        "kind": spec.kind,
        "study": spec.study,
        "template": spec.template,
        "model": spec.settings.model,
        "mode": spec.settings.mode,
        "created": spec.created,
        "status": state.status,
        "items": state.items,
        "completed": state.completed,
        "errors": state.errors,
        "cached": state.cached,
        "reason": state.reason,
        "warnings": state.warnings,
        "backend": state.model,
        "model_seconds": state.model_seconds,
        "signature": signature(run, state),
    }
    if run.experiments:
        described["experiments"] = list(run.experiments)
    if spec.kind == "finetune":
        best = run.path / "best"
        described["checkpoint"] = str(best) if best.is_dir() else None
    if reader := current_reader(run):
        described["reader"] = reader
    if run.execution.get("price", spec.settings.price):
        described |= {"spent": state.spent, "budget": state.budget}
    if spec.origin and spec.role in (*CHECKPOINTS, "probe"):
        described |= spec.origin.to_doc()
    return described
