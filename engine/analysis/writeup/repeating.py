"""The commands that would make these runs again."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from probedeck.engine.analysis.render.table import one_line
from probedeck.engine.core.settings import SAMPLER
from probedeck.engine.core.spec import RunSpec
from probedeck.engine.runs.results import Reader, Results
from probedeck.engine.runs.signature import study_mark
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import built_in_names
from probedeck.store.run import RunFolder


def study_file(spec: RunSpec) -> str | None:
    """The name to save the study under, unless it ships with probedeck."""
    if spec.source is None:
        return None
    path = Path(spec.source.name)
    is_built_in = path.stem in built_in_names() and path.parent.parts[-2:] == ("prompts", "studies")
    return None if is_built_in else path.name


def versions(runs: Sequence[Results]) -> dict[str, str]:
    """By its text, each study file's mark in the signatures, if the file changed between runs."""
    pairs = ((results.judged_source, results.spec.source) for results in runs)
    marks = {now.text: study_mark(then.text) for now, then in pairs if now and then}
    return marks if len(marks) > 1 else {}


def commands(runs: Sequence[Results]) -> list[str]:
    marks, found = versions(runs), []
    for results in runs:
        mark = results.judged_source and marks.get(results.judged_source.text)
        before = [f"# With the study file {mark}"] if mark else []
        found.append("\n".join([*before, _command(results), *_afterwards(results)]))
    return list(dict.fromkeys(found))


def _command(results: Results) -> str:
    spec = results.spec
    if spec.kind == "import":
        start = spec.extras.get("command") or ["import", spec.file or "FILE"]
        study = ["--study", _study(spec), *_data(spec)] if spec.source else []
        return shlex.join(["probedeck", *start, *study])
    if spec.extras.get("command"):
        start = spec.extras["command"]
    elif spec.role == "rerun" and spec.origin:
        start = ["rerun", spec.origin.of, *_selection(spec)]
    elif spec.source and spec.selection and not spec.origin:
        stated = _flags(encoding=spec.encoding, template=spec.template)
        start = ["run", _study(spec), *_data(spec), *stated, *_selection(spec)]
    else:
        start = ["rerun", results.folder.id]
    flags = list(_settings(results))
    if start[0] == "surprisal":  # It has one mode, and no flag for it.
        flags.remove("--mode=score")
    return shlex.join(["probedeck", *start, f"--model={spec.settings.model}", *flags])


def _afterwards(results: Results) -> Iterator[str]:
    """What the command leaves out, such as what was done to the decisions once it had ended."""
    first, now = results.spec.rules, results.extractor.rules
    start, note = "probedeck reextract last", ""
    if results.spec.kind == "import":  # One file can make several runs.
        start, note = "probedeck reextract RUN", f"  # The run of {one_line(results.model.label)}"
    if results.state.model.get("sampler", SAMPLER) != SAMPLER:
        yield "# The run drew with the sampler of version 0.1, so these draws will be others"
    if now.scoring != first.scoring:
        yield f"{start} --scoring={now.scoring}{note}"
    if replace(now, scoring=first.scoring) != first:
        yield f"# Then the rules were changed to {json.dumps(asdict(now))}"
    if results.reader:
        yield from _reader(results, results.reader, start, note)
    if results.corrected:
        yield f"# Then {results.corrected:,} of the answers were corrected in review"


def _reader(results: Results, about: Reader, start: str, note: str) -> Iterator[str]:
    """With the settings of the reader's own run, which an export or a bundle may leave behind."""
    paths = (path for path in results.folder.path.parent.iterdir() if path.name == about["run"])
    own = _settings(Results(RunFolder(path))) if (path := next(paths, None)) else ()
    flags = [f"--reader={about['model']}", *own]
    yield f"{start} {shlex.join(flags)}{note}"
    if not path:
        yield f"# The reader's signature was {one_line(about['signature'])}"


def _data(spec: RunSpec) -> list[str]:
    return [f"--data={path}" for path in (spec.data or "").splitlines()]


def _study(spec: RunSpec) -> str:
    return study_file(spec) or Path(spec.source.name if spec.source else "").stem


def _flags(**values: object) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value]


def _selection(spec: RunSpec) -> list[str]:
    chosen = spec.selection or Selection()
    where = [f"--where={name}={value}" for name, own in chosen.where.items() for value in own]
    return [*where, *_flags(sample=chosen.sample), *(["--balance"] if chosen.balance else [])]


def _settings(results: Results) -> Iterator[str]:
    """The settings' flags, with what was left to the machine pinned to what it chose."""
    spec, found = results.spec, results.state.model
    values = vars(spec.settings) | {
        "dtype": "half" if found.get("half") else found.get("dtype", "auto")
    }
    if found.get("source") == "hub":
        values["revision"] = found["revision"]
    if spec.settings.mode == "score":
        values["max_new_tokens"] = None
        if spec.role == "rerun" and all(doc.get("kind") != "passage" for doc in results.items):
            values["scoring"] = spec.rules.scoring  # Its origin's may have changed since.
    for name, each in spec.settings.declared().items():
        # The mode's default depends on the study and the command.
        if each.effect not in ("work", "cost") and (name == "mode" or values[name] != each.default):
            yield from each.words(values[name])
