"""The job of finetuning a model, and then queueing its evaluations."""

from collections.abc import Callable
from dataclasses import replace

from probedeck.engine.finetune import create_evaluations
from probedeck.engine.process.job import RunJob
from probedeck.engine.process.shift import Shift
from probedeck.store.files import Doc, timestamp
from probedeck.store.run import RunFolder
from probedeck.store.store import Store


class FinetuneJob(RunJob):
    own_process = True

    def __init__(
        self,
        store: Store,
        folder: RunFolder,
        environment: dict[str, str],
        submit: Callable[[str], None],
    ) -> None:
        super().__init__(folder, environment)
        self._store, self._submit = store, submit

    async def work(self, shift: Shift) -> bool:
        if self.state.model.get("source") == "hub":
            self.settings = replace(self.settings, revision=self.state.model["revision"])
        with self.folder.table("history", writable=True) as self._history:
            finished: bool = await shift.ask("train", folder=str(self.folder.path))
        if finished:
            self.state.completed = self.state.items
            for run in create_evaluations(self._store, self.folder, self.state.model["best"]):
                self._submit(run.id)
        return finished

    def on_event(self, event: Doc) -> None:
        if event["event"] == "history":
            self._history.insert({**event["entry"], "time": timestamp()})
            self.state.completed = event["entry"]["step"]
            self.measure_rate()
        super().on_event(event)
