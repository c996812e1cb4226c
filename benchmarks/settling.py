"""What --until settled would have saved, and changed, on outputs that were written in full.

python benchmarks/settling.py FILE…    JSON Lines with prompt, options and output
"""

import json
import re
import sys

from xopen import xopen

from probedeck.engine.backends.local.inference.decoding import is_settled
from probedeck.engine.extraction import Extractor
from probedeck.prompts.item import Item

for name in sys.argv[1:]:
    extractor, outputs, stopped, changed, written, saved = Extractor(), 0, 0, 0, 0, 0
    with xopen(name) as lines:
        for row in (row for row in map(json.loads, lines) if row["output"]):
            text = row["output"].removeprefix(row["prompt"].rstrip())  # Some were stored with it.
            outputs, written = outputs + 1, written + len(text)
            starts = (text[: line.end()] for line in re.finditer("\n", text))
            if start := next(
                (each for each in starts if is_settled(each, row["prompt"], row["options"])), None
            ):
                item = Item.from_doc({"id": "", "gold": None, "factors": {}} | row)
                early = extractor.decide(item, {"output": start, "finish": "settled"})
                changed += early.answer != extractor.decide(item, {"output": text}).answer
                stopped, saved = stopped + 1, saved + len(text) - len(start)
    print(
        f"{name}: {stopped:,} of {outputs:,} outputs stop early, which saves "
        f"{saved / written:.0%} of all characters and changes {changed:,} answers"
    )
