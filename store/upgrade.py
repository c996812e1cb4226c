"""Format 1 to format 2. No other code knows what an earlier probedeck stored.

The steps are functions on plain JSON, and the store applies them to whatever it reads in format 1.
So a store opens in any state: read-only, in use by an earlier engine, half upgraded, or with a run
put back from a backup. Upgrading it saves their results, one whole file at a time, and works out
which runs can stand for new ones.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from probedeck.errors import StoreError, warn_user
from probedeck.saving import state_folder, whole
from probedeck.store.cache import digest
from probedeck.store.files import Doc, decoding, read_json, take_lock, unwritable
from probedeck.store.secrets import Secrets, hide, keep_secrets, masked

FORMAT = 2
MARKER, ENGINE_LOCK = "store.json", "engine.lock"
_RULES_IF_ABSENT: Doc = {"cues": {}, "scoring": "sum", "match": "exact"}
_SIGNATURE_FIELD = re.compile(r'([\w-]+)(=|": )"([^"]*)"')
_MASKED_KEY = re.compile(r"(?<![\w\])])\[key\]")
"""But not code such as `table[key]`."""


def description(old: Doc) -> Doc:
    """Of a run, or of a finetune's probe."""
    return _plain_settings(_one_origin(_whole_rules(old)))


def _whole_rules(old: Doc) -> Doc:
    """Three rules stood beside the others. A run that lacks one keeps the default of its day."""
    new = dict(old)
    beside = {name: new.pop(name, absent) for name, absent in _RULES_IF_ABSENT.items()}
    if "match" not in old and "match" not in old["rules"]:
        new["renew_match"] = True
    return new | {"rules": beside | old["rules"]}


def _one_origin(old: Doc) -> Doc:
    """Each kind of origin had a key of its own, and a `digest` served to find a run again."""
    new = {name: value for name, value in old.items() if name != "digest"}
    if tuned := new.pop("evaluates", None):
        role, model = tuned["checkpoint"], tuned["model"]
        new["origin"] = {"role": role, "of": tuned["finetune"], "model": model}
    elif trial := new.pop("trial", None):
        new["origin"] = trial
    elif source := new.pop("prompts_of", None):
        new["origin"] = {"role": "rerun", "of": source}
    return new


def _plain_settings(old: Doc) -> Doc:
    """Settings held secrets as they were typed, two choices that have been retired, and a batch
    size even where none was given."""
    settings = {n: v for n, v in old["settings"].items() if n not in ("sampler", "products")}
    if settings.get("batch_size") == 128:
        del settings["batch_size"]
    return old | {"settings": settings | hide(settings)[0]}


def state(old: Doc, settings: Doc, has_records: bool) -> Doc:
    """`settings` are the run's, in format 1. The sampler becomes a fact about its records."""
    secrets, model = hide(settings)[1], dict(old["model"])
    if "base_url" in model:
        model["base_url"] = masked(model["base_url"], secrets)
    if has_records and settings.get("temperature") and not settings.get("base_url"):
        model.setdefault("sampler", settings.get("sampler") or "1")
    new = old | {"model": model, "reason": old["reason"] and masked(old["reason"], secrets)}
    # Scores from rough matrix products must never stand for exact ones.
    return new | {"reusable": False} if settings.get("products") else new


def _opinions(old: Doc) -> Doc:
    """A second reader's signature quoted its request fields, secret or not."""
    if not (reader := old["reader"]):
        return old
    hidden = _SIGNATURE_FIELD.sub(
        lambda m: f'{m[1]}{m[2]}"{Secrets("").hidden_fields(m[3], m[1])}"', reader["signature"]
    )
    return old | {"reader": reader | {"signature": hidden}}


LINE_STEPS: dict[str, Callable[[Doc], Doc]] = {
    "readings": _whole_rules,
    "opinions": _opinions,
    "probes": lambda old: old | {"spec": description(old["spec"])},
}
"""Tables are never rewritten, since a line that was appended meanwhile would be lost. They can
hold lines of both formats, so these steps leave a line of format 2 as it is."""


def draft(old: Doc) -> Doc:
    return {"parts": old["parts"] if "parts" in old else {"prompt": old["text"]}}


def bundle_entry(old: Doc) -> Doc:
    """Not every bundle counted its tables' lines, and two tables were there only if flagged."""
    uncounted = dict.fromkeys(("items", "records", "overrides", "readings", "history", "tests"))
    flagged = {name: None if old.get(name) else 0 for name in ("opinions", "probes")}
    return old | {
        "spec": description(old["spec"]),
        "state": state(old["state"], old["spec"]["settings"], old["state"]["completed"] > 0),
        "experiments": old.get("experiments", {}),
        "lines": uncounted | flagged | old.get("lines", {}),
    }


class Asking(NamedTuple):
    """How a server is asked."""

    is_chat: bool
    samples: bool
    thinks: bool
    has_own_defaults: bool
    is_retested: bool


def cached_response(old: Doc, item: Mapping[str, Any], asking: Asking) -> Doc | None:
    """A server's response from before batches were named, or None if it is known to be wrong.

    A cache holds only digests of its settings and prompts, and outlives its runs. So this step
    has to wait until a request finds the response."""
    if _is_wrong(old, item, asking):
        return None
    if "via" in old or asking.is_retested or not asking.has_own_defaults:
        return old
    # These were paid for and may be right, so they are served with a warning.
    if "scores" in old and asking.is_chat:
        return old | {"caveats": [*old.get("caveats", ()), "earlier-top-list"]}
    if "output" in old and asking.samples:
        return old | {"caveats": [*old.get("caveats", ()), "earlier-sampling"]}
    return old


