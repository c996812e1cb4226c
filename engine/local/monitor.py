"""What happens between training steps: reports, validation, checkpoints and pausing."""

import resource
import time
from collections import defaultdict
from statistics import fmean
from typing import Any

import torch
import transformers

from probedeck.engine.backend import Channel, Doc, Request
from probedeck.engine.local.checkpoint import Checkpoint
from probedeck.engine.local.encoding import Encoder
from probedeck.engine.local.plain import PlainPath
from probedeck.engine.local.snapshots import Snapshots
from probedeck.engine.recipe import Recipe
from probedeck.engine.textmetrics import exact_match, restore, unigram_bleu
from probedeck.prompts.selection import shuffled

WATCHED_SENTENCES = 6
GLIMPSES = 25
"""How often, at most, the watched sentences are decoded between validations."""
SAVE_SECONDS = 300


class Monitor(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(
        self,
        model: Any,
        checkpoint: Checkpoint,
        validation: list[Doc],
        recipe: Recipe,
        training_examples: int,
        snapshots: Snapshots,
        channel: Channel,
    ) -> None:
        self.model, self.tokenizer = model, checkpoint.tokenizer
        self.validation, self.recipe = validation, recipe
        self.snapshots, self.channel = snapshots, channel
        self._encoder = Encoder(checkpoint, "off")
        self._path = PlainPath(model, "seq2seq", self.tokenizer)
        self._epoch_steps = recipe.steps_per_epoch(training_examples)
        self._steps = recipe.steps(training_examples)
        chosen = shuffled(range(len(validation)), 0)[:WATCHED_SENTENCES]
        self._watched = [validation[index] for index in chosen]
        self._limit = min(recipe.max_length, (checkpoint.context_length or 10**6) - 2)
        self._saved_at = time.monotonic()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._report(state.global_step, resumed=True)
        if state.global_step == 0:
            self._glimpse(0)
        self.channel.activity(None)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step = state.global_step
        validates = step % self._epoch_steps == 0 or step == self._steps
        if validates or step % max(20, self._steps // GLIMPSES) == 0:
            self._glimpse(step)
        if validates:
            self._validate(step)
        if self.recipe.save_steps:
            due = step % self.recipe.save_steps == 0
        else:
            due = time.monotonic() - self._saved_at > SAVE_SECONDS
        if self.channel.stop.is_set():
            control.should_training_stop = due = True
        control.should_save = (due or validates) and step < self._steps

    def on_log(self, args: Any, state: Any, control: Any, logs: Doc, **_: Any) -> None:
        if "loss" in logs:
            self._report(state.global_step, loss=float(logs["loss"]), memory=_peak_memory())

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.snapshots.keep_only(state.global_step)
        self._saved_at = time.monotonic()

    def _report(self, step: int, **entry: Any) -> None:
        self.channel.send({"event": "history", "entry": {"step": step, **entry}})

    def _glimpse(self, step: int) -> None:
        samples = [
            {"input": example["input"], "target": example["target"], "output": output}
            for example, output in zip(self._watched, self._decode(self._watched), strict=True)
        ]
        self._report(step, samples=samples)

    def _validate(self, step: int) -> None:
        self.channel.activity("validating")
        # Each target frame counts equally, as in the study's tables.
        groups: dict[object, list[tuple[str, str]]] = defaultdict(list)
        for example, output in zip(self.validation, self._decode(self.validation), strict=True):
            groups[example.get("group")].append((output, example["target"]))
        scores = {
            name: fmean(fmean(metric(*pair) for pair in group) for group in groups.values())
            for name, metric in (("bleu", unigram_bleu), ("exact_match", exact_match))
        }
        self._report(step, validation=scores)
        best = self.snapshots.facts("best")
        if best is None or scores["bleu"] > best["bleu"]:
            self.snapshots.save_model("best", self.model, self.tokenizer, {"step": step, **scores})
        self.channel.describe(best=self.snapshots.facts("best"))
        self.channel.activity(None)

    def _decode(self, examples: list[Doc]) -> list[str]:
        requests = [Request(str(i), example["input"], []) for i, example in enumerate(examples)]
        # An untrained model may never stop; twice the longest target is wrong already.
        targets = self.tokenizer(text_target=[example["target"] for example in examples]).input_ids
        limit = min(self._limit, 2 * max(map(len, targets)) + 8)
        outputs = [""] * len(examples)
        self.model.eval()
        with torch.no_grad():
            for batch in self._path.batches(self._encoder.encode(requests, scoring=False), 128):
                for each, made in zip(batch, self._path.generate(batch, limit, 0.0), strict=True):
                    index = int(each.request.key)
                    text = self.tokenizer.decode(
                        made.tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
                    )
                    outputs[index] = restore(text.strip(), examples[index].get("restore", {}))
        self.model.train()
        return outputs


def _peak_memory() -> int:
    if torch.cuda.is_initialized():
        return int(torch.cuda.max_memory_allocated())
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
