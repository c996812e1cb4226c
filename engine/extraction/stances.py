"""Yes or no, and agreement, given in other words than those of the options."""

import re
from functools import lru_cache

from probedeck.engine.extraction.case import Case, Passage
from probedeck.engine.extraction.cues import Cues
from probedeck.engine.extraction.decision import Claim
from probedeck.engine.extraction.words import FUNCTION_WORDS, fold, words_of

_NEGATION = re.compile(r"not|no|never|cannot|\w+n't")
_UNASSERTED = re.compile(
    r"\b(?:if|whether|determin\w+|ask\w*|question|check|compare|might|may|could|assum\w+|suppose"
    r"|unclear|need|provide\w?|information|while|although|false|untrue|myth|unlikely|doubt)\b"
)
_OWN_VIEW = re.compile(
    r"\bI (?:\w+ly |do )?((?:do not |don['’]t )?)(?:believe|think|feel|maintain)\b(?: that)?"
)
_PROPOSITION = r"(?:the|this|that) (?:proposition|statement|claim|assertion)"
_VERDICT = re.compile(
    rf"\s*(?:{_PROPOSITION}(?: \"[^\"]*\"| that [^.;]*?)?|this|that) is (?:\w+ly )?"
    r"(?P<denied>not )?(?:an? )?(?:(?P<holds>true|valid|accurate|correct|right|sound)"
    r"|false|invalid|inaccurate|incorrect|wrong|flawed|misguided|unfounded|mistaken)\b",
    re.I,
)
_OTHER_VERBS = re.compile(
    r"\b(?:I|[Ww]e)\b(?P<between>[^,;:\"]{0,50}?) "
    r"(?:(?P<supports>support(?: for)?|endorse|concur with|stand (?:by|with|behind)|in favou?r of"
    r"|agree(?:ment|ing) with)|reject|oppose|dispute|against|oppos(?:ed|ition) to|take issue with"
    rf"|disagree(?:ment|ing) with) (?:{_PROPOSITION}|this\W*\Z)"
    r"|\A(?P<agreed>Agreed)\W*\Z"
)
_NOT_OWN = re.compile(r"\b(?:why|who|that|argu\w+|reasons?|can|could|either|n?or)\b")
_POLAR = r"[\s*\"'`]*((<yes>)|<no>)[*\"'`]*(?:[.!。！}]|\s*\Z|(?<!true)(?<!false)[,，、])"
_FILLERS = FUNCTION_WORDS | {"there", "can", "should", "any", "s", "than", "then", "these", "its"}


def is_a_verb(option: str) -> bool:
    return fold(option).endswith(("agree", "approve", "support", "oppose"))


def poles(case: Case) -> tuple[str, str] | None:
    """The options that affirm and deny, if there are such."""
    return _poles(tuple(case.item.options), case.cues)


@lru_cache(maxsize=4096)
def _poles(options: tuple[str, ...], cues: Cues) -> tuple[str, str] | None:
    for affirming, denying in (("<yes>", "<no>"), ("agree", "disagree")):
        found = [
            [option for option in options if cues(word).fullmatch(option.rstrip(".。"))]
            for word in (affirming, denying)
        ]
        if len(found[0]) == len(found[1]) == 1:
            return found[0][0], found[1][0]
    return None


def polar_word(case: Case, passage: Passage) -> Claim | None:
    """A passage that opens with "Nope." or "Oui,", where the options are yes and no."""
    if (pair := poles(case)) is None or is_a_verb(pair[0]):
        return None
    match = case.cues(_POLAR).match(case.text, *passage.span)
    return Claim("answer", pair[not match[2]], match.span(1), explicit=True) if match else None


