"""Minimal pairs against minicons: surprisal under a causal model, and pseudo-log-likelihood."""

from pathlib import Path

from minicons import scorer

from probedeck.engine.backend import Channel, Request
from probedeck.engine.local.backend import LocalBackend
from probedeck.engine.settings import Settings
from probedeck.prompts.selection import Selection
from probedeck.prompts.studyfile import load_study

study = load_study(str(Path(__file__).parent.parent / "examples/agreement.toml"))
requests = [
    Request(i.id, i.prompt, i.options, kind=i.kind) for i in study.items(Selection(sample=24))
]
for name in ("gpt2", "distilbert/distilbert-base-uncased"):
    backend, settings = LocalBackend(Channel(lambda _: None)), Settings(name, "score")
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
            options = {"bos_token": True} if causal else {}
            (theirs,) = peer.token_score([sentence], surprisal=True, base_two=True, **options)
            gaps += [abs(a[1] - b[1]) for a, b in zip(ours, theirs[causal:], strict=True)]
    print(f"{name}: {len(gaps)} tokens, largest difference {max(gaps):.1e} bits")
    assert max(gaps) < 1e-3
