"""The answer to an item without options: what an answer mark introduces, or else all the text."""

import re
from unicodedata import normalize

from rapidfuzz import fuzz

from probedeck.engine.core.textmetrics import restore, spaced
from probedeck.engine.extraction import marks
from probedeck.engine.extraction.case import REACH, SHORT_REPLY, Case
from probedeck.engine.extraction.decision import Decision, Span, Step
from probedeck.engine.extraction.prompt_layout import Layout
from probedeck.engine.extraction.trimming import INVENTED
from probedeck.engine.extraction.words import FUNCTION_WORDS, is_a_name, words_of
from probedeck.prompts.golds import golds_of, is_near, norm
from probedeck.prompts.values.cells import parse_literal

NEAR = 80
"""The similarity, of 100, from which a wrong text may be another spelling of its gold."""
PHRASE = (
    r"(?:(?m:^)[\s*#>【]{0,9}|[\"'])<answer>[ *\"']*[:：】][ :：]*"
    r"|(?m:^)#{1,6} <answer>:?(?=\n)"
    r"|(?P<prose>(?:\b(?:the|my) (?:correct |right )?answer(?: to (?:the|your|this) question)? is\b"
    r"|答案[是为])[ *]*[:：]?)"
)
_WRAPPED = re.compile(
    r"\s*(?:(\*\*|__|\*|`|\$\$?|\")((?:(?!\1).)+)\1[.。]?|[“«「]([^”»」]+)[”»」][.。]?"
    r"|\\(?:text\w*|mathrm)\{(.+)\}|```\w*\n([^`]+)```)\s*",
    re.S,
)
_VALUE = re.compile(r"""\s*("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[-\w.]+(?=\s*[,}]))""")
_FENCED = re.compile(r"\s*```\w*\n[^`]+```")
_FULL_STOP = re.compile(r"(?<!\.[A-Za-z])[.。]\Z")
_SENTENCE_END = re.compile(
    r"(?<![A-Z])(?<!\b(?:Mr|Ms|Dr|St|Jr|vs))[.!]\s+(?=[A-Z])|。(?!\Z)"
    r"|,? because\b|, (?:which|and it)\b|(?<=\b[Yy]es),|(?<=\b[Nn]o),"
)


def statement(case: Case) -> Decision | None:
    """What a first sentence puts in the question's gap: "The capital of Peru is Lima."."""
    link = case.cues(" <link> ")
    if link.search(case.item.gold or "") or not _is_short(case) or _stated(case, PHRASE):
        return None
    first = _opening(case)
    if not first or case.is_cut_at(first[1]) or not (joint := link.search(case.text, *first)):
        return None
    # The clause that asks, less its question word: "larger" in "Which is larger, Ann or Bob?"
    clause = next(filter(link.search, re.split("[,:]", case.question)), case.question)
    asked = set(words_of(clause)[1:]) - set(words_of(joint[0])) - FUNCTION_WORDS
    sides = (first[0], joint.start()), (joint.end(), first[1])
    for side, span in (sides, sides[::-1]):
        said = set(words_of(case.text[slice(*side)])) - FUNCTION_WORDS
        left_out = " ".join(asked - said)
        if said & asked and said <= case.question_words and not _denies(case, left_out):
            note = "says the question back" + (", but not all of it" if left_out else "")
            return _opens_with(case, span, note, doubtful=bool(left_out))
    return None


def whole(case: Case) -> Decision | None:
    """All the text, less what follows the answer. A reply that was cut must open with one."""
    is_cut = case.is_cut_at(case.end) and not case.is_rewriting
    first = _opening(case)
    if first and (is_cut or case.text[first[1] : case.end].strip(" \n.。")):
        invents = any(step.note == INVENTED for step in case.steps)
        ran_on = invents or (case.continues and case.finish != "stop")
        if ran_on or ((is_cut or _is_short(case)) and _is_explained(case, first)):
            return _opens_with(case, first, "the output opens with it", is_cut)
    span = case.start, case.end
    said = case.text[slice(*span)]
    return None if is_cut else _decide(case, said, span, "taken as it stands")


