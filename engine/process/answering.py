"""The job of putting a run's items to a model and storing what comes back."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from probedeck.engine.backends.api import caveats
from probedeck.engine.backends.api.billing import Usage, cost_of, worst_cost
from probedeck.engine.core.backend import Request, Responses
from probedeck.engine.core.examples import telling_examples
from probedeck.engine.core.keys import cache_name
from probedeck.engine.core.spec import CHECKPOINTS
from probedeck.engine.extraction import Extractor
from probedeck.engine.extraction.scoring import Sensitivity
from probedeck.engine.process.backlog import Backlog
from probedeck.engine.process.job import RunJob
from probedeck.engine.process.shift import Shift
from probedeck.engine.runs.integrity import whole_items
from probedeck.engine.runs.results import current_rules
from probedeck.errors import DeviceError, ProbedeckError
from probedeck.prompts.item import Item
from probedeck.store.cache import ResponseCache
from probedeck.store.files import Doc
from probedeck.store.run import RunFolder, Slot, latest_records

REQUESTS_PER_TASK = 20_000
SMALLEST_SHARE = 128
"""Fewer requests are not worth another worker."""
# A run may move to another device or library version, but not to other weights.
_MUST_NOT_CHANGE = ("revision", "base", "dtype", "chat_template")


class AnswerJob(RunJob):
    gives_way = True

    def __init__(
        self,
        folder: RunFolder,
        environment: dict[str, str],
        open_cache: Callable[[str], ResponseCache],
    ) -> None:
        super().__init__(folder, environment)
        self.urgent = self.spec.is_try
        # Else a grid of finetunes would show no result until all of them had trained.
        self.goes_next = self.spec.role in CHECKPOINTS
        self._was_cut_short = self.state.status in ("running", "interrupted")
        self._open_cache = open_cache
        self._cache_name = ""
        self._backlog: Backlog | None = None
        """Read when the first worker starts, since many runs may be queued."""
        self._examples: list[Request] = []
        self._identity: Doc | None = None
        self._failed_before: set[Slot] = set()
        self._extractor, self._sensitivity = Extractor(), Sensitivity("sum")
        self._answers_matter = not (self.spec.source and "measures" in self.spec.source.parse())

    def can_use_another_worker(self, working: int) -> bool:
        left = self._backlog.unclaimed if self._backlog else self.state.items - self.state.completed
        return left > SMALLEST_SHARE * working

    async def work(self, shift: Shift) -> bool:
        backlog = self._backlog = self._backlog or self._find_work()
        if not backlog.waiting:
            return True
        await self._identify(shift)
        if self.settings.cache:
            cache, keys = self._open_cache(self._cache_name), backlog.unclaimed_keys()
            hits = {
                key: caveats.from_cache(hit, self.settings)
                for key in keys
                if (hit := cache.get(key)) is not None
                and not caveats.is_outdated(hit, backlog.waiting[key][0][0], self.settings)
            }
            self._store(hits, cached=True)
        if backlog.unclaimed and not shift.should_stop:
            await shift.ask("load")
            self.measure_rate()
        while backlog.unclaimed and not shift.should_stop:
            if self.state.budget is not None:
                self.settings = replace(self.settings, budget=self.state.budget - self.state.spent)
            with backlog.claim(self._share_of(backlog.unclaimed)) as requests:
                await shift.ask("answer", requests=requests)
        return not backlog.waiting

    def _share_of(self, left: int) -> int:
        """Large shares batch well; shrinking ones let unequal workers finish together."""
        workers = len(self.places) - len(self.given_up)
        share = left if workers == 1 else max(SMALLEST_SHARE, left // (2 * workers))
        return min(share, REQUESTS_PER_TASK)

    def _find_work(self) -> Backlog:
        self.state.recount(self.records)
        self._extractor = Extractor(current_rules(self.folder))
        self._sensitivity = Sensitivity(self._extractor.rules.scoring)
        latest = latest_records(self.records)
        self._failed_before = {slot for slot, doc in latest.items() if "error" in doc}
        items = [Item.from_doc(doc) for doc in whole_items(self.folder)]
        backlog = Backlog(items, latest.keys() - self._failed_before, self.settings)
        if self.settings.provider == "local":
            self._examples = telling_examples(items)
        if unused := caveats.unused_options(self.spec.settings):
            self.warn(unused)
        if self._was_cut_short and self.settings.price:
            self._count_lost_requests(backlog)
        return backlog

    def _count_lost_requests(self, backlog: Backlog) -> None:
        """After a crash, the saved spending lags, and requests in flight may have been billed."""
        paid = (
            Usage(**d["usage"]) for d in self.records.after() if "usage" in d and "cached" not in d
        )
        recorded = sum(cost_of(usage, self.settings) for usage in paid)
        keys = islice(backlog.waiting, self.settings.concurrency)
        lost = sum(worst_cost(backlog.request(key), self.settings) for key in keys)
        self.state.spent = max(self.state.spent, recorded) + lost

    async def _identify(self, shift: Shift) -> None:
        began_with = dict(self.state.model) if self.state.completed else {}
        if began_with.get("source") == "hub":
            self.settings = replace(self.settings, revision=began_with["revision"])
        if "dtype" in began_with:
            self.settings = replace(self.settings, dtype=began_with["dtype"])
        identity = await shift.ask("identify", examples=self._examples)
        for name in _MUST_NOT_CHANGE:
            if began_with and began_with.get(name) != identity.get(name):
                raise ProbedeckError(
                    f"The model has changed since this run began ({name} {began_with.get(name)} "
                    f"is now {identity.get(name)}). Start a new run: one run never mixes models."
                )
        if began_with and began_with.get("corrections") != identity.get("corrections"):
            changed = {*began_with.get("corrections", ())} ^ {*identity.get("corrections", ())}
            raise ProbedeckError(
                "The version of probedeck that began this run put its items to the model "
                f"differently ({', '.join(sorted(changed))}). Start a new run."
            )
        first = self._identity = self._identity or identity
        for name in (name for name in identity if identity[name] != first.get(name)):
            raise DeviceError(
                f"This worker's {name} is {identity[name]}, and the run's is {first.get(name)}. "
                "Make them the same."
            )
        self.state.model.update(identity)
        self._cache_name = cache_name(identity, self.settings)

    def on_event(self, event: Doc) -> None:
        shared = len(self.places) > 1 and self._backlog and self._backlog.claimed
        if event["event"] == "activity" and shared:
            return  # One worker's loading should not hide the others' progress.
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
        assert self._backlog is not None
        documents = []
        for key, response in responses.items():
            self._note(response, self._backlog.waiting[key][0][0])
            for item, repeat, whole in self._backlog.answered_by(key, response, cached):
                reading = self._extractor.decide(item, whole).reading()
                documents.append(
                    {**item.to_doc(), "repeat": repeat, **whole, "first_reading": reading}
                )
                if item.gold is not None or self._answers_matter:
                    self._sensitivity.add(whole)
        if documents:
            self.records.insert_multiple(documents)
        self._backlog.complete(responses)
        if not self._backlog.waiting and (depends := self._sensitivity.warning):
            self.warn(depends)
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

    def _note(self, response: Doc, item: Item) -> None:
        """From the response, so that a run served from the cache says the same."""
        model = self.state.model
        if "adapted" in response:
            model.setdefault("adapted", {}).update(response["adapted"])
        for name, way in response.get("via", {}).items():
            if _add_to(model.setdefault("via", {}), name, way):
                self.warn(f"The server gave its {name} in more than one way. See the signature.")
        for text in caveats.warnings_of(response):
            self.warn(text)
        # The cache knows a server's model only by the name that the user gave it.
        if "served" in response and _add_to(model, "served", response["served"]):
            self.warn(
                "The replies come from more than one model: the signature names them. If the "
                "server's model was changed, start again with --no-cache or another model name."
            )
        if response.get("finish") == "reasoning":
            self.warn(
                "Some replies ran out of tokens while the model was reasoning, and have no "
                "answer. Raise --thinking-tokens."
            )
        # A choice is mostly made long before the limit, but a text is judged as a whole.
        elif response.get("finish") == "length" and not item.options:
            self.warn(
                f"Some outputs were cut at {self.settings.max_new_tokens} tokens, which lowers "
                "their scores. Raise --max-new-tokens."
            )


def _add_to(facts: Doc, name: str, value: str) -> bool:
    """Keep every value that a run has met, and say whether there are several."""
    values = {*value.split(" + "), *facts.get(name, value).split(" + ")}
    facts[name] = " + ".join(sorted(values))
    return len(values) > 1
