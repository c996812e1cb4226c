"""How a prompt is set out: the labels under which it lists its options, and the layout of its
items, which shows where a model begins to invent the next."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from unicodedata import normalize

import regex

from probedeck.engine.extraction.decision import Span
from probedeck.engine.extraction.words import end_of_line, fold, tokenize

Marks = list[re.Match[str]]
_ROMAN = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x")
_SERIES: list[Sequence[str]] = [
    string.ascii_uppercase,
    string.ascii_lowercase,
    [str(number) for number in range(1, 100)],
    [str(number) for number in range(100)],
    _ROMAN,
    [numeral.upper() for numeral in _ROMAN],
    "ＡＢＣＤＥＦＧＨＩＪ",
    "АБВГДЕЖЗ",
    "абвгдежз",
    "①②③④⑤⑥⑦⑧⑨",
    "アイウエオ",
    "甲乙丙丁",
    "أبجده",
]
_AFTER_A_LABEL = r"\**(?:\s?[.):\]．、）：】>|\t]|[\"']:|=(?=[A-Za-z])| [-–=]>? )"
_LABEL = re.compile(
    r"(?<![A-Za-z\d])(?:([A-Za-zＡ-ＪА-За-зア-オ甲乙丙丁أبجده]|\d{1,2}|[ivx]{2,4}|[IVX]{2,4})"
    rf"(?:{_AFTER_A_LABEL}|(?<=\n[A-J]) )|([①-⑨]))"
)
_FIRST_LABEL = re.compile(
    rf"[{''.join(series[0] for series in _SERIES)}](?<![A-Za-z\d].)"
    rf"(?:{_AFTER_A_LABEL}|(?<=\nA) |(?<=①))"
)
# Letters that models write for Latin labels when they answer in another script.
_STAND_INS = {"A": "أАঅ", "B": "بВব", "C": "جС", "D": "د"}
_DECORATION = re.compile(r"\\(?:text|mathrm|mathbf|textbf|left|right|[,;!()\[\]])|[\s*$\"“”`{}]+")
_LETTER_IN_USE = re.compile(r"(?<![A-Za-z])(?![AI] [a-z])[A-Z](?![A-Za-z])")
_SHORT_OPTION = re.compile(r"\(?[A-Za-z]\)?")


@lru_cache(maxsize=1024)
def bare(text: str) -> str:
    """Without case, white space, Markdown or LaTeX's wrapping, in which spellings differ."""
    return _DECORATION.sub("", fold(text))


def are_letters(options: Sequence[str]) -> bool:
    return bool(options) and all(len(o) < 4 and _SHORT_OPTION.fullmatch(o) for o in options)


@dataclass
class Listing:
    options: dict[str, str]
    """By label."""
    span: Span = (0, 0)
    """Where the prompt has the list."""
    texts: dict[str, tuple[str]] = field(default_factory=dict)
    """For options that are the labels themselves, what the prompt lists under each."""
    other_uses: frozenset[str] = frozenset()
    """The letters that the question or an option has too, as in "vitamin B"."""

    @cached_property
    def twins(self) -> dict[str, str]:
        """The same labels in another width or in a circle, such as Ｂ and ②."""
        own = {normalize("NFKC", label): label for label in self.options}
        forms = {*own, *"ＡＢＣＤＥＦＧＨＩＪ１２３４５６７８９①②③④⑤⑥⑦⑧⑨"} - set(self.options)
        return {form: own[plain] for form in forms if (plain := normalize("NFKC", form)) in own}

    @cached_property
    def stand_ins(self) -> dict[str, str]:
        return {each: own for own in self.options for each in _STAND_INS.get(own, "")}

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        names = sorted({*self.options, *self.twins, *self.stand_ins}, key=lambda n: (-len(n), n))
        return re.compile(
            rf"(?<![A-Za-z\d\\^À-ɏА-я\u0620-\u064a\u0980-\u09ff])(?<![A-Za-z]['’])"
            r"(?<![^\W_]_)(?<!\d[.,])(?<!N/)"
            rf"(?i:{'|'.join(map(re.escape, names))})"
            r"(?![A-Za-z\dÀ-ɏА-я\u0620-\u064a\u0980-\u09ff]|['’_-][^\W_]|_\{|\.[A-Z]\.|\.\d(?<=\d\.\d))"
        )

    @cached_property
    def spellings(self) -> list[tuple[str, str]]:
        """Each option's bare text with the option, longest first."""
        pairs = [(bare(self.texts.get(o, (o,))[0]).rstrip(".。"), o) for o in self.options.values()]
        return sorted((pair for pair in pairs if pair[0]), key=lambda pair: -len(pair[0]))

    def option(self, label: str) -> str | None:
        label = self.twins.get(label) or self.stand_ins.get(label, label)
        return self.options.get(label) or self.options.get(label.swapcase())

    def spelled_at(self, text: str, start: int, end: int) -> dict[str, int]:
        """The options whose text stands at `start`, longest first, and where each ends."""
        end = min(end, start + 40 + 2 * len(self.spellings[0][0])) if self.spellings else start
        ahead, found = bare(text[start:end]), {}
        for spelling, option in self.spellings:
            if ahead.startswith(spelling):
                stop = start + len(spelling)
                while stop < end and not bare(text[start:stop]).startswith(spelling):
                    stop += max(1, len(spelling) - len(bare(text[start:stop])))
                stop = min(stop, end)
                if not re.match(r"[A-Za-z\d][A-Za-z\d]|\d[.,/]\d", text[stop - 1 : stop + 2]):
                    found[option] = stop
        return found


