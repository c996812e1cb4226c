"""Whether a stored run is still all there."""

from probedeck.engine.core.spec import spec_of
from probedeck.errors import StoreError
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder


def whole_items(run: RunFolder) -> list[Doc]:
    """The items, or a finetune's examples. They are written once, so any shortfall is damage."""
    table, path, spec = run.table("items"), run.table_path("items"), spec_of(run)
    items, asked = table.after(), run.saved_state().items
    is_short = spec.kind == "run" and len(items) * spec.settings.repeats < asked
    if is_short or (path.exists() and table.size != path.stat().st_size):
        raise StoreError(
            f"{path} has lost all but {len(items):,} of its items. Restore it from a backup, or "
            "run the study again, which takes what was answered from the cache."
        )
    return items
