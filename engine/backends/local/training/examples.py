"""A finetune's examples as its model gets them, and what would spoil that training."""

from collections import Counter
from dataclasses import replace
from itertools import islice
from typing import Any

from probedeck.engine.backends.local.backend import LocalBackend
from probedeck.engine.backends.local.model.checkpoint import Checkpoint
from probedeck.engine.backends.local.model.hardware import release_memory
from probedeck.engine.backends.local.tokens.encoding import Encoder
from probedeck.engine.backends.local.training.sequences import (
    TrainingExample,
    encode_examples,
    request_of,
    sequences_of,
)
from probedeck.engine.core.backend import Channel
from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.errors import InputError, ProbedeckError, plural
from probedeck.prompts.golds import exact_match
from probedeck.prompts.item import Item
from probedeck.prompts.tables.examples import WHOLE_TEXTS, example_of, replies_of, seen_as
from probedeck.store.run import ModelFacts, RunFolder


def load_examples(
    folder: RunFolder,
    checkpoint: Checkpoint,
    recipe: Recipe,
    settings: Settings,
    channel: Channel,
    began_with: ModelFacts,
) -> list[list[TrainingExample]]:
    """For training, for validation, and the test items that are neither."""
    examples = folder.table("items").after()
    whole = {each["split"] for each in examples if each.get("kind") in WHOLE_TEXTS}
    if whole and (
        checkpoint.kind != "causal" or ("validation" in whole and recipe.select != "loss")
    ):
        raise InputError(
            "Plain texts and minimal pairs can only train a causal model, with --select loss. "
            "Choose such a model, or give inputs with targets."
        )
    known = {(seen_as(example), example["target"].strip()) for example in examples}
    tests = [
        example_of(Item.from_doc(item))
        | {"split": "test", "origin": None, "restore": item.get("details", {}).get("restore", {})}
        for item in folder.table("tests").after()
        if item["gold"]
    ]
    tests = [each for each in tests if (seen_as(each), each["target"]) not in known]
    conversations = [list(replies_of(each)) for each in examples] + [[each] for each in tests]
    examples = [reply for replies in conversations for reply in replies]
    to_write, settings = settings.mode == "generate", replace(settings, mode="score")
    chats = (encoder := Encoder(checkpoint, settings)).chats(request_of(examples[0]))
    if encoder.format and encoder.format.in_doubt and chats:
        checkpoint.trial = _trial(settings)
        release_memory()
        encoder = Encoder(checkpoint, settings)
    if recipe.add_tokens:
        for side, target in (("input", False), ("target", True)):
            texts = [example[side] for example in examples]
            lacking = _unknown_characters(encoder, texts, target)
            # A token that is added swallows the space before it, unless that is a part of it.
            checkpoint.tokenizer.add_tokens([gap + each for each in lacking for gap in ("", " ")])
    if encoder.kind == "causal":
        thinking = "off" if encoder.thinking else None
        # The releases that showed no example put a space between a line break and a target.
        is_old = began_with and "example" not in began_with and not chats
        if (began_with.get("chat") and began_with.get("thinking") != thinking) or (
            is_old and any(each["input"].endswith("\n") for each in examples)
        ):
            raise ProbedeckError(
                "This finetune's examples now become other tokens than when it began. Start a new "
                "finetune."
            )
        channel.describe(chat=chats, thinking=thinking)
    limit = min(recipe.max_length, checkpoint.context_length)
    left = iter(replies := encode_examples(encoder, examples, to_write))
    sequences = [s for own in conversations for s in sequences_of([*islice(left, len(own))], limit)]
    _check(replies, _long(sequences, limit, checkpoint.context_length), encoder, recipe, channel)
    kept = [each for each in sequences if each.length <= limit]
    if emptied := {"train", "validation"} - {each.stored["split"] for each in kept}:
        raise InputError(f"No {min(emptied)} example has at most {limit} tokens. Shorten them.")
    splits = ("train", "validation", "test")
    return [[each for each in kept if each.stored["split"] == split] for split in splits]


def _trial(settings: Settings) -> str | None:
    """Whether the model thinks is asked as a run asks it, so that both put prompts alike."""
    backend = LocalBackend(Channel())
    settings = replace(settings, fast=False)
    backend.identify(settings)
    backend.load(settings)
    return backend.encoder.trial


def start_as_runs_do(examples: list[TrainingExample], tokenizer: Any, model: Any) -> None:
    """BART's tokenizer puts a start token before a target. Unless the model forces that token, a
    run scores options in its place, so the model must not learn to write it there."""
    if model.generation_config.forced_bos_token_id is None:
        for each in examples:
            if not each.causal and each.reply[:-1][:1] == [tokenizer.bos_token_id]:
                del each.reply[0]


