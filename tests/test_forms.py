"""Forms show what matters, fold the rest, and offer choices as lists."""

import re

from driving import console, journey
from support import ROOT, john, write_rows

DOWN, RIGHT, SMALL = "\x1b[B", "\x1b[C", (80, 24)


def labels(user):
    shown = user.screen()
    return [n for n in user.app.screen.fields if re.search(rf"┃ {n}  ", shown)]


@journey
async def test_the_settings_that_show_follow_the_mode_and_what_is_set(store, john_study):
    async with console(store.path, john_study(), "gpt2", SMALL) as user:
        await user.types("o", sees="Settings")
        assert labels(user) == ["sample", "mode", "max-new-tokens", "temperature", "chat", "dtype"]
        await user.types(f"many{DOWN}{RIGHT}", sees="generate  score")
        assert "scoring" in labels(user) and "temperature" not in labels(user)
        await user.types("xyz\r", sees="sample must be a number")
        assert [user.app.screen.values[n] for n in ("sample", "mode")] == ["many", "score"]
        await user.types(f"\x1b[A\x158{DOWN * 6}", sees="enter shows them all")
        await user.types("\r", sees="thinking-tokens")
        user.app.screen.fields["bos"].focus()
        await user.sees("add the start token")
        await user.types("tok\ro", sees="‹ tokenizer ›")
        assert "thinking" not in labels(user)
        session = user.app.session
        assert (session.settings.mode, session.settings.bos) == ("score", "tokenizer")
        assert session.selection.sample == 8


@journey
async def test_a_servers_settings_read_back_the_same(store, john_study):
    async with console(store.path, john_study(), "openai:m", SMALL) as user:
        await user.types("o", sees="base-url")
        fields = user.app.screen.fields
        assert "dtype" not in fields
        fields["request-field"].value, fields["no-cache"].value = "top_k=20 tag='a b'", "yes"
        await user.types("\ro\r")
        settings = user.app.session.settings
        assert (settings.request_fields, settings.cache) == ({"top_k": 20, "tag": "a b"}, False)


@journey
async def test_a_commands_form_is_filled_from_what_is_open(store, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))  # Forms keep their last values.
    row = john()
    table = write_rows(tmp_path / "a.jsonl", [row | {"said": row.pop("output")}])
    async with console(store.path, "control", "gpt2", SMALL) as user:
        await user.types(f"F{DOWN * 2}", sees="paper  authors  t5-qa")
        assert labels(user) == ["source", "model", "template", "hold-out", "epochs", "lr", "lora"]
        assert list(user.app.screen.values.values())[:2] == ["control", "gpt2"]
        await user.does("escape")
        await user.types(f"I{table}\r", sees="“output-column”")
        await user.types(f"{DOWN * 2}said\r", sees="a.jsonl · ")
        assert user.app.session.results.rows[0].doc["output"] == john()["output"]


@journey
async def test_a_mode_that_the_turns_would_not_follow_is_refused_in_the_form(store):
    async with console(store.path, ROOT / "examples/are-you-sure.toml", "gpt2", SMALL) as user:
        await user.types("o-3\r", sees="A sample needs at least one item")
        user.app.screen.fields["sample"].value = ""
        user.app.screen.fields["mode"].focus()
        await user.types(f"{RIGHT}\r", sees="cannot apply")
