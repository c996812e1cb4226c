"""The plain path: padded batches through a model's ordinary interface. It suits any model."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch

from probedeck.engine.local.decoding import Chooser, Generation
from probedeck.engine.local.encoding import Encoded, Tokens

SHORT = 24
"""A batch holds at most this many tokens for each item of the batch size."""
TokenScores = list[list[float]]
"""For each option, the log-probability of each of its tokens."""


def pad(
    rows: Sequence[Tokens], device: Any, filler: int = 0, left: bool = False
) -> tuple[Any, Any]:
    """Token ids and their attention mask."""
    width = max(map(len, rows))

    def filled(row: Tokens, value: int) -> Tokens:
        gap = [value] * (width - len(row))
        return gap + row if left else row + gap

    ids = torch.tensor([filled(row, filler) for row in rows], device=device)
    return ids, torch.tensor([filled([1] * len(row), 0) for row in rows], device=device)


def pick_scores(
    logits: Any, wanted: Sequence[Sequence[Sequence[tuple[int, int]]]]
) -> list[TokenScores]:
    """Log-probabilities at (row of `logits`, token), nested as in `wanted`."""
    rows, tokens = zip(
        *(pair for item in wanted for option in item for pair in option), strict=True
    )
    values = iter(logits.log_softmax(-1, dtype=torch.float32)[rows, tokens].tolist())
    return [[[next(values) for _ in option] for option in item] for item in wanted]


def decoder_start(model: Any) -> Tokens:
    config = model.generation_config
    forced = config.forced_bos_token_id
    return [config.decoder_start_token_id, *([] if forced is None else [forced])]


class PlainPath:
    name = "plain"
    kernel = "default"
    largest_window = 1024
    """How many items are sorted together."""

    def __init__(self, model: Any, kind: str, tokenizer: Any) -> None:
        self.model, self.kind, self.tokenizer = model, kind, tokenizer
        self._filler = tokenizer.pad_token_id or 0
        self._keeps_logits = "logits_to_keep" in inspect.signature(model.forward).parameters

    def batches(self, window: list[Encoded], size: int) -> list[list[Encoded]]:
        """Like lengths together, and fewer items where they are long."""
        batches: list[list[Encoded]] = []
        for each in sorted(window, key=lambda each: each.length):
            if not batches or (len(batches[-1]) + 1) * max(each.length, SHORT) > size * SHORT:
                batches.append([])
            batches[-1].append(each)
        return batches

    def generate(self, batch: list[Encoded], limit: int, temperature: float) -> list[Generation]:
        chooser = Chooser(self.model, batch, temperature)
        forced = len(decoder_start(self.model)) - 1 if self.kind == "seq2seq" else 0

        def force_choice(so_far: Any, logits: Any) -> Any:
            if so_far.shape[1] <= forced:
                return logits
            chosen = torch.tensor(chooser.choose(range(len(batch)), logits), device=logits.device)
            return torch.zeros_like(logits).scatter_(1, chosen[:, None], 1.0)

        contexts = [each.context for each in batch]
        ids, mask = pad(contexts, self.model.device, self._filler, left=self.kind == "causal")
        self.model.generate(
            input_ids=ids,
            attention_mask=mask,
            max_new_tokens=limit + forced,
            pad_token_id=self._filler,
            logits_processor=[force_choice],
        )
        return chooser.generations

    def score(self, batch: list[Encoded]) -> list[TokenScores]:
        if self.kind == "masked":
            return [[self._pseudo_scores(row) for row in each.continuations] for each in batch]
        seq2seq = self.kind == "seq2seq"
        # Options that differ in their last token alone share a row.
        rows: dict[tuple[int, tuple[int, ...]], int] = {}
        places: dict[tuple[int, int], int] = {}
        wanted = []
        for index, each in enumerate(batch):
            start = decoder_start(self.model) if seq2seq else each.context
            options = []
            for tokens in each.continuations:
                row = rows.setdefault((index, (*start, *tokens[:-1])), len(rows))
                options.append(
                    [
                        (places.setdefault((row, position), len(places)), token)
                        for position, token in enumerate(tokens, len(start) - 1)
                    ]
                )
            wanted.append(options)
        # On the right, padding can neither be attended to nor shift a position.
        ids, mask = pad([list(tokens) for _, tokens in rows], self.model.device, self._filler)
        at_rows, positions = map(list, zip(*places, strict=True))
        if seq2seq:
            logits = self.decode(*self.encode(batch), [index for index, _ in rows], ids)
        elif self._keeps_logits:
            kept = sorted(set(positions))
            positions = [kept.index(position) for position in positions]
            # A list suits any device; a tensor would be on the wrong one in a spread model.
            logits = self.model(
                ids, attention_mask=mask, logits_to_keep=kept, use_cache=False
            ).logits
        else:
            logits = self.model(ids, attention_mask=mask).logits
        return pick_scores(logits[at_rows, positions], wanted)

    def encode(self, batch: list[Encoded]) -> tuple[Any, Any]:
        ids, mask = pad([each.context for each in batch], self.model.device, self._filler)
        return self.model.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state, mask

    def decode(self, states: Any, mask: Any, owners: list[int], decoder_ids: Any) -> Any:
        return self.model(
            encoder_outputs=(states[owners],),
            attention_mask=mask[owners],
            decoder_input_ids=decoder_ids,
            use_cache=False,
        ).logits

    def _pseudo_scores(self, tokens: Tokens) -> list[float]:
        """Pseudo-log-likelihood (Salazar et al., 2020): each token masked in turn."""
        special = set(self.tokenizer.all_special_ids) - {self.tokenizer.unk_token_id}
        positions = [index for index, token in enumerate(tokens) if token not in special]
        scores: list[float] = []
        for start in range(0, len(positions), 32):
            masked = positions[start : start + 32]
            rows = list(range(len(masked)))
            ids = torch.tensor([tokens] * len(masked), device=self.model.device)
            ids[rows, masked] = self.tokenizer.mask_token_id
            wanted = [[[(row, tokens[position]) for row, position in enumerate(masked)]]]
            scores += pick_scores(self.model(ids).logits[rows, masked], wanted)[0][0]
        return scores
