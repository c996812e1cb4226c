"""Rules that set aside the parts of an output that are not the model's answer."""

import re

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from probedeck.engine.extraction.case import Case
from probedeck.engine.extraction.decision import Decision

ECHO_SIMILARITY = 0.9
LONGEST_PREAMBLE = 400
"""How much chat scaffolding may stand before a repeated prompt."""
_VISIBLE = re.compile(r"\S+")
_THINKING = r"(?:(?:\w{1,9}[:|])?think(?::\w+)?|thinking|reasoning|thought|scratchpad|analysis)"
# The last of each are gpt-oss's channels, with their marks and as they read without them.
_THINKING_OPENS = re.compile(
    rf"<{_THINKING}(?: \w+=[^<>]{{0,80}})?>|\[THINK\]|◁think▷"
    r"|<\|(?:begin_of_thought|START_THINKING)\|>|<\|channel>thought"
    r"|\AThinking\.\.\.\n|<\|channel\|>analysis|\A\s*(?-i:analysis(?=[A-Z]))",
    re.I,
)
_THINKING_CLOSES = re.compile(
    rf"</{_THINKING}>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>|<channel\|>"
    r"|\.\.\.done thinking\.|<\|channel\|>\s*final\s*(?:<\|constrain\|>\w+)?<\|message\|>"
    r"|assistantfinal",
    re.I,
)
_FOLDED_THINKING = re.compile(
    r"\s*(?:<details[^<>]*>\s*<summary>[^<>]*(?:think|thought|reason).*?</details>"
    rf"|```{_THINKING}\n.*?\n```|>[ *_]*{_THINKING}\b[^\n]*+(?:\n>[^\n]*+)*+)(?=\s*\S)",
    re.I | re.S,
)
"""As chat front ends export it, before the reply."""
_MAY_THINK = re.compile(r"[<\[◁]|hinking\.|analysis[A-Z]|assistantfinal")
_UNFINISHED = "the output ends inside its reasoning; raise --max-new-tokens"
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
    elif _is_an_entry(case):
        return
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


def _is_an_entry(case: Case) -> bool:
    """Whether the output is one line of the prompt's list, such as "(B) Does it float?"."""
    line = case.text[case.start : case.end].strip()
    return "\n" not in line and any(o.endswith("?") and line.endswith(o) for o in case.item.options)


def echo_before_text(case: Case) -> None:
    """A free-text answer may rightly resemble its input (walk → walked), so a repeat counts only
    if the prompt ends by asking for something and the output has all of it."""
    prompt = _squeeze(case.item.prompt)
    asks = prompt.endswith((":", "?")) and not case.is_rewriting
    if asks and _squeeze(case.text[case.start : case.start + 3 * len(prompt)]).startswith(prompt):
        _drop_visible(case, len(prompt), "removed the repeated prompt")


def _repeated_question(prompt: str, window: str) -> int:
    """How much of the window asks the prompt's last question again, under any label."""
    if "?" not in window:
        return 0
    asked = re.findall(r"(?<![^.?!:\n])[^.?!:\n]++\?", prompt[-LONGEST_PREAMBLE:])[-1:]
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
    if folded := _FOLDED_THINKING.match(case.text, case.start, case.end):
        case.drop_before(folded.end(), "reasoning", "removed the reasoning")
    tagged = _MAY_THINK.search(case.text, case.start, case.end)
    if not tagged and "<think>" not in case.item.prompt[-20:]:
        return None
    # The opening tag may be in the chat template, so a closing one is enough.
    closings = list(_THINKING_CLOSES.finditer(case.text, case.start, case.end))
    if closings:
        case.continues = False
        opening = _THINKING_OPENS.search(case.text, case.start, closings[-1].start())
        follows = case.text[closings[-1].end() : case.end].strip()
        if opening and not follows and case.text[case.start : opening.start()].strip():
            case.drop_after(opening.start(), "reasoning", "removed the reasoning")
        else:
            case.drop_before(closings[-1].end(), "reasoning", "removed the reasoning")
    elif case.item.prompt[-20:].rstrip().endswith("<think>"):
        return case.decide(None, "truncated", _UNFINISHED, (case.start, case.end))
    if opening := _THINKING_OPENS.search(case.text, case.start, case.end):
        if case.text[case.start : opening.start()].strip():
            case.drop_after(opening.start(), "reasoning", "removed unfinished reasoning")
            return None
        return case.decide(None, "truncated", _UNFINISHED, (opening.start(), case.end))
    return None


def stop(case: Case) -> None:
    """Stop strings count from the first visible character, so leading blank lines are harmless."""
    for text in case.rules.stop:
        if visible := _VISIBLE.search(case.text, case.start, case.end):
            found = case.text.find(text, visible.start(), case.end)
            if found >= 0:
                case.drop_after(found, "stop", f"cut at the stop string {text!r}")
