"""Finetuning a seq2seq model with transformers' trainer."""

from pathlib import Path
from typing import Any

import torch
import transformers

from probedeck.engine.backend import Channel, Doc
from probedeck.engine.local.backend import T5_WARNING
from probedeck.engine.local.checkpoint import (
    Checkpoint,
    resolve_revision,
    use_plain_decoding,
)
from probedeck.engine.local.hardware import is_out_of_memory, pick_device
from probedeck.engine.local.monitor import Monitor
from probedeck.engine.local.snapshots import Snapshots
from probedeck.engine.recipe import Recipe
from probedeck.engine.settings import Settings
from probedeck.errors import DeviceError, InputError, ProbedeckError
from probedeck.store.run import RunFolder

IGNORED = -100


class LossNotFinite(Exception):
    pass


class Trainer(transformers.Seq2SeqTrainer):  # type: ignore[misc]
    """Leaves padding out of the output layer, a third of a small model's work, and stops at NaN."""

    loss_is_scaled_for_ga = True

    def compute_loss(self, model: Any, inputs: Doc, num_items_in_batch: Any = None) -> Any:
        labels = inputs.pop("labels")
        real = labels != IGNORED
        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, states: states[0][real]):
            logits = model(**inputs, use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.float(), labels[real], reduction="sum")
        if not loss.isfinite():
            raise LossNotFinite
        return loss / num_items_in_batch

    def get_batch_samples(self, batches: Any, count: int, device: Any) -> tuple[list[Any], int]:
        parts, _ = super().get_batch_samples(batches, count, device)
        return parts, sum(int((part["labels"] != IGNORED).sum()) for part in parts)


def train(task: Doc, settings: Settings, channel: Channel) -> bool:
    """Train, or go on training, the run in `task["folder"]`. False if it was asked to stop."""
    folder = RunFolder(Path(task["folder"]))
    recipe = Recipe(**folder.spec["recipe"])
    device = _claim_device(settings.device)
    revision = resolve_revision(settings.model, settings.revision)
    checkpoint = Checkpoint(settings.model, revision, channel)
    if checkpoint.kind != "seq2seq":
        raise InputError(
            f"{settings.model} is a {checkpoint.kind} model, and finetune takes seq2seq models. "
            "Choose one such as facebook/bart-base or google-t5/t5-small."
        )
    examples = folder.table("items").after()
    features = _features(checkpoint, examples, recipe)
    precision = _precision(settings, checkpoint, device, channel)
    channel.describe(
        name=settings.model,
        source="hub" if checkpoint.on_hub else "folder",
        revision=revision,
        dtype=precision,
        device=device.partition(":")[0],
        transformers=transformers.__version__,
        torch=str(torch.__version__),
    )
    model = checkpoint.load_model("fp32", "cpu")  # Mixed precision keeps the weights in fp32.
    use_plain_decoding(model)
    snapshots = Snapshots(folder.path)
    snapshots.check_space(model.num_parameters())
    validation = [example for example in examples if example["split"] == "validation"]
    monitor = Monitor(model, checkpoint, validation, recipe, len(features), snapshots, channel)
    trainer = Trainer(
        model=model,
        args=_arguments(recipe, len(features), snapshots, device, precision),
        train_dataset=features,
        data_collator=transformers.DataCollatorForSeq2Seq(checkpoint.tokenizer, model),
        processing_class=checkpoint.tokenizer,
        callbacks=[monitor],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    if not snapshots.facts("last"):
        _run(trainer, snapshots)
        if trainer.state.global_step < recipe.steps(len(features)):
            return False
        snapshots.save_model(
            "last", model, checkpoint.tokenizer, {"step": recipe.steps(len(features))}
        )
    snapshots.drop_checkpoints()
    channel.describe(best=snapshots.facts("best"))
    return True


def _run(trainer: Trainer, snapshots: Snapshots) -> None:
    resume_from = snapshots.latest_checkpoint()
    try:
        trainer.train(resume_from_checkpoint=str(resume_from) if resume_from else None)
    except LossNotFinite:
        kept = snapshots.latest_checkpoint()
        raise ProbedeckError(
            f"The loss is NaN or infinite at step {trainer.state.global_step + 1}, so training "
            f"stopped. {f'The last good checkpoint is {kept}' if kept else 'Nothing was saved yet'}"
            ". Start again with a lower --lr, or with --dtype bf16 or fp32."
        ) from None
    except Exception as error:
        if is_out_of_memory(error):
            raise DeviceError(
                "Out of memory. Free the device and resume, or start again with --accumulation 4, "
                "which computes the same batch in parts."
            ) from None
        raise


def _claim_device(name: str) -> str:
    """This process was started seeing the chosen GPU alone, since the trainer takes all it sees."""
    return "cuda:0" if name.startswith("cuda") and torch.cuda.device_count() else pick_device(name)


def _precision(settings: Settings, checkpoint: Checkpoint, device: str, channel: Channel) -> str:
    is_t5, on_gpu = "t5" in checkpoint.config.model_type, device.startswith("cuda")
    if settings.dtype == "auto":
        if on_gpu and torch.cuda.is_bf16_supported(including_emulation=False):
            return "bf16"
        return "fp16" if on_gpu and not is_t5 else "fp32"
    if settings.dtype == "fp16" and is_t5:
        channel.warn(T5_WARNING)
    if settings.dtype == "fp16" and not on_gpu:
        channel.warn("Training in fp16 needs a GPU, so this finetune runs in fp32.")
        return "fp32"
    return settings.dtype


def _features(checkpoint: Checkpoint, examples: list[Doc], recipe: Recipe) -> list[Doc]:
    """The tokenized training set, once every example is known to fit."""
    tokens = checkpoint.tokenizer(
        [example["input"] for example in examples],
        text_target=[example["target"] for example in examples],
        verbose=False,
    )
    limit = min(recipe.max_length, checkpoint.context_length or recipe.max_length)
    rows = list(zip(examples, tokens.input_ids, tokens.labels, strict=True))
    if long := [(e, n) for e, ids, labels in rows if (n := max(len(ids), len(labels))) > limit]:
        example, length = long[0]
        raise InputError(
            f"{len(long):,} examples exceed the limit of {limit} tokens; the first, "
            f"{example.get('origin') or repr(example['input'][:60])}, has {length}. "
            "Shorten or remove them, or raise --max-length if the model allows it."
        )
    return [
        {"input_ids": ids, "labels": labels} for e, ids, labels in rows if e["split"] == "train"
    ]


def _arguments(
    recipe: Recipe, examples: int, snapshots: Snapshots, device: str, precision: str
) -> Any:
    return transformers.Seq2SeqTrainingArguments(
        output_dir=str(snapshots.checkpoints),
        max_steps=recipe.steps(examples),
        per_device_train_batch_size=recipe.batch_size // recipe.accumulation,
        gradient_accumulation_steps=recipe.accumulation,
        learning_rate=recipe.lr,
        lr_scheduler_type="constant_with_warmup",
        warmup_steps=recipe.warmup_steps,
        weight_decay=0.0,
        max_grad_norm=0.0,
        seed=recipe.seed,
        data_seed=recipe.seed,
        use_cpu=device == "cpu",
        bf16=precision == "bf16",
        fp16=precision == "fp16",
        dataloader_num_workers=recipe.loader_workers,
        dataloader_pin_memory=device.startswith("cuda"),
        logging_steps=1,
        save_strategy="no",  # The monitor decides when.
        report_to=[],
        disable_tqdm=True,
    )
