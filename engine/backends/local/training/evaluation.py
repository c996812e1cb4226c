"""Putting questions to a model in mid-training, in a way that leaves no trace on the training."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch

from probedeck.engine.backends.local.backend import LocalBackend
from probedeck.engine.backends.local.inference import scoring
from probedeck.engine.backends.local.model.checkpoint import Checkpoint
from probedeck.engine.backends.local.model.hardware import is_out_of_memory, release_memory
from probedeck.engine.backends.local.tokens.encoding import Encoder
from probedeck.engine.backends.local.training.examples import Lesson, request_of
from probedeck.engine.backends.local.training.step import Trainer, count_labels, summed_loss
from probedeck.engine.core.backend import Channel, Doc
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.textmetrics import chrf, exact_match, restore, unigram_bleu
from probedeck.errors import ProbedeckError
from probedeck.prompts.selection import shuffled

WATCHED_EXAMPLES = 6


class LiveBackend(LocalBackend):
    """Answers with the weights as they are now, whichever model the settings name."""

    def __init__(self, channel: Channel, checkpoint: Checkpoint, model: Any, identity: Doc) -> None:
        super().__init__(channel)
        self.checkpoint, self._model, self._identity = checkpoint, model, identity

    def identify(self, settings: Settings) -> Doc:
        self._size = scoring.BatchSize(settings.batch_size)
        self.encoder, self._passages = Encoder(self.checkpoint, settings), None
        about = {"kind": self.checkpoint.kind, "chat_template": self.encoder.chat}
        return self._identity | about | {"name": settings.model}

    def load(self, settings: Settings) -> None:
        self.adopt(self._model)
        self.channel.describe(path=self.path.name, batch_size=settings.batch_size)


class Examiner:
    def __init__(
        self,
        trainer: Trainer,
        checkpoint: Checkpoint,
        settings: Settings,
        identity: Doc,
        validation: list[Lesson],
    ) -> None:
        self._trainer, self._checkpoint, self._identity = trainer, checkpoint, identity
        self._settings, self._validation = settings, validation
        model = trainer.model
        self._model = model.get_base_model() if hasattr(model, "get_base_model") else model
        chosen = (validation[i] for i in shuffled(range(len(validation)), 0)[:WATCHED_EXAMPLES])
        self._watched = [each for each in chosen if each.example.get("kind") != "pair"]

    @contextmanager
    def _aside(self) -> Iterator[None]:
        self._model.eval()
        # On some CPUs, bitsandbytes repacks an evaluating layer so that no gradient passes it.
        for layer in self._model.modules():
            layer.training = hasattr(layer, "quant_state")
        on_gpu = self._trainer.args.device.type == "cuda"
        with (
            torch.random.fork_rng(devices=[0] * on_gpu),
            torch.no_grad(),
            self._trainer.accelerator.autocast(),
        ):
            yield
        self._model.train()

    @contextmanager
    def backend(self, channel: Channel, **identity: object) -> Iterator[LiveBackend]:
        with self._aside():
            yield LiveBackend(channel, self._checkpoint, self._model, self._identity | identity)

    def loss(self) -> float:
        """For each token of the replies, as the training loss is."""
        ordered = sorted(self._validation, key=lambda lesson: lesson.length)
        features, size = [lesson.feature() for lesson in ordered], self._trainer.part_size
        total, tokens = 0.0, 0
        with self._aside():
            while features:
                batch = self._trainer.on_device(self._trainer.data_collator(features[-size:]))
                try:
                    total += float(summed_loss(self._model, batch, self._trainer.filler))
                except Exception as error:
                    if size == 1 or not is_out_of_memory(error):
                        raise
                else:
                    tokens += count_labels(batch)
                    del features[-size:]
                    continue
                size //= 2
                release_memory()
        return total / tokens

    def text_scores(self) -> dict[str, float]:
        # Each of the constituency study's target frames counts equally, as in its tables.
        groups: dict[object, list[tuple[str, str]]] = defaultdict(list)
        for lesson, output in zip(self._validation, self._write(self._validation), strict=True):
            groups[lesson.example.get("group")].append((output, lesson.example["target"]))
        return {
            name: fmean(fmean(metric(*pair) for pair in group) for group in groups.values())
            for name, metric in (
                ("bleu", unigram_bleu),
                ("exact_match", exact_match),
                ("chrf", chrf),
            )
        }

    def glimpse(self) -> list[Doc]:
        outputs = self._write(self._watched) if self._watched else []
        return [
            {"input": each.example["input"], "target": each.example["target"], "output": output}
            for each, output in zip(self._watched, outputs, strict=True)
        ]

    def _write(self, lessons: list[Lesson]) -> list[str]:
        # An untrained model may never stop; twice the longest target is wrong already.
        limit = 2 * max(len(lesson.reply) for lesson in lessons) + 8
        settings = replace(self._settings, max_new_tokens=limit)
        requests = [request_of(each.example, str(index)) for index, each in enumerate(lessons)]
        outputs = [""] * len(lessons)
        # On a line of its own, so that a pause does not cut a validation short.
        with self.backend(Channel(lambda _: None)) as backend:
            backend.identify(settings)
            backend.load(settings)
            for responses in backend.answer(requests, settings):
                for key, response in responses.items():
                    if "error" in response:
                        raise ProbedeckError(f"Validation failed. {response['error']}")
                    phrases = lessons[int(key)].example.get("restore", {})
                    outputs[int(key)] = restore(response["output"].strip(), phrases)
        return outputs
