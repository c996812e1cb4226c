"""Where an output names an option by its label, such as "(B)", and what it says of it there."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from probedeck.engine.extraction.cues import START, Cues
from probedeck.engine.extraction.decision import Claim, Span
from probedeck.engine.extraction.prompt_layout import Listing, bare
from probedeck.engine.extraction.words import end_of_line

MOST_LABELS = 300
Role = Literal["alone", "approved", "asserted", "mentioned", "listed", "rejected"]
_WRAP = r"(?:[ \t*_$`\"'“”‘’「」(\[{（【]|\\[(\[]|\\[a-z]+\{)"
_CLOSING = re.compile(r"(?:[ *_$`\"'”’」}]*(?:\\?[)\]]|[）】]))*[*_$`\"'”’」}]*")
_SEPARATOR = re.compile(r"[ \t*]*(?:[.:,，．、：=–—]|-(?= ))?[ \t*]*")
_OPENS_LINE = rf"(?:[^\w<\\]|\[[xX]\]|</?\w+>)*(?:(?:<option>|number)\s*)?{_WRAP}*\Z"
_BRACKET = re.compile(r"(?<![A-Za-z\d_}])[(\[（【][*$ ]*\Z")
_NAMED = rf"{START}(?:<option>|<answer>){_WRAP}*\Z"
_LINKED = (
    rf"{START}(?:<link>|<choice>|\A<softener>|<conclusion>,?"
    r"|(?:corresponds?|corresponding|closest) (?:to|with)|match(?:es|ing)|对应|选(?!项)|[:：→⇒∴]|=>"
    r"|\b(?:it's|that's|leaves|leaving|I think|I'd say)|not \w,? but)"
    rf"(?:\s|<softener>|<option>|the\b|{_WRAP})*\Z"
)
_DENIED = (
    rf"{START}(?:<negation>|<wrong>)"
    rf"(?:[ :]|be\b|the\b|<link>|<softener>|<option>|<answer>|{_WRAP})*\Z"
)
_SUPPOSED = (
    rf"{START}(?:\b(?:if|whether|unless|suppose)\b|<hearsay>)[^.,;:\n]*\Z"
    r"|\b(?:[Ff]or example|[Ss]uppose|who\b.*\bwould)\b[^.\n]*\Z"
)
_ON_THE_WAY = (
    r"(?:[\s*:：.,，(|—–项也-]|这个?|<link>|<softener>|<option>"
    r"|(?:this|it|the|an?|can|be|seems|fits)\b)*"
)
_REJECTS = (
    rf"{_ON_THE_WAY}(?:<wrong>|[❌✗✘]|false\b)|[\s*]*(?:<link>\s*|does |can |would )?<negation>"
)
_APPROVES = (
    rf"{_ON_THE_WAY}(?:<correct>(?! (?:angle|tri|side|hand))|<answer>(?![\s*]*[:：])|[✅✓✔])"
)
_VERDICT = r"(?:[-–—:.(→,，]|this is|which is)[\s*]*(?:this is )?(?:the )?"
_CALLED_RIGHT = rf"{_VERDICT}<correct>(?: <answer>)?\W*\Z|[✅✓✔]"
_JOINS = (
    r"(?:[\s,，、/&;]|<alternative>|<softener>|<option>|it could be|" + _WRAP + r"){1,12}(?<!\.\s)"
)
_AFTER_AN_OPENING = (
    r"\**(?:[.):：．、）,，]| [-–—(|]| because| <alternative> "
    r"| <link> (?:the |not )?(?:<correct>|<wrong>))"
)
_PART_OF_A_NAME = re.compile(r"(?:[^\W\d] [A-Z][a-z]+ |[\d=+°∠△] ?|[${])\Z")
_NEXT_SENTENCE = re.compile(r"[.!?。\n]\W*\w")
_IN_A_FORMULA = re.compile(r"(?<![Oo]ption )(?:\\[(\[]\s*|(?<![\w}])\$)\Z")
_TICKED = re.compile(r"\[[xX]\]|\*\*")
COPULA = "です|입니다|है"
_ENDS = re.compile(rf"[ \t*]*(?:[.!。,;，；、]|\n|<|\Z|{COPULA})")
_ENDS_LINE = re.compile(r"[ \t*.!。)$]*(?:\n|<|\Z)")
_RUNS_ON = re.compile(r" +[^\W\d\u2e80-\uffff]| ?[=+^%°]| ?/(?! ?[A-J]\b)")
_ANSWERING = r"(?:\A|\n|<answer>[^.\n]{0,40}|<choice>)\W*\Z"
_STARTS_A_CLAUSE = r"(?:\A|[.,;:，。]|\b(?:so|thus|hence|only|but|although|and|think))\s*\Z"
# After "A" or "I", any other word shows it to be the article or the pronoun.
_AFTER_A_LETTER = r" +(?:<link>|<alternative>|because|since|as|but|seems|based)\b"


@dataclass(slots=True)
class Reference:
    label: str
    option: str
    span: Span
    end: int
    """After its brackets and the option's text, if that follows."""
    line: Span
    spelled_out: bool
    rival: str | None
    """Another option, whose text stands where this one's should."""
    doubt: str
    role: Role = "mentioned"
    joined: bool = False
    """One of several in a row: "A, B or C"."""
    listed: bool = False
    """It opens one of several lines that go through the options."""

    def claim(self) -> Claim:
        if self.joined:
            return Claim("hedge", None, self.span)
        if self.rival:
            return Claim("contradiction", None, (self.span[0], self.end))
        return Claim("answer", self.option, self.span, explicit=True, doubt=self.doubt)


