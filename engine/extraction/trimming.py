"""Rules that set aside the parts of an output that are not the model's answer: a repeat of the
prompt, reasoning, and what the model goes on to invent."""

import re
from functools import lru_cache
from itertools import islice

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from probedeck.engine.extraction import marks, numbers
from probedeck.engine.extraction.case import REACH, SHORT_REPLY, Case
from probedeck.engine.extraction.cues import START, Cues
from probedeck.engine.extraction.decision import Decision
from probedeck.engine.extraction.prompt_layout import Layout, bare
from probedeck.engine.extraction.words import end_of_line, is_a_name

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
INVENTED = "removed the invented next item"
_LABELLED_LINE = re.compile(r"^([^\W\d][\w ]{1,20}):(.*)", re.M)
_PLACEHOLDER = re.compile(
    r"\s*(?:<[^>]*>|\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|\.\.\.|…|your\b.*)\W*", re.I
)
# A question and the start of its list of options, or a heading in square brackets.
_UNLABELLED = re.compile(
    r"\n(?:[^\n]{12,400}+(?<=[?？])\s*"
    r"\n\(?A[.)．] ?[^\n]*\n\(?B[.)．]|\[Question\])"
)
_END_OF_TURN = re.compile(
    r"<\|(?:im_end|eot_id|endoftext|end_of_text|return|end)\|>|</s>|<end_of_turn>|<eos>"
    r"|<｜end▁of▁sentence｜>"
)


def echo(case: Case) -> None:
    prompt = case.item.prompt.strip()
    if not prompt:
        return
    found = case.text.find(prompt, case.start, case.start + len(prompt) + LONGEST_PREAMBLE)
    if found >= 0 and (end := found + len(prompt)) <= case.end:
        mid_word = prompt[-1].isalnum() and case.text[end : end + 1].isalnum()
        thinks = _THINKING_OPENS.search(case.text, case.start, found)
        if not (mid_word or thinks or case.passage(case.start, found).mentions):
            case.drop_before(end, "removed the repeated prompt")
            return
    if case.length < 12:
        return
    window = _squeeze(case.window[: 3 * len(prompt) + 80])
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
    line = case.window.strip()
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
            case.drop_before(match.end() + count, note)
            return


def reasoning(case: Case) -> Decision | None:
    if folded := _FOLDED_THINKING.match(case.text, case.start, case.end):
        case.drop_before(folded.end(), "removed the reasoning")
    tagged = _MAY_THINK.search(case.text, case.start, case.end)
    if not tagged and "<think>" not in case.item.prompt[-20:]:
        return None
    # The opening tag may be in the chat template, so a closing one is enough.
    if closings := list(_THINKING_CLOSES.finditer(case.text, case.start, case.end)):
        case.continues = False
        opening = _THINKING_OPENS.search(case.text, case.start, closings[-1].start())
        follows = case.text[closings[-1].end() : case.end].strip()
        if opening and not follows and case.text[case.start : opening.start()].strip():
            case.drop_after(opening.start(), "removed the reasoning")
        else:
            case.drop_before(closings[-1].end(), "removed the reasoning")
    elif case.item.prompt[-20:].rstrip().endswith("<think>"):
        return case.abstain("truncated", _UNFINISHED, (case.start, case.end))
    if opening := _THINKING_OPENS.search(case.text, case.start, case.end):
        if not case.text[case.start : opening.start()].strip():
            return case.abstain("truncated", _UNFINISHED, (opening.start(), case.end))
        case.drop_after(opening.start(), "removed unfinished reasoning")
    return None


def stop(case: Case) -> None:
    """Stop strings count from the first visible character, so leading blank lines are harmless."""
    for text in case.rules.stop:
        if visible := _VISIBLE.search(case.text, case.start, case.end):
            found = case.text.find(text, visible.start(), case.end)
            if found >= 0:
                case.drop_after(found, f"cut at the stop string {text!r}")


def continuation(case: Case) -> None:
    text = case.text
    if case.window.strip(" \n.").isalnum():
        return
    # Every cue ends as the prompt does, so most outputs need no layout worked out.
    has_a_cue = case.item.prompt.rstrip(" \n")[-1:] in case.window
    for layout in case.layouts if has_a_cue else ():
        if (position := _repeat_of(case, layout)) is not None:
            case.drop_after(position, INVENTED)
    turn = _END_OF_TURN.search(text, case.start, case.end)
    if turn and text[case.start : turn.start()].strip():
        case.drop_after(turn.start(), "cut at the end of the model's turn")
    for asked in islice(_UNLABELLED.finditer(text, case.start, case.end), 5):
        again = asked[0].strip().partition("\n")[0] in case.item.prompt
        explains = re.search(r"\b(?:[Ww]hy|other)", asked[0][:40])
        if not again and not explains and _has_answered(case, case.start, asked.start()):
            case.drop_after(asked.start(), INVENTED)
            break
    if ":" not in case.window:
        return
    if (position := _next_item(case)) is not None:
        case.drop_after(position, INVENTED)
    # In an invented dialogue, the options are speakers, not answers.
    window = case.window[:REACH]
    if not any(f"{option}:" in window for option in case.item.options):
        return
    names = "|".join(re.escape(option) for option in case.item.options if len(option) > 1)
    turns = [each.start() for each in re.finditer(rf"(?m)^ *(?:{names or '(?!)'}):", window)]
    # Unless the model is weighing each option in turn, on its way to an answer.
    speaks = len(turns) > 1 or (turns and window[: turns[0]].strip())
    last_line = window.rstrip().rpartition("\n")[2]
    concludes = "answer" in window.lower() or (last_line.endswith(".") and ":" not in last_line)
    if speaks and not concludes:
        case.drop_after(case.start + turns[0], "removed an invented dialogue")


