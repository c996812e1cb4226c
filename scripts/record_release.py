"""Record what a release does, for tests/test_released.py.

    git worktree add ../release 864084d
    python scripts/record_release.py ../release

The release makes a store and a bundle. It then answers every case of tests/released.py, on fresh
copies of that store. All of it goes into tests/fixtures/released.zip, with placeholders for paths.

The second release, e94facb, makes a smaller store for tests/test_upgrade.py, with what it added to
format 1. That goes into tests/fixtures/second-release.zip.
"""

import json
import os
import re
import shutil
import sys
import tempfile
import time
import tomllib
import zipfile
from functools import partial
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent / "tests"
RELEASE = Path(sys.argv[1]).resolve()
sys.path[:0] = [str(RELEASE / "src"), str(TESTS)]
os.environ["PYTHONPATH"] = str(RELEASE / "src")

import probedeck  # noqa: E402
import released  # noqa: E402
from released import API, BRIEF, LOCAL, SECRET, Home, Server  # noqa: E402

sys.path.insert(0, str(RELEASE / "tests"))  # For its own `tiny`.

OUTPUTS = {
    "a": "John",
    "b": "It is hard to say.",
    "c": "The answer is Mary.",
    "d": "The promiser.",
    "e": "Not Mary. John leaves.",
    "f": "The listener.",
}
CITIES = ["Paris", "paris", "the Paris.", "Rome"]
DRAFTS = {"first.txt": "Read this.\n", "second.txt": "Read with care.\n", "third.txt": "Think.\n"}
PUBLIC = ["items", "run", "runs", "open_run", "import_file"]
PUBLIC += [f"Run.{name}" for name in ("summary", "wait", "report", "compare", "heuristics")]
PUBLIC += ["Run.frame", "Run.records"]


