"""One answer of a local model, reported token by token. It is written just as a run's would be."""

from probedeck.engine.backends.local.backend import LocalBackend
from probedeck.engine.backends.local.inference.decoding import Generation, on_token
from probedeck.engine.backends.local.inference.responses import said
from probedeck.engine.core.backend import Doc, Request
from probedeck.engine.core.settings import Settings


class _Stopped(Exception):
    """Nobody is watching any more."""


def stream(backend: LocalBackend, request: Request, settings: Settings) -> Doc:
    channel, tokenizer = backend.channel, backend.checkpoint.tokenizer

    def report(generation: Generation) -> None:
        if channel.stop.is_set():
            raise _Stopped
        # The whole text each time, since a token may hold only part of a character.
        channel.send({"written": (said(tokenizer, generation), len(generation.tokens))})

    watching = on_token.set(report)
    try:
        answers = list(backend.answer([request], settings))
    except _Stopped:
        answers = []
    finally:
        on_token.reset(watching)
    return answers[0][request.key] if answers else {"error": "The answer was stopped."}
