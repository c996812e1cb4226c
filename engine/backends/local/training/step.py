"""One training step: the loss on the replies alone, in as many parts as memory needs."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import transformers

from probedeck.engine.backends.local.inference.plain import pad
from probedeck.engine.backends.local.model.hardware import if_it_fits, release_memory
from probedeck.engine.core.backend import Channel

IGNORED = -100
"""The label of a position that has no loss: padding, or part of the prompt."""
Features = dict[str, list[int]]
Batch = dict[str, torch.Tensor]


class LossNotFinite(Exception):
    pass


@dataclass
class MemorySaving:
    """How memory is being saved. Dropout depends on it, so a checkpoint holds it too."""

    accumulation: int
    gradient_checkpointing: bool


def _collate(features: list[Features], filler: int) -> Batch:
    ids, mask = pad([each["input_ids"] for each in features], "cpu", filler)
    labels, _ = pad([each["labels"] for each in features], "cpu", IGNORED)
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}


def summed_loss(model: Any, batch: Batch, filler: int) -> Any:
    """Only labelled positions reach the output layer, a third of a small model's work."""
    width = int(batch["attention_mask"].sum(1).max())
    ids, labels = batch["input_ids"][:, :width], batch["labels"]
    if model.config.is_encoder_decoder:
        labels = labels[:, : int((labels != IGNORED).sum(1).max())]
        inputs = {
            "attention_mask": batch["attention_mask"][:, :width],
            "decoder_input_ids": _decoder_inputs(model, labels, filler),
        }
    else:  # No token attends to the padding on its right, and no mask allows a faster kernel.
        labels, inputs = labels[:, :width], {}
    real = labels != IGNORED
    head = model.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, states: states[0][real]):
        logits = model(input_ids=ids, **inputs, use_cache=False).logits
    loss = torch.nn.functional.cross_entropy(logits.float(), labels[real], reduction="sum")
    if not loss.isfinite():
        raise LossNotFinite
    return loss


def _decoder_inputs(model: Any, labels: Any, filler: int) -> Any:
    if hasattr(model, "prepare_decoder_input_ids_from_labels"):
        return model.prepare_decoder_input_ids_from_labels(labels=labels)
    start = torch.full_like(labels[:, :1], model.config.decoder_start_token_id)
    return torch.cat([start, labels[:, :-1].masked_fill(labels[:, :-1] == IGNORED, filler)], 1)


def count_labels(batch: Batch) -> int:
    return int((batch["labels"] != IGNORED).sum())


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """Is given whole batches and splits them itself, so that it can split further in mid-run."""

    def __init__(
        self, saving: MemorySaving, filler: int, channel: Channel, **arguments: Any
    ) -> None:
        super().__init__(data_collator=partial(_collate, filler=filler), **arguments)
        self.saving, self.filler, self._channel = saving, filler, channel
        self.tokens = 0
        """In the last batch, without padding."""
        if saving.gradient_checkpointing:
            self._recompute_activations()

    def _load_from_checkpoint(self, folder: str, *rest: Any) -> None:
        """Many families are saved under other names for their weights than they have in memory.
        The trainer skips those without a word, and would go on with the untrained ones."""
        if isinstance(self.model, transformers.PreTrainedModel):
            saved = type(self.model).from_pretrained(folder, dtype=torch.float32, use_kernels=False)
            self.model.load_state_dict(saved.state_dict())
        else:
            super()._load_from_checkpoint(folder, *rest)

    def on_device(self, batch: Batch) -> Batch:
        return dict(self._prepare_inputs(batch))

    def training_step(self, model: Any, inputs: Batch, *_: Any) -> Any:
        model.train()
        batch = self.on_device(inputs)
        self.tokens = int(batch["attention_mask"].sum())
        self.tokens += count_labels(batch) if model.config.is_encoder_decoder else 0
        on_gpu = self.args.device.type == "cuda"
        states = torch.get_rng_state(), torch.cuda.get_rng_state_all() if on_gpu else []
        while (loss := if_it_fits(self._accumulate, model, batch)) is None:
            if not self._save_memory():
                raise MemoryError
            # The failed try leaves no trace.
            model.zero_grad()
            release_memory()
            torch.set_rng_state(states[0])
            torch.cuda.set_rng_state_all(states[1])
        return loss

    def _accumulate(self, model: Any, batch: Batch) -> Any:
        size, labelled, total = self.part_size, count_labels(batch), 0.0
        for start in range(0, len(batch["labels"]), size):
            part = {name: rows[start : start + size] for name, rows in batch.items()}
            loss = summed_loss(model, part, self.filler) / labelled
            self.accelerator.backward(loss)
            total += loss.detach()
        return total

    @property
    def part_size(self) -> int:
        return int(-(-self.args.per_device_train_batch_size // self.saving.accumulation))

    def _save_memory(self) -> bool:
        """Take the next measure that leaves the gradient as it is. False if none is left."""
        saving, whole = self.saving, self.args.per_device_train_batch_size
        if self.part_size > 1:
            saving.accumulation = min(whole, 2 * saving.accumulation)
            self._channel.warn(
                f"Memory ran out, so each batch of {whole} is now computed in "
                f"{saving.accumulation} parts."
            )
        elif self.model.supports_gradient_checkpointing and not saving.gradient_checkpointing:
            saving.gradient_checkpointing = True
            self._recompute_activations()
            self._channel.warn("Memory ran out, so gradient checkpointing is now on.")
        else:
            return False
        self._channel.describe(**vars(saving))
        return True

    def _recompute_activations(self) -> None:
        self.model.gradient_checkpointing_enable({"use_reentrant": False})
