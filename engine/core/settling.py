"""When a reply has plainly given its answer, so that the rest need not be written."""

import re
from collections.abc import Sequence

LONGEST = 200
_DRESS = r"[\s*_`\"'“”‘’()\[\].!$]*"
_LEAD = r"(?:(?:so|therefore|thus),? )?(?:the )?(?:final |correct )?answer(?: is\b:?|\**:)|####"
_NUMBER = r"[-−]?\d[\d,]*(?:\.\d+)?"


def is_settled(text: str, prompt: str, options: Sequence[str], from_start: bool = True) -> bool:
    """Whether a finished line is an answer and nothing else: the first, or one that says so.

    A line that says so may give an option's letter. Without options, the answer is a number.
    Unless `from_start`, the text begins in mid-line."""
    answer = "|".join(map(re.escape, options)) or _NUMBER
    lines = [line for line in text.split("\n")[not from_start : -1] if line.strip()]
    for place, line in enumerate(lines):
        if place and lines[place - 1].strip() in prompt:  # The model is copying an example.
            continue
        lead = f"(?:{_LEAD})" + "?" * (from_start and place == 0)
        said = f"{lead}{_DRESS}(?:{answer})" + f"|(?:{_LEAD}){_DRESS}(?-i:[A-Z])" * bool(options)
        if len(line) <= LONGEST and re.fullmatch(f"{_DRESS}(?:{said}){_DRESS}", line, re.I):
            return True
    return False
