"""What one sentence says about the options: it names one, wavers, denies or merely restates, or
says yes or no in other words.

Its grammar is English. In other languages it has the cue words, and a sentence that names one
option is still read.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from rapidfuzz import fuzz

from probedeck.engine.extraction import numbers
from probedeck.engine.extraction.case import Case, Passage
from probedeck.engine.extraction.cues import Cues
from probedeck.engine.extraction.decision import Claim, ClaimKind
from probedeck.engine.extraction.words import FUNCTION_WORDS, Mention, fold, word_set, words_of

_JOINING = word_set("or and nor either both maybe perhaps possibly vs the also else it is could be")
_SUBORDINATING = word_set(
    "because since as after when while although though if whether unless given according "
    "based whereas despite"
)
_NAMING = word_set("known described identified classified categorized interpreted defined")
_CONCLUDING = word_set("so therefore thus hence consequently")
_CONTRASTING = word_set("but however")
_AUXILIARIES = word_set("is was will would has had did does who that the one person must then also")
_NAMING_THE_ANSWER = word_set("answer correct right best choice option candidate plausible")
_SPEAKER = word_set("i i'm i've i'd we my")
_SOFTENERS = word_set(
    "probably likely most definitely clearly certainly actually obviously indeed really quite"
    " very entirely fully"
)
_DENIED_BEFORE = re.compile(
    r"(?:\b(?:not|never|neither|nor|cannot|rather than|instead of|except"
    r"|wrong|incorrect|doubt)|n't|不 是)"
    r"(?: (?:be|been|have|the|think|believe|sure|answer|it|it's|is|was|that))*$"
)
_DENIED_AFTER = re.compile(
    r"(?:(?:is|was|did|does|will|would|has|had|could|can) )?(?:not|never|cannot|\w+n't)\b"
    r"|(?:(?:\w+ )?(?:is|was|would be) )?(?:wrong|incorrect)\b"
)
_IDENTIFYING = re.compile(
    r"(?:\b(?:it|that|who|one|person|answer)\b.*\b(?:is|was|be)|\b(?:it's|that's)"
    r"|\bi(?:'d| would| will|'ll)? (?:say|think|guess|choose|pick|believe|go with)"
    r"|\brefers to)(?: the| an?)?$"
)
_OWN_STANCE = re.compile(
    r"(?:\A|[,;:\"“*]|\b(?:and|but|so|therefore|thus|that|why|say|now))\s*(?:I|we)(?:['’](?:d|m|ve))?"
    r"(?P<how>(?:\s+(?:\w+ly|would|must|do|have|tend|am|inclined|to|also|still|therefore|somewhat"
    r"|going|come|not|don['’]t|cannot|can['’]t|couldn['’]t))*)[\s*]*\Z",
    re.I,
)
_HALF_HEARTED = re.compile(r"part(?:ial)?ly|somewhat|slightly|mostly|generally|necessarily")
_BOLD_ENDS = re.compile(r"\.?\*\*(?!:)")
_CONCLUDES = r"(?:\A|[,;，；]|\b(?:and|is|are))[\s*-]*<conclusion>(?! (?:that|far|many|much)\b)"
_REPORTED = r"<hearsay>(?!.*\b(?:but|however)\b)"
_CALLED_CORRECT = (
    r"[\s*\"”']*<link>\s*(?:the |la |die |el )?"
    r"(?:<correct>\s*的?<answer>|<answer>|<correct>\W*\Z)"
)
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


def read_claim(case: Case, passage: Passage) -> Claim | None:
    text, claim = passage.text, None
    if passage.is_about_numbers:
        claim = _number(case, passage)
    elif passage.mentions:
        claim = _own_stance(case, passage) or _option(case, passage)
    if passage.start - case.start < 4 and not (claim and claim.span[0] - passage.start < 2):
        claim = polar_word(case, passage) or claim
    if claim is None or len(passage.words) < 2:
        return claim
    before = case.text[passage.start : claim.span[0]]
    reported = len(before) > 7 and case.cues(_REPORTED).search(before)
    others = claim.kind == "mention" and _is_a_verb(claim.option or "")
    is_own = not _SPEAKER.isdisjoint(passage.words)
    if (reported and not (is_own and claim.explicit)) or (others and not is_own):
        return Claim("hearsay", None, passage.span)
    concludes = case.cues.may_hold(text, "conclusion") and bool(case.cues(_CONCLUDES).search(text))
    return claim._replace(concluding=concludes)


def _number(case: Case, passage: Passage) -> Claim | None:
    if "?" in passage.text[-2:] or "？" in passage.text[-2:]:
        return None
    claim = numbers.number_in(case, *passage.span)
    supposes = passage.words[:1] == ["if"] and not {"would", "could"}.isdisjoint(passage.words)
    if claim and claim.kind == "answer" and supposes and "if" not in case.question_words:
        return claim._replace(kind="mention")
    return claim


def _own_stance(case: Case, passage: Passage) -> Claim | None:
    """ "I strongly disagree with…", where the options are such verbs."""
    claims = []
    for mention in passage.mentions:
        span = passage.span_of(mention)
        if not _is_a_verb(mention.option):
            continue
        if case.text.endswith("used to ", 0, span[0]):
            return Claim("negation", None, span) if len(passage.mentions) == 1 else None
        if not (stance := _OWN_STANCE.search(case.text[passage.start : span[0]])):
            continue
        claim, pair = Claim("answer", mention.option, span, explicit=True), poles(case)
        after = case.text[span[1] : passage.end]
        if re.match(r" (?:and|or) (?:\w+ly )?\w*agree", after):
            return Claim("hedge", None, passage.span)
        if re.search(r"not|n['’]t", stance["how"]) and not after.startswith(" more"):
            unable = "can" in stance["how"] and not after.startswith(" with")
            if not pair or mention.option not in pair or unable:
                return Claim("negation", None, span)
            claim = claim._replace(option=pair[mention.option == pair[0]], doubt="it only denies")
        elif _HALF_HEARTED.search(stance["how"]) or after.startswith(" that "):
            claim = claim._replace(doubt="it may hold for a part of the proposition only")
        claims.append(claim)
    if not claims or _wavers(passage):
        return None
    return claims[0] if len({c.option for c in claims}) == 1 else Claim("hedge", None, passage.span)


def _option(case: Case, passage: Passage) -> Claim | None:
    if lone := passage.lone_mention:
        asks = passage.tokens[-1].text == "?"
        return Claim("mention" if asks else "answer", lone.option, passage.span_of(lone))
    if _wavers(passage):
        return Claim("hedge", None, passage.span)
    # "Yes, the city changes" repeats the question, but answers it first.
    opening = passage.mentions[0]
    sets_off = opening.last < len(passage.tokens) and passage.tokens[opening.last].text == ","
    lead = passage.words_between(0, opening.first)
    opens = sets_off and (not lead or (lead == ["1"] and len(passage.mentions) == 1))
    if opens and fold(opening.option) in ("yes", "no", "true", "false"):
        return Claim("answer", opening.option, passage.span_of(opening), explicit=True)
    if not opens and _restates(case, passage.words):
        return Claim("restatement", None, passage.span)
    if any(token.text in "?？" for token in passage.tokens[-2:]):
        return None
    claims = [claim for clause in _clauses(passage) for claim in _read(case, passage, *clause)]
    for kind in ("answer", "mention"):
        named = [claim for claim in claims if claim.kind == kind]
        if len({claim.option for claim in named}) > 1:
            return Claim("hedge" if kind == "answer" else "restatement", None, passage.span)
        if named:
            return named[0]
    return claims[0] if claims else None


def _wavers(passage: Passage) -> bool:
    """Two options with nothing between them but "or", a slash or list numbers."""
    for left, right in pairwise(passage.mentions):
        between = passage.words_between(left.last, right.first)
        marks = {token.text for token in passage.tokens[left.last : right.first]}
        before = passage.words_between(0, left.first)
        after = passage.words_between(right.last, None)
        joined = all(word in _JOINING or len(word) == 1 for word in between)
        if left.option != right.option and "otherwise" in between:
            return True
        if left.option == right.option or not joined or "".join(between) in ("不是", "而是"):
            continue
        if {"or", "and", "nor", "/", "或"} & marks:
            # "Between Avery and Casey, Casey came" only sets the scene.
            if not ({"between", "of"} & set(before[-2:]) and right is not passage.mentions[-1]):
                return True
        elif not after and all(len(word) == 1 and word.isascii() for word in before):
            return True
    return False


def _restates(case: Case, words: list[str]) -> bool:
    """The words come from the prompt, and are more than an option plus the question's own."""
    if set(words) <= case.finder.words | case.question_words | _CONCLUDING:
        return False
    text = f" {' '.join(words)} "
    return text in case.prompt_words or (
        len(words) > 4 and fuzz.partial_ratio(text, case.prompt_words, score_cutoff=92) > 0
    )


