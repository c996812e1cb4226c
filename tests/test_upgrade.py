"""Stores of format 1 open whole, whatever befalls their upgrade.

fixtures/second-release.zip was made by release e94facb, with scripts/record_release.py.
test_released.py holds the first release's store to the same.
"""

import fcntl
import json
import os
import random
import shutil
import subprocess
import sys
import time
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from unittest import mock

import pytest

import probedeck
import released
from loopback import engine_here
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.engine.runs.finding import find_run, summary
from probedeck.engine.runs.finetune import create_point
from probedeck.engine.runs.planning import Plan, create, fitted, plan_study
from probedeck.engine.runs.results import current_rules
from probedeck.engine.services.launch import earlier_runs
from probedeck.errors import FileWarning, StoreError
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.drafts import load_draft
from probedeck.store.recent import recall, retain
from probedeck.store.secrets import keep_secrets
from probedeck.store.store import Store, recent_stores
from released import SECRET, Home, Server
from support import in_namespace
from test_released import CORRECTED, differences

FIXTURE = Path(__file__).parent / "fixtures" / "second-release.zip"
UPGRADER = """
import sys
from probedeck.store.store import Store
print(flush=True)
sys.stdin.readline()
Store(sys.argv[1])
print(flush=True)
"""


@pytest.fixture
def home(tmp_path):
    folder = str(tmp_path)
    with mock.patch.dict(os.environ, XDG_STATE_HOME=folder, XDG_CONFIG_HOME=folder):
        yield Home(tmp_path).unpack(FIXTURE)


def files_of(store):
    """Apart from locks, and the drafts that a kill leaves."""
    paths = (path for path in store.rglob("*.json*") if path.suffix != ".part")
    return {str(path.relative_to(store)): path.read_bytes() for path in paths}


def seen_in(store):
    """What a reader finds, without upgrading it any further."""
    folders = Store(store, upgrade=False).runs()
    return [(spec_of(run), current_rules(run), summary(run)) for run in folders]


def format_of(store):
    return json.loads((store / "store.json").read_text())


def run_in(home, name):
    return find_run(Store(home.path / "store", upgrade=False), name)


def assert_reads_as_released(home, lines=released.SECOND_READS, store="store"):
    goldens = json.loads((home.path / "goldens.json").read_text())["reads"]
    for line in lines:
        found = home.command(f"{line} --store {store}")
        assert SECRET not in json.dumps(found)
        for place, ours, theirs in differences(found, goldens[line], line):
            # A reader's mark is a digest of its signature, which held the secret.
            is_known = place.endswith("/reader") or any(fnmatchcase(place, p) for p in CORRECTED)
            assert SECRET in str(theirs) or is_known, (place, ours, theirs)


def test_a_store_is_upgraded_on_opening_and_gives_the_same_numbers(home):
    store = home.path / "store"
    (private := run_in(home, "paid").path / "run.json").chmod(0o600)
    before, seen = files_of(store), seen_in(store)
    with pytest.warns(FileWarning, match="have moved to .*secrets.json"):
        Store(store)
    assert_reads_as_released(home)
    after = files_of(store)
    assert format_of(store) == {"format": 2} and seen_in(store) == seen
    changed = {Path(name).name for name in before if before[name] != after[name]}
    assert changed == {"store.json", "run.json", "state.json"}
    assert not [name for name in after if name.endswith(".json") and SECRET.encode() in after[name]]
    assert private.stat().st_mode & 0o777 == 0o600


def test_a_bundle_gives_the_same_numbers_and_leaves_its_secret_behind(home):
    home.printed("unbundle runs.zip --store colleague")
    names = ("paid", "by-char", "cities", "cued", "secret", "drawn")
    lines = [f"{command} {name}" for command in ("report", "export") for name in names]
    assert_reads_as_released(home, lines, "colleague")
    assert not (home.path / "probedeck" / "secrets.json").exists()
    home.printed(f"bundle {' '.join(names)} tuned --output again.zip --store colleague")
    with zipfile.ZipFile(home.path / "again.zip") as archive:
        assert not any(SECRET.encode() in archive.read(name) for name in archive.namelist())


def test_paid_replies_are_not_asked_for_again_and_a_run_resumes_with_its_secret(home):
    home.price_the_server()
    store, server = home.path / "store", Server()
    with home.engine(server), engine_here():
        for line in (*released.PAID, f"{released.TRY} first.txt"):
            assert not home.command(line)["sent"], line
        before = run_in(home, "secret").table("records").after()
        assert home.command("resume secret")["sent"] == 8 - len(before)
        assert server.last_body["api_key"] == SECRET
        assert run_in(home, "secret").table("records").after()[: len(before)] == before
    assert sum(spec_of(run).is_try for run in Store(store).runs()) == 2  # The ones it had.