@lru_cache(maxsize=256)
def read_listing(prompt: str, options: tuple[str, ...]) -> Listing | None:
    """The prompt's last list that has every option, since earlier ones are demonstrations."""
    marks = list(_LABEL.finditer(prompt)) if _FIRST_LABEL.search(prompt) else []
    names = set(map(_name, marks))
    used = [series for series in _SERIES if series[0] in names]
    lists = [run for series in used for run in _runs(marks, series, len(options))]
    lists.sort(key=lambda run: -run[0].start())
    for run in lists:
        if listing := _with_texts(prompt, run, options):
            return listing
    if not are_letters(options):
        return _labelled_behind(prompt, options) if lists else None
    own = {option.strip("()"): option for option in options}
    for run in lists:
        if {_name(mark).lower() for mark in run} == {label.lower() for label in own}:
            listing = Listing(own, _span_of(run))
            for mark, text in zip(run, _entries(prompt, run), strict=True):
                if ((option := listing.option(_name(mark))) and len(text) > 1) or text.isdecimal():
                    listing.texts[option or ""] = (text,)
            return listing
    return Listing(own) if len({label.lower() for label in own}) == len(options) else None


def _labelled_behind(prompt: str, options: tuple[str, ...]) -> Listing | None:
    """ "Is it Venus (A) or Mercury (B)?" """
    found = {}
    for option in options:
        at = prompt.rfind(f"{option} (")
        if at < 0 or not (label := re.match(r" \((\w)\)", prompt[at + len(option) :][:4])):
            return None
        found[label[1]] = option
    whole = len(found) == len(options)
    return Listing(dict(sorted(found.items())), (len(prompt), len(prompt))) if whole else None


def _name(mark: re.Match[str]) -> str:
    return mark[1] or mark[2]


def _span_of(run: Marks) -> Span:
    prompt = run[0].string
    return run[0].start(), end_of_line(prompt, run[-1].end() + 1, len(prompt))


def _runs(marks: Marks, series: Sequence[str], count: int) -> list[Marks]:
    """Marks that count up from the start of the series: A, B, C."""
    runs = []
    starts = [index for index, mark in enumerate(marks) if _name(mark) == series[0]]
    for first in starts[-8:] if count <= len(series) else ():
        # An option's own text can look like a label, so those that open a line are tried first.
        for own_line in (True, False):
            run = [marks[first]]
            for mark in marks[first + 1 :]:
                opens = mark.string[max(0, mark.start() - 6) : mark.start()].rstrip(" (*[-")
                wanted = len(run) < count and _name(mark) == series[len(run)]
                if wanted and (not own_line or opens.endswith("\n")):
                    run.append(mark)
            if len(run) == count:
                runs.append(run)
    return runs


