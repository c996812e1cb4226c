"""What is left of a run, turn by turn. A plain template's conversations have one turn.

Each turn has a backlog, and is filled in once the turn before it is answered. So backends,
extraction and review know only single turns.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from statistics import fmean
from typing import Any, cast

from probedeck.engine.core.records import Record, Response
from probedeck.engine.core.settings import Settings
from probedeck.engine.extraction import Decision, Extractor
from probedeck.engine.runs.backlog import Backlog
from probedeck.prompts.conversation import as_output, filled, mark, own_part, texts_of, turns_of
from probedeck.prompts.item import Item
from probedeck.store.run import Slot

SMALLEST_WAVE, USUAL_WAVE = 16, 256
LONG_REPLY = 256
"""In tokens. A chat model's limit is far above what it usually writes."""
_NO_REPLY = ("reasoning", "refusal", "content_filter")
"""The ways in which a turn can finish that leave nothing to go on from."""


def turn_settings(turn: Item, settings: Settings) -> Settings:
    if turn.mode == "score":  # The other turns may think.
        thinking = "auto" if settings.thinking == "on" else settings.thinking
        settings = replace(settings, thinking=thinking, thinking_tokens=None)
    settings = settings.for_mode(turn.mode) if turn.mode else settings
    return replace(settings, max_new_tokens=turn.max_new_tokens or settings.max_new_tokens)


def rehearsed(items: Sequence[Item], reply: str = "Yes") -> list[Sequence[Item]]:
    """The items of each turn, as they would be if the model always gave this reply."""
    if not (items and items[0].turns):
        return [items]
    said = {mark(name, "output"): reply for name in items[0].turns}
    said |= {mark(name, "answer"): "Yes" for name in items[0].turns}
    each = ([filled(turn, said) for turn in turns_of(item.to_doc())] for item in items)
    return [list(map(Item.from_doc, docs)) for docs in zip(*each, strict=True)]


def asked_turns(items: Sequence[Item]) -> list[Item]:
    """The turns of the first item, which say how those of all the others are asked."""
    return [turn for own in rehearsed(items[:1]) for turn in own]


class Conversations:
    def __init__(
        self,
        items: Sequence[Item],
        answered: set[Slot],
        settings: Settings,
        extractor: Extractor,
        begun: Iterable[Record] = (),
    ) -> None:
        """`begun` are the turns that were answered before the run was paused, in their order."""
        self._extractor = extractor
        turns = asked_turns(items)
        self.backlogs = [Backlog(t, turn_settings(t, settings), t is not turns[-1]) for t in turns]
        """One for each of the model's turns."""
        self._records: list[Record] = []
        self._turns: list[Record] = []
        self._items = {item.id: item for item in items if item.turns}
        self._done = defaultdict[Slot, list[Any]](list)
        self._said = defaultdict[Slot, dict[str, str | None]](dict)
        """As first read, so that new rules do not change a conversation that has begun."""
        for each in begun:
            if (slot := (each["id"], each["repeat"])) not in answered:
                reading = extractor.decide(Item.from_doc(each), each).reading()
                self._done[slot].append(each | {"first_reading": reading})
                self._said[slot] |= _said(each)
        for repeat in range(settings.repeats):
            for item in (item for item in items if (item.id, repeat) not in answered):
                if item.turns:
                    self._go_on((item.id, repeat))
                else:
                    self.backlogs[0].add(item, repeat)

    @property
    def are_over(self) -> bool:
        return not any(backlog.waiting for backlog in self.backlogs)

    @property
    def next_backlog(self) -> Backlog | None:
        """The latest turn goes first, while the model still holds what came before it."""
        return next((each for each in reversed(self.backlogs) if each.unclaimed), None)

    def wave(self, tokens_kept: int | None) -> int | None:
        """How many to begin at once, so that the model can keep each until its last turn."""
        if not self._items or not tokens_kept:
            return USUAL_WAVE if self._items else None
        sizes = [len("".join(texts_of(item)).encode()) for item in islice(self._items.values(), 64)]
        written = [each.settings for each in self.backlogs if each.settings.mode == "generate"]
        tokens = fmean(sizes) / 3 + sum(
            min(each.max_new_tokens or 0, LONG_REPLY) for each in written
        )
        return max(SMALLEST_WAVE, int(tokens_kept / tokens))

    def to_store(self) -> tuple[list[Record], list[Record]]:
        """What is new: the records of whole conversations, and turns that are not the last."""
        new, self._records, self._turns = (self._records, self._turns), [], []
        return new

    def take(self, turn: Item, repeat: int, response: Response, decision: Decision) -> None:
        record = _record(turn, repeat, response, decision)
        if turn.id not in self._items:
            self._records.append(record)
            return
        if "error" in record:
            name = f"the turn {turn.turn}" if turn.turn else "the last turn"
            record["error"] = f"In {name}: {record['error']}"
        elif not turn.turns:
            self._turns.append(record)
        self._done[turn.id, repeat].append(record)
        self._said[turn.id, repeat] |= _said(record)
        self._go_on((turn.id, repeat))

    def _go_on(self, slot: Slot) -> None:
        """Ask for the next turn, or else make the record. An error ends a conversation, and so
        does the lack of an output or an answer that the next turn prints."""
        done, parts, ending = self._done[slot], self._said[slot], Response()
        said = {name: text for name, text in parts.items() if text is not None}
        if done and "error" in done[-1]:
            ending = {"error": done[-1]["error"]}
        for planned in turns_of(self._items[slot[0]].to_doc())[len(done) :]:
            turn = Item.from_doc(asked := filled(planned, said))
            if not ending and asked == filled(planned, dict.fromkeys(parts, "") | said):
                self.backlogs[len(done)].add(turn, slot[1])
                return
            ending = ending or {"output": "", "finish": "unasked"}
            done.append(_record(turn, slot[1], ending, self._extractor.decide(turn, ending)))
        *earlier, last = done
        del self._done[slot], self._said[slot]
        self._records.append(last | {"turns": {each["turn"]: own_part(each) for each in earlier}})


def _record(turn: Item, repeat: int, response: Response, decision: Decision) -> Record:
    doc = {**turn.to_doc(), "repeat": repeat, **response, "first_reading": decision.reading()}
    return cast(Record, doc)


def _said(turn: Record) -> dict[str, str | None]:
    """The texts for its marks, or None where it has none. A scored turn says its answer."""
    answer, output = turn["first_reading"]["answer"], turn.get("output")
    if output is None and answer is not None:
        output = as_output(turn, answer)
    parts = {"answer": answer, "output": None if turn.get("finish") in _NO_REPLY else output}
    return {mark(turn.get("turn", ""), part): text for part, text in parts.items()}
