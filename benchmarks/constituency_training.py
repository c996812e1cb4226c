"""One epoch of the constituency study, by a plain loop that shares only its sentences with us.

    python benchmarks/constituency_training.py FAVA OUTPUTS facebook/bart-base DO plain shuffled 0

The last four are the target, the wording, `shuffled` or `ordered`, and the seed. Each way of
decoding gets a file in OUTPUTS, which `constituency_metrics.py` scores.

It tests 360 sampled items. What has been tried against the gap to the paper, as BLEU on `DO`
proforms with novel words, where copying scores 54.6:

    bart-base in this loop                               54.5
    bart-base in probedeck, five epochs                  56.8, and best after the first
    with --wording code, --no-shuffle, and both          52.2, 44.9 and 44.2
    with head words at the paper's rate, for one epoch   41.3
    t5-base in probedeck, for one epoch at 3e-4          54.6

In this loop the paper's wording left t5-small copying, the ban on repeated trigrams changed no
score, and four beams made clefts much worse, often by dropping "it was".
"""

import json
import random
import sys
import time
from pathlib import Path

import torch
import transformers

from probedeck.prompts.corpora.constituency.corpus import read_corpus
from probedeck.prompts.corpora.constituency.splits import Condition, examples

fava, outputs, name, target, wording, order, seed = sys.argv[1:]
DECODINGS = {"greedy": {}}
if "bart" in name and (target, wording) == ("DO", "plain"):
    DECODINGS["trigram ban"] = {"no_repeat_ngram_size": 3}
    DECODINGS["beams and ban"] = {"no_repeat_ngram_size": 3, "num_beams": 4}

torch.manual_seed(int(seed))
corpus, draw = read_corpus(Path(fava)), random.Random(int(seed))
training = examples(corpus, Condition(target), "train", wording)
if order == "shuffled":
    draw.shuffle(training)
tests = [
    row
    for split, size in (("novel-words", 360), ("first-word", 90))
    for row in random.Random(0).sample(examples(corpus, Condition(target), split, wording), size)
]
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name).train()
lr, warmup = (3e-5, 100) if "bart" in name else (1e-3, 20)
optimiser = torch.optim.AdamW(model.parameters(), lr, weight_decay=0.0, fused=True)
schedule = transformers.get_constant_schedule_with_warmup(optimiser, warmup)

for start in range(0, len(training), 32):
    rows = training[start : start + 32]
    batch = tokenizer(
        [row["input"] for row in rows],
        text_target=[row["target"] for row in rows],
        padding=True,
        return_tensors="pt",
    )
    batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(**batch, use_cache=False).loss
    loss.backward()
    optimiser.step()
    schedule.step()
    optimiser.zero_grad()
    print(start // 32 + 1, f"{loss.item():.4f} {time.process_time():.0f} s", flush=True)

model.eval()
for decoding, options in DECODINGS.items():
    options = {"num_beams": 1, "no_repeat_ngram_size": 0, "max_new_tokens": 30, **options}
    for start in range(0, len(tests), 90):
        rows = tests[start : start + 90]
        batch = tokenizer([row["input"] for row in rows], padding=True, return_tensors="pt")
        made = tokenizer.batch_decode(model.generate(**batch, **options), skip_special_tokens=True)
        for row, text in zip(rows, made, strict=True):
            row["output"] = text.strip()
    label = ", ".join([Path(name).name, target, wording, order, seed, decoding])
    Path(outputs, f"{label}.json").write_text(json.dumps(tests))
print(f"{time.process_time():.0f} s of CPU in all")
