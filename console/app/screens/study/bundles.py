"""Opening a colleague's bundle, with its study written out to go on with."""

import os
from functools import partial
from itertools import chain, count
from pathlib import Path

from probedeck.console.app.keys import Key
from probedeck.console.app.shell.app import Shell, flow
from probedeck.engine.core.spec import spec_of
from probedeck.engine.services.unbundling import catch_up, unbundle
from probedeck.store.bundle import opened_bundle
from probedeck.store.run import RunFolder
from probedeck.store.store import Store


def _taken_in(store: Store, path: Path) -> list[RunFolder]:
    """A bundle that was opened before is not written out again."""
    with opened_bundle(path) as bundle:
        known = [run for run in store.runs() if run.id in bundle.entries]
        is_known = len(known) == len(bundle.entries)
        if is_known and not any(spec.source and spec.is_foreign for spec in map(spec_of, known)):
            catch_up(store, bundle, bundle.entries)
            return known
    names = chain([path.stem], (f"{path.stem}-{n}" for n in count(2)))
    return unbundle(store, path, Path(next(n for n in names if not os.path.lexists(n))))


@flow
async def open_bundle(app: Shell, path: Path) -> None:
    runs = await app.carry_out(partial(_taken_in, app.session.store, path), "opening the bundle")
    if last := max(runs[::-1], key=lambda run: spec_of(run).is_listed, default=None):
        app.open_run(last)
        if (spec := spec_of(last)).source and spec.adopted:
            app.tell(
                f"Its study is now {os.path.relpath(spec.source.name)}. {Key.EDIT} edits the "
                f"prompt, {Key.MODEL} chooses your model, and {Key.HISTORY} shows all of its runs."
            )
