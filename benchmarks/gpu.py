"""A user's own commands on a GPU, beside a careful transformers loop and the card's floor.

    PYTHONPATH=tests python benchmarks/gpu.py [--shape 8b|1b|tiny] [--row NAME]… [--folder DIR]

It needs no network. The model has random weights, and is written once: the 8B takes 16 GB of disk.
Give --folder to keep it for later calls, and --row or --loop-items to make a call shorter.

It has only run on a CPU, with `--shape tiny --device cpu`. The shapes are those of Llama 3.1 8B and
Llama 3.2 1B. The targets are in ROWS. Two more are for `--dtype half`: measuring the error takes
under 3 s, and scoring again in fp32 adds under 20%. Random weights have other close calls than
trained ones, so that share is only a guide.

The floor is the larger of two times: the matrix products at the card's rate, and the weights and
keys of each step at its bandwidth. Shared prefixes count once. For the 8B on an H100, at
700 TFLOP/s and 3 TB/s, it computes to 2.8 s for `control`, 2.5 s for `five-shot`, 1.3 s for
`reply`, 0.08 s for `try` and 4.1 s for `sampled`. Commands are timed once, from start to exit.
Starting Python alone takes longer than the floor of `try`, so the model's time is printed too.
"""

import argparse
import math
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import shapes
import torch
import transformers
from peers import Transformers
from speed import Case, agreement, arguments_of, items_of

from probedeck.engine.backends.local.model import hardware, precision
from probedeck.errors import InputError
from probedeck.store.run import ModelFacts, RunState
from probedeck.store.store import Store
from support import command_line

THINK = "Let us think step by step."


@dataclass(frozen=True)
class Row:
    case: Case
    loop_batch: int
    """It is halved until it fits."""
    of_floor: float
    """The target, as a share of the floor's speed."""
    times_loop: int
    """The target, as a multiple of the loop's speed."""
    command: str = "run"


ROWS = {
    "control": Row(Case("", 9900, None), 256, 0.5, 3),
    "five-shot": Row(Case("", 1000, None, shots=5), 32, 0.5, 10),
    "reply": Row(Case("", 1, None, 0, THINK, 256), 1, 0.65, 3),
    "try": Row(Case("", 60, None, limit=16), 60, 0.65, 3, "try"),
    "sampled": Row(Case("", 512, None, 0, THINK, 256, 1.0), 512, 0.5, 3),
}


@dataclass
class Timed:
    seconds: float
    state: RunState
    records: list
    first: ModelFacts
    """Of the run that loaded the model."""


def say(text):
    """As it goes, so that a call which is cut short leaves its figures."""
    print(text, file=sys.stderr, flush=True)


def build(folder, shape, device, scratch):
    config = shapes.config_of(shape)
    if not (folder / shapes.INDEX).exists():
        say(f"Writing the model to {folder}")
        cases = (
            replace(ROWS[name].case, items=220) for name in ("control", "five-shot", "sampled")
        )
        items = [each for case in cases for each in items_of(case, scratch)]
        texts = [" ".join([each["prompt"], *each["options"]]) for each in items]
        shapes.tokenizer_for(texts, config.vocab_size).save_pretrained(folder)
        shapes.save_weights(folder, config, device)
    return config


def own_pass(row, flags, scratch):
    """In a new engine, whose prefix cache holds only a few prompts of another study."""
    case = row.case
    other = replace(case, items=4, shots=0 if case.shots is None else None)
    with tempfile.TemporaryDirectory() as folder, command_line(Path(folder, "store")) as cli:
        cli("run", *arguments_of(replace(other, limit=min(case.limit, 4)), scratch), *flags)
        words, start = arguments_of(case, scratch), time.perf_counter()
        cli(row.command, *words, *flags)
        seconds = time.perf_counter() - start
        first, run = Store(cli.store).runs()
        timed = Timed(seconds, run.state(), run.table("records").after(), first.state().model)
    if failed := [each["error"] for each in timed.records if "error" in each]:
        sys.exit(f"{len(failed)} items failed. The first: {failed[0]}")
    return timed