def _repeat_of(case: Case, layout: Layout) -> int | None:
    """Where the output goes on to set out another item as the prompt does, up to its cue."""
    if layout.cue in (case.item.gold or "") or _asks_for_a_reply(case, layout, layout.item):
        return None
    for cue in case.marks(re.compile(re.escape(layout.cue)))[:5]:
        if not (pieces := layout.pieces(case.text, case.start, cue.start())):
            continue
        if layout.cue in pieces[0][0]:  # As in working, of which each line has its "=".
            return None
        answered = _is_just_an_answer(case, *pieces[0].span())
        # The first piece is the answer, unless a base model left the prompt's last line empty.
        skipped = case.continues and "\n" in case.text[case.start : pieces[0].start()]
        fewest = 0 if skipped and (layout.is_inline or not answered) else 1
        kept = max(fewest, len(pieces) - max(1, len(layout.item)))
        invented = [piece[0].strip() for piece in pieces[kept:]]
        restates = invented == layout.item and not (kept and case.continues)
        if not invented or restates or _asks_for_a_reply(case, layout, invented):
            continue
        alike = layout.resembles(invented)
        if not kept and (alike or layout.is_inline):
            return case.start
        if not kept or pieces[kept - 1][0].rstrip().endswith(":"):  # The answer is yet to come.
            continue
        end = pieces[kept - 1].end()
        if case.continues or not layout.is_inline:
            answered = answered or _has_a_mark(case, case.start, end)
        if alike and (answered or case.continues):
            return end
        if answered and layout.is_shown and not marks.is_retracted(case, end):
            # A chat that gives the label again may be thinking twice, and inventing nothing.
            case.doubtful |= not (case.continues or layout.is_inline)
            return end
    return None


def _asks_for_a_reply(case: Case, layout: Layout, item: list[str]) -> bool:
    """Whether the cue is only the colon of "Answer:" or "Explanation:", and so follows no item."""
    return layout.is_inline and any(_is_a_reply(each.strip("*# "), case.cues) for each in item[-1:])


def _is_just_an_answer(case: Case, start: int, end: int) -> bool:
    piece = case.passage(start, end)
    if (case.continues or case.item.kind == "text") and is_a_name(piece.text):
        return True
    is_a_label = case.listing and case.listing.option(piece.text.strip("()*. "))
    is_a_number = case.wants_number and numbers.lone_number(case, piece)
    return bool(piece.lone_mention or is_a_label or is_a_number)


def _next_item(case: Case) -> int | None:
    text, start = case.text, case.start
    fields = _item_fields(case.item.prompt[-REACH:], tuple(case.item.options), case.cues)
    names = "|".join(map(re.escape, sorted(fields)))
    labels = case.cues(
        rf"{START}((?<!\w)(?-i:{names or '(?!)'})|(?-i:(?![a-z]))<question>)(?: ?\d+)? ?:"
    )
    for label in islice(labels.finditer(text, start, case.end), 20):
        before = text[start : label.start()]
        opens_line = not before.rpartition("\n")[2].strip(" \t*#")
        early = len(before.strip()) < SHORT_REPLY
        if (early or opens_line) and _has_answered(case, start, label.start()):
            return label.start()
        line_end = end_of_line(text, label.end(), case.end)
        own, said = fields.get(label[1]), text[label.end() : line_end]
        if own is not None and bare(own) == bare(said):
            start = line_end  # The model only repeats this item on its way to the answer.
        elif early or (opens_line and case.cues("<question>").fullmatch(label[1])):
            return label.start()
    return None


def _has_answered(case: Case, start: int, end: int) -> bool:
    before = case.text[start:end].strip()
    if len(before) < SHORT_REPLY:
        if not case.item.options:
            return bool(before)
        if case.passage(start, end).mentions or (case.listing and len(before) < 6 and before):
            return True
    return _has_a_mark(case, start, end)


def _has_a_mark(case: Case, start: int, end: int) -> bool:
    span = max(start, end - REACH), end
    return any(case.cues(each).search(case.text, *span) for each in (marks.PHRASE, marks.FINAL))


@lru_cache(maxsize=256)
def _item_fields(prompt: str, options: tuple[str, ...], cues: Cues) -> dict[str, str]:
    """The labels under which the prompt gives the item, with their texts. Not those of the reply:
    the label that the prompt ends on, those of a format that it asks for, and those that only its
    demonstrations have."""
    found = _LABELLED_LINE.findall(prompt)
    names = [name for name, _ in found]
    closing = [name for name, _ in _LABELLED_LINE.findall(prompt.rstrip().rpartition("\n")[2])]
    fewest = names.count(closing[0]) if closing else 0
    return {
        name: text.strip()
        for name, text in found
        if name not in (*options, *closing)
        and names.count(name) >= fewest
        and not _is_a_reply(name, cues)
        and not _PLACEHOLDER.fullmatch(text)
    }


@lru_cache(maxsize=256)
def _is_a_reply(label: str, cues: Cues) -> bool:
    return bool(cues(r"(?:\w+ )?(?:<answer>|<reasoning>|<field>)").fullmatch(label))
