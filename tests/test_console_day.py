"""A day's work in the console, at 80×24, with keys that arrive in bursts."""

import csv
import os
import re
import threading
import time
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from openpyxl import Workbook
from rich.cells import cell_len

from driving import console, imported, journey
from loopback import said
from probedeck.console.app.screens import analyses, commands
from probedeck.console.app.screens.main.screen import MainScreen
from probedeck.console.app.shell import session, slow_link, typeahead
from probedeck.engine.core.settings import Settings
from probedeck.engine.process.client import Engine
from probedeck.engine.runs.finding import listed
from probedeck.engine.runs.planning import create
from probedeck.engine.runs.results import Results
from probedeck.engine.services.advice import SCORING
from probedeck.engine.services.workbench import Workbench
from probedeck.store.store import Store
from support import john
from test_playground import streamed

SMALL = (80, 24)
ESC, TRY, CLEAR = "\x1b", "\x14", "\x15"
SNAPSHOTS = Path(__file__).with_name("snapshots")


@pytest.fixture(autouse=True)
def at_home(tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)


def write_reviews(count=12):
    rows = [
        f"{n},Review {n} is {('dull', 'fine')[n % 2]},{('web', '邮件')[n // 2 % 2]},"
        + ("bad", "good")[n % 2]
        for n in range(count)
    ]
    Path("reviews.csv").write_text("\n".join(["ID,Review text,Source,Mood", *rows]) + "\n")


def reviewer(body):
    """It rambles unless it has a system prompt, and has a word of its own for `bad`."""
    prompt = body["messages"][-1]["content"]
    if body["messages"][0]["role"] != "system":
        return said("Let me think about", "length")
    if body["model"] == "other":
        return said("good")
    return said("good or bad" if "Review 1 " in prompt else "good" if "fine" in prompt else "Meh")


@journey
async def test_from_a_csv_to_a_better_prompt_a_reviewed_run_and_a_saved_table(cli, server):
    write_reviews()
    server.respond = reviewer
    async with console(cli.store, model="openai:first", size=SMALL) as user:
        await user.types("ssrev\r", sees="Which column holds the right answer?")
        await user.types("\r", sees="Choose one of: bad, good.")
        await user.types("w\r", sees="Review text: {{")
        await user.types(TRY, sees="No answer found in 12 of 12 outputs, most often “Let me")
        assert "? Let me think about" in user.screen()
        await user.sees("Press esc and then ! to try a longer limit or scoring the options.")
        await user.types(f"\tOne word.{TRY}", sees="most often “Meh” (6)")
        assert re.search(r"item +before +now +read as +gold", user.screen())
        await user.types(f"{ESC}!as bad\r", sees="right, 7 unanswered) →")
        assert "of 11 right" in user.screen()
        await user.types(f"w{CLEAR}brief\r", sees="Overwrite what all templates share")
        await user.types("y", sees="Saved to")
        await user.types("r", sees="12/12 · done")
        await user.types("f", sees="«good or bad»")
        await user.types("2", sees="All checked")
        await user.types(f"{ESC}mopenai:other\rr", sees="other · brief")
        await user.sees("12/12 · done")
        await user.types("h\t  d", sees="6 records on which 2 marked columns differ")
        await user.types(f"a\rw{CLEAR}t.csv\r", sees="Saved t.csv")
    study = tomllib.loads(Path("reviews.toml").read_text())
    assert list(study["templates"]) == ["plain", "brief"]
    assert study["templates"]["brief"]["system"] == "One word."
    assert study["extraction"]["aliases"] == {"bad": ["Meh"]}
    with open("t.csv", newline="") as file:
        found = {(r["model"], r["source"]): r["accuracy"] for r in csv.DictReader(file)}
    assert found == {
        (model, source): accuracy
        for model, accuracy in (("openai:first", "1.0"), ("openai:other", "0.5"))
        for source in ("web", "邮件", "all")
    }
    assert "versions-tried:3" in cli.json("runs")[0]["signature"]


@journey
async def test_a_message_that_just_wraps_is_shown_to_its_end(store):
    async with console(store.path, size=SMALL) as user:
        for length in range(66, 76):
            user.app.clear_notifications()
            user.app.tell(f"{'x' * (length - 7)} end-{length}")
            await user.sees(f"end-{length}")


@journey
async def test_the_fix_of_score_mode_drops_whatever_is_for_writing(cli, john_study):
    async with console(cli.store, john_study(4), "gpt2", SMALL) as user:
        held = user.app.session
        held.settings = replace(held.settings, until="settled", temperature=0.5)
        await user.types("e", sees="Preview")
        user.app.screen._change(SCORING, {})
        assert held.settings == Settings("gpt2", "score")


