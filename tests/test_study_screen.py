"""Making and changing a study in the console, at 80×24."""

import csv
import tomllib
from pathlib import Path

import pytest

from driving import console, journey
from loopback import said
from probedeck.console.app.shell.session import Session
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.planning import create, fitted
from probedeck.prompts.study.editing import Draft
from probedeck.prompts.study.outline import Outline
from probedeck.prompts.study.studyfile import load_study
from test_roles import stories

SMALL = (80, 24)
ESC, TRY, CLEAR = "\x1b", "\x14", "\x15"
UP, DOWN, HOME, END = "\x1b[A", "\x1b[B", "\x1b[H", "\x1b[F"
BY_HAND = """# My study
gold = "{{ answer }}"  # checked twice
bos = "off"

[data]
file = "stories.csv"
factors = ["belief"]

[templates]
mine = "{{ story }} {{ probe }}"
"""


@pytest.fixture(autouse=True)
def at_home(tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with open("stories.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, list(stories()[0]))
        writer.writeheader()
        writer.writerows(stories())


def realist(body):
    story = body["messages"][-1]["content"]
    return said(f"I would try the {story.rpartition('moved to the ')[2][:3]} for that one")


@journey
async def test_a_table_becomes_a_study_and_escape_drops_nothing_unasked(store):
    async with console(store.path, "stories.csv", size=SMALL) as user:
        await user.sees("asks: reality (20), belief (20)")
        assert "first, second" in user.screen() and "Casey" not in user.screen()
        await user.types(f"{DOWN * 3}\r{DOWN * 3} ", sees="toy: ball (10), key (10)")
        await user.types(ESC, sees="Drop this change?")
        await user.types("n\r", sees="belief, asks, toy")
        await user.types(f"{END}\r{END}\rsize = len(outpt)", sees="unknown name 'outpt'")
        await user.types(f"\r{CLEAR}size = len(output)\r", sees="Measure size")
        await user.types(ESC, sees="Drop your choices?")
        assert not Path("stories.toml").exists()
        await user.types("nw\r", sees="Probe: {{ probe }}")
        await user.types(f"{ESC}+\r", sees="count = 3")
        await user.types(f"{ESC}w{CLEAR}few\r", sees="Saved to")
    study = load_study("stories.toml")
    assert (study.data.factors, study.group_by) == (["belief", "asks", "toy"], ["belief", "asks"])
    assert list(study.formulas.all) == [("measures", "size")]
    key, cell = next(iter(study.select(user.app.session.selection).items()))
    prompts = [study.item(key, cell, wording).prompt for wording in study.templates.values()]
    assert [prompt.count("Choose one of") for prompt in prompts] == [1, 4]


@journey
async def test_a_rotation_is_announced_and_a_changed_study_drops_the_last_result(cli, server):
    rotated = BY_HAND.replace('gold = "{{ answer }}"', 'gold = "{{ first }}"').replace(
        'bos = "off"', 'options = ["{{ first }}", "{{ second }}"]\ncounterbalance = "option_shift"'
    )
    Path("mine.toml").write_text(rotated + "[factors]\noption_shift = [0, 1]\n")
    server.respond = realist
    async with console(cli.store, "mine.toml", "openai:m", size=SMALL) as user:
        await user.types(f"e{TRY}", sees="v1: ")
        await user.types(f"{ESC}s", sees="so every row is asked 2 times")
        await user.types(ESC, sees="v1: ")
        Path("mine.toml").write_text(BY_HAND)
        await user.sees("sample of 40")
        assert "v1: " not in user.screen()


@journey
async def test_right_answers_that_count_as_wrong_are_cured_from_the_cache(cli, server):
    Path("mine.toml").write_text(BY_HAND)
    server.respond = realist
    async with console(cli.store, "mine.toml", "openai:m", size=SMALL) as user:
        await user.sees("From the template")
        await user.types(f"e{TRY}", sees="30 of 40 count as wrong, although they contain the gold")
        await user.types(f"{ESC}!name\r", sees="Where are the options?")
        await user.types(f"\r{END}{UP} {UP} \rw", sees="→ 75% (30 of 40 right)")
        await user.types("!drop\r", sees="Drop 20 of the 40 items?")
        await user.types("y", sees="put them back")
        await user.types("r", sees="20/20 · done")
        assert "items dropped" in user.screen()
        balanced = user.app.session.results.folder.id
        await user.types("l \rr", sees="40/40 · done")
        shown = user.app.session.results
        await user.types(f"s\r{UP * 3}\rw", sees="made with an earlier version of the study")
        assert user.app.session.results is shown and "I would try" in user.screen()
        await user.types("r")
        await user.waits(lambda: user.app.session.results is not shown)
        await user.sees("40/40 · done")
        assert "earlier version" not in user.screen()
        assert user.app.session.results.state.cached == 40
        Path("mine.toml").write_text(Path("mine.toml").read_text().replace("off", "on"))
        await user.sees("made with an earlier version of the study")
    assert "each right answer is equally common" in cli("report", balanced).stdout
    assert cli.json("report", "last")[-1]["accuracy"] == 1
    text = Path("mine.toml").read_text()
    assert "# My study" in text and 'gold = "{{ real_place }}"  # checked twice' in text
    assert tomllib.loads(text)["options"] == ["{{ first }}", "{{ second }}"]


@pytest.mark.slow
@journey
async def test_a_built_in_study_is_saved_as_a_copy(store):
    async with console(store.path, "control-professions", size=SMALL) as user:
        await user.sees("From the template")
        await user.types(f"s{END}\r\r\rw\r")
        await user.waits(lambda: "my-control" in user.app.session.study.source.name)
    old, new = (
        load_study(n).source for n in ("control-professions", "my-control-professions.toml")
    )
    assert new.text.startswith(old.text) and new.parse()["measures"] == {"length": "len(output)"}


@pytest.mark.parametrize("golds", ["AB", "01", ["ice", "jam"]])
def test_a_gold_is_read_anew_when_the_options_change(golds):
    Path("t.csv").write_text("q,x,y,g\nOne?,ice,tea,{}\nTwo?,tea,jam,{}\n".format(*golds))
    Path("t.toml").write_text('gold = "{{g}}"\n[data]\nfile = "t.csv"\n[templates]\nt = "{{ q }}"')
    outline = Outline.of(load_study("t.toml"))
    for options, meant in ((["x", "y"], ["ice", "jam"]), ([], list(golds))):
        outline = outline.with_options(outline.key(outline.gold, options))
        assert (outline.gold, sorted(item.gold for item in outline.study.items())) == ("g", meant)


def test_typed_examples_are_worded_as_the_item_is():
    Path("mine.toml").write_text(BY_HAND)
    study = load_study("mine.toml")
    draft = Draft(study.templates["mine"].script).with_examples(["probe", "story"], None)
    typed = draft.demonstrations
    for word in ("Where?", "It is in a sack.", "sack"):
        typed = typed.replace('""', f'"{word}"', 1)
    study, _ = Draft(draft.prompt, "", typed).applied(study, "mine")
    assert next(study.items()).prompt.startswith("It is in a sack. Where? sack\n\n")


@pytest.mark.parametrize(("own", "stop"), [("", "new"), ('[extraction]\nstop = ["own"]', "own")])
def test_a_draft_takes_the_studys_new_rules_unless_it_has_its_own(store, own, stop):
    (file := Path("mine.toml")).write_text(BY_HAND)
    session = Session(store, load_study("mine.toml"), Settings("some/model"))
    bench = session.workbench(lambda _: None)
    plan = bench.plan(Draft("{{ probe }}", extraction=own), bench.cells())
    session.open(create(store, fitted(plan)))
    file.write_text(BY_HAND + '[extraction]\nstop = ["new"]')
    session.reload_study()
    (plan,) = session.plans()
    assert plan.spec.rules.stop == [stop] and plan.spec.template_text == "{{ probe }}"
    assert ("other extraction rules" if own else "earlier version") in session.caveat
