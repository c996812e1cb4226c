"""A user's own commands, timed from start to exit, beside other tools doing the same work.

    pip install -r benchmarks/requirements.txt && pip install -U chardet    # lm-eval downgrades it
    PYTHONPATH=tests python benchmarks/speed.py [--case NAME]… [--system NAME]… [--passes N]

Passes are interleaved, and each is added to the --log file as it ends, so the same command resumes.
Each of probedeck's passes has a new engine and store, with the model loaded by an unrelated prompt.
`same-kernel` is probedeck held to torch's default matrix kernel, which the peers use. A peer is
written NAME:BATCH_SIZE, and by default each case runs the one that was fastest here.

A peer's time is that of the work alone, after loading and warming up. The peers were chosen in one
pass on fewer items. To score, lm-eval took 1.3 to 1.5 times as long as the transformers loop,
CTranslate2 2.2 times, and minicons 2.6 to 2.7. To write, transformers took 1.1 times as long as
CTranslate2. Matrix products take two thirds or more of probedeck's time, which bounds any gain.

`one-turn` and `two-turns` differ by less than their noise. So the second turn's cost was measured
inside one run, with a hook on the embeddings: 1,215 of its 24,125 tokens were computed, in 4.2 s
after the first turns' 124.6 s.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

import probedeck
from support import command_line

SMOL = "HuggingFaceTB/SmolLM2-135M"
NAMES = ["John", "Mary", "David", "Sarah", "Paul", "Anna", "Peter", "Laura", "James", "Alice"]
VERBS = ["told", "asked", "promised", "urged", "ordered", "begged", "persuaded", "reminded"]
DEEDS = ["lock the door", "feed the cat", "call the bank", "paint the fence", "book a table"]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]
RETELL = "First retell the whole diary as a long story."
DOUBT = (
    '{ model = "first" }, { user = "Are you sure?" }, '
    '{ model = "second", prefill = "The answer is", mode = "score" }'
)


@dataclass(frozen=True)
class Case:
    model: str
    items: int
    peer: str | None
    shots: int | None = None
    """Of stories. None is the control study."""
    last_line: str = "Answer:"
    limit: int = 0
    """New tokens. 0 scores the options."""
    temperature: float = 0.0
    doubted: bool = False
    """Whether a short, scored turn follows the reply."""


CASES = {
    "control": Case("gpt2", 440, "transformers:32"),
    "five-shot": Case(SMOL, 60, "transformers:1", shots=5),
    "greedy": Case(SMOL, 32, "ctranslate2:32", 0, "Let us think step by step.", 96),
    "sampled": Case(SMOL, 32, "ctranslate2:32", 0, "Let us think step by step.", 96, 1.0),
    "whole": Case("gpt2", 9900, None),
    "one-turn": Case(f"{SMOL}-Instruct", 64, None, 0, RETELL, 192),
    "two-turns": Case(f"{SMOL}-Instruct", 64, None, 0, RETELL, 192, doubted=True),
}
EDITED = "The person is"
"""The last line with which probedeck runs `five-shot` again, as the case `edited`."""


def story(seed):
    """About 125 tokens with the question, and its two options."""
    chance = random.Random(seed)
    events = [(*chance.sample(NAMES, 2), chance.choice(DEEDS)) for _ in range(10)]
    lines = [
        f"{a} {chance.choice(VERBS)} {b} to {d} on {chance.choice(DAYS)}." for a, b, d in events
    ]
    lines.insert(0, f"This is week {seed} of the diary.")
    first, second, deed = events[-1]
    return f"{' '.join(lines)}\nQuestion: Who will {deed}, {first} or {second}?\n", first, second


def study_of(case, folder):
    if case.shots is None:
        return "control"
    shots = "".join(f"{text}Answer: {b}\n\n" for text, _, b in map(story, range(case.shots)))
    rows = (dict(zip(("text", "a", "b"), story(100 + n), strict=True)) for n in range(case.items))
    (folder / "stories.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    template = json.dumps(shots + "{{ text }}" + case.last_line)
    if case.doubted:
        template = f"{{ turns = [{{ user = {template} }}, {DOUBT}] }}"
    (path := folder / "stories.toml").write_text(
        'options = ["{{ a }}", "{{ b }}"]\ngold = "{{ b }}"\n[data]\nfile = "stories.jsonl"\n'
        f"[templates]\nplain = {template}\n"
    )
    return path


def items_of(case, folder):
    items = probedeck.items(study_of(case, folder), sample=case.items)
    return sorted(items, key=lambda item: item["id"])


def arguments_of(case, folder):
    words = [study_of(case, folder), "--model", case.model, "--sample", case.items, "--no-cache"]
    generating = "--max-new-tokens", case.limit, "--temperature", case.temperature
    return [*words, *(generating if case.limit else ("--mode", "score"))]


def own_pass(cli, case, folder):
    words = arguments_of(case, folder)
    (worker,) = (psutil.Process(each["pid"]) for each in cli.json("engine", "status")["workers"])
    start, busy = time.perf_counter(), sum(worker.cpu_times())
    run = cli.json("run", *words)
    times = {"seconds": time.perf_counter() - start, "cpu_seconds": sum(worker.cpu_times()) - busy}
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())
    outputs = [
        each["output"] if "output" in each else [each["scores"][o] for o in each["options"]]
        for each in sorted(cli.records(run), key=lambda record: record["id"])
    ]
    return times | {
        "outputs": outputs,
        "note": f"{1 - run['model_seconds'] / times['seconds']:.0%} outside the model, "
        f"peak {int(peak) // 1024:,} MB, {cli.folder(run).state().model['kernel']} kernel",
    }


def own_passes(name, case, system, folder):
    with command_line(folder / "store") as cli:
        if system == "same-kernel":  # Without wide vectors, oneDNN loses the race at loading.
            cli.environment["ONEDNN_MAX_CPU_ISA"] = "SSE41"
        cli("run", "examples/agreement.toml", "--model", case.model, "--sample", 2)
        yield name, own_pass(cli, case, folder)
        if name == "five-shot":
            yield "edited", own_pass(cli, replace(case, last_line=EDITED), folder)


def peer_passes(name, case, system, folder, python):
    peer, _, size = system.partition(":")
    job = vars(case) | {"peer": peer, "batch_size": int(size), "items": items_of(case, folder)}
    command = [python, Path(__file__).with_name("peers.py")]
    done = subprocess.run(command, input=json.dumps(job), text=True, capture_output=True)
    if done.returncode:
        print(f"{system} cannot run {name}: {done.stderr.strip().splitlines()[-1]}")
    else:
        yield name, json.loads(done.stdout.splitlines()[-1])


def agreement(name, ours, theirs):
    if name == "sampled":
        return f"{sum(map(len, theirs)) / sum(map(len, ours)):.0%} as much text"
    pairs = list(zip(ours, theirs, strict=True))
    if isinstance(ours[0], str):
        return f"{sum(a.strip() == b.strip() for a, b in pairs)} of {len(pairs)} texts the same"
    return (
        f"scores within {max(abs(x - y) for a, b in pairs for x, y in zip(a, b, strict=True)):.0e}"
    )


def report(log):
    passes = {}
    for each in log:
        passes.setdefault((each["case"], each["items"]), {}).setdefault(each["system"], []).append(
            each
        )
    for (name, items), systems in passes.items():
        print(f"{name}, {items} items")
        ours = systems.get("probedeck")
        for system, own in systems.items():
            seconds = [each["seconds"] for each in own]
            median, notes = statistics.median(seconds), [own[-1].get("note")]
            if alone := name == "two-turns" and passes.get(("one-turn", items), {}).get(system):
                for what in ("seconds", "cpu_seconds"):
                    both, one = (statistics.median(e[what] for e in each) for each in (own, alone))
                    notes.append(f"{both / one - 1:+.0%} {what} against one turn")
            if ours and own is not ours:
                notes.append(
                    f"{median / statistics.median(e['seconds'] for e in ours):.1f}× as long"
                )
                notes.append(agreement(name, ours[-1]["outputs"], own[-1]["outputs"]))
            print(
                f"  {system:<17}{median:6.1f} s ({' '.join(f'{each:.1f}' for each in seconds)}), "
                f"{own[-1]['cpu_seconds']:.1f} s of CPU; {'; '.join(filter(None, notes))}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument(
        "--system", action="append", help="probedeck, same-kernel, peer or NAME:SIZE"
    )
    parser.add_argument("--passes", type=int, default=3, help="0 only prints the log")
    parser.add_argument("--items", type=int, help="instead of each case's own number")
    parser.add_argument("--log", type=Path, default=Path("speed.jsonl"))
    parser.add_argument(
        "--peer-python", default=sys.executable, help="where the peers are installed"
    )
    given = parser.parse_args()
    given.log.touch()
    log = [json.loads(line) for line in given.log.read_text().splitlines()]
    for turn in range(given.passes):
        for name in given.case or CASES:
            case = replace(CASES[name], items=given.items or CASES[name].items)
            systems = given.system or ["probedeck", "same-kernel", "peer"]
            for system in filter(None, (case.peer if s == "peer" else s for s in systems)):
                key = {"case": name, "items": case.items, "system": system}
                if sum(key.items() <= each.items() for each in log) > turn:
                    continue
                with tempfile.TemporaryDirectory() as folder, given.log.open("a") as file:
                    work = name, case, system, Path(folder)
                    found = (
                        peer_passes(*work, given.peer_python)
                        if ":" in system
                        else own_passes(*work)
                    )
                    for done, result in found:
                        log.append(key | result | {"case": done})
                        print(json.dumps(log[-1]), file=file, flush=True)
    report(log)


if __name__ == "__main__":
    main()