def reference_at(
    text: str, window: Span, at: int, listing: Listing, cues: Cues
) -> Reference | None:
    """The label at this place, unless it is the start of an option's text or of a sentence."""
    start, end = window
    match = listing.pattern.match(text, at, end)
    if match is None or (option := listing.option(match[0])) is None:
        return None
    label = listing.twins.get(match[0], match[0])
    closed = _skip(_CLOSING, text, match.end(), end)
    bracketed = bool(re.search(r"[)\]）】]", text[match.end() : closed]))
    after = _skip(_SEPARATOR, text, closed, end)
    following = listing.spelled_at(text, after, end)
    if not following and text[after : after + 1] in ("(", "（"):
        following = listing.spelled_at(text, after + 1, end)
    stop = following.get(option, closed)
    # Of "Ann" and "Ann Marie", only the longer stands there.
    rival = next((o for o, at in following.items() if at > stop and o != option), None)
    if rival:
        reach = following[rival]
        ends = _ENDS.match(text, _skip(_CLOSING, text, reach, end), end)
        # The start of its own text, which then goes on in other words.
        is_own = bare(option).startswith(bare(rival).rstrip(".")) and text[reach:][:1] == ","
        is_next_label = listing.option(rival.strip("()")) and text[closed:after].strip() == ","
        rival = rival if ends and not is_own and not is_next_label else None
    spelled_out = option in following and not rival
    here = listing.spelled_at(text, at, end)
    if not spelled_out and not bracketed:
        if any(stop > closed for stop in here.values()):
            return None
        is_word = label in ("A", "I") or label not in listing.options or not label.isupper()
        runs_on = _RUNS_ON.match(text, match.end(), end)
        is_prose = runs_on and (is_word or not runs_on[0][-1].isalpha())
        if is_prose and not rival and not cues(_AFTER_A_LETTER).match(text, match.end(), end):
            return None
    marked = bracketed or spelled_out or cues("<option>\\W*\\Z").search(text, max(0, at - 20), at)
    ambiguous = not marked and any(other != option for other in here)
    if ambiguous and label.isdecimal():
        return None  # Among numbered numbers, a bare one is a value.
    stop = following[rival] if rival else _skip(_CLOSING, text, stop, end)
    line = max(start, text.rfind("\n", start, at) + 1), end_of_line(text, stop, end)
    doubt = f"{label} is one option's label and another's text" if ambiguous else ""
    if label in listing.other_uses and not marked and closed == match.end():
        answering = cues(_ANSWERING).search(text[max(start, at - 60) : at])
        doubt = doubt if answering else f"the question has a {label} of its own"
    if label in listing.stand_ins and label in "ВС" and not spelled_out:
        doubt = f"takes the Cyrillic {label} for the Latin letter that it resembles"
    return Reference(label, option, match.span(), stop, line, spelled_out, rival, doubt)


def joins_another(text: str, window: Span, first: Reference, listing: Listing, cues: Cues) -> bool:
    """Whether "or B" or ", B" follows, other than to say something of B."""
    gap = cues(_JOINS).match(text, first.end, first.line[1])
    if gap is None or not gap[0].strip(" \t*(（"):
        return False
    second = reference_at(text, window, gap.end(), listing, cues)
    if second is None or second.option == first.option or second.label not in listing.options:
        return False
    goes_on = cues(r" +(?:<link>|<negation>|does\b|has\b)|是").match(text, second.end, window[1])
    return not goes_on or not re.search(r"[,;，]", gap[0])


def is_rejected(text: str, reference: Reference, cues: Cues) -> bool:
    rest = text[reference.end : reference.line[1]]
    return bool(cues(_REJECTS).match(rest)) and " than " not in rest[:20]


