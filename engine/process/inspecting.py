"""The job of asking a model one question, whose answer goes to the client and is not stored."""

from probedeck.engine.process.job import Job
from probedeck.engine.process.protocol import pack_error
from probedeck.engine.process.shift import Shift
from probedeck.engine.settings import Settings
from probedeck.errors import ProbedeckError
from probedeck.store.files import Doc
from probedeck.store.run import Status

TASKS = {"inspect": ("identify", "load", "inspect"), "weigh": ("identify", "weigh")}


class InspectJob(Job):
    urgent = True

    def __init__(self, message: Doc) -> None:
        super().__init__(Settings.from_doc(message["settings"]), message["environment"])
        self._tasks, self._requests = TASKS[message["op"]], message.get("requests", [])
        if message["op"] == "weigh":
            self.places = [self.place_of_its_own]
        self.reply: Doc = {"error": "The engine stopped before it could answer."}

    async def work(self, shift: Shift) -> bool:
        for op in self._tasks:
            answer = await shift.ask(op, requests=self._requests)
        self.reply = answer
        return True

    def show(self, status: Status) -> None:
        """Nobody follows its progress."""

    def on_event(self, event: Doc) -> None:
        """Nor its worker's."""

    def warn(self, text: str) -> None:
        """Nor has it a state to keep a warning in."""

    def end(self, status: Status, error: ProbedeckError | None = None) -> None:
        if error:
            self.reply = pack_error(error)
        self.ended.set()
