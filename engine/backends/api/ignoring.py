"""Options that a server accepts and then ignores, found out by sending what it should refuse."""

from functools import cached_property

from probedeck.engine.backends.api.billing import Usage
from probedeck.engine.backends.api.caller import Caller
from probedeck.engine.backends.api.parameters import EFFORT
from probedeck.engine.backends.api.replies import Reply
from probedeck.engine.backends.api.transport import Fault
from probedeck.engine.core.backend import Doc, Request

WILD_TEMPERATURE = 1000
_PLAIN_QUESTION = Request("", "Write the word yes, and nothing else.", [])


class Ignoring:
    """Each test is made once in a run, and only where its option is in doubt."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def _reply_with(self, fields: Doc) -> Reply | None:
        body = self._caller.parameters.body(_PLAIN_QUESTION, False, {"max_tokens": 16} | fields)
        try:
            return self._caller.send(_PLAIN_QUESTION, Usage(), body)
        except Fault as fault:
            if not fault.is_rejection:
                raise
            return None

    @cached_property
    def plain_text(self) -> bool:
        """Whether a chat template is put around it, which the count of tokens shows."""
        reply = self._reply_with({"prompt": "Yes", "max_tokens": 1})
        return bool(reply and (reply.usage.prompt_tokens or 0) > len("Yes") + 2)

    @cached_property
    def effort(self) -> bool:
        return self._reply_with({EFFORT: "unheard"}) is not None

    @cached_property
    def high_temperature(self) -> bool:
        """Heeded, such a temperature gives gibberish, and never the same whole reply twice."""
        replies = [self._reply_with({"temperature": WILD_TEMPERATURE, "seed": n}) for n in (1, 2)]
        texts = [each.text for each in replies if each and each.choice.finish_reason == "stop"]
        return len(texts) == 2 and texts[0] == texts[1] != ""