def _is_wrong(old: Doc, item: Mapping[str, Any], asking: Asking) -> bool:
    finish, scores = old.get("finish"), old.get("scores")
    tokens_read = old.get("usage", {}).get("input", 0)
    prompt_was_cut = 500 <= tokens_read < 0.75 * len(item["prompt"].split())
    broke_off = finish in ("abort", "error", "insufficient_system_resource")
    if prompt_was_cut or broke_off or _was_masked(old, item["prompt"]):
        return True
    if not scores:
        left_no_room = finish == "reasoning" or (finish == "length" and not old["output"])
        return left_no_room and not (asking.thinks or "thinking" in old.get("via", {}))
    if "via" in old:  # Scores that say how they were got are free of the faults below.
        return False
    pairs = pairwise(sorted(item["options"]))
    if item.get("kind") != "pair" and any(later.startswith(first) for first, later in pairs):
        return True
    exact = all(score is not None and option.isascii() for option, score in scores.items())
    return asking.has_own_defaults and not asking.is_chat and not exact


def _was_masked(response: Doc, prompt: str) -> bool:
    """The key was masked in replies, even if it was a common word."""
    written = response.get("output", "") + response.get("thinking", "")
    return bool(_MASKED_KEY.search(written)) and "[key]" not in prompt


def try_upgrade(store: Path) -> None:
    """On opening a store. It can be read whatever comes of this, and the next opening goes on."""
    with suppress(OSError):
        _upgrade(store, patience=0.0)


def is_current(store: Path) -> bool:
    """Whether a reader may save what it has worked out."""
    return read_json(store / MARKER)["format"] == FORMAT and _is_writable(store / MARKER)


def require_upgrade(store: Path) -> None:
    """Before writing what an earlier probedeck would misread."""
    try:
        if read_json(store / MARKER)["format"] < FORMAT:
            _upgrade(store, patience=1.0)
    except OSError as error:
        if read_json(store / MARKER)["format"] == FORMAT:
            return
        if isinstance(error, BlockingIOError):
            raise StoreError(
                f"An earlier probedeck's engine is at work in {store}, so the store can only be "
                "read. Wait for it, or pause its runs with `probedeck engine stop`."
            ) from None
        raise unwritable(store, error) from error


def _upgrade(store: Path, patience: float) -> None:
    """The marker changes first, so an earlier probedeck finds all of format 1 or refuses it."""
    if read_json(store / MARKER) == {"format": FORMAT}:
        return
    if not _is_writable(store / MARKER):
        raise PermissionError("it is read-only")
    with _locked(store / ENGINE_LOCK, patience):
        _save(store / MARKER, {"format": FORMAT, "upgrading": True})
        for path in filter(_is_ours, store.glob("runs/[!.]*/run.json")):
            with suppress(StoreError), decoding(path):  # A damaged run is left as it is.
                _upgrade_run(path.parent)
        _save(store / MARKER, {"format": FORMAT})


def _upgrade_run(run: Path) -> None:
    old, records = read_json(run / "run.json"), run / "records.jsonl"
    if "format" in old or not (_is_ours(run / "state.json") and _is_ours(records)):
        return
    new, settings = description(old), old["settings"]
    new["folder_stamp"] = old.get("folder_stamp") or _stamp(Path(settings["model"]), old["created"])
    with _locked(records, patience=1.0):  # Only its holder writes the state.
        saved = read_json(run / "state.json")
        new_state = state(saved, settings, has_records=records.stat().st_size > 0)
        if settings.get("base_url") and _has_masked_replies(records):
            new_state["reusable"] = False
        if not keep_secrets(secrets := hide(settings)[1]):
            return  # run.json has the only copy.
        if new_state != saved:
            _save(run / "state.json", new_state)
        _save(run / "run.json", new | {"format": FORMAT})  # Last, as the state's step needs it.
    if secrets:
        warn_user(
            f"The secrets in this store's runs have moved to {state_folder() / 'secrets.json'}. "
            "To resume those runs elsewhere, take that file along."
        )


def _stamp(model: Path, created: str) -> str | None:
    """For a run that has none, if its model's folder has not changed since it began."""
    with suppress(OSError):
        paths = sorted(filter(Path.is_file, model.iterdir())) if model.is_absolute() else []
        began = datetime.fromisoformat(created).timestamp()
        if paths and all(path.stat().st_mtime <= began for path in paths):
            return digest([(path.name, path.stat().st_mtime_ns) for path in paths])
    return None


def _has_masked_replies(records: Path) -> bool:
    with records.open("rb") as lines:
        suspects = (orjson.loads(line) for line in lines if b"[key]" in line and line[-1:] == b"\n")
        return any(_was_masked(record, record["prompt"]) for record in suspects)


def _is_writable(path: Path) -> bool:
    """By its mode too, since root has access to anything."""
    return all(os.access(p, os.W_OK) and p.stat().st_mode & 0o222 for p in (path, path.parent))


def _is_ours(path: Path) -> bool:
    """A link may lead into a store of format 1, and another user's secrets are not ours to move."""
    is_linked = path.is_symlink() or path.parent.is_symlink()
    return _is_writable(path) and not is_linked and path.stat().st_uid == os.getuid()


@contextmanager
def _locked(path: Path, patience: float) -> Iterator[None]:
    with path.open("ab") as file:
        if not take_lock(file.fileno(), patience):
            raise BlockingIOError
        yield


def _save(path: Path, document: Doc) -> None:
    with whole(path) as file:
        shutil.copymode(path, file.name)
        file.write(orjson.dumps(document, option=orjson.OPT_INDENT_2))