def _opening(case: Case) -> Span | None:
    """As many lines as the gold has, or the first sentence if the gold is shorter than one."""
    gold = case.item.gold
    if not gold or case.is_rewriting:
        return None
    layout = case.layouts[-1] if case.layouts else Layout("", "\n", [], False)
    pieces = layout.pieces(case.text, case.start, case.end)
    if not (pieces := pieces[: len(layout.pieces(gold, 0, len(gold)))]):
        return None
    start, end = pieces[0].start(), pieces[-1].end()
    if not _is_short(case):
        return start, end
    stop = _SENTENCE_END.search(case.text, start + 1, end)
    return start, stop.start() if stop else start + len(_FULL_STOP.sub("", case.text[start:end]))


def _is_explained(case: Case, opening: Span) -> bool:
    """Whether it is a name that prose follows, and no heading or first of a list."""
    said = case.text[slice(*opening)]
    if said == "1" or not is_a_name(said) or case.is_cut_at(opening[1]):
        return False
    following = next(case.sentences(opening[1] + 1), None)
    return not (following and is_a_name(following.text)) or case.is_cut_at(following.end)


def _opens_with(case: Case, span: Span, note: str, doubtful: bool) -> Decision:
    """What a chat goes on to say may take its answer back, or hold the gold after all."""
    said, rest = case.text[slice(*span)], case.text[span[1] : case.end]
    if not case.continues and _is_loose(case):
        is_right = norm(said) in _golds(case)
        doubtful |= _denies(case, rest[:SHORT_REPLY]) if is_right else _is_a_near_miss(case, rest)
    return _decide(case, said, span, note, doubtful or marks.is_retracted(case, span[1]))


def _denies(case: Case, text: str) -> bool:
    return bool(case.cues(r"<negation>|<correction>|<wrong>|\bno\b|\A\W*or\b").search(text))


def marked(pattern: str, case: Case) -> Decision | None:
    if not (found := _stated(case, pattern)):
        return None
    mark, span = found[-1]
    spans = [each for _, each in (*_stated(case, marks.FINAL), *_stated(case, PHRASE))]
    if case.continues and (first := _opening(case)) and first[1] < mark.start():
        spans += [first] if is_a_name(case.text[slice(*first)]) else []
    differ = len({norm(case.text[slice(*each)]) for each in spans}) > 1
    said = case.text[slice(*span)]
    if _is_a_key(mark) and "\\" in said:
        said = parse_literal(case.text[span[0] - 1 : span[1] + 1], said)
    rest = case.text[span[1] : case.end]
    goes_on = re.match(r"(?:[-*•]|1[.)]) ", said) and re.match(r"\n+(?:[-*•]|2[.)]) ", rest)
    doubtful = differ or bool(goes_on) or marks.is_retracted(case, span[1])
    return _decide(case, said, span, f"after “{mark[0].strip()}”", doubtful)


def _stated(case: Case, pattern: str) -> list[tuple[re.Match[str], Span]]:
    if case.is_rewriting:  # A sentence to rewrite may say anything.
        return []
    if case.cues(pattern).search(case.item.gold or ""):  # Then the mark is a part of the answer.
        return []
    return [
        (mark, span)
        for mark in case.marks(case.cues(pattern))[-marks.MOST_MARKS :]
        if marks.is_meant(case, mark) and not _is_content(case, mark)
        if (span := _introduced(case, mark)) and not case.is_cut_at(span[1])
    ]


def _is_loose(case: Case) -> bool:
    return bool(case.item.gold) and case.rules.match == "loose" and not case.is_rewriting


def _is_short(case: Case) -> bool:
    """Whether the answer is less than a sentence, and may stand in one."""
    gold = case.item.gold or ""
    return _is_loose(case) and len(gold.split()) < 8 and not _SENTENCE_END.search(gold)


