"""Commands and calls that are put to a release and to today's code alike.

They reach probedeck only through its command line and its public Python API.
scripts/record_release.py records what a release gives, and test_released.py compares.
"""

import argparse
import hashlib
import inspect
import io
import json
import re
import shlex
import threading
import time
import zipfile
import zlib
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import orjson

import probedeck
from probedeck.console.cli import main

# Stands for the server's real address in the cases and in the fixture. Nothing is sent to it.
RECORDED_URL = "http://127.0.0.1:28431/v1"
API = f"--model openai:mock --base-url {RECORDED_URL}"
LOCAL = "--model gpt2 --device cpu"
# The changelog's step for finding what a chat model gave under the release's default limit.
BRIEF = f"{API} --max-new-tokens 16"
PAPER = f"paper {BRIEF} --mode generate --sample 6 --output paper"
GRID = "grid run --model tiny-t5 --target DO --inputs novel --head-words without --seeds 1"
GRID += " --max-steps 2 --batch-size 4 --sample 8"
TRY = f"try control {BRIEF} --sample 8 --draft"

READS = [
    "runs",
    "runs --all",
    *(
        f"{command} {run}"
        for command in ("report", "export")
        for run in ("scored", "written", "wide", "sampled", "halfway", "imported", "tuned", "pairs")
    ),
    "report wide --by construction,format --chance --cluster verb",
    "report wide --where format=short --by construction",
    "report wide --by construction --format csv",
    "report gridded --by split --errors",
    "export imported --format csv",
    "export scored --format csv",
    "export wide --where construction=subject",
    "compare wide ranked --by construction",
    "compare wide ranked --where format=long --on construction,verb,action,first,second,swapped",
    "heuristics wide",
    "heuristics pairs",
    "bias wide",
    "regress wide --factors construction,format",
    "regress wide --factors construction --cluster verb",
    "table wide ranked scored --by construction",
    "figure wide ranked",
    "review imported",
    "review wide --audit 3",
    "reextract imported --study aliases.toml --dry-run",
    "wait wide",
    "grid tables",
    "extract outputs.jsonl",
    "check pronouns.toml",
    "check agreement.toml",
    "check proto-roles",
    "items pronouns.toml --where shots=2 --sample 6 --seed 3 --balance",
    "splits constituency --split first-word --target DO --head-words",
    "frequency corpus.txt",
    "engine status",
]
CHANGES = [
    "unbundle runs.zip --store colleague",
    "runs --store colleague",
    "export imported --store colleague",
    "report scored --by construction --store colleague",
    "report gridded-best --store colleague",
    "bundle wide imported --output again.zip",
    "import outputs.jsonl",
    "export last",
    "override last b Mary --note checked",
    "reextract last --study aliases.toml --yes",
    "report last",
    "override imported --undo",
    "report imported",
    "name imported renamed",
    "delete renamed --yes",
    "new mine.toml --from proto-roles",
]
WITH_SERVER = [
    f"run control {API} --sample 60",
    f"run control {API} --sample 60 --mode score",
    f"run control {BRIEF} --sample 4 --temperature 0.8 --repeats 3 --seed 5",
    "resume halfway",
    "export halfway",
    PAPER,
    f"{TRY} second.txt",
    f"{TRY} third.txt",
    f"{TRY} third.txt --confirm",
    f"variants control {BRIEF} --sample 4",
    f"run control {BRIEF} --sample 4 --temperature 0.8 --repeats 2 --seed 6",
    "export last",
    f"rerun imported {API}",
    "export last",
    "cancel last",
]
WITH_GPT2 = [
    f"run control {LOCAL} --sample 8 --mode score",
    f"run control {LOCAL} --sample 4 --max-new-tokens 4",
    f"run agreement.toml {LOCAL} --sample 8",
    f"run control {LOCAL} --sample 3 --mode score --seed 1",
    "export last",
    f"tokens control {LOCAL} --max-new-tokens 2",
]
CALLS = [
    "items('control', template='paper', where={'format': 'short'}, sample=4, seed=2)",
    "[run.id for run in runs('store')]",
    "open_run('wide', 'store').wait().summary()",
    "open_run('wide', 'store').report('construction,format', cluster='verb', chance=True)",
    "open_run('wide', 'store').report(['construction'], {'format': ['short']})",
    "open_run('wide', 'store').compare('ranked', 'construction', {'format': 'long'})",
    "open_run('wide', 'store').heuristics({'format': 'short'})",
    "open_run('scored', 'store').records().all()",
    "open_run('scored', 'store').frame().to_json(orient='columns')",
    "open_run('imported', 'store').frame().to_json(orient='columns')",
    "[run.report() for run in import_file('outputs.jsonl', store='other')]",
]
RUN_FROM_PYTHON = (
    "run('control', 'openai:mock', sample=60, mode='score', store='store', "
    f"base_url='{RECORDED_URL}').summary()"
)
SECRET = "made0up1for2a3fixture4"
PAID = [
    f"run control {BRIEF} --sample 6",
    f"run control {BRIEF} --sample 5 --mode score",
    f"run control {BRIEF} --sample 2 --temperature 0.7 --repeats 2",
]
"""For the second release, which then deletes the last of them."""
_DELETED = {"model": "openai:mock", "endpoint": "chat", "mode": "generate"}
_DELETED |= {"max_new_tokens": 16, "temperature": 0.7}
SECOND_READS = [
    "runs --all",
    *(
        f"{command} {run}"
        for command in ("report", "export")
        for run in ("paid", "by-char", "cities", "cued", "again", "secret", "drawn", "tuned")
    ),
    "history tuned",
]
STUDIES = ["control", "control-primed", "control-professions", "proto-roles", "constituency"]
STUDIES += ["pronouns.toml", "agreement.toml", "blimp.toml --data pairs.jsonl"]


