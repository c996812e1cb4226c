"""How close one generated text is to its reference."""

import math
import re
from collections import Counter
from collections.abc import Mapping

_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


def spaced(text: str) -> str:
    """Each character made a word, in the scripts that put no spaces between words."""
    return _UNSPACED.sub(r" \g<0> ", text)


def restore(text: str, phrases: Mapping[str, str]) -> str:
    """Expand each head word into its phrase, in one pass."""
    return re.sub(r"[\w'-]+", lambda word: phrases.get(word[0], word[0]), text)


def unigram_bleu(output: str, reference: str) -> float:
    """The constituency study's BLEU: unigrams only, unsmoothed, × 100."""
    made, wanted = output.split(), reference.split()
    if not made:
        return 0.0
    precision = (Counter(made) & Counter(wanted)).total() / len(made)
    return 100 * precision * min(1.0, math.exp(1 - len(wanted) / len(made)))


def chrf(output: str, reference: str) -> float:
    """sacrebleu's character F-score of one sentence, from 0 to 100."""
    from sacrebleu import sentence_chrf

    return float(sentence_chrf(output, [reference]).score)
