"""Whether --dtype half gives fp32's answers, and what its check and its rescoring cost.

    python benchmarks/rounding.py MODEL... [--study control] [--data FOLDER] [--sample 220]

`used` is the largest error of any gap between two options, as a share of the item's margin, among
the items that were not scored again. An answer can only differ from fp32's if it passes 100%.
It was 41% at most, for gpt2, flan-t5-small and SmolLM2-135M-Instruct on `control`, on which the
margin was chosen. It was 14% for gpt2 on `blimp`, and 25% for flan-t5-small on `proto-roles`.

fp16's error in a token's log-probability, on 220 items of `control`:

    Model                  Mean error, nats  Largest error  Scored again
    gpt2                   0.0020            0.0074         2.3%
    flan-t5-small          0.0018            0.025          4.1%
    SmolLM2-135M-Instruct  0.0037            0.038          10.9%
    pythia-70m             0.23              1.2            all computed in fp32
"""

import argparse
import tempfile
import warnings

import probedeck


def used(own: dict, exact: dict) -> float:
    errors = [own["scores"][option] - score for option, score in exact["scores"].items()]
    return (max(errors) - min(errors)) / own["margin"]


def compare(model: str, store: str, study: str, **options: object) -> str:
    half, full = (
        probedeck.run(study, model, mode="score", dtype=dtype, cache=False, store=store, **options)
        for dtype in ("half", "fp32")
    )
    facts, exact = half.summary()["backend"], {each["id"]: each for each in full.records()}
    pairs = [(each, exact[each["id"]]) for each in half.records()]
    changed = sum(a["first_reading"]["answer"] != b["first_reading"]["answer"] for a, b in pairs)
    rough = (used(a, b) for a, b in pairs if facts["dtype"] != "fp32" and "rescored" not in a)
    return (
        f"{model} on {len(pairs):,} of {study}: {facts['dtype']}, {facts['rounding']}, "
        f"{changed} answers differ, {facts.get('rescored', 0) / len(pairs):.1%} scored again, "
        f"used {max(rough, default=0):.0%}; check {facts['measuring_seconds']:.1f} s, rescoring "
        f"{facts.get('rescoring_seconds', 0):.1f} of {half.summary()['model_seconds']:.1f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--study", default="control")
    parser.add_argument("--data")
    parser.add_argument("--sample", type=int, default=220)
    parser.add_argument("--device", default="auto")
    given = vars(parser.parse_args())
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for name in given.pop("models"):
            print(compare(name, folder, **given), flush=True)