def _entries(prompt: str, run: Marks) -> list[str]:
    ends = [mark.start() for mark in run[1:]] + [_span_of(run)[1]]
    texts = [prompt[mark.end() : end].strip() for mark, end in zip(run, ends, strict=True)]
    return [re.sub(r"(?:[\s,;(\[*-]|\bor\b){1,9}\Z", "", text).strip('*" ') for text in texts]


def _with_texts(prompt: str, run: Marks, options: tuple[str, ...]) -> Listing | None:
    spellings = sorted(((bare(o), o) for o in options), key=lambda pair: -len(pair[0]))
    letters = are_letters(options)
    found: dict[str, str] = {}
    for mark, entry in zip(run, _entries(prompt, run), strict=True):
        ahead = bare(prompt[mark.end() : mark.end() + 40 + 2 * len(max(options, key=len))])
        ahead = ahead[mark[0].endswith("':") :]
        fitting = [o for text, o in spellings if ahead.startswith(text) and o not in found.values()]
        if not fitting or (letters and not re.match(r"\W*\w(?!\w| \w\w)", entry)):
            return None
        # The whole entry decides, since the longest start may run on into the next label.
        exact = [o for o in fitting if o == entry] or [o for o in fitting if bare(o) == bare(entry)]
        found[_name(mark)] = (exact or fitting)[0]
    question = prompt[: run[0].start()][-400:].rpartition("Question:")[2]
    uses = frozenset(_LETTER_IN_USE.findall(" ".join([question, *options])))
    return Listing(found, _span_of(run), other_uses=uses)


_LAST_LINE_LABEL = regex.compile(r"[^\n]{0,30}(?:[:：】\]=]|\p{Sm})\**")
_CLOSING = re.compile(r"(?:\b\w+)?( ?[^\w\s]+|\t)\Z| \w+\Z")


@dataclass(frozen=True)
class Layout:
    cue: str
    """What asks for the answer, such as `->`, or a line break and `Answer:`."""
    separator: str
    """What follows an answer: a line break, or a mark where the items share a line."""
    item: list[str]
    """The pieces of the last item, up to the cue."""
    is_shown: bool
    """Whether a demonstration has it too."""

    @property
    def is_inline(self) -> bool:
        return not self.cue.startswith("\n")

    def pieces(self, text: str, start: int, end: int) -> list[re.Match[str]]:
        free = f"(?!{re.escape(self.separator)})"
        found = re.compile(rf"{re.escape(self.separator)}|({free}\S(?:{free}.)*)")
        return [each for each in found.finditer(text, start, end) if each[1]]

    def resembles(self, pieces: list[str]) -> bool:
        """Whether they open or close as the item's do, other than in a full stop."""
        pairs = zip(map(tokenize, self.item[::-1]), map(tokenize, pieces[::-1]), strict=False)
        return any(
            own[0].text == other[0].text or (own[-1].text == other[-1].text not in ".。")
            for own, other in pairs
            if own and other
        )


@lru_cache(maxsize=256)
def layouts_of(prompt: str) -> list[Layout]:
    """By a last line that is a label, and by closing words or marks that an answer has followed."""
    prompt = prompt.rstrip(" \n")
    before, _, line = prompt.rpartition("\n")
    if line and f"\n{line}" in before:
        return [_layout(prompt, f"\n{line}")]
    cues = [f"\n{line}"] if before and _LAST_LINE_LABEL.fullmatch(line) else []
    if (closing := _CLOSING.search(line[-40:])) and line[-1] not in ".。!！":
        endings = filter(None, (closing[0], closing[1]))
        cues += [cue for cue in endings if re.search(rf"{re.escape(cue)}\s*\S", prompt)][:1]
    return [_layout(prompt, cue) for cue in cues]


def _layout(prompt: str, cue: str) -> Layout:
    *earlier, last = prompt.removesuffix(cue).split(cue)
    separator = "\n"
    # One earlier colon may be the item's own, as in "Q: Who came, Ann or Bob? A:".
    if "\n" not in last and len(earlier) > (cue in ":："):
        marks = re.findall(r"[^\w\s]+ ?|\t", last)
        separator = next((m for m in marks if all(m in each for each in earlier[1:])), "\n")
    answer, _, block = last.rstrip().rpartition("\n\n")
    pieces = [piece.strip() for piece in block.split(separator) if piece.strip()]
    return Layout(cue, separator, pieces[bool(earlier and not answer) :], bool(earlier))
