"""Training steps a second: a real finetune through the engine, and a plain transformers script.

    python benchmarks/training.py [MODEL] [STEPS] [LORA_RANK]

Both see the same examples at batch 32, with the loss on the reply. The first steps are warm-up,
and are left out. The rate is the median step's, by the clock, so use a quiet machine.

The manual's figure is of t5-small, whole, with 23 steps.
"""

import sys
import tempfile
import time
from datetime import datetime
from itertools import pairwise
from statistics import median
from typing import Any

import transformers

from probedeck.engine.core.settings import Settings
from probedeck.engine.papers.constituency import plan_finetune
from probedeck.engine.process.client import Engine
from probedeck.engine.services import runs
from probedeck.engine.services.launch import launch
from probedeck.prompts.corpora.constituency.splits import Condition
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.store import Store

WARM_UP = 3
model_name = sys.argv[1] if len(sys.argv) > 1 else "google-t5/t5-small"
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 44
rank = int(sys.argv[3]) if len(sys.argv) > 3 else None
plan = plan_finetune(
    load_study("constituency"),
    Condition("DO"),
    {"max_steps": steps, "lora": rank},
    Settings(model_name, chat="off"),
    sample=3,
)


def rate(times: list[float]) -> float:
    return 1 / median(after - before for before, after in pairwise(times[WARM_UP:]))


def through_the_engine(folder: str) -> float:
    store = Store(folder)
    (run,) = launch(store, [plan])
    state = runs.wait(run)
    Engine(store).stop()
    assert state.status == "done", state.reason
    entries = (entry for entry in run.table("history") if "loss" in entry)
    return rate([datetime.fromisoformat(entry["time"]).timestamp() for entry in entries])


def plain_script(folder: str) -> float:
    words = transformers.AutoTokenizer.from_pretrained(model_name)
    words.pad_token = words.pad_token or words.eos_token
    causal = not transformers.AutoConfig.from_pretrained(model_name).is_encoder_decoder
    kind = transformers.AutoModelForCausalLM if causal else transformers.AutoModelForSeq2SeqLM
    model, times = kind.from_pretrained(model_name, dtype="float32"), []
    if rank:
        import peft

        task = "CAUSAL_LM" if causal else "SEQ_2_SEQ_LM"
        config = peft.LoraConfig(r=rank, target_modules="all-linear", task_type=task)
        model = peft.get_peft_model(model, config)

    def tokens(row: dict[str, Any]) -> Any:
        if not causal:
            return words(row["input"], text_target=row["target"])
        prompt = words(row["input"]).input_ids
        reply = [
            *words(" " + row["target"], add_special_tokens=False).input_ids,
            words.eos_token_id,
        ]
        return {"input_ids": prompt + reply, "labels": [-100] * len(prompt) + reply}

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            times.append(time.perf_counter())

    arguments = transformers.TrainingArguments(
        folder,
        max_steps=steps,
        per_device_train_batch_size=32,
        max_grad_norm=0,
        seed=0,
        data_seed=0,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    examples = [tokens(row) for row in plan.examples if row["split"] == "train"]
    collator = transformers.DataCollatorForSeq2Seq(words, model)
    transformers.Trainer(model, arguments, collator, examples, callbacks=[Clock()]).train()
    return rate(times)


with tempfile.TemporaryDirectory() as temporary:
    ours, plain = through_the_engine(temporary), plain_script(temporary)
print(f"probedeck {ours:.3f} steps/s, plain script {plain:.3f} steps/s: {ours / plain:.2f}×")
