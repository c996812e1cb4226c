"""Minimal pairs against minicons: surprisal under a causal model, and pseudo-log-likelihood."""

from pathlib import Path

from minicons import scorer

from probedeck.engine.backends.local.backend import LocalBackend
from probedeck.engine.core.backend import Channel, Request
from probedeck.engine.core.settings import Settings
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study

study = load_study(str(Path(__file__).parent.parent / "examples/agreement.toml"))
requests = [
    Request(i.id, i.prompt, i.options, kind=i.kind) for i in study.items(Selection(sample=24))
]
BERT, METRICS = (
    "distilbert/distilbert-base-uncased",
    {"token": "original", "within-word": "within_word_l2r"},
)
requests.append(
    Request("rare", "", ["The aardvarks snuffle.", "The aardvarks snuffles."], kind="pair")
)
for name, masking in (("gpt2", "token"), (BERT, "token"), (BERT, "within-word")):
    backend = LocalBackend(Channel(lambda _: None))
    settings = Settings(name, "score", masking=masking)
    causal = backend.identify(settings)["kind"] == "causal"
    backend.load(settings)
    peer = (scorer.IncrementalLMScorer if causal else scorer.MaskedLMScorer)(name, "cpu")
    # minicons calls a method that transformers 5 has dropped.
    type(peer.tokenizer).batch_encode_plus = type(peer.tokenizer).__call__
    gaps = []
    for response in (
        each for batch in backend.answer(requests, settings) for each in batch.values()
    ):
        for sentence, ours in response["surprisals"].items():
            options = {"bos_token": True} if causal else {"PLL_metric": METRICS[masking]}
            (theirs,) = peer.token_score([sentence], surprisal=True, base_two=True, **options)
            gaps += [abs(a[1] - b[1]) for a, b in zip(ours, theirs[causal:], strict=True)]
    print(f"{name}, {masking}: {len(gaps)} tokens, largest difference {max(gaps):.1e} bits")
    assert max(gaps) < 1e-3
