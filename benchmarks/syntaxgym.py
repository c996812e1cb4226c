"""Every token's surprisal in SyntaxGym's suites, by probedeck and by minicons, in one process.

python benchmarks/syntaxgym.py SUITES [--model gpt2] [--sample ITEMS]

minicons gets its sentences sorted by length. The manual's figure is one pass, with
`--sample 34 --batch 32`.
"""

import argparse
import time

from minicons import scorer

from probedeck.engine.backends.local.backend import LocalBackend
from probedeck.engine.core.backend import Channel, Request
from probedeck.engine.core.settings import Settings
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites")
parser.add_argument("--model", default="openai-community/gpt2")
parser.add_argument("--sample", type=int, help="items, each in all its conditions")
parser.add_argument("--batch", type=int, action="append", help="for minicons; default 16 and 64")
arguments = parser.parse_args()

items = list(load_study("syntaxgym", arguments.suites).items(Selection(sample=arguments.sample)))
# Both get each distinct sentence once, and minicons gets them by length, which spares it padding.
texts = list(dict.fromkeys(item.prompt for item in items))
by_length = sorted(texts, key=len)


def timed(name, work):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{name}: {len(texts):,} sentences in {wall:.1f} s, {cpu:.1f} s of CPU", flush=True)
    return result, wall, cpu


backend = LocalBackend(Channel(lambda _: None))
settings = Settings(arguments.model, "score", bos="off")
backend.identify(settings)
backend.load(settings)
requests = [Request(text, text, [], kind="passage") for text in texts]
ours, wall, cpu = timed(
    "probedeck",
    lambda: {k: v for batch in backend.answer(requests, settings) for k, v in batch.items()},
)

peer, times = scorer.IncrementalLMScorer(arguments.model, "cpu"), []
for size in arguments.batch or (16, 64):
    theirs, *spent = timed(
        f"minicons, batch {size}",
        lambda size=size: [
            tokens
            for start in range(0, len(texts), size)
            for tokens in peer.token_score(
                by_length[start : start + size], surprisal=True, base_two=True
            )
        ],
    )
    times.append(spent)
gap = max(
    abs((own or 0) - other)
    for text, tokens in zip(by_length, theirs, strict=True)
    for (_, own), (_, other) in zip(ours[text]["surprisals"]["text"], tokens, strict=True)
)
best_wall, best_cpu = map(min, zip(*times, strict=True))
print(f"{best_wall / wall:.1f} times as fast ({best_cpu / cpu:.1f} by CPU time)")
print(f"largest difference {gap:.1e} bits")
assert gap < 2e-3
