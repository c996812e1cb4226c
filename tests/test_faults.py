"""The short form of benchmarks/faults.py."""

import os
import random
import shutil
import socket
import subprocess
import time

import pytest

import mishaps
from probedeck.engine.process import protocol
from probedeck.engine.process.client import Engine
from probedeck.errors import ProbedeckError
from probedeck.store import staging
from probedeck.store.files import read_json, write_json
from probedeck.store.run import RunState
from probedeck.store.store import Store
from support import in_namespace
from tiny import save_model


@pytest.mark.slow
def test_kills_during_runs(tmp_path):
    with mishaps.api_model() as model:
        assert mishaps.kill_runs(tmp_path, random.Random(0), 4, model, 1200).total() == 4


def test_kills_during_imports(tmp_path):
    assert mishaps.kill_imports(tmp_path, random.Random(0), 4).total() == 4


def test_kills_during_overrides(tmp_path):
    assert mishaps.kill_overrides(tmp_path, random.Random(0), 4).total() == 4


@pytest.mark.slow
def test_a_kill_during_a_checkpoint(tmp_path):
    model = save_model(tmp_path / "model", "bart")
    assert mishaps.kill_checkpoints(tmp_path, random.Random(0), 1, model).total() == 1


@pytest.mark.slow
def test_a_full_disk(tmp_path):
    in_namespace("m", mishaps.fill_the_disk, tmp_path)


@pytest.mark.parametrize(
    "mishap", [mishaps.move_and_copy, mishaps.share_with_another_machine, mishaps.crowd]
)
@pytest.mark.slow
def test_a_store_that_is_moved_copied_or_shared(tmp_path, mishap):
    mishap(tmp_path)


def test_a_crash_between_two_runs_of_one_import_is_finished_by_the_next_reader(store, monkeypatch):
    def crash(folder):
        next(folder.glob("*/run.json")).parent.rename(folder.parent / "00000000")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(staging, "_move_out", crash)
        with store.adding() as new:
            new.add({}, RunState(), {}), new.add({}, RunState(), {})
    assert len(store.runs()) == 2 and not list(store.path.glob("runs/.*"))


def test_what_a_killed_import_left_is_swept_and_a_slow_one_is_not(store):
    with store.adding() as slow:
        draft = slow.add({}, RunState(), {})
        shutil.copytree(draft.path.parent, store.path / "runs/.killed")
        for hidden in store.path.glob("runs/.*"):
            os.utime(hidden, (0, time.time() - 3600))
        store.add_run({}, RunState(), {})
        assert list(store.path.glob("runs/.*")) == [draft.path.parent]
    assert len(store.runs()) == 2


@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to act as a second user")
def test_another_user_neither_reaches_the_engine_nor_gets_its_keys(cli, tmp_path):
    with mishaps.api_model(delay=0.1) as model:
        cli("run", "control", *model, "--detach")
        path = protocol.address_path(Store(cli.store))
        address = read_json(path)
        probe = subprocess.run(["stat", address["socket"]], user=65534, capture_output=True)
        assert probe.returncode and b"denied" in probe.stderr
        with socket.socket(socket.AF_UNIX) as theirs, pytest.MonkeyPatch.context() as patch:
            patch.chdir(tmp_path)
            theirs.bind("theirs")
            os.chown("theirs", 65534, 65534)
            write_json(path, address | {"socket": "theirs"})
            with pytest.raises(ProbedeckError, match="another user"):
                Engine(Store(cli.store)).submit("last")
        write_json(path, address)
