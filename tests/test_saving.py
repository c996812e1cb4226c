"""What is written for the user appears whole, and replaces nothing of theirs."""

import json
import os
import signal
import subprocess
import sys
import threading
import zipfile

import pytest

import probedeck
from driving import console, imported, journey
from probedeck.console.cli import main
from probedeck.errors import FileWarning
from probedeck.saving import save, saving
from support import john

WRITERS = {
    "out.jsonl": ("export",),
    "out.csv": ("export", "--level", "item"),
    "out.zip": ("bundle",),
}


@pytest.fixture
def command(store, tmp_path):
    imported(store, tmp_path, [john(side=side, prompt=f"{side}?") for side in ("left", "right")])
    return lambda *words: main([*map(str, words), "--store", str(store.path)])


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_we_did_not_write_is_left_alone(command, tmp_path, capsys, name):
    (folder := tmp_path / "mine").mkdir()
    (path := folder / name).write_text("A year's work")
    assert command(*WRITERS[name], "last", "--output", path) == 2
    assert "left as it is" in capsys.readouterr().err
    assert path.read_text() == "A year's work" and os.listdir(folder) == [name]


@pytest.mark.parametrize(("name", "verb"), [("out.pdf", "figure"), ("out.html", "writeup")])
def test_a_script_can_draw_over_a_file_that_is_then_kept(command, tmp_path, capsys, name, verb):
    (folder := tmp_path / "mine").mkdir()
    (path := folder / name).write_text("A year's work")
    assert [command(verb, "last", "--output", path) for _ in "12"] == [0, 0]
    (backup,) = set(folder.iterdir()) - {path}
    assert backup.read_text() == "A year's work" and backup.name in capsys.readouterr().err
    assert path.stat().st_size > 1000


def test_a_script_can_export_again_until_the_file_is_edited(command, tmp_path):
    (path := tmp_path / "out.jsonl").touch()  # As mktemp leaves it.
    path.chmod(0o640)
    (link := tmp_path / "link.jsonl").symlink_to(path)
    for side, name in (("left", path), ("right", path), ("left", link)):
        assert command("export", "last", "--where", f"side={side}", "--output", name) == 0
        assert json.loads(path.read_text())["prompt"] == f"{side}?"
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    path.write_text(edited := path.read_text().replace("John", "Jon"))
    assert command("export", "last", "--output", path) == 2 and path.read_text() == edited


def test_a_study_and_an_export_that_became_its_data_are_never_replaced(command, tmp_path):
    data, study = tmp_path / "items.csv", tmp_path / "study.toml"
    export = "export", "last", "--level", "item"
    assert command(*export, "--output", data) == command("new", study, "--data", data) == 0
    before = data.read_bytes(), study.read_bytes()
    assert command(*export, "--output", data) == 0  # It would not change.
    for path in (data, study):
        assert command(*export, "--where", "side=left", "--output", path) == 2
    assert (data.read_bytes(), study.read_bytes()) == before


def test_a_bundle_never_replaces_another(command, tmp_path):
    assert [command("bundle", "last", "--output", tmp_path / "b.zip") for _ in "12"] == [0, 2]


def test_python_keeps_a_page_that_was_edited(command, store, tmp_path):
    runs, path = probedeck.Experiment("last", store.path), tmp_path / "page.html"
    for title in ("Draft", "Final"):
        runs.writeup(path, title=title)
    assert "Final" in path.read_text()
    path.write_text("My own page")
    with pytest.warns(FileWarning, match="is kept as"):
        runs.writeup(path)
    assert [old.read_text() for old in tmp_path.glob("page.old-*.html")] == ["My own page"]


@journey
async def test_the_console_asks_about_its_own_file_and_refuses_a_study(store, john_study, tmp_path):
    study, text = john_study(), john_study().read_text()
    async with console(store.path, study) as user:
        await user.sees("Who leaves?")
        await user.types(f"w\x15{study}\r", sees="left as it is")
        await user.types(f"w\x15{tmp_path}/prompt.txt\r", sees="Saved")
        await user.types(f"w\x15{tmp_path}/prompt.txt\r", sees="Replace it?")
    assert study.read_text() == text


@pytest.mark.parametrize("before", [None, "The last export"])
def test_a_killed_writer_leaves_what_was_there_and_the_retry_tidies_up(tmp_path, before):
    path = tmp_path / "out [1].csv"
    if before:
        save(path, before)
    script = (
        "import os, pathlib, sys; from probedeck.saving import saving\n"
        "with saving(pathlib.Path(sys.argv[1])) as file:\n"
        "    file.write(b'half'); file.flush(); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert (path.read_text() if path.exists() else None) == before
    save(path, "whole")
    assert path.read_text() == "whole" and os.listdir(tmp_path) == [path.name]


def test_two_writers_at_once_do_not_mix(tmp_path):
    with saving(path := tmp_path / "out") as file:
        file.write(b"the slower")
        file.flush()
        save(path, "the quicker one")
    assert path.read_text() == "the slower"


def test_pipes_and_standard_output_get_the_file_alone(command, cli, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    got = []
    (reader := threading.Thread(target=lambda: got.append(pipe.read_text()))).start()
    assert command("export", "last", "--output", pipe) == 0
    reader.join()
    assert cli("export", "last", "--output", "/dev/stdout").stdout == got[0]
    assert len(got[0].splitlines()) == 2 and pipe.is_fifo()
    with (tmp_path / "b.zip").open("wb") as file:
        bundling = cli.start("bundle", "last", "--output", "/dev/stdout", stdout=file)
        assert "Wrote 1 run and" in bundling.communicate()[1]
    assert zipfile.ZipFile(tmp_path / "b.zip").testzip() is None