class Server(ThreadingHTTPServer):
    """A chat model whose replies depend on the prompt and the seed alone."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.prompts, self.delay = [], 0.0
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = body["messages"][-1]["content"]
        self.server.prompts.append(prompt)
        self.server.last_body = body
        time.sleep(self.server.delay)
        words = set(re.findall(r"\b[A-Z][a-z]+\b", prompt)) - {"Question", "Answer", "Who", "Q"}
        chance = zlib.crc32(f"{prompt}{body.get('seed')}".encode())
        ranked = sorted(words, key=lambda word: zlib.crc32(f"{word}{chance}".encode())) or ["yes"]
        text = ["{}", "{}.", "The answer is {}."][chance % 3].format(ranked[0])
        choice = {"index": 0, "finish_reason": "stop"}
        if body.get("logprobs"):
            top = [{"token": word, "logprob": -1.0 - n} for n, word in enumerate(ranked)]
            choice["logprobs"], text = {"content": [top[0] | {"top_logprobs": top}]}, ranked[0]
        choice["message"] = {"role": "assistant", "content": text}
        usage = {"prompt_tokens": len(prompt) // 4, "completion_tokens": 2}
        reply = json.dumps({"id": "1", "model": "mock-1", "choices": [choice], "usage": usage})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(reply))
        self.end_headers()
        self.wfile.write(reply.encode())

    def log_message(self, *_):
        pass


class Home:
    """A folder that holds a store and a user's files."""

    def __init__(self, path):
        self.path, self.server = Path(path).resolve(), None
        studies = Path(probedeck.__file__).parent / "prompts" / "studies"
        self.places = {"<home>": str(self.path), "<studies>": str(studies)}

    def price_the_server(self):
        """In the user's prices, if XDG_CONFIG_HOME is this folder."""
        (self.path / "probedeck").mkdir()
        prices = 'date = "2026-12"\n[prices]\n"openai:mock" = { input = 1, output = 1 }\n'
        (self.path / "probedeck" / "prices.toml").write_text(prices)

    def hide_paths(self, text):
        for name, path in self.places.items():
            text = text.replace(path, name)
        return text

    def show_paths(self, text):
        for name, path in self.places.items():
            text = text.replace(name, path)
        return text

    def move_server(self, old, new):
        """Make the store what the release would have stored with its server at another address."""
        self._move_cache(_DELETED, old, new)
        for path in self.path.glob("store/runs/*/run.json"):
            settings = json.loads(path.read_text())["settings"]
            if settings.get("base_url") != old:
                continue
            self._move_cache(settings, old, new)
            for each in (path, path.with_name("state.json")):
                each.write_text(each.read_text().replace(old, new))
            path.write_text(json.dumps(with_keys_for_its_path(path)))

    def _move_cache(self, settings, old, new):
        was, now = (self.path / _cache_file(settings, url) for url in (old, new))
        if was.exists():
            was.rename(now)

    def unpack(self, fixture):
        with zipfile.ZipFile(fixture) as archive:
            for name in archive.namelist():
                content = archive.read(name)
                for placeholder, path in self.places.items() if name.startswith("store/") else ():
                    content = content.replace(placeholder.encode(), path.encode())
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).write_bytes(content)
        for path in self.path.glob("store/runs/*/run.json"):
            path.write_text(json.dumps(with_keys_for_its_path(path)))
        return self

    def printed(self, line):
        words, err = shlex.split(self.show_paths(line)), io.StringIO()
        out = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="", write_through=True)
        words += [] if "--store" in words else ["--store", "store"]
        words += [] if "--format" in words else ["--json"]
        with chdir(self.path), redirect_stdout(out), redirect_stderr(err):
            status = main(words)
        assert status == 0, f"{line}\n{err.getvalue()}"
        return self.hide_paths(out.buffer.getvalue().decode())

    def command(self, line):
        """What it prints, and how many prompts it sends to the server."""
        before = len(self.server.prompts) if self.server else 0
        text = self.printed(line)
        result = {"csv": text} if "--format" in line else {"json": _json_values(text)}
        return result | ({"sent": len(self.server.prompts) - before} if self.server else {})

    def call(self, expression):
        with chdir(self.path):
            names = {name: getattr(probedeck, name) for name in probedeck.__all__}
            value = eval(self.show_paths(expression), names)
        return json.loads(self.hide_paths(value if isinstance(value, str) else json.dumps(value)))

    def items(self, study, template, ids=None):
        """Ids in run order, or as given, and a digest of what the model gets and of the golds."""
        line = f"items {study} --template {template}" + ("" if ids else " --sample 40")
        by_id = {row["id"]: row for row in _json_values(self.printed(line))}
        rows = [by_id[key] for key in ids or by_id]
        shown = [[row.get(key) for key in ("system", "prompt", "options", "gold")] for row in rows]
        return {"ids": [row["id"] for row in rows], "texts": _digest(shown), "first": rows[0]}

    @contextmanager
    def engine(self, server=None):
        self.server = server
        if server:
            self.places[RECORDED_URL] = server.url
            self.move_server(RECORDED_URL, server.url)
        try:
            yield self
        finally:
            self.printed("engine stop")
            if server:
                server.shutdown()
                server.server_close()
                self.move_server(self.places.pop(RECORDED_URL), RECORDED_URL)
            self.server = None