def write_inputs(folder):
    def lines(name, rows):
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    shutil.copytree(RELEASE / "examples", folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    asked = {"options": ["John", "Mary"], "gold": "John", "model": "elsewhere"}
    lines(
        "outputs.jsonl",
        (
            {
                "id": key,
                "prompt": f"{n}. John promised Mary to leave. Who leaves?",
                "output": output,
            }
            | {"factors": {"half": n // 3}, **asked}
            for n, (key, output) in enumerate(OUTPUTS.items())
        ),
    )
    good, bad = "The {} sleeps.", "The {} sleep."
    lines(
        "pairs.jsonl",
        (
            {"sentence_good": good.format(noun), "sentence_bad": bad.format(noun)}
            | {"UID": "number", "pairID": str(n)}
            for n, noun in enumerate(["cat", "dog", "owl"])
        ),
    )
    lines("copy.jsonl", ({"input": f"John {n}", "target": f"{n} John"} for n in range(40)))
    (folder / "corpus.txt").write_text("She told him to go. He promised her to stay. It rained.\n")
    study = 'options = ["John", "Mary"]\ngold = "John"\n[factors]\nn = [1]\n'
    study += '[templates]\nplain = "Who?"\n[extraction.aliases]\nJohn = ["promiser"]\n'
    (folder / "promiser.toml").write_text(study)
    (folder / "aliases.toml").write_text(study + 'Mary = ["listener"]\n')
    control = tomllib.loads((RELEASE / "prompts/studies/control.toml").read_text())
    template = control["templates"]["paper"]
    for name, start in DRAFTS.items():
        text = template if isinstance(template, str) else template["prompt"]
        (folder / name).write_text(start + text + "\n")


def name_run(home, name, line):
    (run,) = home.command(line)["json"]
    run = run[0] if isinstance(run, list) else run
    home.printed(f"name {run['id']} {name}")


def make_store(home):
    from tiny import save_model

    named = partial(name_run, home)
    save_model(home.path / "tiny-t5", "t5")
    with home.engine(Server()):
        named("scored", f"run control {LOCAL} --sample 8 --mode score")
        named("written", f"run control {LOCAL} --sample 4 --max-new-tokens 4")
        named("pairs", f"run agreement.toml {LOCAL} --sample 8")
        named("tuned", "finetune copy.jsonl --model tiny-t5 --max-steps 4 --batch-size 4")
        named("gridded", released.GRID)
        home.printed("name last gridded-best")
        named("wide", f"run control {API} --sample 60")
        named("ranked", f"run control {API} --sample 60 --mode score")
        named("sampled", f"run control {API} --sample 4 --temperature 0.8 --repeats 3 --seed 5")
        for line in (released.PAPER, f"{released.TRY} first.txt", f"{released.TRY} second.txt"):
            home.printed(line)
        named("imported", "import outputs.jsonl")
        home.printed("override imported b Mary --note guessed")
        home.printed("reextract imported --study promiser.toml --yes")
        home.server.delay, enough = 0.2, len(home.server.prompts) + 5
        named("halfway", f"run pronouns.toml {API} --sample 24 --concurrency 1 --detach")
        while len(home.server.prompts) < enough:
            time.sleep(0.02)
        home.printed("pause halfway")
    home.printed("bundle scored imported halfway gridded gridded-best --output runs.zip")


def make_second_store(home):
    from tiny import save_model

    def paused(name, line):
        named(name, f"{line} --detach")
        while not probedeck.open_run(name, home.path / "store").summary()["completed"]:
            time.sleep(0.02)
        (run,) = home.command(f"pause {name}")["json"]
        assert 0 < run["completed"] < run["items"], run

    named, secret = partial(name_run, home), f"--request-field api_key={SECRET}"
    save_model(home.path / "tiny-t5", "t5")
    cities = [{"prompt": f"City {n}?", "output": o, "gold": "Paris"} for n, o in enumerate(CITIES)]
    (home.path / "cities.jsonl").write_text("".join(json.dumps(row) + "\n" for row in cities))
    cues = '[extraction.cues]\nanswer = ["verdict"]\n'
    (home.path / "cues.toml").write_text((home.path / "promiser.toml").read_text() + cues)
    with home.engine(Server()):
        for name, line in zip(("paid", "ranked", "gone"), released.PAID, strict=True):
            named(name, f"{line} --yes")
        home.printed("delete gone --yes")
        home.printed(f"{released.TRY} first.txt --yes")
        named("by-char", f"run control {LOCAL} --sample 4 --mode score --scoring char")
        named("cities", "import cities.jsonl")
        named("cued", "import outputs.jsonl")
        home.printed("override cued a Mary --note guessed")
        home.printed("reextract cued --study cues.toml --yes")
        home.printed(
            f"reextract cued --reader openai:mock --base-url {home.server.url} {secret} --yes"
        )
        named("again", f"rerun cued {BRIEF} --yes")
        probe = "--probe promiser.toml --probe-steps 2"
        named("tuned", f"finetune copy.jsonl --model tiny-t5 --max-steps 2 --batch-size 4 {probe}")
        drawing = "--temperature 1 --repeats 24 --max-new-tokens 3 --batch-size 1 --sampler 1"
        paused("drawn", f"run promiser.toml {LOCAL} {drawing}")
        home.server.delay = 0.2
        paused("secret", f"run control {BRIEF} --sample 8 --concurrency 1 {secret} --yes")
    home.printed("bundle paid by-char cities cued secret drawn tuned --output runs.zip")


def record_second(fresh):
    home = fresh()
    return {
        "arguments": {command: documented_arguments(command) for command in commands()},
        "reads": {line: home.command(line) for line in released.SECOND_READS},
    }


def pack(home, fixture):
    """Without weights, logs, locks or this machine's paths."""
    inner = home.path / "runs.zip"
    with zipfile.ZipFile(inner) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(inner, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, home.hide_paths(text))
    for path in home.path.glob("store/runs/*/run.json"):
        assert released.with_keys_for_its_path(path) == json.loads(path.read_text()), path
    patterns = ("*.*", "store/store.json", "store/cache/*.jsonl", "store/runs/*/*.json*")
    with zipfile.ZipFile(fixture, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(path for pattern in patterns for path in home.path.glob(pattern)):
            content = path.read_bytes()
            content = content if path == inner else home.hide_paths(content.decode()).encode()
            for private in (tempfile.gettempdir(), RELEASE, Path.home(), sys.prefix):
                assert f"{private}/".encode() not in content, (path, private)
            archive.writestr(path.relative_to(home.path).as_posix(), content)


def commands():
    from probedeck.console.cli import COMMANDS

    return ["", *(command for group in COMMANDS.values() for command in group)]


def documented_arguments(command):
    """Its positions, and those of its flags that the release's manual shows or that it requires."""
    pages = (RELEASE / "README.md", *RELEASE.glob("docs/*.md"))
    shown = {flag for page in pages for flag in re.findall(r"--[\w-]+", page.read_text())}
    found = released.arguments_of(command).items()
    return {name: how for name, how in found if name in shown or name[0] == "#" or how["required"]}


def templates(home, study):
    path = home.path / study.split()[0]
    path = path if path.exists() else RELEASE / f"prompts/studies/{study}.toml"
    return list(tomllib.loads(path.read_text()).get("templates", ["bare"]))


def record(fresh):
    def play(home, lines):
        return [home.command(line) for line in lines]

    home = fresh()
    goldens = {
        "parameters": {name: released.parameters_of(name) for name in PUBLIC},
        "reads": {line: home.command(line) for line in released.READS},
        "calls": {call: home.call(call) for call in released.CALLS},
        "items": {
            study: {name: home.items(study, name) for name in templates(home, study)}
            for study in released.STUDIES
        },
        "changes": play(fresh(), released.CHANGES),
    }
    with fresh().engine(Server()) as home:
        goldens["with_server"] = play(home, released.WITH_SERVER)
        goldens["calls"][released.RUN_FROM_PYTHON] = home.call(released.RUN_FROM_PYTHON)
    with fresh().engine() as home:
        goldens["with_gpt2"] = play(home, released.WITH_GPT2)
    return goldens


def main():
    with tempfile.TemporaryDirectory() as scratch:
        for name in [name for name in os.environ if re.match("OPENAI_|AI21_|PROBEDECK_", name)]:
            del os.environ[name]
        is_first = probedeck.__version__ == "0.1.0"
        home = Home(Path(scratch, "made"))
        fixture = Path(scratch, "released.zip" if is_first else "second-release.zip")
        os.environ.update(XDG_STATE_HOME=scratch, XDG_CONFIG_HOME=str(home.path))
        write_inputs(home.path)
        if is_first:
            make_store(home)
        else:
            home.price_the_server()
            make_second_store(home)
        pack(home, fixture)
        answer = record if is_first else record_second
        goldens = answer(lambda: Home(tempfile.mkdtemp(dir=scratch)).unpack(fixture))
        with zipfile.ZipFile(fixture, "a", zipfile.ZIP_DEFLATED) as archive:
            text = json.dumps(goldens, indent=1)
            assert scratch not in text and str(RELEASE) not in text
            archive.writestr("goldens.json", text)
        shutil.copyfile(fixture, TESTS / "fixtures" / fixture.name)


if __name__ == "__main__":
    main()
