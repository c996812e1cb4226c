"""The manual's commands run, its outputs are real, and its links lead somewhere."""

import asyncio
import re

import pytest

import reference
from manual import PAGES, blocks, follow_tutorial, play
from probedeck.console import cli
from support import ROOT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    """A folder goes before the hub's model of the same name, so the commands run as they stand."""
    from tiny import CHAT, save_model, tokenizer

    home = tmp_path_factory.mktemp("stand-ins")
    save_model(home / "gpt2")
    save_model(home / "EleutherAI/pythia-70m", "llama")
    save_model(home / "google/flan-t5-small", "t5")
    save_model(home / "HuggingFaceTB/SmolLM2-135M-Instruct", "llama", words=tokenizer(chat=CHAT))
    save_model(home / "bert-base-uncased", "bert")
    return list(home.iterdir())


@each_page
def test_every_command_runs(page, stand_ins, tmp_path):
    for model in stand_ins:
        (tmp_path / model.name).symlink_to(model)
    for command, done in play(page, tmp_path):
        assert done.stdout or done.stderr, command.words


@pytest.mark.slow
@each_page
def test_the_outputs_are_those_of_the_real_models(page, tmp_path):
    for command, done in play(page, tmp_path):
        assert not command.shown or command.agrees_with(done), (command.words, done.stdout)


@each_page
def test_commands_that_cannot_run_here_parse_and_none_escapes_the_tests(page):
    for block in blocks(page):
        assert block.kind == "console" or not re.search(r"^ *(\$ )?probedeck ", block.text, re.M)
        for command in (each for each in block.commands() if not block.can_run):
            name, *words = command.words
            cli.parser_for(name)[0].parse_intermixed_args(words)


@each_page
def test_excerpts_are_in_their_files(page):
    for block in (each for each in blocks(page) if (each.title or "").startswith("examples/")):
        whole = (ROOT / block.title).read_text()
        assert [x for x in block.content.splitlines() if x != "…" and x not in whole] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_help_fits_a_terminal(capsys):
    with pytest.raises(SystemExit):
        cli.main(["--help"])
    listing = capsys.readouterr().out.partition("positional")[0]
    assert "Write studies\n  new  " in listing
    assert max(map(len, listing.splitlines())) < 80


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_reference_is_that_of_the_declarations(name):
    written = (ROOT / "docs" / name).read_text()
    assert written == reference.PAGES[name](), "Run: python scripts/manual.py reference"
    assert not re.search(r"`: None$", written, re.M), "An argument has no help."


@pytest.mark.slow
def test_the_tutorials_keys_lead_to_what_it_shows(tmp_path):
    _, seen = asyncio.run(follow_tutorial(tmp_path))
    shown = [block.content for block in blocks(ROOT / "docs/tutorial.md") if block.kind == "text"]
    assert shown
    for text in shown:
        assert " ".join(text.split()) in " ".join(seen.split())


def test_the_commands_and_flags_that_sentences_name_exist():
    flags = {name: {*cli.parser_for(name)[0]._option_string_actions} for name in cli.GROUP_OF}
    text = "".join(page.read_text() for page in PAGES if page.name != "architecture.md")
    prose = re.sub(r"```.*?```", "", text, flags=re.S)
    spans = [span.removeprefix("probedeck ").split() for span in re.findall(r"`([^`]+)`", prose)]
    ours = [words for words in spans if words and (words[0] in flags or words[0][:2] == "--")]
    assert len(ours) > 100
    for first, *rest in ours:
        named = set(re.findall(r"(?<!\S)--[a-z-]+(?![\w])", " ".join([first, *rest])))
        assert named <= (flags.get(first) or set().union(*flags.values())), (first, *rest)
