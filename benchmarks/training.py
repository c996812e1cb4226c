"""Training steps a second: a real finetune through the engine, and a plain Seq2SeqTrainer script.

    python benchmarks/training.py [MODEL] [STEPS]

Both see the same examples at batch 32. The first steps are warm-up, and are left out.
"""

import sys
import tempfile
import time
from datetime import datetime
from typing import Any

import transformers

from probedeck.engine import finetune, runs
from probedeck.engine.process.client import Engine
from probedeck.engine.settings import Settings
from probedeck.prompts.constituency.splits import Condition
from probedeck.prompts.studyfile import load_study
from probedeck.store.store import Store

model_name = sys.argv[1] if len(sys.argv) > 1 else "google-t5/t5-small"
steps, warm_up = int(sys.argv[2]) if len(sys.argv) > 2 else 44, 3
plan = finetune.plan_study(load_study("constituency"), Condition("DO"), {"max_steps": steps + 1}, 3)


def through_the_engine(folder: str) -> float:
    store = Store(folder)
    run = finetune.create_finetune(store, plan, Settings(model_name))
    runs.start(store, run)
    assert runs.wait(run).status == "done"
    Engine(store).stop()
    times = {
        e["step"]: datetime.fromisoformat(e["time"]) for e in run.table("history") if "loss" in e
    }
    return (steps - warm_up) / (times[steps] - times[warm_up]).total_seconds()


def plain_script(folder: str) -> float:
    words = transformers.AutoTokenizer.from_pretrained(model_name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(model_name)
    times = {}

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            times[state.global_step] = time.perf_counter()

    transformers.Seq2SeqTrainer(
        model,
        transformers.Seq2SeqTrainingArguments(
            folder,
            max_steps=steps,
            per_device_train_batch_size=32,
            max_grad_norm=0,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        ),
        transformers.DataCollatorForSeq2Seq(words, model),
        [words(r["input"], text_target=r["target"]) for r in plan[1] if r["split"] == "train"],
        callbacks=[Clock()],
    ).train()
    return (steps - warm_up) / (times[steps] - times[warm_up])


with tempfile.TemporaryDirectory() as temporary:
    ours, plain = through_the_engine(temporary), plain_script(temporary)
print(f"probedeck {ours:.3f} steps/s, plain script {plain:.3f} steps/s: {ours / plain:.2f}×")
