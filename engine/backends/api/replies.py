"""What a server sends back, checked once so that no later error is blamed on the server."""

from typing import Any

from pydantic import BaseModel, Field, model_validator


class Lenient(BaseModel):
    """Servers write null where they mean to leave a field out."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None}


class Token(Lenient):
    token: str
    logprob: float | None = None
    id: int | None = None


class Chosen(Token):
    top_logprobs: list[Token] = []


class Logprobs(Lenient):
    """Chat's layout, which some servers use for completions too, or that of completions."""

    content: list[Chosen] = []
    tokens: list[str] = []
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float | None] | None] = []


class Part(Lenient):
    text: str = ""
    thinking: "str | list[Part]" = ""


class Message(Lenient):
    content: str | list[Part] = ""
    refusal: str = ""
    reasoning_content: str = ""
    reasoning: Any = ""


class Choice(Lenient):
    text: str | None = None
    message: Message | None = None
    finish_reason: str = ""
    logprobs: Logprobs = Logprobs()

    @model_validator(mode="after")
    def _says_something(self) -> "Choice":
        if self.text is None and self.message is None:
            raise ValueError("a choice needs a text or a message")
        return self


class Details(Lenient):
    reasoning_tokens: int = 0


class Counts(Lenient):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int = 0
    completion_tokens_details: Details = Details()


class Reply(Lenient):
    choices: list[Choice] = Field(min_length=1)
    usage: Counts = Counts()
    model: str = ""
    system_fingerprint: str = ""
    timings: Any = None

    @property
    def choice(self) -> Choice:
        return self.choices[0]

    @property
    def text(self) -> str:
        message = self.choice.message
        return _joined(message.content if message else self.choice.text or "")

    @property
    def thinking(self) -> str:
        """What the server has already taken apart from the text."""
        message = self.choice.message or Message()
        parts = [] if isinstance(message.content, str) else message.content
        named = message.reasoning if isinstance(message.reasoning, str) else ""
        return _joined(message.reasoning_content or named) or "".join(
            _joined(part.thinking) for part in parts
        )

    @property
    def is_from_llama_cpp(self) -> bool:
        return isinstance(self.timings, dict) and "predicted_n" in self.timings

    @property
    def is_from_ollama(self) -> bool:
        return self.system_fingerprint == "fp_ollama"


def _joined(content: str | list[Part]) -> str:
    text = content if isinstance(content, str) else "".join(part.text for part in content)
    # Through UTF-16, which mends the halves of an emoji that the token limit cut in two.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
