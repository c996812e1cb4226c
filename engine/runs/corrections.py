"""Which outputs are the same, and which of an output's corrections holds for a record."""

import re
from collections.abc import Sequence
from zlib import crc32

from probedeck.engine.core.records import Override, Record
from probedeck.store.cache import digest
from probedeck.store.corrections import Correction
from probedeck.store.run import Slot

AUDIT_NOTE = "audit"


def prompt_mark(doc: Record) -> int:
    """The start of an output's key. It is cheap, and rules out most records."""
    return crc32(doc["prompt"].encode())


def _says_all(doc: Record) -> bool:
    """Not without a prompt, nor if the options are letters whose meanings it does not list."""
    letters = {each for each in doc["options"] if len(each) == 1 and each.isupper()}
    said = [doc["prompt"], doc.get("system", ""), *(m["content"] for m in doc.get("earlier", ()))]
    is_unlisted = len(letters) > 1 and not letters <= set(re.findall(r"\w+", " ".join(said)))
    return bool(doc["prompt"]) and not is_unlisted


def output_key(doc: Record, scoring: str) -> str:
    """Of all that a person reads an answer from. The model and the rules are no part."""
    asked = [doc.get(name) or None for name in ("system", "earlier", "prefill", "options")]
    item = doc["prompt"] if _says_all(doc) else [doc["prompt"], doc["id"], doc["gold"]]
    asked += [item, doc.get("kind"), doc.get("details", {}).get("labels")]
    output = doc.get("output", "")
    said: list[object] = [output, None if output.strip() else doc.get("thinking") or None]
    # The same scores give another answer under another scoring rule.
    said += [doc.get("top"), *([doc["scores"], scoring] if "scores" in doc else [])]
    return f"{prompt_mark(doc):08x}-{digest([asked, said])}"


class Standing:
    """One output's corrections. A new one replaces all before it. One that a run brought replaces
    none: it holds for its own record, and for others only if they have none."""

    def __init__(self, made: Sequence[Correction]) -> None:
        self._own: dict[object, Correction] = {}
        self._audited = set[object]()
        for each in made:
            if not each.is_brought:
                self._own = {}
            self._own[each.place if each.is_brought else None] = each
            if each.clears:
                self._audited = self._audited - {each.place} if each.is_brought else set()
            elif each.note == AUDIT_NOTE:
                self._audited.add(each.place)
        held = [each for each in self._own.values() if not each.clears]
        self._common = next(iter(held or made[-1:]), None)
        self.is_disputed = len({each.answer for each in held}) > 1

    def at(self, run: str, slot: Slot) -> tuple[Correction | None, Override | None]:
        """A record is in an audit only if it was itself drawn, so that the sample stays random."""
        own = self._own.get((run, slot))
        if (made := own if own and not own.clears else self._common) is None or made.clears:
            return made, None
        note = "" if made.note == AUDIT_NOTE else made.note
        note = AUDIT_NOTE if (run, slot) in self._audited else note
        return made, {"answer": made.answer, "time": made.time, "note": note}
