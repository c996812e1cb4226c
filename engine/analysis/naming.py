"""Models that are listed together go by the part of their names that differs."""

import re
from collections.abc import Callable, Iterable

from probedeck.engine.core.nested_options import shared_length

_NAME = re.compile(r"(.*?)((?:@| [\[(]).*)?", re.DOTALL)
"""A path, and then a revision, a step or a server, whose slashes are not the path's."""
_WORD = re.compile(r"[-_/:@ ]*[^-_/:@ ]+|[-_/:@ ]+")
_CHECKPOINTS = ("best", "last")


def _ending(label: str, kept: int) -> str:
    match = _NAME.fullmatch(label)
    assert match is not None
    folders = match[1].rstrip("/").split("/")
    return "/".join(folders[-max(kept, 1 + (folders[-1] in _CHECKPOINTS)) :]) + (match[2] or "")


def short_models(labels: Iterable[str], width: int | None = None) -> dict[str, str]:
    """Each without the organisation or the folders that tell it from no other.

    One that is still longer than `width` loses the words that it shares with the one most like it:
    Llama-3.1-8B-Instruct becomes …8B… beside Llama-3.1-70B-Instruct."""
    short = {label: label for label in labels}
    for kept in range(1, 2 + max((label.count("/") for label in short), default=0)):
        endings = {label: _ending(label, kept) for label in short}
        if len(set(endings.values())) == len(short):
            short = endings
            break
    if width is None:
        return short
    return {label: _fitted(name, short.values(), width) for label, name in short.items()}


def _fitted(name: str, names: Iterable[str], width: int) -> str:
    if len(name) <= width:
        return name
    words = _WORD.findall(name)
    forks = {shared_length([words, _WORD.findall(other)]) for other in names if other != name}
    forks = {min(fork, len(words) - 1) for fork in forks} or {0}
    return re.sub("…[-_:/ ]", "…", excerpt(words, forks, width))


def excerpt(words: list[str], forks: set[int], width: int, size: Callable[[str], int] = len) -> str:
    """The words at the forks, where a text parts from others, and as many around them as fit."""

    def joined(kept: set[int]) -> str:
        parts = [
            words[n].rstrip() + "…" if n + 1 not in kept and n + 1 < len(words) else words[n]
            for n in sorted(kept)
        ]
        return ("" if 0 in kept else "…") + "".join(parts)

    kept = set(forks)
    for step in (1, -1):  # What follows a fork goes on differing, so it comes first.
        growing = sorted(forks)
        while growing:
            at = growing.pop(0) + step
            if 0 <= at < len(words) and at not in kept and size(joined(kept | {at})) <= width:
                kept.add(at)
                growing.append(at)
    return joined(kept)
