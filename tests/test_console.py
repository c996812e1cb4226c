"""The real app, driven by key presses."""

import base64

import pytest

from driving import console, imported, journey
from probedeck.console.app.screens.editor.screen import Editor
from probedeck.console.app.widgets.dialogs import Confirm
from probedeck.engine.runs.results import Results
from probedeck.prompts.study.editing import STARTER
from probedeck.store.store import remember
from support import john, underway, until, write_rows
from terminal import Terminal
from tiny import save_model

SIZES = pytest.mark.parametrize("size", [(80, 24), (160, 48)])
HOSTILE = ["[/INST] Mary", "[/", "Mary [sic] left", "\x1b[2J\x07 John"]


@SIZES
@journey
async def test_one_key_runs_and_the_panes_are_linked(warm, tiny_gpt, tmp_path, size):
    (study := tmp_path / f"mine{size[0]}.toml").write_text(STARTER.read_text())
    async with console(warm.store, study, tiny_gpt, size) as user:
        await user.sees("Answer:◂end")
        await user.does("o", sees="max-new-tokens")
        await user.does("down", *"score", "enter", sees="score")
        await user.does("r", sees="144/144 · done")
        await user.does("4", sees=" of 24")
        await user.does("down", "2", sees="opposite older · 24")
        await user.does("home", "3", sees="score  ")
        row = user.app.screen.board.row
        assert row.factors["quality"] == "older" and row.doc["id"] in user.screen()
        await user.does("1", sees=row.doc["prompt"].split("\n")[0])
        await user.does("a", sees="shortcut")
        await user.does(*"shortc", "enter", "enter", sees="first-option")
        await user.does("escape", "c", sees="1 marked")
    async with console(warm.store, study, size=size) as user:
        await user.sees("144/144 · done")


@SIZES
@journey
async def test_model_text_is_never_markup(store, tmp_path, size):
    imported(
        store,
        tmp_path,
        [john(text, prompt=f"{text}?", model="[/m]", group=text) for text in HOSTILE],
    )
    async with console(store.path, size=size) as user:
        await user.sees("[/m]")
        for text in HOSTILE:
            shown = text.replace("\x1b", "␛").replace("\x07", "␇")
            await user.does("1", sees=f"{shown}?◂end")
            await user.does("3", "2", "down")
        await user.does("g", sees="Group by")
        await user.does("space", "enter", "4", sees="Mary [sic] left")
        await user.does("a", "enter", sees="[/INST] Mary")
        await user.does("escape", "h", sees="[/m]")
        await user.does("escape", "f", sees="[/")
        user.app.tell(HOSTILE[0] + "!")
        await user.sees("[/INST] Mary!")
        assert "\x1b" not in user.screen()


@SIZES
@journey
async def test_review_corrects_groups_undoes_audits_and_changes_rules(store, tmp_path, size):
    rows = [
        john(text, id=n)
        for n, text in enumerate(["John or Mary", "Mary or John", "Jo", "John", "Mary"])
    ]
    run = imported(store, tmp_path, rows)

    def answers():
        return [row.answer for row in Results(run).rows]

    async with console(store.path, size=size) as user:
        await user.sees("5/5")
        await user.does("f", sees="«John or Mary»")
        await user.does("1", sees="2 of 3 checked")
        assert answers() == ["John", "Mary", "John", "John", "Mary"]
        await user.does("u", "g", "2", sees="1 of 3 checked")
        assert answers()[:2] == ["Mary", None]
        await user.does("A", sees="Random sample")
        await user.does("space", "0", sees="1 of 2 sampled answers were misread")
        await user.does("R", sees="[extraction]")
        area = user.app.screen.query_one("TextArea")
        area.text = area.text.replace('"cut-off", ', "")
        await user.does("tab", sees="1 answer would change")
        assert answers()[2] == "John"
        await user.does("y")
        assert answers()[2] is None
        await user.does(
            "escape", "slash", *"verdict=corrected", "enter", sees="verdict=corrected · 2"
        )


@journey
async def test_the_editing_loop(warm, tiny_gpt, tmp_path, monkeypatch):
    (study := tmp_path / "edited.toml").write_text(STARTER.read_text())
    async with console(warm.store, study, tiny_gpt, (80, 24)) as user:
        await user.does("e", sees="Preview")
        await user.does(*"!", "space", sees="Answer:!·◂end")
        await user.sees("ends in a space")
    async with console(warm.store, study, tiny_gpt, (80, 24)) as user:
        await user.does("e", sees="Press esc and then ! to remove the space.")
        await user.does("escape", "!", sees="Answer:!◂end")
        await user.does("t", sees=" right")
        await user.sees("2 versions tried")
        await user.sees("the earlier v1 was run too, for comparison")
        await user.does("W", sees="sample of 120")
        await user.waits(lambda: not user.app.screen.working)
        await user.does("X", sees="The exact input")
        await user.does("escape", "h", sees="v2, sample of 120")
        await user.does("escape", "u", sees="Go back to the study file's version?")
        await user.does("n", "w", "enter", sees="Overwrite the template plain")
        await user.does("y", sees="Saved to")
        assert study.read_text() == STARTER.read_text().replace('Answer:"""', 'Answer:!"""')
        study.write_text(study.read_text().replace("Answer:!", "Reply:"))
        await user.sees("Reply:◂end")
        await user.does("i", *"{{", sees="Line 3")
        await user.does("backspace", "backspace", "escape", "r", sees="144/144 · done")
    assert "versions-tried:3" in warm.json("runs")[-1]["signature"]


