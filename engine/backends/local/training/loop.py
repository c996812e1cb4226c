"""Finetuning a causal or seq2seq model, whole or through an adapter, with transformers' trainer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from probedeck.engine.backends.local.backend import LocalBackend
from probedeck.engine.backends.local.model import hardware
from probedeck.engine.backends.local.model.checkpoint import Checkpoint
from probedeck.engine.backends.local.model.sources import Source
from probedeck.engine.backends.local.preflight import way_of_running
from probedeck.engine.backends.local.tokens.encoding import Encoder
from probedeck.engine.backends.local.training import weights
from probedeck.engine.backends.local.training.checkpoints import Progress, Snapshots
from probedeck.engine.backends.local.training.evaluation import Validator
from probedeck.engine.backends.local.training.examples import (
    TrainingExample,
    encode_examples,
    request_of,
    start_as_runs_do,
    unknown_characters,
    usable,
)
from probedeck.engine.backends.local.training.monitor import Monitor, SkippedSteps
from probedeck.engine.backends.local.training.step import (
    LossNotFinite,
    MemorySaving,
    Trainer,
    collate,
)
from probedeck.engine.core.backend import Backend, Channel
from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.records import ModelFacts
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.errors import DeviceError, InputError, ProbedeckError
from probedeck.prompts.item import Item
from probedeck.prompts.tables.examples import example_of
from probedeck.store.run import RunFolder

Lend = Callable[[Backend, int], None]
"""Lets other runs use the model as it is at this step, and returns when they are done."""


def train(
    task: dict[str, Any], settings: Settings, channel: Channel, lend: Lend | None = None
) -> bool:
    """Train, or go on training, the run in `task["folder"]`. False if it was asked to stop."""
    folder = RunFolder(Path(task["folder"]))
    recipe, snapshots = spec_of(folder).recipe or Recipe(), Snapshots(folder.path)
    if not snapshots.facts("last"):
        probes = lend if folder.table("probes").after() else None
        began_with = task.get("began_with", {})
        # On another device, auto could mean another precision, and the signature names only one.
        settings = replace(settings, dtype=began_with.get("dtype", settings.dtype))
        if not _train(folder, recipe, settings, snapshots, channel, probes, began_with):
            return False
    snapshots.drop_checkpoints()
    channel.describe(best=snapshots.facts("best"), last=snapshots.facts("last"))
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
    device = _claim_device(settings.device)
    checkpoint = Checkpoint(Source(settings.model, settings.revision), channel)
    weights.check_trainable(checkpoint, recipe, settings)
    # A target holds no thinking, so a reasoning model learns to answer without it.
    settings = replace(settings, thinking="off", batch_size=Settings.batch_size)
    usual_score = "bleu" if checkpoint.kind == "seq2seq" else "loss"
    recipe = replace(recipe, select=recipe.select or usual_score)
    vocabulary = len(checkpoint.tokenizer)
    training, validation = _examples(folder, checkpoint, recipe, settings, channel, began_with)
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
    channel.describe(**identity, select=recipe.select, trainable=trainable)
    channel.send({"steps": recipe.steps(len(training))})
    kept = len(recipe.probing_steps(len(training))) if lend and recipe.lora else 0
    snapshots.check_space(trainable, kept)
    filler = checkpoint.tokenizer.pad_token_id or 0
    trainer = Trainer(
        snapshots.memory_saving()
        or MemorySaving(recipe.accumulation, recipe.gradient_checkpointing),
        filler,
        channel,
        model=model,
        args=_arguments(recipe, len(training), snapshots, device, precision),
        train_dataset=[each.features() for each in training],
        data_collator=partial(collate, filler=filler),
    )
    validator = Validator(trainer, checkpoint, settings, identity, validation)
    how = way_of_running(Encoder(checkpoint, settings), request_of(training[0].stored))
    how["trial"] = checkpoint.trial
    if not recipe.lora:  # Whole weights stand on no base.
        del how["base"], how["quantize"]

    def save_model(name: str, facts: Progress) -> None:
        snapshots.save_model(name, model, checkpoint.tokenizer, how, facts)

    def probe(step: int) -> None:
        assert lend
        own = {"source": "finetune", "revision": f"{folder.id}-{step}"} if step else {}
        with validator.backend(channel, **own) as backend:
            lend(backend, step)

    monitor = Monitor(trainer, validator, recipe, snapshots, save_model, lend and probe, channel)
    trainer.add_callback(monitor)
    if scaler := trainer.accelerator.scaler:
        trainer.add_callback(SkippedSteps(scaler, channel))
    trainer.remove_callback(transformers.PrinterCallback)
    _run(trainer, snapshots, recipe)
    if monitor.finished:
        save_model("last", {"step": trainer.state.global_step})
    return monitor.finished


def _check_unchanged(began_with: ModelFacts, identity: ModelFacts) -> None:
    for name in ("revision", "base", "dtype"):
        if began_with.get(name) not in (None, identity.get(name)):
            raise ProbedeckError(
                f"The model has changed since this finetune began ({name} {began_with[name]} is "
                f"now {identity.get(name)}). Resume with the same model and kind of device, or "
                "start a new finetune."
            )


def _examples(
    folder: RunFolder,
    checkpoint: Checkpoint,
    recipe: Recipe,
    settings: Settings,
    channel: Channel,
    began_with: ModelFacts,
) -> tuple[list[TrainingExample], list[TrainingExample]]:
    """For training and for validation. The test items are only checked."""
    examples = folder.table("items").after()
    if examples[0].get("kind") == "pair" and (recipe.select, checkpoint.kind) != ("loss", "causal"):
        raise InputError("Minimal pairs train a causal model, and take no --select but loss.")
    known = {(example["input"], example["target"]) for example in examples}
    examples = examples + [
        example_of(Item.from_doc(item)) | {"split": "test", "origin": None}
        for item in folder.table("tests").after()
        if item["gold"] and (item["prompt"], item["gold"]) not in known
    ]
    settings = replace(settings, mode="score")
    encoder = Encoder(checkpoint, settings)
    if encoder.format and encoder.format.in_doubt and encoder.chats(request_of(examples[0])):
        checkpoint.trial = _trial(settings)
        hardware.release_memory()
        encoder = Encoder(checkpoint, settings)
    if recipe.add_tokens:
        for side, target in (("input", False), ("target", True)):
            texts = [example[side] for example in examples]
            lacking = unknown_characters(encoder, texts, target)
            # A token that is added swallows the space before it, unless that is a part of it.
            checkpoint.tokenizer.add_tokens([gap + each for each in lacking for gap in ("", " ")])
    if encoder.kind == "causal":
        thinking = "off" if encoder.thinking else None
        if began_with.get("chat") and began_with.get("thinking") != thinking:
            raise ProbedeckError(
                "This finetune began with its examples put into the chat template differently. "
                "Start a new finetune."
            )
        channel.describe(chat=encoder.chats(request_of(examples[0])), thinking=thinking)
    kept = usable(encode_examples(encoder, examples), encoder, recipe, channel)
    training = [each for each in kept if each.stored["split"] == "train"]
    return training, [each for each in kept if each.stored["split"] == "validation"]


def _trial(settings: Settings) -> str | None:
    """Whether the model thinks is asked as a run asks it, so that both put prompts alike."""
    backend = LocalBackend(Channel(lambda _: None))
    settings = replace(settings, device=_claim_device(settings.device), fast=False)
    backend.identify(settings)
    backend.load(settings)
    return backend.encoder.trial


def _run(trainer: Trainer, snapshots: Snapshots, recipe: Recipe) -> None:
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
        if hardware.is_out_of_memory(error):
            remedy = "--quantize 4bit" if recipe.lora else "--lora 16"
            raise DeviceError(
                "Out of memory, and smaller parts of a batch cannot help. Free the device and "
                f"resume, or start again with {remedy} or with shorter examples."
            ) from None
        raise


def _claim_device(name: str) -> str:
    """This process was started seeing the chosen GPU alone, since the trainer takes all it sees."""
    return (
        "cuda:0"
        if name.startswith("cuda") and torch.cuda.device_count()
        else hardware.pick_device(name)
    )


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
