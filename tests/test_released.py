"""What a release printed, accepted and stored still holds.

The goldens and the store in fixtures/released.zip were made by the release itself, with
scripts/record_release.py. Output may gain keys. A released value changes only where it was wrong,
and is then listed in CORRECTED.
"""

import csv
import io
import json
import math
import re
import zipfile
from fnmatch import fnmatchcase
from importlib.metadata import version
from pathlib import Path

import pytest

import probedeck
import released
from released import Home, Server

FIXTURE = Path(__file__).parent / "fixtures" / "released.zip"
with zipfile.ZipFile(FIXTURE) as archive:
    GOLDENS = json.loads(archive.read("goldens.json"))
    RELEASED_RUNS = {name.split("/")[2] for name in archive.namelist() if "/runs/" in name}
with zipfile.ZipFile(FIXTURE.with_name("second-release.zip")) as archive:
    DOCUMENTED = json.loads(archive.read("goldens.json"))["arguments"]

# What the changelog retires: a flag of every command, or of one.
RETIRED = {"--sampler", "--products", "resume --yes"}

# A pattern for the place of a difference, as a failure prints it, and why the release was wrong.
# Test the right value with its feature.
CORRECTED = {
    "*run agreement.toml*/signature/bos": "bare sentences always got a start token",
    "*--temperature*/signature/sampling": "a server's own top_p and top_k were left on",
    "*--temperature*/warnings": "cached samples were drawn so, and nothing said it",
    "*openai:mock*score*/warnings": "cached scores missed tokens that are spelled alike",
    "*run*control*/signature/study": "the study's limit cut chat models' replies short",
    "*openai:mock*/signature/tokens": "so did the default limit",
    "*cancel last/*/signature/tokens": "so did the default limit",
    "*/sent": "a user's own server was trusted to be unchanged, and is now asked some again",
    "*. paper */runs/[34]": "proto-roles had a lower limit than the one that this line gives",
    "items pronouns.toml*--sample*/json": "a sample took some conditions of a row, and not all",
    "report sampled/*/ci_*": "an item's repeats counted as independent",
    "*wide*chance*/ci_*": "so did its two orders",
    "*wide*chance*/p_chance": "so did its two orders",
    "*wide*chance*/cluster_ci_*": "clusters of one record had another interval than items of one",
    "report gridded*/ci_*": "so did the rewrites of one pair, and the sample was not weighted back",
    "report gridded*/metrics/*": "a stratified sample was not weighted back",
    "7. export last/json/1/*": "a correction did not reach the same output in a later import",
    "8. override last b *before": "a correction did not reach the same output in a later import",
    "12. report imported/*": "a later correction of that output was not the one to be undone",
    "*. variants */json/0": "it varied too little, and changed the data too",
    "*/signature/corrected": "only a table's signature counted the corrections",
    "*/metrics/errors/repetition": "any word that the gold lacked counted as repeated",
    "review imported/*/shape": "a lone output was masked, although it stood for no other",
    "*. paper */files": "it has gained the write-up",
} | {
    f"report tuned/*/metrics/errors/{name}": "one paper's kinds of error, in a user's own run"
    for name in ("boundary", "*preposition*", "pseudopartitive_*")
}

# Of a run that the test makes, or of the machine.
_UNREPEATABLE = {"created", "model_seconds", "time", "pid", "probedeck", "meteor", "meteor_wordnet"}
_INSTALLED = {"transformers", "torch", "openai", "kernel"}


def differences(found, expected, place, tolerance=1e-6):
    key = place.rpartition("/")[2]
    if key == "signature" and isinstance(found, str):
        found, expected = _signature(found), _signature(expected)
        added = found.keys() - expected - _INSTALLED
        yield from ((f"{place}/{new}", found[new], "nothing") for new in added)
    if key == "csv":
        found, expected = (list(csv.DictReader(io.StringIO(text))) for text in (found, expected))
    if key in _UNREPEATABLE | _INSTALLED or _is_new_run(expected):
        return
    if isinstance(expected, dict) and isinstance(found, dict):
        for name, value in expected.items():
            if name in found:
                yield from differences(found[name], value, f"{place}/{name}", tolerance)
            else:
                yield f"{place}/{name}", "nothing", value
    elif isinstance(expected, list) and isinstance(found, list) and len(found) == len(expected):
        for n, pair in enumerate(zip(found, expected, strict=True)):
            yield from differences(*pair, f"{place}/{n}", tolerance)
    elif isinstance(expected, float) and type(found) in (int, float):
        if not math.isclose(found, expected, rel_tol=tolerance, abs_tol=tolerance):
            yield place, found, expected
    elif found != expected or isinstance(found, bool) != isinstance(expected, bool):
        yield place, found, expected


def _signature(text):
    return dict(part.split(":", 1) for part in text.split("|"))


def _is_new_run(value):
    is_id = isinstance(value, str) and re.fullmatch("[0-9a-f]{8}", value)
    return is_id and value not in RELEASED_RUNS


def assert_holds(*cases, tolerance=1e-6):
    """Each case is a name, what is found today, and what the release gave."""
    wrong = [
        f"{place}: {found!r:.300}, and the release gave {expected!r:.300}"
        for name, *pair in cases
        for place, found, expected in differences(*pair, name, tolerance)
        if not any(fnmatchcase(place, pattern) for pattern in CORRECTED)
    ]
    assert not wrong, "\n".join([f"{len(wrong)} differences", *wrong[:30]])


