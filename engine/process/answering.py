"""The job of putting a run's items to a model and storing what comes back."""

from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import islice

from probedeck.engine.api.billing import Usage, cost_of, worst_cost
from probedeck.engine.backend import Request, Responses
from probedeck.engine.extraction import Extractor
from probedeck.engine.keys import cache_name, request_key
from probedeck.engine.process.handle import WorkerHandle
from probedeck.engine.process.job import RunJob
from probedeck.engine.results import current_rules
from probedeck.errors import ProbedeckError
from probedeck.prompts.item import Item
from probedeck.store.cache import ResponseCache
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder

REQUESTS_PER_TASK = 20_000
# A run may move to another device or library version, but not to other weights.
_MUST_NOT_CHANGE = ("revision", "dtype", "chat_template")


class AnswerJob(RunJob):
    gives_way = True

    def __init__(
        self,
        folder: RunFolder,
        environment: dict[str, str],
        open_cache: Callable[[str], ResponseCache],
    ) -> None:
        super().__init__(folder, environment)
        self.urgent = "trial" in folder.spec
        # Else a grid of finetunes would show no result until all of them had trained.
        self.goes_next = "evaluates" in folder.spec
        self._was_cut_short = self.state.status in ("running", "interrupted")
        self._open_cache = open_cache
        self._cache_name = ""
        self._waiting: dict[str, list[tuple[Item, int]]] | None = None
        """The items and repeat numbers that each outstanding request will answer."""
        self._failed_before: set[tuple[str, int]] = set()
        self._extractor = Extractor()

    async def work(self, worker: WorkerHandle) -> bool:
        if self._waiting is None:
            self._waiting = self._find_work()
            if self._was_cut_short and self.settings.price:
                self._count_lost_requests(list(self._waiting))
        if not self._waiting:
            return True
        await self._identify(worker)
        if self.settings.cache:
            cache = self._open_cache(self._cache_name)
            hits = {key: hit for key in self._waiting if (hit := cache.get(key)) is not None}
            self._store(hits, cached=True)
        if self._waiting and not self.should_stop:
            await self.ask(worker, "load")
            self.measure_rate()
        while self._waiting and not self.should_stop:
            requests = [self._request(key) for key in islice(self._waiting, REQUESTS_PER_TASK)]
            if self.state.budget is not None:
                self.settings = replace(self.settings, budget=self.state.budget - self.state.spent)
            await self.ask(worker, "answer", requests=[asdict(each) for each in requests])
        return not self._waiting

    def _find_work(self) -> dict[str, list[tuple[Item, int]]]:
        self.state.recount(self.records)
        self._extractor = Extractor(current_rules(self.folder))
        latest = {(doc["id"], doc["repeat"]): doc for doc in self.records.after()}
        self._failed_before = {slot for slot, doc in latest.items() if "error" in doc}
        items = [Item.from_doc(doc) for doc in self.folder.table("items").after()]
        waiting: dict[str, list[tuple[Item, int]]] = {}
        for repeat in range(self.settings.repeats):
            for item in items:
                if (item.id, repeat) not in latest or (item.id, repeat) in self._failed_before:
                    waiting.setdefault(request_key(item, repeat, self.settings), []).append(
                        (item, repeat)
                    )
        return waiting

    def _count_lost_requests(self, keys: list[str]) -> None:
        """After a crash, the saved spending lags, and requests in flight may have been billed."""
        paid = (
            Usage(**d["usage"]) for d in self.records.after() if "usage" in d and "cached" not in d
        )
        recorded = sum(cost_of(usage, self.settings) for usage in paid)
        lost = [
            worst_cost(self._request(k), self.settings) for k in keys[: self.settings.concurrency]
        ]
        self.state.spent = max(self.state.spent, recorded) + sum(lost)

    def _request(self, key: str) -> Request:
        assert self._waiting is not None
        item = self._waiting[key][0][0]
        seed = int(key[:7], 16)
        return Request(key, item.prompt, item.options, item.system, item.kind, seed)

    async def _identify(self, worker: WorkerHandle) -> None:
        began_with = dict(self.state.model) if self.state.completed else {}
        if began_with.get("source") == "hub":
            self.settings = replace(self.settings, revision=began_with["revision"])
        if "dtype" in began_with:
            self.settings = replace(self.settings, dtype=began_with["dtype"])
        identity = await self.ask(worker, "identify")
        for name in _MUST_NOT_CHANGE:
            if began_with and began_with.get(name) != identity.get(name):
                raise ProbedeckError(
                    f"The model has changed since this run began ({name} {began_with.get(name)} "
                    f"is now {identity.get(name)}). Start a new run: one run never mixes models."
                )
        self.state.model.update(identity)
        self._cache_name = cache_name(identity, self.settings)

    def on_event(self, event: Doc) -> None:
        if event["event"] == "responses":
            responses: Responses = event["responses"]
            self._store(responses, cached=False)
            if self.settings.cache:
                self._open_cache(self._cache_name).put(
                    {key: each for key, each in responses.items() if "error" not in each}
                )
            self.measure_rate()
        elif event["event"] == "spent":
            self.state.spent += event["dollars"]
        elif event["event"] == "computed":
            self.state.model_seconds += event["seconds"]
        super().on_event(event)

    def _store(self, responses: Responses, cached: bool) -> None:
        assert self._waiting is not None
        documents = []
        for key, response in responses.items():
            self._note(response)
            for position, (item, repeat) in enumerate(self._waiting.pop(key)):
                document = {**item.to_doc(), "repeat": repeat, **response}
                if (cached or position) and "error" not in response:
                    document["cached"] = True
                document["first_reading"] = self._extractor.decide(item, response).reading()
                documents.append(document)
        if not documents:
            return
        self.records.insert_multiple(documents)
        for document in documents:
            failed = "error" in document
            self.state.errors += failed - (
                (document["id"], document["repeat"]) in self._failed_before
            )
            self.state.completed += not failed
            self.state.cached += "cached" in document
        self.state.records_size = self.records.size
        if self._extractor.runaway:
            self.warn(self._extractor.runaway)
        self.save_soon()

    def _note(self, response: Doc) -> None:
        """From the response, so that a run served from the cache says the same."""
        for name, change in response.get("adapted", {}).items():
            self.state.model.setdefault("adapted", {})[name] = change
            self.warn(f"The model rejects {name}, so it was {change}.")
        if "served" in response:
            self.state.model["served"] = response["served"]
        if response.get("finish") == "reasoning":
            self.warn("The model spends its token limit on reasoning. Raise --max-new-tokens.")