def _is_a_key(mark: re.Match[str]) -> bool:
    """As in JSON: `"answer":`."""
    return bool(re.search(r"[\"']\s*:[ :]*\Z", mark[0]))


def _is_content(case: Case, mark: re.Match[str]) -> bool:
    """Whether "The answer is no" may be the very translation or correction that was asked for."""
    if re.search(r"[:：{>】#]", mark[0]) or "\n" in case.window.strip():
        return False
    item = " ".join(case.item.prompt.strip().split("\n\n")[-1].splitlines()[-3:])[-600:]
    mention = case.cues(r"<answer>(?: \w+)?\s*<link>(?![\s:]*(?:[<\[({_…]|X\b|\.\.|\W*\Z))")
    return bool(mention.search(item))


def _introduced(case: Case, mark: re.Match[str]) -> Span | None:
    text, start, end, opener = case.text, mark.end(), case.end, mark[0].strip()
    if opener.endswith("{"):
        end = _closing_brace(text, start, end)
    elif opener.endswith(">") and (close := text.find("<", start, end)) >= 0:
        closing = re.compile(r"</\w+>|<\|end_of_box").search(text, close, end)
        end = closing.start() if closing else end
    elif _is_a_key(mark) and (value := _VALUE.match(text, start, end)):
        quote = value[1][0] in "\"'"
        start, end = value.start(1) + quote, value.end(1) - quote
    elif fenced := _FENCED.match(text, start, end):
        end = fenced.end()
    else:
        if opener.count("*") % 4 or text[max(0, mark.start() - 2) : mark.start()] == "**":
            start += 2 * text.startswith("**", start)
        line = re.compile(r"\S[^\n]*").search(text, start, end)
        if line is None:
            return None
        start, end = line.span()
        in_prose = not re.search("[:：】]", opener)
        if in_prose and (stop := _SENTENCE_END.search(text, start, end)):
            end = stop.start()
        if text.count("**", start, end) == 1 and text[start:end].rstrip(". ").endswith("**"):
            end = text.rindex("**", start, end)
        if in_prose or len(text[start:end].split()) < 8:
            end = start + len(_FULL_STOP.sub("", text[start:end].rstrip()))
    while wrapped := _WRAPPED.fullmatch(text, start, end):
        start, end = wrapped.span(wrapped.lastindex or 0)
    return (start, end) if re.search(r"[^\s*]", text[start:end]) else None


def _closing_brace(text: str, start: int, end: int) -> int:
    depth = 1
    for brace in re.compile(r"(?<!\\)[{}]").finditer(text, start, end):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    return end


def _decide(case: Case, text: str, span: Span, note: str, doubtful: bool = False) -> Decision:
    text = text.strip()
    if phrases := case.item.details.get("restore"):
        text = restore(text, phrases)
        case.steps.append(Step("restore", "expanded head words into their phrases"))
    if _is_loose(case) and _is_a_near_miss(case, text):
        note, doubtful = f"{note}, but it may be the gold in other words", True
    return case.decide(text, note, span, doubtful)


def _unaccented(text: str) -> str:
    return re.sub("[\\u0300-\\u036f]", "", normalize("NFD", text))


def _golds(case: Case) -> list[str]:
    return list(map(norm, golds_of(case.item.to_doc())))


def _is_a_near_miss(case: Case, text: str) -> bool:
    """Wrong, although it holds a gold, is a part of one, or is almost one in spelling or value."""
    said, golds = norm(text[:REACH]), _golds(case)
    return said not in golds and any(
        f" {spaced(gold)} " in f" {spaced(said)} "
        or f" {spaced(said)} " in f" {spaced(gold)} "
        or fuzz.ratio(said, gold, processor=_unaccented) >= NEAR
        or is_near(said, gold)
        for gold in golds
    )
