"""Published surprisals and results against ours. The runs are kept in --store, so that a second
call takes seconds.

python benchmarks/references.py FOLDER [--store DIR] [NAME…]

FOLDER holds the published files, laid out as the paths below name them.

SyntaxGym's and Brain-Score's references space punctuation differently, so they need different
templates. Pimentel and Meister's later windows differ from ours in length, so only their
first counts.
"""

import argparse
import math
import tempfile
from pathlib import Path

import pandas

import probedeck

GPT2 = "openai-community/gpt2"


def read(path):
    tabs = path.suffix != ".csv"
    options = {"sep": "\t", "quoting": 3} if tabs else {}
    return pandas.read_csv(path, keep_default_na=False, **options)


def largest_gap(joined, ours, theirs, expected):
    assert len(joined) == expected, f"{len(joined)} of {expected} rows were matched"
    gap = (joined[ours] - joined[theirs]).abs().max()
    assert gap < 0.001, gap
    return f"{len(joined):,} values, within {gap:.1e} bits"


def syntaxgym(folder, store):
    """The published results follow a suite's first prediction, and number its items from 0."""
    theirs = read(folder / "syntaxgym/reference/syntaxgym_results_gpt-2-pretrained_.csv")
    suites, agreeing = folder / "syntaxgym/suites", {}
    for template in ("spaced", "bare"):
        run = probedeck.run("syntaxgym", GPT2, data=suites, template=template, store=store)
        ours = run.frame("item").drop_duplicates(["suite", "item"]).sort_values(["suite", "item"])
        ours["item"] = ours.groupby("suite").cumcount()
        joined = theirs.merge(ours, on=["suite", "item"])
        agreeing[template] = int((joined.correct == (joined.prediction_1 == 1)).sum())
    assert agreeing["spaced"] >= 0.99 * len(theirs), agreeing
    return f"of {len(theirs)} items, these agree under each template: {agreeing}"


def regions(folder, store):
    theirs = read(folder / "syntaxgym/reference/distilgpt2_region_totals.csv")
    suites = [folder / f"syntaxgym/suites/{name}.json" for name in theirs.suite.unique()]
    run = probedeck.run("syntaxgym", "distilbert/distilgpt2", data=suites, store=store)
    joined = theirs.merge(run.frame("region"), on=["suite", "item", "condition", "region"])
    return largest_gap(joined, "bits_x", "bits_y", len(theirs))


def sap(folder, store):
    file = folder / "sapbenchmark/items_ClassicGP.pivot.csv"
    run = probedeck.surprisal(file, GPT2, column="Sentence", leading_space=True, store=store)
    theirs = read(folder / "sapbenchmark/items_ClassicGP.gpt2.csv")
    ours = run.frame("word").rename(columns={"position": "word_pos"})
    joined = theirs.merge(ours, on=["item", "condition", "word_pos"])
    return largest_gap(joined, "bits", "sum_surprisal_base2", len(theirs))


def corrected(folder, store):
    file = folder / "wordsprobability/story1_gpt2.tsv"
    options = {"column": "word", "join_by": "item", "boundary": "corrected", "store": store}
    run = probedeck.surprisal(file, GPT2, **options)
    words = run.frame("word")
    words["theirs"] = words.nats_corrected.astype(float) / math.log(2)
    tokens = run.frame("token")["token"][:1022]
    first_window = words[1 : "".join(tokens).count(" ")]
    times = f"{folder}/naturalstories/processed_wordinfo.tsv:meanItemRT"
    (fit,) = run.correlate(times, measure="bits", on="item,zone")
    gap = largest_gap(first_window, "bits", "theirs", len(first_window))
    return f"{gap}; r = {fit['r']:.3f} with reading times"


def acceptability(folder, store):
    file = folder / "acceptability/context-none-ratings.csv"
    run = probedeck.surprisal(file, GPT2, column="sentence", store=store)
    (summed,), (each,) = (run.correlate("full-ratings", m) for m in ("logp", "logp_per_token"))
    return f"r = {summed['r']:.3f} summed, {each['r']:.3f} per token; ceiling {each['ceiling']:.3f}"


CHECKS = {check.__name__: check for check in (regions, sap, corrected, acceptability, syntaxgym)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CHECKS))
    parser.add_argument("--store", default=Path(tempfile.gettempdir(), "probedeck-references"))
    arguments = parser.parse_intermixed_args()
    for name in arguments.names or CHECKS:
        print(f"{name}: {CHECKS[name](arguments.folder, arguments.store)}", flush=True)
