"""The job of asking a model one question, whose answer goes to the client and is not stored."""

import asyncio

from probedeck.engine.core.settings import Settings
from probedeck.engine.process.assignment import Shift
from probedeck.engine.process.job import Job
from probedeck.engine.process.protocol import pack, pack_error
from probedeck.errors import ProbedeckError
from probedeck.store.files import Doc
from probedeck.store.run import Status

TASKS = {
    "inspect": ("identify", "load", "inspect"),
    "stream": ("identify", "load", "stream"),
    "weigh": ("identify", "weigh"),
}


class InspectJob(Job):
    urgent = True

    def __init__(self, message: Doc, client: asyncio.StreamWriter) -> None:
        super().__init__(Settings.from_doc(message["settings"]), message["environment"])
        self._tasks, self._requests = TASKS[message["op"]], message.get("requests", [])
        self._follower = client if message["op"] == "stream" else None
        self._shift: Shift | None = None
        if message["op"] == "weigh":
            self.places = [self.place_of_its_own]
        self.reply: Doc = {"error": "The engine stopped before it could answer."}

    async def work(self, shift: Shift) -> bool:
        self._shift = shift
        for op in self._tasks:
            answer = await shift.ask(op, requests=self._requests)
        self.reply = answer
        return True

    def show(self, status: Status) -> None:
        if status == "queued":
            self.on_event({"event": "activity", "text": "waiting for the device"})

    def on_event(self, event: Doc) -> None:
        if self._follower and not self._follower.is_closing():
            self._follower.write(pack(event))
        elif self._follower and self._shift:  # The client has hung up, which means stop.
            self._shift.stop(at_once=False)

    def warn(self, text: str) -> None:
        self.on_event({"event": "warning", "text": text})

    def end(self, status: Status, error: ProbedeckError | None = None) -> None:
        if error:
            self.reply = pack_error(error)
        self.ended.set()