@journey
async def test_nothing_is_spent_without_consent(cli, server, john_study, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    async with console(cli.store, john_study(3), "openai:gpt-4o-mini") as user:
        await user.does("e", sees="Preview")
        await user.does(*"ok", "ctrl+t", sees="Estimated cost")
        await user.does("n", sees="Nothing was sent")
        await user.does("escape", "escape", "r", sees="3 requests")
        assert isinstance(user.app.screen, Confirm) and not server.requests
        await user.does("y", sees="3/3 · $0.0000 · done")
        assert len(server.requests) == 3


@journey
async def test_pickers_help_palette_and_commands(cli, tmp_path):
    write_rows(tmp_path / "a.jsonl", [john(model="other")])
    async with console(cli.store, size=(80, 24)) as user:
        await user.does("question_mark", sees="Start the run")
        await user.does("escape", "T", *"auth", "enter", sees="Answer:·◂end")
        await user.does("l", "down", "down", "space", sees="[x] construction = subject")
        await user.sees("[ ] construction = object")
        await user.does("*", sees="[ ] construction = subject")
        await user.does("*", sees="[x] construction = object")
        await user.does("*", "space", "enter", sees="construction=subject")
        await user.does("m", *"./none", "enter", sees="neither a folder")
        await user.does("s", "s", *"professions", "enter", sees="the ")
        await user.does("full_stop", *"edit", sees="Edit the template")
        await user.does("enter")
        await user.waits(lambda: isinstance(user.app.screen, Editor))
        await user.does("escape", "escape", "I")
        await user.does(*str(tmp_path / "a.jsonl"), "enter", sees="a.jsonl · other")


@journey
async def test_the_main_screen_follows_a_saved_copy_of_a_built_in_study(
    store, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    async with console(store, "control", size=(80, 24), template="authors") as user:
        await user.sees("Answer:·◂end")
        await user.does("e", sees="stop typing")
        await user.does("escape", sees="Press ! to ")
        await user.does("!", "w", "enter", sees="Save a copy")
        await user.does("enter")
        await user.waits(lambda: user.app.session.study.source.name.endswith("my-control.toml"))
        await user.does("escape", sees="r starts the run")
        await user.sees("Answer:◂end")


@journey
async def test_without_a_store_it_offers_tables_and_recent_stores(store, tmp_path, monkeypatch):
    imported(store, tmp_path, [john(model="recent-model")])
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    remember(store)
    monkeypatch.chdir(tmp_path)
    async with console(None) as user:
        await user.sees("rows.jsonl make a study from this table")
        await user.types("recent runs\r", sees="recent-model")
    (tmp_path / "moods.csv").write_text("text,mood\nLovely.,good\nAwful.,bad\n")
    async with console(None, size=(80, 24)) as user:
        await user.sees("Begin with")
        await user.types("\r", sees="Lovely.")
    assert not (tmp_path / ".probedeck").exists()


def test_on_a_real_terminal_a_run_survives_the_hang_up_and_copying_uses_osc_52(
    cli, tiny_gpt, tmp_path
):
    environment = {"EDITOR": "sed -i s/Answer/Reply/"}
    words = ("control", "--model", tiny_gpt, "--store", cli.store)
    with Terminal(*words, cwd=tmp_path, environment=environment) as terminal:
        terminal.sees("Answer:◂end")
        terminal.type("y")
        prompt = cli.lines("items", "control", "--sample", 1)[0]["prompt"]
        terminal.sees(f"\x1b]52;c;{base64.b64encode(prompt.encode()).decode()}", raw=True)
        terminal.type("w", sees="Save to a file")
        terminal.type("\r", sees="Saved")
        assert (tmp_path / "probedeck.txt").read_text() == prompt
        terminal.type("e", sees="stop typing")
        terminal.type("\x1b", sees="o settings")
        terminal.type("E\r", sees="Reply:◂end")
        terminal.type("\x1b", sees="The draft is kept")
        terminal.type("r", sees="/9,900")
        run = until(lambda: cli.json("runs"))[0]
        until(lambda: cli.records(run))
        assert "it/s" not in terminal.text and "%|" not in terminal.text
    underway(cli, run, min(9900, len(cli.records(run)) + 1000))
    assert cli.json("runs")[0]["status"] in ("running", "done")
    records = cli.records(run)
    assert len({record["id"] for record in records}) == len(records)


@pytest.mark.slow
def test_on_a_real_terminal_a_finetune_with_loader_workers_is_watched(cli, tmp_path):
    rows = [{"input": f"Who told {n}", "target": f"by {n}"} for n in range(40)]
    write_rows(tmp_path / "task.jsonl", rows)
    save_model(tmp_path / "bart", "bart")
    with Terminal("--store", cli.store, cwd=tmp_path, size=(160, 48)) as terminal:
        terminal.sees("Answer:◂end")
        command = ":finetune task.jsonl --model bart --epochs 2 --loader-workers 2\r"
        terminal.type(command, sees="Training loss")
        for text in ("Validation items at step 2", "best BLEU", "[-"):
            terminal.sees(text)
        until(lambda: [run["status"] for run in cli.json("runs")][1:] in (["done"], ["done"] * 2))
        terminal.type("a", sees="Outputs")
        assert "it/s" not in terminal.text
    assert cli.json("report", "last")[0]["items"] == 4
