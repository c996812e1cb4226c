"""Rules that set aside the parts of an output that are not the model's answer."""

import re
from functools import lru_cache
from itertools import islice

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from probedeck.engine.extraction.case import REACH, Case
from probedeck.engine.extraction.decision import Decision

ECHO_SIMILARITY = 0.9
LONGEST_PREAMBLE = 400
"""How much chat scaffolding may stand before a repeated prompt."""
_VISIBLE = re.compile(r"\S+")
_THINKING = r"(?:think|thinking|reasoning|thought|scratchpad)"
_THINKING_OPENS = re.compile(rf"<{_THINKING}>|\[THINK\]", re.I)
_THINKING_CLOSES = re.compile(rf"</{_THINKING}>|\[/THINK\]|<\|channel\|>final<\|message\|>", re.I)
_LABEL = re.compile(r"^([^\W\d][\w ]{1,20}):", re.M)
_CLOSING_LABEL = re.compile(r"\n[\w ]{1,20}:\s*\Z")


def echo(case: Case) -> None:
    prompt = case.item.prompt.strip()
    if not prompt:
        return
    found = case.text.find(prompt, case.start, case.start + len(prompt) + LONGEST_PREAMBLE)
    if found >= 0 and found + len(prompt) <= case.end:
        before = case.passage(case.start, found)
        end = found + len(prompt)
        mid_word = prompt[-1].isalnum() and case.text[end : end + 1].isalnum()
        if (
            not mid_word
            and not before.mentions
            and not _THINKING_OPENS.search(case.text, case.start, found)
        ):
            case.drop_before(found + len(prompt), "echo", "removed the repeated prompt")
            return
    if case.end - case.start < 12:
        return
    window = _squeeze(case.text[case.start : min(case.end, case.start + 3 * len(prompt) + 80)])
    whole = _squeeze(prompt)
    if window.startswith(whole):
        _drop_visible(case, len(whole), "removed the repeated prompt, respaced")
    elif length := _repeated_ending(prompt, window) or _repeated_question(prompt, window):
        _drop_visible(case, length, "removed the repeated end of the prompt")
        case.doubtful = True
    elif likeness := Levenshtein.normalized_similarity(
        whole[:2000], window[: min(len(whole), 2000)], score_cutoff=ECHO_SIMILARITY
    ):
        # The repeat ends where the prompt's last words align best.
        slack = len(whole) // 10 + 2
        offset = max(0, len(whole) - 40 - slack)
        ending = fuzz.partial_ratio_alignment(whole[-40:], window[offset : len(whole) + slack])
        if ending is not None and ending.score >= 60:
            note = f"removed the repeated prompt (similarity {likeness:.2f})"
            _drop_visible(case, offset + ending.dest_end, note)
            case.doubtful = True


def echo_before_text(case: Case) -> None:
    """A free-text answer may rightly resemble its input (walk → walked), so a repeat counts only
    if the prompt ends by asking for something and the output has all of it."""
    prompt = _squeeze(case.item.prompt)
    asks = prompt.endswith((":", "?")) and "source" not in case.item.details
    if asks and _squeeze(case.text[case.start : case.start + 3 * len(prompt)]).startswith(prompt):
        _drop_visible(case, len(prompt), "removed the repeated prompt")


def _repeated_question(prompt: str, window: str) -> int:
    """How much of the window asks the prompt's last question again, under any label."""
    asked = re.findall(r"[^.?!:\n]+\?", prompt[-LONGEST_PREAMBLE:])[-1:]
    label = re.match(r"\W*(?:(?:Question|Q)\W+)?", window)
    if asked and label and window.startswith(question := _squeeze(asked[0]), label.end()):
        return label.end() + len(question)
    return 0


def _squeeze(text: str) -> str:
    return "".join(text.split())


def _repeated_ending(prompt: str, window: str) -> int:
    """How much of the window repeats the prompt from some line on, through its question."""
    body = _CLOSING_LABEL.sub("", prompt)
    lines = body.split("\n")[-8:]
    for first in range(len(lines)):
        ending = _squeeze("".join(lines[first:]))
        if "?" in ending and window.startswith(ending):
            label = _squeeze(prompt[len(body) :])
            return len(ending) + (len(label) if window.startswith(label, len(ending)) else 0)
    return 0


def _drop_visible(case: Case, count: int, note: str) -> None:
    for match in _VISIBLE.finditer(case.text, case.start, case.end):
        count -= len(match[0])
        if count <= 0:
            case.drop_before(match.end() + count, "echo", note)
            return


def reasoning(case: Case) -> Decision | None:
    # The opening tag may be in the chat template, so a closing one is enough.
    for closing in list(_THINKING_CLOSES.finditer(case.text, case.start, case.end))[-1:]:
        case.drop_before(closing.end(), "reasoning", "removed the reasoning")
    if opening := _THINKING_OPENS.search(case.text, case.start, case.end):
        if case.text[case.start : opening.start()].strip():
            case.drop_after(opening.start(), "reasoning", "removed unfinished reasoning")
            return None
        note = "the output ends inside its reasoning; raise --max-new-tokens"
        return case.decide(None, "truncated", note, (opening.start(), case.end))
    return None


def stop(case: Case) -> None:
    """Stop strings count from the first visible character, so leading blank lines are harmless."""
    for text in case.rules.stop:
        if visible := _VISIBLE.search(case.text, case.start, case.end):
            found = case.text.find(text, visible.start(), case.end)
            if found >= 0:
                case.drop_after(found, "stop", f"cut at the stop string {text!r}")


def continuation(case: Case) -> None:
    if case.text.find(":", case.start, case.end) < 0:
        return
    prompt = case.item.prompt
    labels = set(_LABEL.findall(prompt)) - {*case.item.options, "Answer"}
    labels -= set(_LABEL.findall(prompt.rstrip().rpartition("\n")[2]))
    if match := _next_item(frozenset(labels)).search(case.text, case.start, case.end):
        case.drop_after(match.start(), "continuation", "removed the invented next item")
    # In an invented dialogue, the options are speakers, not answers.
    window = case.text[case.start : min(case.end, case.start + REACH)]
    turns = list(islice(_speaker(tuple(case.item.options)).finditer(window), 2))
    # Unless the model is weighing each option in turn, on its way to an answer.
    speaks = len(turns) > 1 or (turns and window[: turns[0].start()].strip())
    last_line = window.rstrip().rpartition("\n")[2]
    concludes = "answer" in window.lower() or (last_line.endswith(".") and ":" not in last_line)
    if speaks and not concludes:
        case.drop_after(
            case.start + turns[0].start(), "continuation", "removed an invented dialogue"
        )


@lru_cache(maxsize=256)
def _speaker(options: tuple[str, ...]) -> re.Pattern[str]:
    names = [re.escape(option) for option in options if len(option) > 1] or ["(?!)"]
    return re.compile(rf"^ *(?:{'|'.join(names)}):", re.M)


@lru_cache(maxsize=256)
def _next_item(labels: frozenset[str]) -> re.Pattern[str]:
    names = "|".join(map(re.escape, sorted(labels | {"Question", "Q"})))
    return re.compile(rf"(?<!\w)(?:{names})(?: ?\d+)? ?:")