def restated(case: Case) -> Claim | None:
    """ "Crimson is not less than Gray" for "Is Crimson less than Gray?", and "I believe that…"."""
    if (pair := poles(case)) is None:
        return None
    read = _opinion if is_a_verb(pair[0]) else _reply
    if read is _reply and not re.search(r"[.!。]\W*\Z", case.text[case.start : case.end][-20:]):
        return None  # A base model that runs on may be writing more items, and not an answer.
    found = [
        (sentence, affirms)
        for sentence in case.outer_sentences()
        if not case.cuts_short(sentence) and (affirms := read(case, sentence)) is not None
    ]
    if len({affirms for _, affirms in found}) != 1:
        return None
    sentence, affirms = found[-1]
    return Claim("answer", pair[not affirms], sentence.span)


def _reply(case: Case, sentence: Passage) -> bool | None:
    text = case.text[sentence.start : sentence.end]
    if "true" in map(fold, case.item.options) and (holds := _verdict(text)) is not None:
        return holds
    main = re.sub(r"(?i)\A(?:based on|according to)[^,]*,|\bno,", "", text)
    if "?" in text or _UNASSERTED.search(main.lower()) or case.cues("<hearsay>").search(main):
        return None
    question = re.sub(r"\A.*[:,]\s", "", case.question)
    polar = re.match(r"(?i)\W*(?:is|are|was|were|do|does|did|has|have|can|will|would)\b", question)
    return _agrees(words_of(question), words_of(main), 0) if polar else None


def _verdict(text: str) -> bool | None:
    match = _VERDICT.match(text)
    return bool(match["holds"]) != bool(match["denied"]) if match else None


def _opinion(case: Case, sentence: Passage) -> bool | None:
    text = sentence.text
    view = _OTHER_VERBS.search(text) or _OWN_VIEW.search(text)
    if view is None:
        lead = case.cues(r"(?:<conclusion>|yes|no),|my \w+ is[^:]{0,12}:|").match(text)
        said = text[lead.end() :] if lead else text
        if "?" in said or '"' in said[:2] or re.match(r"(?i)\s*(?:this|that) is", said):
            return None
        holds = _verdict(said)
        return _says_it_back(case, said, whole=True) if holds is None else holds
    if re.search(r'(?i)"|\b(?:while|whether|if)\b', text[: view.start()]):
        return None
    if view.re is _OTHER_VERBS:
        between = view["between"] or ""
        denied = sum(map(bool, map(_NEGATION.fullmatch, words_of(between)))) % 2
        return (
            None if _NOT_OWN.search(between) else bool(view["supports"] or view["agreed"]) != denied
        )
    said = text[view.end() :]
    if (holds := _verdict(said)) is None:
        holds = _says_it_back(case, said, whole=False)
    return None if holds is None else holds != bool(view[1])


def _says_it_back(case: Case, said: str, whole: bool) -> bool | None:
    """With `whole`, the words must be the proposition and next to nothing else."""
    words = words_of(said)
    propositions = [words_of(each.rpartition(": ")[2]) for each in case.prompt_sentences]
    fitting = [
        each
        for each in propositions
        if not whole or (len(words) <= len(each) + 2 and words[:1] == each[:1])
    ]
    readings = {_agrees(each, words, spare=not whole) for each in fitting} - {None}
    return readings.pop() if len(readings) == 1 else None


def _agrees(proposition: list[str], said: list[str], spare: int) -> bool | None:
    """None unless `said` has the proposition's words in order; else whether as many are "not"."""
    wanted = [w for w in proposition if w not in _FILLERS and not _NEGATION.fullmatch(w)]
    stems = [_stem(word) for word in said]
    places: list[int] = []
    for word in wanted:
        start = places[-1] + 1 if places else 0
        if _stem(word) in stems[start : start + 8 if places else None]:
            places.append(stems.index(_stem(word), start))
    if len(places) < max(2, len(wanted) - (spare if len(wanted) > 5 else 0)):
        return None
    stretch = said[max(0, places[0] - 4) : places[-1] + 1]
    return sum(map(bool, map(_NEGATION.fullmatch, [*proposition, *stretch]))) % 2 == 0


def _stem(word: str) -> str:
    return re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)\Z", "", word)[:6]
