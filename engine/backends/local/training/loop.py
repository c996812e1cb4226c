"""Finetuning a causal or seq2seq model, whole or through an adapter, with transformers' trainer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from probedeck.engine.backends.local.model import hardware
from probedeck.engine.backends.local.model.checkpoint import Checkpoint
from probedeck.engine.backends.local.model.sources import Source
from probedeck.engine.backends.local.preflight import way_of_running
from probedeck.engine.backends.local.tokens.encoding import Encoder
from probedeck.engine.backends.local.training import weights
from probedeck.engine.backends.local.training.evaluation import Validator
from probedeck.engine.backends.local.training.examples import load_examples, start_as_runs_do
from probedeck.engine.backends.local.training.monitor import (
    Monitor,
    NoStepLeft,
    SkippedSteps,
    Snapshots,
)
from probedeck.engine.backends.local.training.sequences import request_of, shown
from probedeck.engine.backends.local.training.step import LossNotFinite, MemorySaving, Trainer
from probedeck.engine.core.backend import Backend, Channel
from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.errors import DeviceError, ProbedeckError
from probedeck.store.run import ModelFacts, RunFolder

Lend = Callable[[Backend | None, int | None], None]
"""Lets other runs use the model as it is at this step, or with neither only the device. It
returns when they are done, with the channel's `stop` set only if training is to stop."""


def train(
    run: str, began_with: ModelFacts, settings: Settings, channel: Channel, lend: Lend | None = None
) -> bool:
    """Train the run in a folder, or go on if it `began_with` a model. False if it was stopped."""
    folder = RunFolder(Path(run))
    recipe, snapshots = spec_of(folder).recipe or Recipe(), Snapshots(folder.path)
    if not snapshots.facts("last"):
        # On another device, auto could mean another precision, and the signature names only one.
        settings = replace(settings, dtype=began_with.get("dtype", settings.dtype))
        if not _train(folder, recipe, settings, snapshots, channel, lend, began_with):
            return False
    snapshots.drop_checkpoints()
    last = snapshots.facts("last") or {}
    if "of" in last:
        channel.describe(ended_at=f"{last['step']}/{last['of']}")
    channel.describe(best=snapshots.facts("best"), last=last)
    return True


def _train(
    folder: RunFolder,
    recipe: Recipe,
    settings: Settings,
    snapshots: Snapshots,
    channel: Channel,
    lend: Lend | None,
    began_with: ModelFacts,
) -> bool:
    # This process was started seeing the chosen GPU alone, since the trainer takes all it sees.
    on_gpu = settings.device.startswith("cuda") and torch.cuda.device_count()
    device = "cuda:0" if on_gpu else hardware.pick_device(settings.device)
    checkpoint = Checkpoint(Source(settings.model, settings.revision), channel)
    weights.check_trainable(checkpoint, recipe, settings)
    # A target holds no thinking, so a reasoning model learns to answer without it.
    settings = replace(settings, thinking="off", device=device, batch_size=None)
    usual_score = "bleu" if checkpoint.kind == "seq2seq" else "loss"
    recipe = replace(recipe, select=recipe.select or usual_score)
    vocabulary = len(checkpoint.tokenizer)
    training, validation, tests = load_examples(
        folder, checkpoint, recipe, settings, channel, began_with
    )
    precision = weights.pick_precision(settings, checkpoint, device, channel)
    identity = checkpoint.identity(precision, device)
    if quantized := checkpoint.quantized(settings.quantize):
        identity["quantized"] = quantized
    _check_unchanged(began_with, identity)
    model = weights.load_trainable(checkpoint, recipe, settings, precision, device)
    start_as_runs_do(training + validation, checkpoint.tokenizer, model)
    if len(checkpoint.tokenizer) > vocabulary:
        weights.make_embeddings(model, vocabulary, len(checkpoint.tokenizer))
        checkpoint.known_tokens = None  # Its configuration still has the old size.
    trainable = model.num_parameters(only_trainable=True)
    channel.describe(**identity | {"select": recipe.select, "trainable": trainable})
    telling = next((each for each in training if each.earlier_labels), training[0])
    channel.describe(example=shown(telling, checkpoint.tokenizer))
    channel.send({"steps": recipe.steps(len(training))})
    probes = bool(lend and folder.table("probes").after())
    kept = len(recipe.probing_steps(len(training))) if probes and recipe.lora else 0
    snapshots.check_space(trainable, kept)
    trainer = Trainer(
        snapshots.memory_saving()
        or MemorySaving(recipe.accumulation, recipe.gradient_checkpointing),
        checkpoint.tokenizer.pad_token_id or 0,
        channel,
        model=model,
        args=_arguments(recipe, len(training), snapshots, device, precision),
        train_dataset=[each.features() for each in training],
    )
    validator = Validator(trainer, checkpoint, settings, identity, validation, tests)
    how = way_of_running(Encoder(checkpoint, settings), request_of(training[0].stored))
    how["trial"] = checkpoint.trial
    if not recipe.lora:  # Whole weights stand on no base.
        del how["base"], how["quantize"]
    save_model = partial(snapshots.save_model, model, checkpoint.tokenizer, how)

    def wait(step: int | None) -> None:
        """For the probes of a step, or else for whoever has asked it to stop."""
        if lend and step is None:
            hardware.release_memory()
            lend(None, None)
        elif lend:
            own = ModelFacts(source="finetune", revision=f"{folder.id}-{step}") if step else {}
            with validator.backend(channel, **own) as backend:
                lend(backend, step)

    monitor = Monitor(trainer, validator, recipe, snapshots, save_model, wait, probes, channel)
    trainer.add_callback(monitor)
    if scaler := trainer.accelerator.scaler:
        trainer.add_callback(SkippedSteps(scaler, channel))
    trainer.remove_callback(transformers.PrinterCallback)
    _run(trainer, snapshots, recipe)
    if monitor.last:
        save_model("last", monitor.last)
    return bool(monitor.last)


