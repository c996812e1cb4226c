"""One damaged run harms no other, is reported by doctor, and can be deleted."""

import json
import shutil

import pytest

from probedeck.console.cli import main
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.runs.planning import create, fitted, plan_study
from probedeck.engine.services import doctor
from probedeck.errors import InputError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from support import john, write_rows

DAMAGE = {
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "emptied": lambda path: path.write_bytes(b""),
    "other json": lambda path: path.write_text("{}\n"),
    "lost": lambda path: path.unlink(),
}


@pytest.fixture
def planned(john_study):
    return plan_study(load_study(str(john_study(20))), Selection(), Settings("org/model"))


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("file", ["run.json", "state.json", "name.json", "items.jsonl"])
def test_a_damaged_run(store, tmp_path, planned, capsys, file, how):
    def command(*words):
        return main([*words, "--store", str(store.path)])

    broken = create(store, fitted(planned))
    broken.rename("broken")
    (sound,) = import_file(store, write_rows(tmp_path / "a.jsonl", [john()]))
    DAMAGE[how](broken.path / file)
    problems = [check.detail for check in doctor._store(store) if check.status == "problem"]
    assert [file in each for each in problems] == [True] * ((file, how) != ("name.json", "lost"))
    assert command("name", "last", "sound") == command("report", "sound") == 0
    assert command("bundle", "sound", "--output", str(tmp_path / "b.zip")) == 0
    capsys.readouterr()
    command("runs", "--json")
    assert json.loads(capsys.readouterr().out)[-1]["id"] == sound.id
    assert command("delete", broken.id, "--yes") == 0
    assert [run.id for run in store.runs()] == [sound.id] and not broken.path.exists()


def test_a_run_that_lost_items_is_neither_rerun_nor_resumed(cli, store, john_study, server):
    model = ("--model", "openai:m", "--base-url", server.url, "--yes")
    lost = create(
        store,
        fitted(
            plan_study(
                load_study(str(john_study(20))),
                Selection(),
                Settings("openai:m", base_url=server.url),
            )
        ),
    )
    lines = lost.table_path("items").read_text().splitlines(True)
    lost.table_path("items").write_text("".join(lines[:9]))
    for words in (("rerun", "last", *model), ("resume", "last")):
        assert "lost all but 9 of its items" in cli.refuses(*words, status=1)


def test_a_full_disk_is_named_as_the_reason(store, planned, monkeypatch):
    run = create(store, fitted(planned))
    state = run.state()
    state.status = "running"
    run.save_state(state)
    usage = shutil.disk_usage(store.path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
    assert "is full" in run.state().reason


def test_too_many_repeats_are_refused_before_anything_is_stored(planned):
    with pytest.raises(InputError, match="2,000,000,000 records, and the limit"):
        fitted(planned.on(Settings("org/model", repeats=100_000_000, temperature=1)))
