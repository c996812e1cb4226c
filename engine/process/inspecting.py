"""The job of looking at one prompt, whose result goes to the client and is not stored."""

from probedeck.engine.process.handle import WorkerHandle
from probedeck.engine.process.job import Job
from probedeck.engine.process.protocol import pack_error
from probedeck.engine.settings import Settings
from probedeck.errors import ProbedeckError
from probedeck.store.files import Doc
from probedeck.store.run import Status


class InspectJob(Job):
    urgent = True

    def __init__(self, message: Doc) -> None:
        super().__init__(Settings.from_doc(message["settings"]), message["environment"])
        self._task = {"settings": message["settings"], "requests": message["requests"]}
        self.reply: Doc = {"error": "The engine stopped before it could look at the prompt."}

    async def work(self, worker: WorkerHandle) -> bool:
        for op in ("identify", "load", "inspect"):
            self.reply = await worker.ask({"op": op, **self._task}, lambda _: None)
        return True

    def show(self, status: Status) -> None:
        """Nobody follows its progress."""

    def end(self, status: Status, error: ProbedeckError | None = None) -> None:
        if error:
            self.reply = pack_error(error)
        self.ended.set()