def loop_pass(loop, row, records, most):
    """Its seconds, and a note. Only scoring is cut short, since its time goes with its items."""
    limit = row.case.limit
    part = records if limit or not most else records[:: -(-len(records) // most)]
    loop.job["temperature"], loop.size = row.case.temperature, row.loop_batch

    def timed():
        loop.run(part[: loop.size], min(limit, 2))
        start = time.perf_counter()
        return loop.run(part, limit), time.perf_counter() - start

    while (done := hardware.if_it_fits(torch.inference_mode()(timed))) is None:
        if loop.size == 1:
            sys.exit("The loop does not fit on this device. Use --shape 1b.")
        loop.size //= 2
        hardware.release_memory()
    outputs, seconds = done
    ours = [
        each["output"] if limit else [*map(each["scores"].get, each["options"])] for each in part
    ]
    note = f"batches of {loop.size}; "
    note += agreement("sampled" if row.case.temperature else "", ours, outputs)
    if part is not records:
        note += f"; timed on {len(part):,} items and scaled"
    return seconds * len(records) / len(part), note


def work_of(config, words, records, limit):
    prompts = words([each["prompt"] for each in records]).input_ids
    texts = ([f"{each['prompt']} {option}" for option in each["options"]] for each in records)
    wholes = [] if limit else [words(own).input_ids for own in texts]
    return shapes.least_work(config, prompts, wholes, limit)


def judged(found, target, is_met):
    return f"{found} ({target}: {'met' if is_met else 'missed'})"


def line(*cells):
    print(f"| {' | '.join(cells)} |")


def report_rounding(own):
    print()
    line("Row", "Mean error", "The check", "The first check", "Done again", "Time that it adds")
    line("---", *["---:"] * 5)
    for name, timed in own.items():
        facts = timed.state.model
        checks = (each["measuring_seconds"] for each in (facts, timed.first))
        again = facts.get("rescoring_seconds", 0)
        added = again / (timed.seconds - again)
        line(
            name,
            f"{facts['rounding'].get('mean', math.inf):.2g} nats in {facts['rounding']['dtype']}",
            *(judged(f"{each:.2f} s", "under 3 s", each < 3) for each in checks),
            f"{facts.get('rescored', 0) / len(timed.records):.1%} of items",
            judged(f"{added:.0%}", "under 20%", added < 0.2),
        )


def report(rows, own, loops, floors):
    line("Row", "Command", "In the model", "Floor", "Floor's speed", "Loop", "Loop's speed")
    line("---", *["---:"] * 6)
    for name, row in rows.items():
        timed, loop = own[name], loops[name][0]
        share, times = floors[name] / timed.seconds, loop / timed.seconds
        line(
            f"{name}, {len(timed.records):,}",
            *(f"{each:.2f} s" for each in (timed.seconds, timed.state.model_seconds, floors[name])),
            judged(f"{share:.0%}", f"{row.of_floor:.0%}", share >= row.of_floor),
            f"{loop:.2f} s",
            judged(f"{times:.1f}×", f"{row.times_loop}×", times >= row.times_loop),
        )
    if measured := {name: each for name, each in own.items() if "rounding" in each.state.model}:
        report_rounding(measured)
    print("\nThe targets, in brackets, are for the 8B shape. Speeds are the whole command's.")
    for name, timed in own.items():
        facts = timed.state.model
        print(
            f"{name}: {facts['dtype']}, the {facts['path']} path, batches of up to "
            f"{facts['batch_size']}. The loop: {loops[name][1]}."
        )


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=shapes.SHAPES, default="8b")
    parser.add_argument("--row", action="append", choices=ROWS)
    parser.add_argument("--folder", type=Path, help="keeps the models")
    parser.add_argument("--device", default="cuda:0", help="cpu is for trying the script")
    parser.add_argument("--dtype", default="half", help="probedeck's")
    parser.add_argument("--items", type=int, default=sys.maxsize, help="at most, in each row")
    parser.add_argument("--loop-items", type=int, help="the loop scores only so many")
    parser.add_argument("--teraflops", type=float, help="the card's rate; default: measured")
    parser.add_argument("--terabytes", type=float, help="a second; default: measured")
    return parser.parse_args()


def main(given, scratch):
    device = hardware.pick_device(given.device)
    half = torch.bfloat16 if precision.has_bf16(device) else torch.float16
    dtype = torch.float32 if device == "cpu" else half
    rate = given.teraflops or shapes.teraflops(device, dtype)
    bandwidth = given.terabytes or shapes.terabytes_a_second(device)
    model = (given.folder or scratch).resolve() / given.shape
    config = build(model, given.shape, device, scratch)
    hardware.release_memory()

    rows, own, loops, floors = {}, {}, {}, {}
    for name in given.row or ROWS:
        case = ROWS[name].case
        case = replace(case, model=str(model), items=min(case.items, given.items))
        rows[name] = replace(ROWS[name], case=case)
        own[name] = own_pass(rows[name], ["--device", device, "--dtype", given.dtype], scratch)
        say(f"{name}: probedeck took {own[name].seconds:.2f} s")
    # Only now, so that each has had the whole card.
    loop = Transformers({"model": str(model), "batch_size": 1, "device": device, "dtype": dtype})
    for name, row in rows.items():
        loops[name] = loop_pass(loop, row, own[name].records, given.loop_items)
        work = work_of(config, loop.words, own[name].records, row.case.limit)
        floors[name] = max(work.operations / rate, work.numbers * dtype.itemsize / bandwidth) / 1e12
        say(f"{name}: the loop took {loops[name][0]:.2f} s, and the floor is {floors[name]:.2f} s")

    card = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    print(
        f"{given.shape} on {card}: {rate:.3g} TFLOP/s, {bandwidth:.3g} TB/s. The floor and the "
        f"loop are in {str(dtype).removeprefix('torch.')}. torch {torch.__version__}, "
        f"transformers {transformers.__version__}.\n"
    )
    report(rows, own, loops, floors)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory(prefix="probedeck-") as name:
        try:
            main(parse(), Path(name))
        except InputError as error:
            sys.exit(str(error))