def _check_unchanged(began_with: ModelFacts, identity: ModelFacts) -> None:
    for name in ("revision", "base", "dtype"):
        if began_with.get(name) not in (None, identity.get(name)):
            raise ProbedeckError(
                f"The model has changed since this finetune began ({name} {began_with[name]} is "
                f"now {identity.get(name)}). Resume with the same model and kind of device, or "
                "start a new finetune."
            )


def _run(trainer: Trainer, snapshots: Snapshots, recipe: Recipe) -> None:
    resume_from = snapshots.latest_checkpoint()
    try:
        trainer.train(resume_from_checkpoint=str(resume_from) if resume_from else None)
    except NoStepLeft:
        return
    except LossNotFinite:
        kept = snapshots.latest_checkpoint()
        raise ProbedeckError(
            f"The loss is NaN or infinite at step {trainer.state.global_step + 1}, so training "
            f"stopped. {f'The last good checkpoint is {kept}' if kept else 'Nothing was saved yet'}"
            ". Start again with a lower --lr, or with --dtype bf16 or fp32."
        ) from None
    except Exception as error:
        if hardware.is_out_of_memory(error):
            remedy = "--quantize 4bit" if recipe.lora else "--lora 16"
            raise DeviceError(
                "Out of memory, and splitting the batch further cannot help. Free the device and "
                f"resume, or start again with {remedy} or with shorter examples."
            ) from None
        raise


def _arguments(
    recipe: Recipe, examples: int, snapshots: Snapshots, device: str, precision: str
) -> Any:
    return transformers.TrainingArguments(
        output_dir=str(snapshots.checkpoints),
        max_steps=recipe.steps(examples),
        per_device_train_batch_size=recipe.batch_size,
        train_sampling_strategy="sequential" if recipe.no_shuffle else "random",
        learning_rate=recipe.lr,
        lr_scheduler_type=recipe.schedule.replace("constant", "constant_with_warmup"),
        warmup_steps=recipe.warmup_steps,
        weight_decay=recipe.weight_decay,
        max_grad_norm=recipe.clip,
        seed=recipe.seed,
        data_seed=recipe.seed,
        use_cpu=device == "cpu",
        bf16=precision == "bf16",
        fp16=precision == "fp16",
        dataloader_num_workers=recipe.loader_workers,
        dataloader_pin_memory=device.startswith("cuda"),
        remove_unused_columns=False,
        logging_steps=1,
        save_strategy="no",  # The monitor decides when.
        report_to=[],
        disable_tqdm=True,
    )