def _is_copied(case: Case, passage: Passage, mention: Mention) -> bool:
    """Whether it stands in a copy of a stimulus, whose word order is not the model's choice."""
    at = len(passage.words_between(0, mention.first))
    return len(passage.mentions) > 1 and any(
        passage.words[start : start + len(words)] == words
        for words in case.stimuli
        for start in range(max(0, at - len(words) + 1), at + 1)
    )


def _clauses(passage: Passage) -> Iterator[tuple[int, int]]:
    """Token ranges of the main clauses: reasons and conditions assert nothing."""
    inside = {i for mention in passage.mentions for i in range(mention.first, mention.last)}
    first, subordinate = 0, False
    for index, token in enumerate(passage.tokens):
        naming = token.text == "as" and passage.tokens[index - 1].text in _NAMING
        opens_subordinate = token.text in _SUBORDINATING and not naming
        divides = token.text in ",;:(—–，" or token.text in _CONCLUDING | _CONTRASTING
        if index not in inside and (opens_subordinate or divides):
            if not subordinate:
                yield first, index
            first, subordinate = index + 1, opens_subordinate
    if not subordinate:
        yield first, len(passage.tokens)


def _read(case: Case, passage: Passage, first: int, last: int) -> Iterator[Claim]:
    mentions = [mention for mention in passage.mentions if first <= mention.first < last]
    own = [mention for mention in mentions if not _is_copied(case, passage, mention)]
    if mentions and (not own or _restates(case, passage.words_between(first, last))):
        yield Claim("restatement", None, passage.span)
        return
    for mention in own:
        kind, span = _role(case, passage, mention, first, last), passage.span_of(mention)
        before = case.text[passage.start : span[0]]
        if case.cues(r"<negation>\s*\Z").search(before):
            kind = "negation"
        called_correct = case.cues(_CALLED_CORRECT).match(case.text[span[1] : passage.end])
        in_bold = before.endswith("**") and _BOLD_ENDS.match(case.text, span[1], span[1] + 4)
        if kind != "negation" and (called_correct or (in_bold and before.strip("*-# "))):
            yield Claim("answer", mention.option, span, explicit=bool(called_correct))
        else:
            yield Claim(kind, mention.option, span)


