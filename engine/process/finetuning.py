"""The job of finetuning a model, probing it on the way, and then queueing its evaluations."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from probedeck.engine.core.backend import Event
from probedeck.engine.process.answering import AnswerJob
from probedeck.engine.process.job import Assignment, RunJob
from probedeck.engine.process.protocol import WorkerLost
from probedeck.engine.runs.finetune import create_evaluations, create_point, points
from probedeck.errors import ProbedeckError, plural
from probedeck.store.files import timestamp
from probedeck.store.run import RunFolder
from probedeck.store.store import Store


class FinetuneJob(RunJob):
    own_process = shares_device = True

    def __init__(
        self,
        store: Store,
        folder: RunFolder,
        environment: dict[str, str],
        submit: Callable[[str], None],
        answering: Callable[[RunFolder], AnswerJob],
        stand_aside: Callable[[Assignment], Awaitable[None]],
    ) -> None:
        super().__init__(folder, environment)
        self._store, self._submit, self._answering = store, submit, answering
        self._stand_aside = stand_aside

    async def work(self, assignment: Assignment) -> bool:
        if self.state.model.get("source") == "hub":
            self.settings = replace(self.settings, revision=self.state.model["revision"])
        probes, done = range(len(self.folder.table("probes").after())), self._points_done()
        began_with = dict(self.state.model) if self.state.completed or done else {}
        with self.folder.table("history", writable=True) as self._history:
            answer = await assignment.ask(
                "train", folder=str(self.folder.path), began_with=began_with
            )
            while not isinstance(answer, bool):  # Training waits, and may lend its model.
                for probe in () if answer["step"] is None else probes:
                    if (probe, answer["step"]) not in done and self.halt_as != "cancelled":
                        await self._probe(assignment, probe, answer["step"])
                if assignment.is_in_the_way:
                    self.on_event({"activity": "waiting while prompts are tried"})
                    await self._stand_aside(assignment)
                    self.on_event({"activity": None})
                answer = await assignment.ask("go-on", stop=assignment.should_stop)
        if answer:
            facts = self.state.model
            self.state.completed = self.state.items = facts["last"]["step"]
            if "ended_at" in facts:
                self.state.reusable = False
            for run in create_evaluations(self._store, self.folder, facts, self.settings.device):
                self._submit(run.id)
        return answer

    def _points_done(self) -> set[tuple[int, int]]:
        """One that a crash cut short begins again, since a run never mixes two sets of weights."""
        done = set()
        for probe, step, run in points(self._store, self.folder):
            if run.state().status == "done":
                done.add((probe, step))
            else:
                self._store.delete(run)
        return done

    async def _probe(self, assignment: Assignment, probe: int, step: int) -> None:
        thinking = self.state.model.get("thinking")
        job = self._answering(create_point(self._store, self.folder, probe, step, thinking))
        job.settings = replace(job.settings, cache=False)  # These weights will not come again.
        job.show("running")
        try:
            with assignment.lent_to(job) as lent:
                job.end("done" if await job.work(lent) else "cancelled")
        except ProbedeckError as error:
            job.fail(error)
            # Before training it costs nothing to stop. Later, the training matters more.
            if isinstance(error, WorkerLost) or not step:
                raise
            self.warn(f"The probe {job.spec.study} failed: {error}")
        finally:
            job.records.close()
        if job.state.errors and not step:
            errors = plural(job.state.errors, "error")
            self.warn(
                f"The probe {job.spec.study} gave {errors}. Open run {job.folder.id} to read why."
            )

    def on_event(self, event: Event) -> None:
        if "steps" in event:  # Fewer than planned, where long examples are left out.
            self.state.items = event["steps"]
        elif "entry" in event:
            self._history.insert({**event["entry"], "time": timestamp()})
            self.state.completed = event["entry"]["step"]
            self.measure_rate()
        super().on_event(event)