def test_a_run_of_the_first_sampler_goes_on_with_the_second_and_says_so(home):
    paused = run_in(home, "drawn")
    before = paused.table("records").after()
    assert "|sampler:1|" in summary(paused)["signature"]
    with home.engine():
        (done,) = home.command("resume drawn")["json"]
    assert done["completed"] == 24 and "|sampler:1 + 2|" in done["signature"]
    assert paused.table("records").after()[: len(before)] == before


def test_a_run_keeps_its_exact_match_until_it_is_read_again(home):
    run = probedeck.open_run("cities", home.path / "store")
    assert run.frame()["correct"].sum() == 1
    run.reextract()
    assert run.frame()["correct"].sum() == 3


def test_a_finetune_goes_on_with_its_probes_and_drafts_are_kept(home):
    store = Store(home.path / "store")
    point = spec_of(create_point(store, run_in(home, "tuned"), 0, step=1))
    assert (point.rules.match, point.rules.aliases) == ("exact", {"John": ["promiser"]})
    (store.path / "drafts").mkdir()
    for saved in ({"text": "Who?"}, {"text": "Why?", "parts": {"prompt": "Who?"}}):
        (store.path / "drafts" / "d.json").write_text(json.dumps(saved))
        assert load_draft(store, "d") == {"prompt": "Who?"}


def test_a_run_with_masked_replies_or_rough_scores_stands_for_no_new_one(home):
    records = run_in(home, "paid").table_path("records")
    records.write_text(records.read_text().replace('"output":"', '"output":"[key] ', 1))
    described = run_in(home, "by-char").path / "run.json"
    described.write_text(described.read_text().replace('"seed"', '"products": "bf16", "seed"'))
    store = Store(home.path / "store")
    stored = [run_in(home, name) for name in ("paid", "by-char", "ranked")]
    plans = [Plan(spec_of(r), list(map(Item.from_doc, r.table("items").after()))) for r in stored]
    assert [run and run.name for run in earlier_runs(store, plans)] == [None, None, "ranked"]


@pytest.mark.parametrize("is_retrained", [False, True])
def test_a_run_without_a_stamp_is_reused_if_its_weights_are_older(store, tmp_path, is_retrained):
    (folder := tmp_path / "model").mkdir()
    (config := folder / "config.json").write_text("{}")
    plan = plan_study(load_study("control"), Selection(sample=2), Settings(str(folder)))
    run = create(store, fitted(plan))
    old = {name: value for name, value in run.description.items() if name != "folder_stamp"}
    (run.path / "run.json").write_text(json.dumps(old))
    (store.path / "store.json").write_text('{"format": 1}')
    if is_retrained:
        os.utime(config, (time.time() + 1,) * 2)
    (found,) = earlier_runs(Store(store.path), [fitted(plan)])
    assert (found and found.id) == (None if is_retrained else run.id)


@pytest.mark.parametrize("damage", ["", "{}", '{"settings": [], "rules": 1}'])
@pytest.mark.parametrize("file", ["run.json", "state.json"])
def test_a_damaged_run_is_left_as_it_is_and_opens_once_it_is_restored(home, file, damage):
    folder = run_in(home, "by-char").path
    whole = (folder / file).read_bytes()
    (folder / file).write_text(damage)
    before = files_of(folder)
    assert_reads_as_released(home, ["report paid"])
    assert files_of(folder) == before and format_of(home.path / "store") == {"format": 2}
    (folder / file).write_bytes(whole)
    assert_reads_as_released(home, ["report by-char"])


def test_a_run_that_is_linked_from_another_store_is_left_in_format_1(home):
    link = run_in(home, "by-char").path
    link.symlink_to(real := link.rename(home.path / "elsewhere"))
    before = files_of(real)
    assert_reads_as_released(home, ["report by-char"])
    assert files_of(real) == before and link.is_symlink()


def test_a_secret_stays_in_its_run_if_it_cannot_be_kept_elsewhere(home):
    os.environ["XDG_STATE_HOME"] = str(home.path / "runs.zip")
    assert_reads_as_released(home, ["report secret"])
    assert SECRET in (run_in(home, "secret").path / "run.json").read_text()