def _unknown_characters(encoder: Encoder, texts: list[str], target: bool) -> list[str]:
    """Commonest first."""
    counts = Counter(character for text in texts for character in set(text))
    ordered = sorted(counts, key=lambda character: (-counts[character], character))
    return [character for character in ordered if encoder.unspellable(character, target)]


def _check(
    examples: list[TrainingExample],
    long: tuple[str, str] | None,
    encoder: Encoder,
    recipe: Recipe,
    channel: Channel,
) -> None:
    """All faults are named together, since each costs the user another start."""
    channel.activity("checking the examples")
    faults = {"unwritable": _unwritable(examples, encoder, recipe), "long": long}
    refusals = []
    for name, found in faults.items():
        if found and name in recipe.allowed:
            channel.warn(
                f"{found[0]} They are left out of training." if name == "long" else found[0]
            )
        elif found:
            refusals.append(" ".join(found))
    doubts = _unreadable(examples, encoder), _altered(examples, encoder), _run_together(examples)
    for warning in filter(None, doubts):
        channel.warn(warning)
    if refusals:
        raise InputError(" ".join(refusals))


def _quoted(characters: list[str]) -> str:
    more = f" and {len(characters) - 10} more" if len(characters) > 10 else ""
    return ", ".join(map(repr, characters[:10])) + more


def _unwritable(
    examples: list[TrainingExample], encoder: Encoder, recipe: Recipe
) -> tuple[str, str] | None:
    unknown = encoder.tokenizer.unk_token_id
    lost = {
        index: part
        for index, each in enumerate(examples)
        if unknown in each.reply and (part := encoder.unspellable(each.stored["target"], True))
    }
    if not lost:
        return None
    targets = [examples[index].stored["target"] for index in lost]
    characters = _unknown_characters(encoder, targets, target=True)
    can_add = characters and not recipe.add_tokens and not recipe.lora
    return (
        f"The tokenizer cannot write {_quoted(characters or list(dict.fromkeys(lost.values())))}, "
        f"so the model could never match {len(lost):,} of {len(examples):,} targets; the first is "
        f"{examples[min(lost)].place}.",
        f"{'Pass --add-tokens, reword' if can_add else 'Reword'} the targets or choose another "
        "model; or go on with --allow unwritable.",
    )


def _long(examples: list[TrainingExample], limit: int, context: int) -> tuple[str, str] | None:
    # A test item is never trained on, and its run has a limit of its own.
    long = [each for each in examples if each.length > limit and each.stored["split"] != "test"]
    if not long:
        return None
    longest = max(each.length for each in long)
    remedy = f"Pass --max-length {longest}" if longest <= context else "Shorten them"
    return (
        f"The limit of {limit} tokens is too low for {plural(len(long), 'example')}. The first, "
        f"{long[0].place}, has {long[0].length}.",
        f"{remedy}, or leave them out with --allow long.",
    )


def _unreadable(examples: list[TrainingExample], encoder: Encoder) -> str | None:
    lost = _unknown_characters(encoder, [each.stored["input"] for each in examples], target=False)
    if not lost:
        return None
    return (
        f"The tokenizer cannot spell {_quoted(lost)} in the inputs, so the model sees one unknown "
        "token for all of them. Reword the inputs, or pass --add-tokens."
    )


def _run_together(examples: list[TrainingExample]) -> str | None:
    if not (joined := [each for each in examples if not each.as_asked]):
        return None
    return (
        f"The tokenizer splits the end of {plural(len(joined), 'prompt')} differently when the "
        f"target follows; the first is {joined[0].place}. Written answers then start from tokens "
        "that training never showed. Remove any space that ends the prompt."
    )


def _altered(examples: list[TrainingExample], encoder: Encoder) -> str | None:
    """Some tokenizers fold case, drop accents or space out marks, and have no unknown token."""
    tokenizer = encoder.tokenizer
    whole = [
        each
        for each in examples
        if not each.is_whole_text and tokenizer.unk_token_id not in each.reply[1:-1]
    ]
    written = tokenizer.batch_decode(
        [each.reply for each in whole], skip_special_tokens=True, clean_up_tokenization_spaces=False
    )
    pairs = zip(whole, written, strict=False)  # Of no rows, the tokenizer makes one empty text.
    altered = [(each, text) for each, text in pairs if not exact_match(text, each.stored["target"])]
    if not altered:
        return None
    first, text = altered[0]
    return (
        f"The tokenizer alters {plural(len(altered), 'target')}, so no output can match exactly: "
        f"{first.stored['target'][:60]!r} ({first.place}) becomes {text.strip()[:60]!r}. Spell the "
        "targets as the tokenizer does, or use --select chrf."
    )
