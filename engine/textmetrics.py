"""How close one generated text is to its reference."""

import math
import re
from collections import Counter
from collections.abc import Mapping


def restore(text: str, phrases: Mapping[str, str]) -> str:
    """Expand each head word into its phrase, in one pass."""
    return re.sub(r"[\w'-]+", lambda word: phrases.get(word[0], word[0]), text)


def exact_match(output: str, reference: str) -> bool:
    """Equal word for word. Only the amount of white space is ignored."""
    return output.split() == reference.split()


def unigram_bleu(output: str, reference: str) -> float:
    """The constituency study's BLEU: unigrams only, unsmoothed, × 100."""
    made, wanted = output.split(), reference.split()
    if not made:
        return 0.0
    precision = (Counter(made) & Counter(wanted)).total() / len(made)
    return 100 * precision * min(1.0, math.exp(1 - len(wanted) / len(made)))