def play(home, lines, goldens):
    """Commands in turn, each of which depends on those before it."""
    cases = []
    for n, (line, golden) in enumerate(zip(lines, goldens, strict=True)):
        found = home.command(line)
        for each in (found, golden) if line.startswith("export") else ():
            each["json"].sort(key=lambda row: (row["id"], row["repeat"]))  # Replies race.
        cases.append((f"{n}. {line}", found, golden))
    return cases


@pytest.fixture(scope="module")
def unchanged(tmp_path_factory):
    return Home(tmp_path_factory.mktemp("released")).unpack(FIXTURE)


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path).unpack(FIXTURE)


def test_a_changed_or_missing_value_is_noticed_and_a_new_key_is_not():
    old = {"n": 1, "rate": 0.5, "rows": [{"ok": True}], "signature": "n:1|seed:0"}
    assert not list(differences(old | {"new": 1}, old, ""))
    for change in ({"rate": 0.501}, {"rows": [{}]}, {"rows": [{"ok": 1}]}, {"rows": []}):
        assert list(differences(old | change, old, ""))
    for signature in ("n:1", "n:2|seed:0", "n:1|seed:0|bos:True"):
        assert list(differences(old | {"signature": signature}, old, ""))


@pytest.mark.parametrize("command", DOCUMENTED)
def test_every_released_argument_is_still_accepted(command):
    """Of those that the manual showed."""
    now, then = released.arguments_of(command), DOCUMENTED[command]
    for name, old in then.items():
        if RETIRED & {name, f"{command} {name}"}:
            continue
        assert name in now
        assert now[name]["takes_value"] == old["takes_value"], name
        assert not now[name]["choices"] or set(old["choices"] or "?") <= set(now[name]["choices"])
    for name in (name for name in now if now[name]["required"]):
        assert then.get(name, {}).get("required"), f"{name} is newly required"


@pytest.mark.parametrize("name", GOLDENS["parameters"])
def test_every_released_call_is_still_accepted(name):
    now, then = released.parameters_of(name), GOLDENS["parameters"][name]
    by_position = [each for each in then if each[1] == "POSITIONAL_OR_KEYWORD"]
    assert [each[:2] for each in now[: len(by_position)]] == [each[:2] for each in by_position]
    defaults = {each[0]: each[2] for each in now}
    for parameter, _, default in then:
        assert parameter in defaults and default in (None, defaults[parameter])
    required = {each[0] for each in now if each[2] is None and "VAR" not in each[1]}
    assert required <= {each[0] for each in then if each[2] is None}
    assert issubclass(probedeck.ProbedeckError, Exception)


@pytest.mark.parametrize("study", GOLDENS["items"])
def test_items_keep_their_ids_order_and_text(unchanged, study):
    crosses_rows = study in ("proto-roles", "pronouns.toml")  # These now come row by row.
    for name, old in GOLDENS["items"][study].items():
        found = unchanged.items(study, name, old["ids"] if crosses_rows else None)
        assert_holds((f"{study} {name}", found, old))


@pytest.mark.parametrize("line", released.READS)
def test_a_released_store_reads_as_it_did(unchanged, line):
    assert_holds((line, unchanged.command(line), GOLDENS["reads"][line]))


def test_python_gives_what_it_did(home):
    assert_holds(*((call, home.call(call), GOLDENS["calls"][call]) for call in released.CALLS))


def test_a_released_bundle_opens_and_runs_are_imported_corrected_and_deleted(home):
    assert_holds(*play(home, released.CHANGES, GOLDENS["changes"]))


def test_a_released_store_hits_its_cache_resumes_and_finds_its_paper_and_tries(home):
    with home.engine(Server()):
        cases = play(home, released.WITH_SERVER, GOLDENS["with_server"])
        call = released.RUN_FROM_PYTHON
        assert_holds(*cases, (call, home.call(call), GOLDENS["calls"][call]))
    found = {name.partition(" ")[2]: result for name, result, _ in cases}
    for line in released.WITH_SERVER[:3]:
        (run,) = found[line]["json"]
        assert run["cached"] == run["items"] and found[line]["sent"] == min(32, run["items"])
    assert found["resume halfway"]["json"][0]["completed"] == 24
    assert set(found[released.PAPER]["json"][0]["runs"][:3]) <= RELEASED_RUNS
    paper = GOLDENS["with_server"][released.WITH_SERVER.index(released.PAPER)]
    assert set(paper["json"][0]["files"]) < set(found[released.PAPER]["json"][0]["files"])


def test_replies_that_were_paid_for_are_not_asked_for_again(home, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home.path))
    home.price_the_server()
    with home.engine(Server()):
        for line in released.WITH_SERVER[:3]:
            assert not home.command(line)["sent"], line


def test_a_local_model_hits_the_released_cache_and_scores_as_it_did(home):
    made_with = GOLDENS["with_gpt2"][0]["json"][0]["backend"]
    for library in ("torch", "transformers"):
        if version(library) != made_with[library]:
            pytest.skip(f"a cache key holds {library}'s version, which was {made_with[library]}")
    with home.engine():
        cases = play(home, released.WITH_GPT2, GOLDENS["with_gpt2"])
    assert_holds(*cases, tolerance=1e-3)
    assert [found["json"][0]["cached"] for _, found, _ in cases[:3]] == [8, 4, 8]
