"""The manual's commands parse, its quick ones run, and its links lead somewhere."""

import re
import shlex
import shutil

import pytest

from probedeck.console import cli
from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(page, fence):
    """A block that is fenced as `sh` runs as it stands, and quickly."""
    blocks = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.S | re.M)
    text = "".join(block for kind, block in blocks if kind in fence).replace("\\\n", " ")
    lines = (line for line in text.splitlines() if line.strip().startswith("probedeck "))
    return [shlex.split(line, comments=True)[1:] for line in lines]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for command, *words in commands(page, ("", "sh")):
        if any(command in group for group in cli.COMMANDS.values()):
            cli.parser_for(command)[0].parse_intermixed_args(words)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_help_and_the_manual_list_the_commands_in_the_same_groups(capsys):
    with pytest.raises(SystemExit):
        cli.main(["--help"])
    listing = capsys.readouterr().out.partition("positional")[0]
    assert max(map(len, listing.splitlines())) < 80
    groups = [block.splitlines() for block in listing.strip().split("\n\n")[2:]]
    assert groups[0][:2] == ["Write studies", "  new         Write a study file"]
    _, *sections = (ROOT / "docs/commands.md").read_text().split("\n## ")
    for (heading, *lines), section in zip(groups, sections, strict=True):
        assert section.startswith(heading)
        documented = dict.fromkeys(re.findall(r"^\| `(\w+)", section, re.M))
        assert list(documented) == [line.split()[0] for line in lines]


def test_the_quick_commands_run(warm, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    quick = [words for page in PAGES for words in commands(page, ("sh",))]
    assert len(quick) > 10
    for words in quick:
        done = warm(*words)
        assert done.stdout or done.stderr, words
