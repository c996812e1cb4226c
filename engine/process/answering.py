"""The job of putting a run's items to a model and storing what comes back."""

from dataclasses import replace
from itertools import islice
from typing import Any, cast
from uuid import uuid4

from probedeck.engine.backends.api import caveats, providers
from probedeck.engine.core.backend import MEASURED_ITEMS, Event, Request, Responses
from probedeck.engine.core.cache_keys import cache_name, request_of
from probedeck.engine.core.records import Response
from probedeck.engine.core.settings import MEASURED
from probedeck.engine.core.spec import CHECKPOINTS
from probedeck.engine.extraction import Extractor
from probedeck.engine.extraction.decision import Decision
from probedeck.engine.extraction.scoring import Sensitivity
from probedeck.engine.process.job import Assignment, RunJob
from probedeck.engine.runs.backlog import Backlog, telling_examples
from probedeck.engine.runs.planning import is_chat
from probedeck.engine.runs.results import current_rules, whole_items
from probedeck.engine.runs.reuse import (
    RETESTED,
    OpenCache,
    differing,
    is_beyond_chance,
    look_up,
    sample_of,
)
from probedeck.engine.runs.rounding import too_rough
from probedeck.engine.runs.spending import left_to_spend, spent_by
from probedeck.errors import DeviceError, Paused, ProbedeckError
from probedeck.prompts.item import Item
from probedeck.store.cache import Cached, digest
from probedeck.store.run import ModelFacts, RunFolder, Slot, latest_records

REQUESTS_PER_TASK = 20_000
SMALLEST_SHARE = 128
"""Fewer requests are not worth another worker."""
# A run may move to another device or library version, but not to other weights.
_MUST_NOT_CHANGE = ("revision", "base", "dtype", "chat_template")
_SERVER_CHANGED = (
    "The server no longer gives the replies that this run has stored. If it has other weights, "
    "serve the earlier ones or start a new run. If the weights are the same, resume once more."
)