@journey
async def test_an_unsaved_draft_is_what_the_next_model_gets_and_pruning_forgets_nothing(
    cli, server, john_study
):
    study = john_study(70)
    async with console(cli.store, study, "openai:first", SMALL) as user:
        await user.types(
            'e\t\t[[demonstrations]]\rq = "Who sang?"', sees="! to list them before it"
        )
        await user.types(f"{ESC}!", sees="Q: Who sang?")
        await user.types("t", sees="2 versions tried")
        await user.sees("The change")
        await user.types(":prune --days 0\r", sees="Delete the records of 2")
        await user.types("y", sees="Pruned 2")
        assert Store(cli.store).runs() == []
        await user.types(f"{ESC}e{ESC}c", sees="answered both times")
        await user.types("r", sees="70/70 · done")
        await user.types("r", sees="This run is finished")
        await user.types("mopenai:other\rr", sees="other · plain-draft")
        await user.sees("70/70 · done")
    assert "demonstrations" not in study.read_text()
    assert server.requests[-1]["messages"][0]["content"].startswith("Q: Who sang?")
    first, _ = cli.json("runs")
    assert "versions-tried:2" in first["signature"]


@journey
async def test_several_models_and_templates_make_an_experiment(cli, john_study):
    async with console(cli.store, john_study(3), size=SMALL) as user:
        await user.types("mopenai:a\topenai:b\rT\t\t\r", sees="r starts 4 runs")
        await user.types("r\r", sees="Start @john?")
        await user.types("y", sees="4 marked")
        await user.sees("4 of 4 runs done")
        await user.types("aWrite\r\r", sees="Saved writeup.html")
    made = [(run["model"], run["template"]) for run in cli.json("runs", "@john")]
    assert made == [(f"openai:{m}", t) for m in "ab" for t in ("plain", "same")]