def _json_values(text):
    values, decoder = [], json.JSONDecoder()
    while text := text.lstrip():
        value, end = decoder.raw_decode(text)
        values.append(value)
        text = text[end:]
    return values


def _digest(value):
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


def _cache_file(settings, url):
    server = {"name": settings["model"], "base_url": url, "endpoint": settings["endpoint"]}
    decoding = [settings["mode"], settings["max_new_tokens"], float(settings["temperature"])]
    fields = settings.get("request_fields")
    optional = [{"request_fields": fields}] if fields else []
    return f"store/cache/{_digest([server, *decoding, *optional])}.jsonl"


def with_keys_for_its_path(path):
    """A try's two keys hash its study's path. These are the ones that the release would store."""
    spec = json.loads(path.read_text())
    if "trial" in spec:
        items = path.with_name("items.jsonl").read_text().splitlines()
        spec["trial"]["of"] = _digest([spec["source"]["name"], "paper"])
        if "digest" in spec:
            parts = [spec["settings"], spec["rules"], spec["trial"], None]
            spec["digest"] = _digest([list(map(json.loads, items)), *parts])
    return spec


def arguments_of(command):
    """A command's arguments, by flag or position, as its --help finds them."""
    with (
        mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help,
        suppress(SystemExit),
    ):
        main([*command.split(), "--help"])
    found, positions = {}, iter(range(99))
    for action in print_help.call_args.args[0]._actions:
        for name in action.option_strings or [f"#{next(positions)}"]:
            found[name] = {
                "takes_value": action.nargs != 0,
                "required": action.required,
                "choices": action.choices and list(action.choices),
            }
    return found


def parameters_of(name):
    function = probedeck
    for part in name.split("."):
        function = getattr(function, part)
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]
