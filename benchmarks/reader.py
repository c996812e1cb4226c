"""A second reader against outside labels, on the held-out outputs that the rules leave unsettled.

    python benchmarks/reader.py FOLDER MODEL [--sample N] [--store DIR] [NAME=VALUE …]

FOLDER is as for labelled.py, and NAME=VALUE is a setting of the reader, such as dtype=bf16. With
--store, a larger sample takes what a smaller one has read from the cache.

The outputs are drawn at random from those with options, and the reader's prompt was tuned on none.
The reader is asked without the test that `reextract` puts it to. Numbers and free text are left
out. The manual's figures are of `--sample 25 dtype=bf16`, drawn with the rules of commit 27d6619.
"""

import argparse
import json
import random
import tempfile
from collections import Counter
from pathlib import Path

from labelled import OUTCOMES, SEED, decide, outcome, split

import probedeck
from probedeck.engine.core.declaration import parse_fields
from probedeck.engine.core.settings import Settings
from probedeck.engine.extraction import Decision
from probedeck.engine.process.client import Engine
from probedeck.engine.runs.finding import open_results
from probedeck.engine.runs.results import Results, combined, is_unsettled
from probedeck.engine.runs.secondreader import opinions_of, plan_reader
from probedeck.engine.services.launch import launch
from probedeck.engine.services.runs import wait
from probedeck.store.store import Store

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("model")
parser.add_argument("settings", nargs="*")
parser.add_argument("--sample", type=int)
parser.add_argument("--store", type=Path)
arguments = parser.parse_intermixed_args()

rows = [row for path in sorted(arguments.folder.glob("*.jsonl.gz")) for row in split(path, True)]
# A place in the order does not depend on the rules, so that a change to them keeps the sample.
random.Random(SEED).shuffle(rows)
rows = [row for row in rows if row["options"]]
unsettled = [row for row in rows if is_unsettled(decide(row).reading())]
sample = unsettled[: arguments.sample]
print(f"{len(unsettled):,} of {len(rows):,} outputs with options are unsettled; {len(sample)} read")

with tempfile.TemporaryDirectory() as folder:
    store, file = Store(arguments.store or folder), Path(folder, "outputs.jsonl")
    lines = (
        {name: row[name] for name in ("prompt", "options", "output")}
        | {"id": str(number), "gold": row["options"][0]}
        for number, row in enumerate(sample)
    )
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    (run,) = probedeck.import_file(file, store=store.path)
    results = open_results(store, run.id)
    # Asked directly, since `reextract` would keep only a reader that beats the rules.
    settings = Settings(arguments.model, **parse_fields(arguments.settings))
    try:
        (asked,) = launch(store, [plan_reader(results, results.rows, settings)], lambda _: None)
        wait(asked)
    finally:
        Engine(store).stop()
    for row, opinion in opinions_of(results.rows, Results(asked)).items():
        row.opinion, row.reading = opinion, combined(row.ruled, opinion)

print(f"{'':<16}{''.join(f'{key:>17}' for key in OUTCOMES)}{'to review':>11}")
for title, part in (("rules", "ruled"), ("with the reader", "reading")):
    readings = [getattr(results.by_slot[str(n), 0], part) for n in range(len(sample))]
    counts = Counter(outcome(r, Decision(**each)) for r, each in zip(sample, readings, strict=True))
    doubtful = sum(reading["doubtful"] for reading in readings)
    print(f"{title:<16}{''.join(f'{counts[key]:>17}' for key in OUTCOMES)}{doubtful:>11}")
print(f"{sum(row['answer'] is None for row in sample)} labels say that there is no answer.")
opinions = [row.opinion for row in results.rows if row.opinion]
nothing = sum(opinion["answer"] is None for opinion in opinions)
print(f"{len(opinions)} replies could be read, of which {nothing} say that there is no answer.")
