"""The job of putting a run's items to a model and storing what comes back."""

from dataclasses import replace
from itertools import islice
from typing import Any, cast
from uuid import uuid4

from probedeck.engine.backends.api import caveats, providers
from probedeck.engine.core.backend import MEASURED_ITEMS, Event, Request, Responses
from probedeck.engine.core.cache_keys import cache_name, is_respelled, request_of
from probedeck.engine.core.records import Response
from probedeck.engine.core.settings import MEASURED, Settings
from probedeck.engine.core.spec import CHECKPOINTS
from probedeck.engine.extraction import Extractor
from probedeck.engine.extraction.decision import Decision
from probedeck.engine.extraction.scoring import Sensitivity
from probedeck.engine.process.job import Assignment, RunJob
from probedeck.engine.runs.backlog import Backlog, telling_examples
from probedeck.engine.runs.conversations import Conversations, rehearsed, turn_settings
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
from probedeck.engine.runs.run_items import RELEASES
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
        self._batch = uuid4().hex[:8]
        self._left: Conversations | None = None
        """Read when the first worker starts, since many runs may be queued."""
        self._examples: list[list[Request]] = []
        """For each turn."""
        self._identity: ModelFacts | None = None
        self._precision = ModelFacts()
        """The dtype and its measured error, to which every worker keeps."""
        self._sample: list[Request] = []
        self._failed_before: set[Slot] = set()
        self._extractor, self._sensitivity = Extractor(), Sensitivity("sum")
        has_measures = self.spec.source and "measures" in self.spec.source.parse()
        self._answers_matter = bool(self.spec.correct) or not has_measures

    def can_use_another_worker(self, working: int) -> bool:
        backlogs, state = self._left.backlogs if self._left else [], self.state
        left = backlogs[0].unclaimed if backlogs else state.items - state.completed
        return left > SMALLEST_SHARE * working

    async def work(self, assignment: Assignment) -> bool:
        left = self._left = self._left or self._find_work()
        self._save_records()
        if left.are_over:
            return True
        for backlog, identity in zip(left.backlogs, await self._identify(assignment), strict=True):
            self._open_cache_for(backlog, identity)
        self._hold_to_provider(left.backlogs[0].cache_name)
        loaded, kept = None, None

        async def turn_to(backlog: Backlog) -> None:
            nonlocal loaded, kept
            if loaded is not backlog:
                self.settings = replace(
                    self.settings, budget=left_to_spend(self.folder, self.state)
                )
                settings, loaded = self._settings_of(backlog), backlog
                kept = await assignment.ask("load", settings=settings, began_with=self._precision)

        if is_users_own := providers.is_users_own(self.settings):
            await turn_to(left.backlogs[-1])
            await self._check_server_is_the_same(assignment, left.backlogs[-1])
        while True:
            for backlog in left.backlogs:
                if (hits := backlog.hits()) and is_users_own:
                    await turn_to(backlog)
                    hits = await self._retested(assignment, backlog, hits)
                self._store(backlog, {key: hit.response for key, hit in hits.items()}, cached=True)
            if not (due := left.next_backlog) or assignment.should_stop:
                return left.are_over
            await turn_to(due)
            self.measure_rate()
            with due.claim(self._share_of(due, kept)) as requests:
                if requests and not assignment.should_stop:
                    await assignment.ask("answer", requests, self._settings_of(due))

    def _settings_of(self, backlog: Backlog) -> Settings:
        return turn_settings(backlog.turn, self.settings)

    def _open_cache_for(self, backlog: Backlog, identity: ModelFacts) -> None:
        if not self.settings.cache:
            return
        asked = replace(
            self._settings_of(backlog), request_fields=self.spec.settings.request_fields
        )
        if "rounding" in self._precision and identity["dtype"] != "fp32":
            # Apart from responses that were never measured, or judged close by another rule.
            checked = self._extractor.rules.scoring if "half" in self._precision else "marked"
            identity = identity | {"dtype": f"{identity['dtype']} {checked}"}
        backlog.use_cache(*look_up(self._open_cache, asked, self.environment, identity))

    async def _retested(
        self, assignment: Assignment, backlog: Backlog, hits: dict[str, Cached]
    ) -> dict[str, Cached]:
        """Those that can be trusted. The weights may have changed between any two batches."""
        batches: dict[str | None, Responses] = {}
        for key, hit in sorted(hits.items()):
            if len(sample := batches.setdefault(hit.batch, {})) < RETESTED:
                sample[key] = hit.response
        keys = [key for sample in batches.values() for key in sample]
        now = await self._retest(assignment, backlog, list(map(backlog.request, keys)))
        stale = {batch for batch, sample in batches.items() if differing(sample, now)}
        self._take(backlog, {key: each for key, each in now.items() if hits[key].batch in stale})
        return {key: hit for key, hit in hits.items() if hit.batch not in stale}

    async def _retest(self, assignment: Assignment, of: Backlog, asked: list[Request]) -> Responses:
        wanted = asked and not assignment.should_stop
        return await assignment.ask("retest", asked, self._settings_of(of)) if wanted else {}

    async def _check_server_is_the_same(self, assignment: Assignment, last: Backlog) -> None:
        requests, before = sample_of(self.records.after(), last.settings)
        now = await self._retest(assignment, last, requests)
        changed = differing(before, now)
        again = await self._retest(assignment, last, [r for r in requests if r.key in changed])
        if not is_beyond_chance(before, now, again):
            return
        # Other hardware or batches can do this too, so the user has the last word.
        if not self._was_told_of_change:
            raise Paused(_SERVER_CHANGED)
        self.warn(
            "The server's replies changed while this run was paused, so its records may come from "
            "two models. If the server's model changed, start again with --no-cache."
        )

    def _hold_to_provider(self, cache: str) -> None:
        """A router's providers differ in precision, so a run stays with the one that it met."""
        cached = self._open_cache(cache).entries if cache else {}
        met = [self.state.model, *(each.response for each in islice(reversed(cached.values()), 1))]
        provider = next(filter(None, (each.get("via", {}).get("provider") for each in met)), None)
        if provider and (route := providers.route_to(provider.split(" + ")[0], self.settings)):
            fields = (self.settings.request_fields or {}) | {"provider": route}
            self.settings = replace(self.settings, request_fields=fields)

    def _share_of(self, backlog: Backlog, tokens_kept: int | None) -> int:
        """Large shares batch well; shrinking ones let unequal workers finish together."""
        assert self._left is not None
        workers, left = len(self.places) - len(self.given_up), backlog.unclaimed
        if backlog is not self._left.backlogs[0]:
            return left
        share = left if workers == 1 else max(SMALLEST_SHARE, left // (2 * workers))
        return min(share, REQUESTS_PER_TASK, self._left.wave(tokens_kept) or share)

    def _find_work(self) -> Conversations:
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
        is_old = self.state.completed and self.spec.probedeck.startswith(RELEASES)
        if is_old and any(is_respelled(item, self.settings) for item in items):
            raise ProbedeckError(
                "The version of probedeck that began this run put a space between a line break "
                "and an option, and this one does not. Start a new run."
            )
        answered, begun = latest.keys() - self._failed_before, self.folder.table("turns").after()
        left = Conversations(items, answered, self.settings, self._extractor, begun)
        turns = rehearsed(items)
        if self.settings.provider == "local":
            self._examples = list(map(telling_examples, turns))
            first = [request_of(each, digest(each.id)) for each in turns[-1][:MEASURED_ITEMS]]
            self._sample = (
                self._examples[-1][:1] + first
            )  # The longest, as errors grow with length.
        else:  # A server is tested for whether it takes a prefill.
            prefilled = ([item for item in own[:1] if item.prefill] for own in turns)
            self._examples = list(map(telling_examples, prefilled))
        if unused := caveats.unused_options(self.spec.settings):
            self.warn(unused)
        return left

    async def _identify(self, assignment: Assignment) -> list[ModelFacts]:
        """For each turn, since the corrections that a turn needs are part of its identity."""
        assert self._left is not None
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
        turns = list(zip(self._left.backlogs, self._examples, strict=True))
        if any(backlog.settings.mode == "score" for backlog, _ in turns):  # The study may choose.
            self.settings = replace(self.settings, scoring=self._extractor.rules.scoring)
        # What a run records of its model, such as whether it thinks, is said of the first turn.
        own = [await assignment.ask("identify", e, self._settings_of(b)) for b, e in turns[::-1]]
        identity = own[0].copy()
        if corrections := [name for each in own for name in each.get("corrections", ())]:
            identity["corrections"] = list(dict.fromkeys(corrections))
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
                "Make them the same on every machine, and resume."
            )
        if identity.get("dtype") in MEASURED:
            await self._settle_precision(assignment, identity, self._settings_of(turns[-1][0]))
        self.state.model.update(identity | self._precision)
        settled = {"dtype": self._precision["dtype"]} if self._precision else {}
        return [each | settled for each in reversed(own)]

    async def _settle_precision(
        self, assignment: Assignment, identity: ModelFacts, settings: Settings
    ) -> None:
        """Once for a run. The cache keeps it too, so that a rerun need not load the model."""
        rule = self._extractor.rules.scoring
        if not self._precision and identity["dtype"] == "half" and rule == "pmi":
            # A close call shows only beside the neutral prompt's scores, which come apart.
            self._precision = {"dtype": "fp32", "half": True}
        if self._precision:
            return
        name, key = digest(["rounding", cache_name(identity, settings)]), digest(self._sample)
        if self.settings.cache and (hit := self._open_cache(name).entries.get(key)):
            found = hit.response
        else:
            found = await assignment.ask("measure", self._sample, settings)
        if not self._precision:  # Of a split run's workers, the first decides.
            self._precision = found
            if self.settings.cache and key not in self._open_cache(name).entries:
                self._open_cache(name).put({key: found}, self._batch)
            if warning := too_rough(found):
                self.warn(warning)

    def on_event(self, event: Event) -> None:
        asked = [each for each in self._left.backlogs if each.claimed] if self._left else []
        if "activity" in event and asked and len(self.places) > 1:
            return  # One worker's loading should not hide the others' progress.
        if responses := event.get("responses"):
            self._take(next(each for each in asked if responses.keys() <= each.claimed), responses)
        super().on_event(event)

    def _take(self, backlog: Backlog, responses: Responses) -> None:
        self._store(backlog, responses, cached=False)
        if self.settings.cache:
            sound = {key: each for key, each in responses.items() if "error" not in each}
            self._open_cache(backlog.cache_name).put(sound, self._batch)
        self.measure_rate()

    def _store(self, backlog: Backlog, responses: Responses, cached: bool) -> None:
        assert self._left is not None
        chats = is_chat(self.settings, self.state.model)
        for key, response in responses.items():
            self._note(response)
            for item, repeat, whole in backlog.answered_by(key, response, cached):
                if whole.get("finish") == "length":
                    whole = whole | {"written_as": "reply" if chats else "continuation"}
                decision = self._extractor.decide(item, whole)
                self._warn_if_cut(item, whole, decision, backlog.is_followed)
                self._left.take(item, repeat, whole, decision)
                if item.gold is not None or self._answers_matter:
                    self._sensitivity.add(whole)
        self._save_records()
        backlog.complete(responses)
        if self._left.are_over and (depends := self._sensitivity.warning):
            self.warn(depends)

    def _save_records(self) -> None:
        assert self._left is not None
        (records, turns), model = self._left.to_store(), self.state.model
        if turns:
            with self.folder.table("turns", writable=True) as table:
                table.insert_multiple(turns)
        if records:
            self.records.insert_multiple(records)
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
                self.warn(
                    f"The server gave its {name} in more than one way, so records may not be "
                    "comparable. The last lines of a saved table list the ways."
                )
        for text in caveats.warnings_of(response):
            self.warn(text)
        if "served" in response and _add_to(model, "served", response["served"]):
            self.warn(
                "The server gave its model more than one name. The last lines of a saved table "
                "list them. If they are different models, start again with --no-cache."
            )

    def _warn_if_cut(
        self, item: Item, response: Response, decision: Decision, is_followed: bool
    ) -> None:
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
            outputs = f"outputs of the turn {item.turn}" if item.turn else "outputs"
            limit = item.max_new_tokens or self.settings.max_new_tokens
            cut = f"Some {outputs} were cut at {limit} tokens"
            remedy = f"Raise {'its max_new_tokens' if item.max_new_tokens else '--max-new-tokens'}."
            span = decision.span if decision.answer else None
            reaches_the_cut = span and not response["output"][span[1] :].strip()
            # A base model never ends by itself, and makes its choice early or not at all.
            rambles = item.options and response["written_as"] == "continuation"
            if is_followed and item.kind == "text":
                self.warn(f"{cut}. {remedy}")
            elif decision.rule == "truncated" and not rambles:
                self.warn(f"{cut} before they gave an answer, and have none. {remedy}")
            elif item.kind == "text" and (reaches_the_cut or "source" in item.details):
                self.warn(f"{cut}, which lowers their scores. {remedy}")


def _add_to(facts: Any, name: str, value: str) -> bool:
    """Keep every value that a run has met, and say whether there are several."""
    values = {*value.split(" + "), *facts.get(name, value).split(" + ")}
    facts[name] = " + ".join(sorted(values))
    return len(values) > 1
