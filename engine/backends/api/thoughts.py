"""A reply's thinking apart from its answer, whether or not the server has separated them."""

from typing import NamedTuple

from probedeck.engine.backends.api.replies import Reply
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.thinking import marks_in
from probedeck.errors import InputError


class Written(NamedTuple):
    output: str
    thinking: str
    finish: str
    thought: bool
    """Also true where the provider keeps the thinking to itself."""


def written(reply: Reply, opened: bool = False) -> Written:
    """`opened` says that the prompt may have ended inside a block of thinking."""
    output, thinking = reply.text, reply.thinking.strip()
    hidden = reply.usage.completion_tokens_details.reasoning_tokens
    if thinking:
        output = output.lstrip()
    elif marks := marks_in(output):
        # A reply that closes a block which it never opened had it opened by the template.
        inside, answer = marks.split(output, opened=marks.open not in output)
        output, thinking = answer or "", inside or ""
    elif opened and reply.choice.finish_reason == "length" and not hidden:
        output, thinking = "", output.strip()  # Cut before the only mark that it would have had.
    thought = bool(thinking or hidden)
    finish = reply.choice.finish_reason or "stop"
    if (message := reply.choice.message) and message.refusal:
        output, finish = message.refusal, "refusal"
    elif finish == "length" and thought and not output.strip():
        finish = "reasoning"
    return Written(output, thinking, finish, thought)


def will_not_stop(settings: Settings) -> InputError:
    cause = f"{settings.model} thinks before it answers, and the server does not turn that off"
    if settings.mode == "score":
        return InputError(f"{cause}, so its options cannot be scored. Use --mode generate.")
    return InputError(f"{cause}. Leave out --thinking off; --reasoning-effort low may shorten it.")
