"""A compatible server on this machine against the same model run locally.

python benchmarks/server.py MODEL URL [generate|score] [chat|completions]
"""

import sys
import tempfile

import probedeck
from probedeck.engine.process.client import Engine
from probedeck.store.store import Store

model, url, mode, endpoint = [*sys.argv[1:], *["generate", "chat"][len(sys.argv) - 3 :]]
with tempfile.TemporaryDirectory() as store:
    common = {"sample": 22, "mode": mode, "store": store, "max_new_tokens": 8}
    local = probedeck.run("control", model, chat="auto" if endpoint == "chat" else "off", **common)
    served = probedeck.run(
        "control", f"openai:{model}", base_url=url, endpoint=endpoint, concurrency=1, **common
    )
    both = local.frame().merge(served.frame(), on="id")
    Engine(Store(store)).stop()
same = (both.answer_x.fillna("") == both.answer_y.fillna("")).sum()
print(f"{same} of {len(both)} answers are the same")
if mode == "generate":
    print(f"{(both.output_x == both.output_y).sum()} outputs are the same")
else:
    pairs = zip(both.scores_x, both.scores_y, strict=True)
    gaps = [
        abs(ours[key] - theirs[key])
        for ours, theirs in pairs
        for key in ours
        if theirs[key] is not None
    ]
    print(f"{len(gaps)} of {2 * len(both)} scores are known; largest difference {max(gaps):.1e}")
