"""A message names flags on the command line, arguments in Python, and keys in the console."""

import ast
import inspect
import re
from functools import cache
from pathlib import Path

import pytest

import probedeck
from driving import console, journey
from probedeck.console.app.keys import Key
from probedeck.console.app.screens.main.screen import MainScreen
from probedeck.console.app.widgets.settings_form import options_form
from probedeck.console.app.wording import in_console
from probedeck.console.cli.commands import GROUP_OF, parser_for
from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.wording import reword
from probedeck.engine.papers.finetunes import DATA_OPTIONS
from probedeck.engine.public.wording import in_python
from probedeck.errors import theirs
from support import john

ROOT = Path(__file__).parent.parent
COMMAND_LINES = ("repeating.py", "wording.py")
"""Files that put command lines together, or take them apart."""


@cache
def messages():
    """The sentences below the console that name a flag, a command or a key. X is any value."""
    found = []
    for path in (p for top in ("engine", "prompts", "store") for p in (ROOT / top).rglob("*.py")):
        source = path.read_text()
        if path.name in COMMAND_LINES or not re.search(r"--[a-z]|`probedeck|[Pp]ress ", source):
            continue
        nodes = [ast.parse(source)]
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                parts = (getattr(part, "value", None) for part in node.values)
                found.append("".join(part if isinstance(part, str) else "X" for part in parts))
            elif isinstance(node, ast.Constant):
                found += [node.value] if isinstance(node.value, str) else []
            elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
                nodes += ast.iter_child_nodes(node)
    return [text for text in found if " " in text]


@cache
def named():
    flags, commands = set(), set()
    for text in messages():
        reword(text, lambda *flag: flags.add(flag), commands.add)
    return sorted(flags), sorted(commands)


@cache
def flags_of(command):
    return parser_for(command)[0]._option_string_actions


def test_every_flag_and_command_in_a_message_exists():
    flags, commands = named()
    assert len(flags) > 80
    for name, value in flags:
        takers = [flags_of(each)[f"--{name}"] for each in GROUP_OF if f"--{name}" in flags_of(each)]
        assert takers, name
        if value.islower():
            assert any(a.nargs != 0 and value in (a.choices or [value]) for a in takers), name
    for command, *words in map(str.split, commands):
        assert all(word in flags_of(command) for word in words if word.startswith("--")), command


def test_no_message_names_a_key_or_has_a_flag_that_would_not_be_reworded():
    for text in messages():
        rest = reword(text, lambda *_: "FLAG", lambda _: "COMMAND")
        rest = re.sub(r"`pip [^`]*`|lm-eval's --\w+|\{#.*#\}", "", rest)
        assert not re.search(r"--[a-z]|\b[Pp]ress \w\b", rest), text


def test_pythons_wording_names_only_its_own_arguments_and_functions():
    owners = {"probedeck": probedeck, "probedeck.Experiment(RUNS)": probedeck.Experiment}
    calls = [getattr(probedeck, name) for name in probedeck.__all__]
    calls += [each for own in (probedeck.Run, probedeck.Experiment) for each in vars(own).values()]
    known = {*Settings.declared(), *Recipe.declared(), *DATA_OPTIONS}
    known |= {n for f in calls if inspect.isfunction(f) for n in inspect.signature(f).parameters}
    flags, commands = named()
    for flag in flags:
        said = in_python("--{} {}".format(*flag).strip())
        if not said.endswith("(on the command line)"):
            call = ast.parse(f"f({said.strip('`')})").body[0].value
            assert (call.keywords[0].arg if call.keywords else call.args[0].id) in known, said
    for command in commands:
        said = in_python(f"`probedeck {command}`")
        if not said.endswith("(on the command line)"):
            call = ast.parse(said.strip("`")).body[0].value
            owner = owners.get(ast.unparse(call.func.value), probedeck.Run)
            function = getattr(owner, call.func.attr)
            assert {each.arg for each in call.keywords} <= {*inspect.signature(function).parameters}


@journey
async def test_the_consoles_wording_names_only_its_own_keys_and_rows():
    bound = {binding.key_display for binding in MainScreen.BINDINGS}
    rows = {str(Key.FINETUNE): flags_of("finetune"), str(Key.IMPORT): flags_of("import")}
    async with console(None, "control", "gpt2"):
        forms = (options_form(Settings(model), None) for model in ("gpt2", "openai:m"))
        rows[str(Key.SETTINGS)] = [f"--{label}" for form in forms for label in form.fields]
        for name, _ in named()[0]:
            said = in_console(f"--{name}")
            if keyed := re.fullmatch(r"“(.+)” \(key (\S+)\)", said):
                label, key = keyed.groups()
                assert key in bound and f"--{label}" in rows.get(key, [f"--{label}"]), said
            elif name != "store":
                command, flag = re.fullmatch(r"`:(\w+) (\S+)`", said).groups()
                assert flag in flags_of(command), said


@pytest.mark.parametrize(
    "text",
    [
        "Cannot read --data.csv: no such file.",
        "Cannot read runs/--sample: no such file.",
        "No answer found in 3 outputs, such as “use --sample 4”.",
        """'Use --sample' and "it's --mode score" are not options.""",
        "The cell 'cut short at --sample and",
        "Run `pip install --upgrade transformers`, or `vllm serve --dtype half`.",
        "The server says: start with --enable-auto-tool-choice.",
        f"The server says: {theirs('start with --dtype half')}.",
        "cannot read the formula here.\n    1 --sample\n    ^",
    ],
)
def test_the_text_of_users_models_and_other_programs_stays(text):
    assert in_python(text) == in_console(text) == text


def test_one_message_on_each_surface():
    text = (
        "The options' scores are lacking. Use --mode score with --no-cache and a --store on disk."
    )
    assert in_python(text).endswith("Use mode='score' with cache=False and a `store` on disk.")
    assert "Use “mode: score” (key o on the main screen) with “no-cache” and" in in_console(text)
    assert "Use “mode: score” with “no-cache” and" in in_console(text, ["mode", "no-cache"])
    text = "`probedeck resume r1 --budget 5`, --hold-out verb=ask,tell or `probedeck fit gpt2`"
    assert in_python(text) == (
        "`probedeck.open_run('r1').resume(budget=5)`, hold_out={'verb': ['ask', 'tell']} or "
        "`probedeck fit gpt2` (on the command line)"
    )


def test_pythons_errors_and_warnings_name_arguments(imported, store):
    with pytest.raises(probedeck.ProbedeckError, match=r"^`repeats` .* mode='generate'\.$"):
        probedeck.run("control", "gpt2", mode="score", repeats=2, store=store.path)
    with pytest.warns(UserWarning, match="dedupe=True drops them"):
        run = imported([john(), john()])
    with pytest.raises(probedeck.ProbedeckError, match=r"`probedeck\.runs\(\)` lists"):
        run.compare("--sample")
    with pytest.warns(UserWarning):
        assert run.resume().summary()["status"] == "done"


@pytest.mark.filterwarnings("ignore::probedeck.errors.FileWarning")
@journey
async def test_the_console_names_keys_and_rows_but_a_typed_command_keeps_flags(imported, store):
    imported([john(), john()])
    async with console(store.path) as user:
        await user.sees("“dedupe” (key I) drops them")
        await user.types(
            ":run control --model gpt2 --mode score --repeats 2\r", sees="--repeats is"
        )
