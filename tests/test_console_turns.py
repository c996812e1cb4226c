"""Conversations in the editor, on the record screen and in the playground, by key."""

import tomllib

import pytest

from driving import console, journey
from loopback import prompt_of, said
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from test_conversation_backends import like_vllm
from test_playground import streamed

SMALL = (80, 24)
ESC, TRY, CLEAR = "\x1b", "\x14", "\x15"
STUDY = """options = ["John", "Mary"]
gold = "John"
[factors]
verb = ["told", "asked"]
[templates]
plain = "Who {{ verb }}?"  # The first idea.
"""


@pytest.fixture
def study(tmp_path, monkeypatch, server):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    (path := tmp_path / "study.toml").write_text(STUDY)
    return path


@journey
async def test_turns_are_added_moved_removed_tried_corrected_and_saved(cli, server, study):
    server.respond = lambda body: said("Mary" if prompt_of(body) == "Sure?" else "John")
    async with console(cli.store, study, "openai:m", SMALL) as user:
        await user.types(f"e{ESC}+another\rSure?", sees="⟦first.output⟧")
        area = user.app.screen.area
        script = "@@ user\nWho {{ verb }}?\n@@ model first\n@@ user\nSure?\n@@ model second"
        assert area.text == script
        await user.types(f"{ESC}K", sees="follows another user's turn")
        await user.types("J>D", sees="at @@ user")
        assert area.text == script.removesuffix("\n@@ model second")
        await user.types(f"+reply, which\r{ESC}<", sees="at @@ user")
        assert area.text == script + "\n"
        await user.types("t", sees="100% (2 of 2 right) → 0%")
        assert "Who told?" in user.screen() and "Who asked?" in user.screen()
        await user.types("\r", sees="first ✓ correct")
        assert "▸second ✗ wrong" in user.screen()
        await user.types("\t2", sees="▸first ✗ wrong  read as Mary (corrected)")
        await user.types(f"{ESC}w{CLEAR}sure\r", sees="Saved to")
    asked = [[each["content"] for each in body["messages"]] for body in server.requests]
    assert ["Who told?", "John", "Sure?"] in asked
    assert tomllib.loads(study.read_text())["templates"]["sure"]["turns"] == [
        {"user": "Who {{ verb }}?"},
        {"model": "first"},
        {"user": "Sure?"},
        {"model": "second"},
    ]
    assert "# The first idea." in study.read_text()


ASK = '"Who {{ verb }}?"'
LONGER = f'{{ turns = [{{ user = {ASK} }}, {{ model = "first" }}, {{ user = "Really?" }}] }}'


@pytest.mark.parametrize("template", [ASK, LONGER], ids=["plain", "conversation"])
@journey
async def test_the_playground_carries_on_and_gives_the_editor_a_template(
    cli, server, study, template
):
    server.respond = like_vllm(streamed({"content": " Jo"}))
    study.write_text(STUDY.replace(ASK, template))
    async with console(cli.store, study, "openai:m", SMALL) as user:
        await user.types("P\r", sees="Jo◂end")
        await user.types("\x0eOops\r")
        await user.waits(lambda: user.screen().count("Jo◂end") == 2)
        await user.types(f"{ESC}u", sees="Oops")
        await user.types(f"{{{{ Sure?{ESC}+reply\rIt is\t\r", sees="It is Jo◂end")
        await user.types(f"{ESC}e", sees="@@ model second")
        await user.types(f"{ESC}w{CLEAR}sure\r", sees="Saved to")
    texts = [each["content"] for each in server.requests[-1]["messages"]]
    assert texts[1:] == [" Jo", "{{ Sure?", "It is"]
    items = list(load_study(str(study)).items(Selection(template="sure")))
    assert {item.earlier[0]["content"] for item in items} == {"Who told?", "Who asked?"}
    assert {(item.prompt, item.prefill) for item in items} == {("{{ Sure?", "It is")}