def _is_asked_about(case: Case, before: list[str]) -> bool:
    """Whether these words are "the sentiment is", with a subject that the question has."""
    subject = set(before[:-1]) - FUNCTION_WORDS
    return before[-1:] == ["is"] and bool(subject) and subject <= case.question_words


def _role(case: Case, passage: Passage, mention: Mention, first: int, last: int) -> ClaimKind:
    before = [w for w in passage.words_between(first, mention.first) if w not in _SOFTENERS]
    after = [w for w in passage.words_between(mention.last, last) if w not in _SOFTENERS]
    if _DENIED_BEFORE.search(" ".join(before)) or _DENIED_AFTER.match(" ".join(after)):
        return "negation"
    sequel = [token.text for token in passage.tokens[mention.last : mention.last + 2]]
    if sequel in ([",", "who"], [",", "which"]) or (len(sequel) == 2 and sequel[0] == ":"):
        return "mention"  # It is being described, and not yet chosen.
    if before[-2:] == ["would", "be"]:
        return "mention"  # Perhaps of another sentence than the one that was asked about.
    asked = case.question_words - FUNCTION_WORDS
    predicate = next((word for word in after if word not in _AUXILIARIES), "")
    if (
        (before in ([], ["the"]) and not predicate and "was" not in after and "is" not in after)
        or predicate in asked
        or (len(predicate) > 3 and any(word.startswith(predicate) for word in asked))
        or predicate in _NAMING_THE_ANSWER
        or (_IDENTIFYING.search(" ".join(before)) and after[:1] in ([], ["not"], ["rather"]))
        or (after in ([], ["overall"]) and _is_asked_about(case, before))
    ):
        return "answer"
    # "Casey was born in Ohio" goes on about something else. Only English shows that reliably.
    topic = [word for word in after if word.isalpha() and word not in FUNCTION_WORDS | _AUXILIARIES]
    english = not FUNCTION_WORDS.isdisjoint(case.question_words) and "".join(topic).isascii()
    strays = len(topic) > 1 and not any(f" {word} " in case.prompt_words for word in topic)
    return "digression" if english and strays and mention.last - mention.first < 3 else "mention"


def _is_a_verb(option: str) -> bool:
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
    if (pair := poles(case)) is None or _is_a_verb(pair[0]):
        return None
    match = case.cues(_POLAR).match(case.text, *passage.span)
    return Claim("answer", pair[not match[2]], match.span(1), explicit=True) if match else None


def restated(case: Case) -> Claim | None:
    """ "Crimson is not less than Gray" for "Is Crimson less than Gray?", and "I believe that…"."""
    if (pair := poles(case)) is None:
        return None
    read = _opinion if _is_a_verb(pair[0]) else _reply
    if read is _reply and not re.search(r"[.!。]\W*\Z", case.window[-20:]):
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
    text = sentence.text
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
        supports = bool(view["supports"] or view["agreed"])
        return None if _NOT_OWN.search(between) else supports != _is_denied(words_of(between))
    said = text[view.end() :]
    if (holds := _verdict(said)) is None:
        holds = _says_it_back(case, said, whole=False)
    return None if holds is None else holds != bool(view[1])


def _says_it_back(case: Case, said: str, whole: bool) -> bool | None:
    """With `whole`, the words must be the proposition and next to nothing else."""
    words = words_of(said)
    propositions = [words_of(each.rpartition(": ")[2]) for each in case.prompt_sentences]
    if whole:
        propositions = [p for p in propositions if len(words) <= len(p) + 2 and words[:1] == p[:1]]
    readings = {_agrees(each, words, spare=not whole) for each in propositions} - {None}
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
    return not _is_denied([*proposition, *stretch])


def _is_denied(words: list[str]) -> bool:
    return sum(map(bool, map(_NEGATION.fullmatch, words))) % 2 == 1


def _stem(word: str) -> str:
    return re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)\Z", "", word)[:6]