class AnswerJob(RunJob):
    gives_way = True

    def __init__(self, folder: RunFolder, environment: dict[str, str], opener: OpenCache) -> None:
        super().__init__(folder, environment)
        self.urgent = self.spec.is_try
        # Else a grid of finetunes would show no result until all of them had trained.
        self.goes_next = self.spec.role in CHECKPOINTS
        self.state.spent = spent_by(folder, self.state)
        self._was_told_of_change = folder.saved_state().reason == _SERVER_CHANGED
        self._open_cache = opener
        self._cache_name, self._batch = "", uuid4().hex[:8]
        self._backlog: Backlog | None = None
        """Read when the first worker starts, since many runs may be queued."""
        self._examples: list[Request] = []
        self._identity: ModelFacts | None = None
        self._precision = ModelFacts()
        """The dtype and its measured error, to which every worker keeps."""
        self._sample: list[Request] = []
        self._failed_before: set[Slot] = set()
        self._extractor, self._sensitivity = Extractor(), Sensitivity("sum")
        has_measures = self.spec.source and "measures" in self.spec.source.parse()
        self._answers_matter = bool(self.spec.correct) or not has_measures

    def can_use_another_worker(self, working: int) -> bool:
        left = self._backlog.unclaimed if self._backlog else self.state.items - self.state.completed
        return left > SMALLEST_SHARE * working

    async def work(self, assignment: Assignment) -> bool:
        backlog = self._backlog = self._backlog or self._find_work()
        if not backlog.waiting:
            return True
        identity, hits = await self._identify(assignment), {}
        if self.settings.cache:
            asked = replace(self.settings, request_fields=self.spec.settings.request_fields)
            if "rounding" in self._precision and identity["dtype"] != "fp32":
                # Apart from responses that were never measured, or judged close by another rule.
                checked = self._extractor.rules.scoring if "half" in self._precision else "marked"
                identity = identity | {"dtype": f"{identity['dtype']} {checked}"}
            self._cache_name, found = look_up(self._open_cache, asked, self.environment, identity)
            hits = backlog.hits(found)
        self._hold_to_provider()
        self.settings = replace(self.settings, budget=left_to_spend(self.folder, self.state))
        if providers.is_users_own(self.settings):
            await assignment.ask("load")
            await self._check_server_is_the_same(assignment)
            hits = await self._retested(assignment, backlog, hits)
        self._store({key: hit.response for key, hit in hits.items()}, cached=True)
        if backlog.unclaimed and not assignment.should_stop:
            await assignment.ask("load", began_with=self._precision)
        self.measure_rate()
        while backlog.unclaimed and not assignment.should_stop:
            with backlog.claim(self._share_of(backlog.unclaimed)) as requests:
                await assignment.ask("answer", requests)
        return not backlog.waiting

    async def _retested(
        self, assignment: Assignment, backlog: Backlog, hits: dict[str, Cached]
    ) -> dict[str, Cached]:
        """Those that can be trusted. The weights may have changed between any two batches."""
        batches: dict[str | None, Responses] = {}
        for key, hit in sorted(hits.items()):
            if len(sample := batches.setdefault(hit.batch, {})) < RETESTED:
                sample[key] = hit.response
        keys = [key for sample in batches.values() for key in sample]
        now = await _retest(assignment, list(map(backlog.request, keys)))
        stale = {batch for batch, sample in batches.items() if differing(sample, now)}
        self._take({key: response for key, response in now.items() if hits[key].batch in stale})
        return {key: hit for key, hit in hits.items() if hit.batch not in stale}

    async def _check_server_is_the_same(self, assignment: Assignment) -> None:
        requests, before = sample_of(self.records.after(), self.settings)
        now = await _retest(assignment, requests)
        changed = differing(before, now)
        again = await _retest(assignment, [each for each in requests if each.key in changed])
        if not is_beyond_chance(before, now, again):
            return
        # Other hardware or batches can do this too, so the user has the last word.
        if not self._was_told_of_change:
            raise Paused(_SERVER_CHANGED)
        self.warn("The server's replies changed while this run was paused, so it may mix models.")

    def _hold_to_provider(self) -> None:
        """A router's providers differ in precision, so a run stays with the one that it met."""
        cached = self._open_cache(self._cache_name).entries if self._cache_name else {}
        met = [self.state.model, *(each.response for each in islice(reversed(cached.values()), 1))]
        provider = next(filter(None, (each.get("via", {}).get("provider") for each in met)), None)
        if provider and (route := providers.route_to(provider.split(" + ")[0], self.settings)):
            fields = (self.settings.request_fields or {}) | {"provider": route}
            self.settings = replace(self.settings, request_fields=fields)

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
        if rescored := sum("rescored" in doc for doc in latest.values()):
            self.state.model["rescored"] = rescored
        if not self.state.completed:  # It may begin afresh on another device.
            self.state.model.pop("half", None)
            self.state.model.pop("rounding", None)
        self._failed_before = {slot for slot, doc in latest.items() if "error" in doc}
        items = [Item.from_doc(doc) for doc in whole_items(self.folder)]
        backlog = Backlog(items, latest.keys() - self._failed_before, self.settings)
        if self.settings.provider == "local":
            self._examples = telling_examples(items)
            first = [request_of(each, digest(each.id)) for each in items[:MEASURED_ITEMS]]
            self._sample = self._examples[:1] + first  # The longest, since errors grow with length.
        if unused := caveats.unused_options(self.spec.settings):
            self.warn(unused)
        return backlog

    async def _identify(self, assignment: Assignment) -> ModelFacts:
        began_with = self.state.model.copy() if self.state.completed else {}
        if began_with.get("source") == "hub":
            self.settings = replace(self.settings, revision=began_with["revision"])
        if "half" in began_with or "rounding" in began_with:
            kept = {n: v for n, v in began_with.items() if n in ("dtype", "half", "rounding")}
            self._precision = cast(ModelFacts, kept)
        if "half" in began_with:  # A worker that cannot have fp32's results names another dtype.
            began_with["dtype"] = "half"
        if "dtype" in began_with:
            self.settings = replace(self.settings, dtype=began_with["dtype"])
        identity = await assignment.ask("identify", self._examples)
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
        if identity.get("dtype") in MEASURED:
            await self._settle_precision(assignment, identity)
        self.state.model.update(identity | self._precision)
        return first | {"dtype": self._precision["dtype"]} if self._precision else first

    async def _settle_precision(self, assignment: Assignment, identity: ModelFacts) -> None:
        """Once for a run. The cache keeps it too, so that a rerun need not load the model."""
        rule = self._extractor.rules.scoring
        if self.settings.mode == "score":  # The study may have chosen it.
            self.settings = replace(self.settings, scoring=rule)
        if not self._precision and identity["dtype"] == "half" and rule == "pmi":
            # A close call shows only beside the neutral prompt's scores, which come apart.
            self._precision = {"dtype": "fp32", "half": True}
        if self._precision:
            return
        name, key = digest(["rounding", cache_name(identity, self.settings)]), digest(self._sample)
        if self.settings.cache and (hit := self._open_cache(name).entries.get(key)):
            found = hit.response
        else:
            found = await assignment.ask("measure", self._sample)
        if not self._precision:  # Of a split run's workers, the first decides.
            self._precision = found
            if self.settings.cache and key not in self._open_cache(name).entries:
                self._open_cache(name).put({key: found}, self._batch)
            if warning := too_rough(found):
                self.warn(warning)

    def on_event(self, event: Event) -> None:
        shared = len(self.places) > 1 and self._backlog and self._backlog.claimed
        if "activity" in event and shared:
            return  # One worker's loading should not hide the others' progress.
        if "responses" in event:
            self._take(event["responses"])
        super().on_event(event)

    def _take(self, responses: Responses) -> None:
        self._store(responses, cached=False)
        if self.settings.cache:
            sound = {key: each for key, each in responses.items() if "error" not in each}
            self._open_cache(self._cache_name).put(sound, self._batch)
        self.measure_rate()

    def _store(self, responses: Responses, cached: bool) -> None:
        assert self._backlog is not None
        records, model = [], self.state.model
        chats = is_chat(self.settings, model)
        for key, response in responses.items():
            self._note(response)
            for item, repeat, whole in self._backlog.answered_by(key, response, cached):
                if whole.get("finish") == "length":
                    whole = whole | {"written_as": "reply" if chats else "continuation"}
                decision = self._extractor.decide(item, whole)
                self._warn_if_cut(item, whole, decision)
                reading = {"first_reading": decision.reading()}
                records.append({**item.to_doc(), "repeat": repeat, **whole, **reading})
                if item.gold is not None or self._answers_matter:
                    self._sensitivity.add(whole)
        if records:
            self.records.insert_multiple(records)
        self._backlog.complete(responses)
        if not self._backlog.waiting and (depends := self._sensitivity.warning):
            self.warn(depends)
        for record in records:
            failed, slot = "error" in record, (record["id"], record["repeat"])
            self.state.errors += failed - (slot in self._failed_before)
            self.state.completed += not failed
            self.state.cached += "cached" in record
            if "rescored" in record:
                model["rescored"] = model.get("rescored", 0) + 1
        self.state.records_size = self.records.size
        if self._extractor.runaway:
            self.warn(self._extractor.runaway)
        self.save_soon()

    def _note(self, response: Response) -> None:
        """From the response, so that a run served from the cache says the same."""
        model = self.state.model
        if self.settings.sampler:
            _add_to(model, "sampler", self.settings.sampler)
        if "adapted" in response:
            model.setdefault("adapted", {}).update(response["adapted"])
        for name, way in response.get("via", {}).items():
            if _add_to(model.setdefault("via", {}), name, way):
                self.warn(f"The server gave its {name} in more than one way. See the signature.")
        for text in caveats.warnings_of(response):
            self.warn(text)
        if "served" in response and _add_to(model, "served", response["served"]):
            self.warn(
                "The server gave its model more than one name: see the signature. If they are "
                "different models, start again with --no-cache."
            )

    def _warn_if_cut(self, item: Item, response: Response, decision: Decision) -> None:
        if response.get("context_full"):
            self.warn(
                "Some outputs were cut because the model's context was full, and may lack their "
                "answer. Shorten the prompts, or choose a model with a longer context."
            )
        elif response.get("finish") == "reasoning":
            self.warn(
                "Some replies ran out of tokens while the model was reasoning, and have no "
                "answer. Raise --thinking-tokens."
            )
        elif response.get("finish") == "length":
            cut = f"Some outputs were cut at {self.settings.max_new_tokens} tokens"
            span = decision.span if decision.answer else None
            reaches_the_cut = span and not response["output"][span[1] :].strip()
            # A base model never ends by itself, and makes its choice early or not at all.
            rambles = item.options and response["written_as"] == "continuation"
            if decision.rule == "truncated" and not rambles:
                self.warn(
                    f"{cut} before they gave an answer, and have none. Raise --max-new-tokens."
                )
            elif item.kind == "text" and (reaches_the_cut or "source" in item.details):
                self.warn(f"{cut}, which lowers their scores. Raise --max-new-tokens.")


async def _retest(assignment: Assignment, requests: list[Request]) -> Responses:
    wanted = requests and not assignment.should_stop
    return await assignment.ask("retest", requests) if wanted else {}


def _add_to(facts: Any, name: str, value: str) -> bool:
    """Keep every value that a run has met, and say whether there are several."""
    values = {*value.split(" + "), *facts.get(name, value).split(" + ")}
    facts[name] = " + ".join(sorted(values))
    return len(values) > 1