def test_secrets_that_are_moved_at_the_same_time_are_all_kept_and_private(home):
    (folder := home.path / "probedeck").mkdir(0o755)  # As the first release made it.
    secrets = {f"NAME_{n}": f"secret {n}" for n in range(8)}
    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(keep_secrets, ({name: s} for name, s in secrets.items())))
    assert recall("secrets") == secrets and folder.stat().st_mode & 0o777 == 0o700


def test_a_read_only_store_opens_and_is_not_changed(home):
    store = home.path / "store"
    subprocess.run(["chmod", "-R", "a-w", store], check=True)
    before = sorted(store.rglob("*")), files_of(store)
    assert_reads_as_released(home, ["runs --all", "report cued", "export by-char"])
    with pytest.raises(StoreError, match="read-only"):
        probedeck.import_file(home.path / "outputs.jsonl", store=store)
    assert (sorted(store.rglob("*")), files_of(store)) == before
    subprocess.run(["chmod", "-R", "u+w", store], check=True)


def test_a_store_is_only_read_while_an_earlier_engine_works_in_it(home):
    store = home.path / "store"
    before = files_of(store)
    with (store / "engine.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert_reads_as_released(home, ["report cued"])
        cities = probedeck.open_run("cities", store)
        with pytest.raises(StoreError, match="engine stop"):
            cities.reextract()
        assert files_of(store) == before
        home.printed("delete by-char --yes")  # As on a full disk, this needs no upgrade.
        assert format_of(store) == {"format": 1}
    cities.reextract()
    assert format_of(store) == {"format": 2}


def test_a_store_that_is_only_offered_is_not_upgraded(home):
    retain("stores", {"stores": [str(home.path / "store")]})
    assert [format_of(store.path) for store in recent_stores()] == [{"format": 1}]


def upgraders(store, count):
    """Processes that begin to upgrade at the same moment."""
    command = [sys.executable, "-c", UPGRADER, store]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen(command, **pipes) for _ in range(count)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    return processes


def kill_upgrades(folder, chance, kills):
    """Returns how many kills left the store in each state. Two upgrades race, to set the goal."""
    store, pristine = folder / "store", shutil.copytree(folder / "store", folder / "pristine")
    old, seen, left = files_of(store), seen_in(store), Counter()
    racing, start = upgraders(store, 2), time.monotonic()
    assert [process.stdout.readline() for process in racing] == [b"\n"] * 2
    seconds, new = time.monotonic() - start, files_of(store)
    assert [process.wait() for process in racing] == [0, 0] and format_of(store) == {"format": 2}
    while left["unbegun"] + left["half done"] < kills:
        shutil.rmtree(store)
        shutil.copytree(pristine, store)
        (folder / "probedeck" / "secrets.json").unlink()
        (process,) = upgraders(store, 1)
        time.sleep(chance.uniform(0, seconds))
        process.kill()
        process.wait()
        found = files_of(store)
        stage = "unbegun" if found == old else "done" if found == new else "half done"
        left[stage] += 1
        seconds *= {"done": 0.8, "unbegun": 1.2}.get(stage, 1)
        # The marker is all that keeps an earlier release out.
        assert stage == "unbegun" or format_of(store)["format"] == 2
        assert seen_in(store) == seen
        Store(store)
        # A reader may have begun the table of corrections.
        assert {k: v for k, v in files_of(store).items() if k != "corrections.jsonl"} == new
        assert SECRET in (folder / "probedeck" / "secrets.json").read_text()
    return left


def test_an_upgrade_is_killed_at_random_moments_and_nothing_is_lost(home):
    kill_upgrades(home.path, random.Random(0), kills=6)


def upgrade_on_a_full_disk(folder):
    """Needs a mount namespace, for a disk of its own."""
    (disk := Path(folder, "disk")).mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "small", disk], check=True)
    store = shutil.copytree(Path(folder, "store"), disk / "store")
    seen, ballast, markers = seen_in(store), disk / "ballast", []
    subprocess.run(["cp", "/dev/zero", ballast], stderr=subprocess.DEVNULL)
    with pytest.raises(StoreError, match="No space left"):
        Store(store).create()
    while format_of(store) != {"format": 2}:
        assert seen_in(store) == seen and not list(store.rglob("*.part"))
        markers.append(format_of(store))
        os.truncate(ballast, ballast.stat().st_size - 4096)
        Store(store)
    assert {"format": 2, "upgrading": True} in markers and seen_in(store) == seen


def test_an_upgrade_meets_a_full_disk_and_goes_on_when_there_is_room(home):
    in_namespace("m", upgrade_on_a_full_disk, home.path)