@journey
async def test_a_study_is_made_from_a_workbook_that_is_open_in_excel(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    book = Workbook()
    for row in (["Text", "Answer"], ["Lovely.", "good"], ["Awful.", "bad"]):
        book.active.append(row)
    book.save("items.xlsx")
    Path("~$items.xlsx").write_text("a lock")
    async with console(store.path, size=SMALL) as user:
        await user.types("ss", sees="items.xlsx")
        assert "~$" not in user.screen()
        await user.types("items\rw\r", sees="Text: {{ text }}")


@journey
async def test_a_finished_run_with_a_broken_study_file_is_not_run_again(cli, john_study):
    cli("run", study := john_study(2), "--model", "openai:m")
    study.write_text(study.read_text() + "[")
    async with console(cli.store, size=SMALL) as user:
        await user.types("r", sees="TOML:")
    assert len(Store(cli.store).runs()) == 1


@journey
async def test_a_record_is_read_whole_searched_and_corrected(store, tmp_path):
    lines = "\n".join(f"line {n} of the reply" for n in range(122))
    output = f"<think>Secretly Mary.</think>\n{lines}\nThe answer is Mary."
    run = imported(store, tmp_path, [john(output, id="a"), john(id="b")])
    async with console(store.path, size=SMALL) as user:
        await user.sees("✗ John promised")
        await user.types("\r", sees="line 0 of the reply")
        assert "Secretly" not in user.screen() and "gold John" in user.screen()
        await user.types("z", sees="Secretly Mary.")
        await user.types("/line 77\r", sees="match 1 of 1")
        assert "line 77 of" in user.screen()
        await user.types("1", sees="John (corrected)")
        assert Results(run).rows[0].answer == "John"
        await user.types("u", sees="read as Mary")
        await user.types(f"{ESC}/verdict=correct\r", sees="verdict=correct · 1")
        await user.types(ESC, sees="line 0 of")


@journey
async def test_the_runs_table_filters_names_sorts_and_deletes_the_open_run(store, tmp_path):
    for model, output in (("flan", "John"), ("gpt2", "Mary")):
        imported(store, tmp_path, [john(output, model=model)])
    async with console(store.path, size=SMALL) as user:
        await user.types("h\t/flan\r", sees="filter: flan")
        assert "gpt2" not in user.screen()
        await user.types("\r", sees="rows.jsonl · flan")
        await user.types("h\tN\tpilot\r", sees="pilot gpt2")
        await user.types("Sacc\r", sees="runs by accuracy")
        await user.waits(lambda: re.search(r"flan.*100%.*\n.*gpt2.* 0%", user.screen()))
        await user.types("/flan\rD", sees="Delete 1 run?")
        await user.types("y", sees="0 runs")
        await user.types(ESC * 2, sees="r starts the run")
        assert not [each for each in user.app._notifications if each.severity == "error"]
    assert [run.name for run, _ in listed(store)] == ["pilot"]


@journey
async def test_deleting_an_experiment_spares_the_runs_of_another(store, tmp_path):
    shared, own = (imported(store, tmp_path, [john(model=model)]) for model in ("both", "own"))
    for run, name in ((shared, "old"), (shared, "new"), (own, "new")):
        run.join(name, f"{run.id} own")
    own.save_state(replace(own.state(), status="paused"))
    async with console(store.path, size=SMALL) as user:
        await user.types("h\t/own\r@", sees="r run")
        await user.types("B", sees="new.zip")
        await user.types(f"{ESC}D", sees="Kept for another experiment: 1 run.")
        await user.types("y", sees="0 runs")
    assert [(run.id, [*run.experiments]) for run in store.runs()] == [(shared.id, ["old"])]


@pytest.mark.slow
@journey
async def test_the_queue_is_reordered(warm, tiny_gpt):
    words = "run", "control", "--model", tiny_gpt, "--batch-size", 1, "--no-cache", "--detach"
    first, second, third = (warm.json(*words)["id"] for _ in range(3))
    try:
        async with console(warm.store, size=SMALL) as user:
            await user.types(f"h\t/{third}\r", sees="queued 2")
            await user.types("K", sees="queued 1")
            assert Engine(Store(warm.store)).queue() == [third, second]
            await user.sees(f"queued behind run {first}")
            assert warm.folder({"id": second}).state().activity.startswith("queued behind run")
    finally:
        warm("cancel", first, second, third)


@journey
async def test_commands_complete_and_are_remembered_and_so_are_forms(store, tmp_path):
    imported(store, tmp_path, [john(model="m")])
    async with console(store.path, size=SMALL) as user:
        await user.types(":tab\tla\t", sees="table last")
        await user.types(f"\rw{CLEAR}t.csv\r", sees="Saved")
        assert next(csv.DictReader(Path("t.csv").read_text().splitlines()))["accuracy"] == "1.0"
        await user.types(f"{ESC}:report --nope\r", sees="--help.")
        await user.types("F", sees="hold-out")
        await user.types(f"{CLEAR}absent.csv\r", sees="Cannot read absent.csv")
        assert user.app.screen.values["source"] == "absent.csv" and "test " in user.screen()
    async with console(store.path, size=SMALL) as user:
        await user.types("F", sees="absent.csv")
        await user.does("escape", "colon", "up", "up", "up", sees="probedeck table last")


@pytest.mark.parametrize(
    ("reads", "keys"),
    [
        ([f"{ESC}h{ESC}{ESC}1\r"], "escape h escape escape 1 enter"),
        ([ESC, "s"], "escape s"),
        ([f"{ESC}fa{ESC}[A{ESC}", "OB"], "escape f a up down"),
        ([f"{ESC}b", f"{ESC}\x7f"], "ctrl+left ctrl+w"),
    ],
)
def test_a_key_close_behind_an_escape_is_a_key_of_its_own(reads, keys):
    parser = typeahead.KeyParser()
    assert [event.key for read in reads for event in parser.feed(read)] == keys.split()


@journey
async def test_the_playground_opens_anywhere_with_the_prompt_on_show(cli, server, john_study):
    server.respond = lambda body: streamed({"reasoning": "Hm."}, {"content": "[/b] Jo"})
    async with console(cli.store, john_study(), "openai:m", SMALL) as user:
        await user.does("e", "f2", "enter", sees="[/b] Jo◂end")
        await user.types("Hello\r")
        await user.waits(lambda: user.screen().count("Hm.") == 2)
    prompts = [request["messages"][0]["content"] for request in server.requests]
    assert prompts == ["0. " + john()["prompt"], "Hello"]


@journey
async def test_keys_wait_for_a_slow_table_which_escape_gives_up(store, tmp_path, monkeypatch):
    imported(store, tmp_path, [john()])
    finished = threading.Event()
    monkeypatch.setattr(analyses, "side_by_side", lambda *_, **__: finished.wait())
    monkeypatch.setattr(typeahead, "PATIENCE", 0)
    async with console(store.path, size=SMALL) as user:
        await user.types("h\t")
        await user.pilot.press("a", "enter", "D")
        await user.sees("tabulating (esc gives up)")
        await user.types(ESC, sees="? help")
        finished.set()
        await user.types("S", sees="Sort by")


@journey
async def test_keys_wait_for_a_slow_command_which_escape_leaves_running(store, monkeypatch):
    finished, prepared = threading.Event(), commands._prepared
    monkeypatch.setattr(commands, "_prepared", lambda *given: finished.wait() and prepared(*given))
    monkeypatch.setattr(typeahead, "PATIENCE", 0)
    async with console(store.path, size=SMALL) as user:
        await user.types(":run --help")
        await user.pilot.press("enter", "q")
        await user.sees("run (esc leaves it running)")
        await user.types(f"{ESC}?", sees="Help")
        await user.types(ESC, sees=" run… ")
        finished.set()
        await user.sees("usage: probedeck run")


def slowly(work):
    return lambda *given: time.sleep(0.3) or work(*given)


@journey
async def test_keys_wait_for_the_preview_and_for_a_drafts_check(store, john_study, monkeypatch):
    monkeypatch.setattr(session.Session, "preview", slowly(session.Session.preview))
    monkeypatch.setattr(Workbench, "check", slowly(Workbench.check))
    async with console(store.path, john_study(2), "gpt2", SMALL) as user:
        await user.types("nP", sees="playground ·")
        assert user.app.screen.area.text == user.app.session.preview(1).prompt
        await user.types(f"{ESC}{ESC}e {ESC}!")
        assert "nothing to fix" not in user.screen()
        assert user.app.screen.area.text.endswith("leaves?")


@journey
async def test_keys_wait_for_the_palette_and_for_a_run_to_start(store, john_study, monkeypatch):
    def launch(store, plans, approve):
        time.sleep(0.2)
        return [create(store, plans[0])]

    monkeypatch.setattr(session, "launch", launch)
    async with console(store.path, john_study(3), "openai:m", SMALL) as user:
        await user.types(".sett\r2\r.theme\rnord\rrx", sees="Cancel this run?")
        assert (user.app.session.results.state.items, user.app.theme) == (2, "nord")


@journey
async def test_a_fault_of_ours_is_logged_and_owned(store, tmp_path, monkeypatch):
    monkeypatch.setattr(MainScreen, "action_runs", lambda _: 1 / 0)
    async with console(store.path) as user:
        await user.types("h", sees="This is a fault in probedeck")
    assert "1 / 0" in (tmp_path / "state/probedeck/console.log").read_text()


def test_redraws_wait_for_what_a_slow_link_still_carries(monkeypatch):
    monkeypatch.setattr(slow_link.time, "monotonic", lambda: now)
    budget, sent = slow_link.Budget(), 0
    for now in (tick / 4 for tick in range(240)):  # noqa: B007
        if budget.allows_redraw:
            budget.spend(9000)
            sent += 9000
    assert 6000 < sent / 60 < 128_000 / 8


@journey
async def test_snapshots_of_the_main_screens(store, tmp_path):
    """UPDATE_SNAPSHOTS=1 writes them anew."""
    outputs = {"small": ["John", "Mary", "约翰 or Mary?"], "large": ["John.", "John", "Who knows"]}
    for model, texts in outputs.items():
        rows = [
            john(text, model=model, id=n, prompt=f"{who} promised. Who leaves?", group=who)
            for n, (who, text) in enumerate(zip(("约翰", "Ann", "Bob"), texts, strict=True))
        ]
        imported(store, tmp_path, rows)
    steps = {
        "outputs": ("", "Who knows"),
        "record": ("\r", "Reading"),
        "accuracy": (f"{ESC}g \r4", "Accuracy by group"),
        "review": ("f", "0 of 1 checked"),
        "runs": (f"{ESC}h\t  ", "GiB"),
        "grid": ("d", "differ"),
    }
    async with console(store.path, size=SMALL) as user:
        for name, (keys, text) in steps.items():
            await user.types(keys, sees=text)
            await user.waits(lambda: "–     –" not in user.screen())
            assert {cell_len(line) for line in user.screen().split("\n")} == {80}
            shown = re.sub(
                r"(?m)^ (cpu |cuda:|All runs ·).*\n|\b[0-9a-f]{8}\b| +$", "", user.screen()
            )
            shown = re.sub(r" (now| \dm) ", " now ", shown) + "\n"
            if os.environ.get("UPDATE_SNAPSHOTS"):
                (SNAPSHOTS / f"{name}.txt").write_text(shown, encoding="utf-8")
            assert shown == (SNAPSHOTS / f"{name}.txt").read_text(encoding="utf-8")