def find_references(
    text: str, window: Span, places: list[int], listing: Listing, cues: Cues
) -> list[Reference]:
    """The labels that their surroundings show to be labels. A bare B may be a vitamin."""
    found: list[Reference] = []
    opening: list[Reference] = []
    if len(places) > MOST_LABELS:
        places = places[: MOST_LABELS // 2] + places[-MOST_LABELS // 2 :]
    for at in places:
        if found and at < found[-1].end:
            continue
        if not (reference := reference_at(text, window, at, listing, cues)):
            continue
        before = text[max(window[0], at - 60) : at]
        if _IN_A_FORMULA.search(before) and not (reference.spelled_out or at > window[1] - 9):
            continue
        near_start = at - reference.line[0] < 30
        opens = near_start and _opens_line(text, reference, listing, cues)
        continues = bool(found) and found[-1].joined and at - found[-1].end < 25
        marked = opens or continues or _is_marked(text, before, reference, listing, cues)
        if not (marked or _is_bare_label(text, window, reference, listing)):
            continue
        reference.joined = joins_another(text, window, reference, listing, cues)
        reference.role = _role(text, before, reference, opens, cues)
        if continues and cues(_JOINS).fullmatch(text, found[-1].end, at):
            reference.joined = True
            if found[-1].role == "rejected":
                reference.role = "rejected"
            elif reference.role == "rejected":  # "A and B are wrong."
                for earlier in found:
                    if earlier.joined and earlier.line == reference.line:
                        earlier.role = "rejected"
        found.append(reference)
        opening += [reference] if opens else []
    _mark_lists(text, opening, listing, cues)
    return found


def _skip(pattern: re.Pattern[str], text: str, position: int, end: int) -> int:
    match = pattern.match(text, position, min(end, position + 40))
    return match.end() if match else position


def _opens_line(text: str, reference: Reference, listing: Listing, cues: Cues) -> bool:
    if not cues(_OPENS_LINE).match(text[reference.line[0] : reference.span[0]]):
        return False
    if reference.spelled_out or reference.rival or _ENDS_LINE.match(text, reference.end):
        return True
    # Numbers and small letters also count the steps of a solution.
    rest = text[reference.span[1] : reference.line[1]]
    fits = reference.label in listing.options and reference.label.isupper()
    return fits and bool(cues(_AFTER_AN_OPENING).match(rest))


def _is_marked(text: str, before: str, reference: Reference, listing: Listing, cues: Cues) -> bool:
    if reference.label not in listing.options:
        return False
    closer = text[reference.span[1] : reference.end]
    punctuated = bool(re.match(r"\**[.):：．、）]|\** \(", closer))
    if cues(_NAMED).search(before) or (reference.spelled_out and punctuated):
        return True
    if re.match(r"项|选项", text[reference.end : reference.end + 2]):
        return True
    linked = cues(_LINKED).search(before)
    if not reference.label.isupper():
        follows_its_text = bare(before).removesuffix("(").endswith(bare(reference.option))
        starts_a_list = "\n" in before[-4:] and not _ENDS_LINE.match(text, reference.end)
        return bool(((linked and not starts_a_list) or follows_its_text) and closer.strip("* "))
    if (_BRACKET.search(before) and closer) or (before.endswith("**") and closer.startswith("**")):
        return True
    if linked and (closer or _ENDS.match(text, reference.end) or reference.spelled_out):
        return True
    verdict = r"\s*<link>\s*(?:also )?(?:the |not )?(?:<correct>|<wrong>|<answer>)"
    starts = cues(_STARTS_A_CLAUSE).search(before)
    return bool(starts and cues(verdict).match(text, reference.end, reference.line[1]))


def _is_bare_label(text: str, window: Span, reference: Reference, listing: Listing) -> bool:
    """A capital in the reply's last sentence, unless the question names things by letters."""
    label, (start, end) = reference.label, reference.span
    if not (label in listing.options and label.isalpha() and label.isupper()):
        return False
    in_a_name = _PART_OF_A_NAME.search(text, max(0, start - 20), start)
    if in_a_name or not listing.other_uses.isdisjoint(listing.options):
        return False
    return window[1] - end < 80 and not _NEXT_SENTENCE.search(text, end, window[1])


def _role(text: str, before: str, reference: Reference, opens: bool, cues: Cues) -> Role:
    if cues(_DENIED).search(before) or is_rejected(text, reference, cues):
        return "rejected"
    rest = text[reference.end : reference.line[1]]
    if cues(_SUPPOSED).search(before) or re.match(r"[^.!。]{0,40}[?？]", rest):
        return "mentioned"
    if cues(_APPROVES).match(rest):
        return "approved"
    if opens:
        return "alone"
    return "asserted" if cues(_LINKED).search(before) else "mentioned"


def _mark_lists(text: str, opening: list[Reference], listing: Listing, cues: Cues) -> None:
    """Lines that go through the options in order choose none, unless one ends in a verdict."""
    order = list(listing.options.values())
    singled_out = [each for each in opening if _TICKED.search(text, each.line[0], each.end)]
    for pair in pairwise(opening):
        first, second = pair
        stands_alone = not first.spelled_out and _ENDS_LINE.match(text, first.end)
        explains = stands_alone and not _ENDS_LINE.match(text, second.span[1])
        if order.index(second.option) <= order.index(first.option) or explains:
            continue
        leads = first.role == "alone" and first is opening[0] and order.index(first.option) > 0
        if leads and text.count("\n", first.line[1], second.line[0]) > 1:
            continue  # "B. Apple", and further down why C is wrong.
        for each in pair:
            if each.role in ("alone", "mentioned"):
                line = text[each.span[1] : each.line[1]]
                if cues(rf"{_VERDICT}(?:<wrong>|<negation>)|[❌✗✘]").search(line):
                    each.role = "rejected"
                elif cues(_CALLED_RIGHT).search(line) or singled_out == [each]:
                    each.role = "approved"
                else:
                    each.role = "listed"
            each.listed = True
