"""A co-author can go on from a bundle, on a machine that has none of the sender's paths."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

import probedeck
from driving import console, journey
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.engine.runs.planning import create, fitted, plan_study
from probedeck.engine.runs.recounting import data_digest
from probedeck.errors import InputError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.store import Store
from support import shared

MANIFEST = "probedeck-bundle.json"
STUDY = """# Mine.
gold = "{{ a }}"
[data]
file = "tables/items.csv"
[demonstrations]
file = "dev.csv"
[templates]
t = "{% for s in demonstrations %}{{ s.q }} {{ s.a }}. {% endfor %}{{ q }}"
"""


@pytest.fixture
def sender(tmp_path, monkeypatch):
    (home := tmp_path / "sender/tables").mkdir(parents=True)
    (home / "items.csv").write_text("q,a\nOne?,1\nTwo?,2\n")
    (home / "private.csv").write_text("q,a\nMy salary?,3\n")
    (home.parent / "dev.csv").write_text("q,a\nNine?,9\n")
    (home.parent / "sums.toml").write_text(STUDY)
    monkeypatch.chdir(tmp_path)
    return home.parent


def planned(sender, study="sums.toml", data=None):
    """A stored run that no model has answered."""
    loaded = load_study(str(sender / study) if "." in study else study, data)
    plan = fitted(plan_study(loaded, Selection(sample=2), Settings("someone/theirs")))
    return probedeck.Run(create(Store(sender / "store"), plan))


def rezipped(change):
    with zipfile.ZipFile("b.zip") as good, zipfile.ZipFile("c.zip", "w") as bad:
        manifest = json.loads(good.read(MANIFEST))
        change(manifest["runs"][0])
        for name in good.namelist():
            bad.writestr(name, json.dumps(manifest) if name == MANIFEST else good.read(name))
    return "c.zip"


def written(folder="out"):
    return sorted(str(p.relative_to(folder)) for p in Path(folder).rglob("*") if p.is_file())


@pytest.mark.parametrize("unzipped", [False, True])
def test_a_study_comes_with_what_it_reads_and_nothing_else(sender, unzipped):
    items = probedeck.items(sender / "sums.toml")
    (theirs := planned(sender))._folder.set_note("the first go")
    sizes = probedeck.bundle([theirs], "b.zip")
    assert {Path(name).name: size for name, size in sizes.items()} == {
        "items.csv": 18,
        "dev.csv": 12,
    }
    shutil.rmtree(sender)
    shutil.unpack_archive("b.zip", "b")
    (run,) = probedeck.unbundle("b" if unzipped else "b.zip", study_to="out", store="mine")
    assert written() == ["dev.csv", "sums.toml", "tables/items.csv"]
    assert Path("out/sums.toml").read_text() == STUDY and probedeck.items("out/sums.toml") == items
    (entry,) = probedeck.history("out/sums.toml", store="mine")
    assert entry["note"] == "the first go"
    assert len(probedeck.bundle([run], "back.zip")) == 2
    assert probedeck.unbundle("back.zip", study_to="out", store="mine")[0].id == run.id


def test_data_from_elsewhere_becomes_the_studys_own(sender, tmp_path):
    shutil.copytree(sender / "tables", tmp_path / "far")
    items = probedeck.items(sender / "sums.toml", data="far")
    probedeck.bundle([planned(sender, data="far"), planned(sender, "control")], "b.zip")
    shutil.rmtree("far")
    probedeck.unbundle("b.zip", study_to="out", store="mine")
    assert probedeck.items("out/1-sums/sums.toml") == items and len(items) == 3
    assert load_study("out/2-control/control.toml").size() == load_study("control").size()


def test_a_corpus_stays_behind_and_the_sample_does_not_take_its_place(sender):
    run = planned(sender, "constituency", corpus := shared("constituency"))
    with pytest.warns(match="licence of its own"):
        assert probedeck.bundle([run], "b.zip") == {}
    with pytest.warns(match="without its data.*given-data/constituency"):
        probedeck.unbundle("b.zip", study_to="out", store="mine")
    shutil.copytree(corpus, "out/given-data/constituency")
    assert data_digest(load_study("out/constituency.toml")) == spec_of(run._folder).data_digest


@pytest.mark.parametrize("table", ["tables/items.csv", "dev.csv"])
def test_both_sides_hear_of_data_that_changed_since_the_run(sender, table):
    run = planned(sender)
    (sender / table).write_text("q,a\nFive?,5\n")
    with pytest.warns(match="have changed since run"):
        probedeck.bundle([run], "b.zip")
    with pytest.warns(match="have changed since run"):
        probedeck.unbundle("b.zip", study_to="out", store="mine")


def test_nothing_of_the_receivers_is_replaced_or_left_by_a_refusal(sender):
    probedeck.bundle([planned(sender)], "b.zip")
    Path("out").mkdir()
    Path("out/sums.toml").write_text("theirs")
    with pytest.raises(InputError, match=r"sums\.toml exists"):
        probedeck.unbundle("b.zip", study_to="out", store="mine")
    assert written() == ["sums.toml"] and Path("out/sums.toml").read_text() == "theirs"
    with pytest.raises(InputError, match="not a whole"):
        probedeck.unbundle(rezipped(lambda run: run["lines"].update(items=9)), study_to="new")
    assert written("new") == [] and probedeck.runs("mine") == []


@pytest.mark.parametrize("name", ["../x.csv", "a/../../x.csv", "{}/x.csv", "link/x.csv", ".x.csv"])
def test_a_name_stays_inside_the_folder(sender, tmp_path, name):
    probedeck.bundle([planned(sender)], "b.zip")
    Path("out").mkdir()
    Path("out/link").symlink_to(tmp_path)
    bad = rezipped(
        lambda run: run["files"].update({name.format(tmp_path): run["files"]["dev.csv"]})
    )
    with pytest.raises(InputError, match="has no place"):
        probedeck.unbundle(bad, study_to="out", store="mine")
    assert not Path("x.csv").exists() and len(list(Path("out").iterdir())) == 1


def test_the_paths_in_a_strangers_run_are_not_packed_again(sender):
    probedeck.bundle([planned(sender)], "b.zip")
    (run,) = probedeck.unbundle(
        rezipped(lambda run: run["spec"].update(adopted=True)), store="mine"
    )
    assert spec_of(Store("mine").find(run.id)).is_foreign
    assert probedeck.bundle([run], "back.zip") == {}


def test_a_bundle_without_data_gives_the_study_and_says_what_is_missing(sender):
    assert probedeck.bundle([planned(sender)], "b.zip", data=False) == {}
    with pytest.warns(match=r"without its data.*out/tables/items\.csv"):
        probedeck.unbundle("b.zip", study_to="out", store="mine")
    assert written() == ["sums.toml"]


@journey
async def test_the_console_opens_a_bundle_whose_prompt_can_be_edited_and_run(
    sender, warm, tiny_gpt
):
    probedeck.bundle([theirs := planned(sender)], "day.zip")
    shutil.rmtree(sender)
    async with console(warm.store, "day.zip", tiny_gpt, (80, 24)) as user:
        await user.sees("day/sums.toml")
        assert user.app.session.results.folder.id == theirs.id
        await user.types("r", sees="2/2 · done")
        assert user.app.session.results.spec.settings.model == str(tiny_gpt)
        await user.types("e", sees="{{ s.q }}")
    async with console(warm.store, "day.zip", tiny_gpt, (80, 24)) as user:
        await user.waits(lambda: user.app.session.study.name == "sums")
        assert not Path("day-2").exists()
