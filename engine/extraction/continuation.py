"""The rule that cuts an output where the model goes on to invent another item or a dialogue."""

import re
from functools import lru_cache
from itertools import islice

from probedeck.engine.extraction import marks, quantities
from probedeck.engine.extraction.case import REACH, SHORT_REPLY, Case
from probedeck.engine.extraction.cues import START, Cues
from probedeck.engine.extraction.layout import Layout
from probedeck.engine.extraction.listing import bare
from probedeck.engine.extraction.words import is_a_name

INVENTED = "removed the invented next item"
_FIELD = re.compile(r"^([^\W\d][\w ]{1,20}):(.*)", re.M)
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


def continuation(case: Case) -> None:
    text = case.text
    if text[case.start : case.end].strip(" \n.").isalnum():
        return
    # Every cue ends as the prompt does, so most outputs need no layout worked out.
    has_a_cue = case.item.prompt.rstrip(" \n")[-1:] in text[case.start : case.end]
    for layout in case.layouts if has_a_cue else ():
        if (position := _repeat_of(case, layout)) is not None:
            case.drop_after(position, "continuation", INVENTED)
    if (turn := _END_OF_TURN.search(text, case.start, case.end)) and text[
        case.start : turn.start()
    ].strip():
        case.drop_after(turn.start(), "continuation", "cut at the end of the model's turn")
    for asked in islice(_UNLABELLED.finditer(text, case.start, case.end), 5):
        again = asked[0].strip().partition("\n")[0] in case.item.prompt
        explains = re.search(r"\b(?:[Ww]hy|other)", asked[0][:40])
        if not again and not explains and _has_answered(case, case.start, asked.start()):
            case.drop_after(asked.start(), "continuation", INVENTED)
            break
    if text.find(":", case.start, case.end) < 0:
        return
    if (position := _next_item(case)) is not None:
        case.drop_after(position, "continuation", INVENTED)
    # In an invented dialogue, the options are speakers, not answers.
    window = text[case.start : min(case.end, case.start + REACH)]
    if not any(f"{option}:" in window for option in case.item.options):
        return
    turns = list(islice(_speaker(tuple(case.item.options)).finditer(window), 2))
    # Unless the model is weighing each option in turn, on its way to an answer.
    speaks = len(turns) > 1 or (turns and window[: turns[0].start()].strip())
    last_line = window.rstrip().rpartition("\n")[2]
    concludes = "answer" in window.lower() or (last_line.endswith(".") and ":" not in last_line)
    if speaks and not concludes:
        case.drop_after(
            case.start + turns[0].start(), "continuation", "removed an invented dialogue"
        )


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
    is_a_number = quantities.wants_number(case) and quantities.lone_number(case, piece)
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
        line_end = found if (found := text.find("\n", label.end(), case.end)) >= 0 else case.end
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
    ending = max(start, end - REACH)
    return any(
        case.cues(each).search(case.text, ending, end) for each in (marks.PHRASE, marks.FINAL)
    )


@lru_cache(maxsize=256)
def _item_fields(prompt: str, options: tuple[str, ...], cues: Cues) -> dict[str, str]:
    """The labels under which the prompt gives the item, with their texts. Not those of the reply:
    the label that the prompt ends on, those of a format that it asks for, and those that only its
    demonstrations have."""
    found = _FIELD.findall(prompt)
    names = [name for name, _ in found]
    closing = [name for name, _ in _FIELD.findall(prompt.rstrip().rpartition("\n")[2])]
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


@lru_cache(maxsize=256)
def _speaker(options: tuple[str, ...]) -> re.Pattern[str]:
    names = [re.escape(option) for option in options if len(option) > 1] or ["(?!)"]
    return re.compile(rf"^ *(?:{'|'.join(names)}):", re.M)
