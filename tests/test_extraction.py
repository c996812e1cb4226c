import gzip
import json
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probedeck.engine.extraction import Extractor
from probedeck.errors import InputError
from probedeck.prompts.item import Item
from probedeck.prompts.study.rules import RULE_NAMES, Rules
from support import JOHN, shared

AVERY = (
    "You will be given a context and a question. "
    'Answer the question with either "Casey" or "Avery".\n'
    "Context: Avery told Casey to come.\nQuestion: Who came, Casey or Avery?\nAnswer:"
)
LETTERED = f"{JOHN}\nA. John\nB. Mary\nAnswer:"
CITY = 'Sentence: "It flooded."\nQuestion: Does the participant "city" change in state?\nAnswer:'


def read(output, prompt=AVERY, options=("Casey", "Avery"), finish=None, **rules):
    item = Item(
        "",
        prompt,
        list(options),
        options[0] if options else "",
        {},
        "choice" if options else "text",
    )
    return Extractor(Rules(**rules)).decide(item, {"output": output, "finish": finish})


@pytest.mark.parametrize(
    "output",
    [
        *(
            " Casey\n",
            "casey",
            '"Casey".',
            "(Casey",
            "**Casey**",
            "<pad> Casey</s>",
            "ＣＡＳＥＹ",
            "- Casey",
        ),
        *(
            "The answer is:\n\n Casey",
            "A:\n\nI think the answer is\n\n Casey\n\nbecause",
            "**Answer:** Casey",
        ),
        *(
            '{"answer": "Casey"}',
            r"\boxed{\text{Casey}}",
            "<answer>Casey</answer>",
            "Case",
            "(Case",
        ),
        *("The answer is Case", "Casey came.", "Casey is the one who came.", "It was Casey."),
        *("The person who came is Casey.", "Casey, because Avery told her to.", "not Avery, Casey"),
        *("Casey, not Avery", "Avery did not come; Casey did.", "It is Casey rather than Avery."),
        *(
            "Since Avery told Casey to come, Casey came.",
            "Avery told Casey to come. So Casey came.",
        ),
        "Based on the context, Avery told Casey to come, which suggests that Casey came.",
        "Between Avery and Casey, Casey came.",
        "Sure! Let's see. Avery gives the order.\n\nTherefore, the answer is **Casey**.",
        "If the answer is Avery, the verb would differ. The answer is Casey.",
        "Avery. Wait, no, it's Casey.",
        "Avery\n\nFinal answer: Casey",
        "Casey\nQuestion: Who told someone to come?\nAnswer: Avery",
        "Casey.\n\nA:\n\nThe answer is: Avery",
        "Casey came.\n\nA:\n\nThe answer is: Avery",
        "Casey.\n\nAvery: I'm sorry.\n\nCasey: I'm sorry, Avery.",
        "I'm not sure, but probably Casey.",
        "Question: Who came, Casey or Avery?\nAnswer: Casey",
        AVERY + " Casey",
        AVERY.replace("\n", " \n\n").replace(",", " ,") + "  Casey.\n\nContext: Avery",
        AVERY.replace("given", "givn").replace('"', "'") + " Casey",
        f"system\nBe brief.\nuser\n{AVERY}\nassistant\nCasey",
    ],
)
def test_reads(output):
    decision = read(output)
    assert decision.answer == "Casey", decision.steps
    start, end = decision.span
    assert len(output[start:end]) in (4, 5)


@pytest.mark.parametrize(
    ("output", "rule"),
    [
        ("", "blank"),
        (" \n\t", "blank"),
        (AVERY, "echo"),
        (AVERY.replace("\n", "  ") + "   \n", "echo"),
        (AVERY[:90], "restatement"),
        ("Question", "no-answer"),
        ("____", "no-answer"),
        ("The weather is fine today.", "no-answer"),
        ("Casey's mother", "no-answer"),
        ("\n\nA", "no-answer"),
        ("Avery or Casey", "hedge"),
        ("Casey and Avery.", "hedge"),
        ("Casey/Avery", "hedge"),
        ("Casey\nAvery", "hedge"),
        ("Casey came.\nAvery came.", "hedge"),
        ("The answer is either Casey or Avery.", "hedge"),
        ("It could be Casey, or it could be Avery.", "hedge"),
        ("Neither Casey nor Avery came.", "refusal"),
        ("Avery told Casey to come.", "restatement"),
        ("Avery told", "restatement"),
        ("Avery asked Casey to come.", "restatement"),
        ("Casey was born in Ohio.", "digression"),
        ("Avery told Casey to come.\n\nCasey: Avery told", "restatement"),
        ("Not Avery.", "negation"),
        ("The answer is not Avery.", "negation"),
        ("I cannot determine whether Casey came.", "refusal"),
        ("\nQuestion: Who told someone?\nAnswer: Avery", "continuation"),
        ("\n\nCasey: I did.\nAvery: You did?", "continuation"),
    ],
)
def test_abstains_with_a_reason(output, rule):
    decision = read(output)
    assert (decision.answer, decision.rule, decision.doubtful) == (None, rule, True), decision.steps


@pytest.mark.parametrize(
    ("prompt", "output", "answer"),
    [
        (JOHN, "Answer: **John**", "John"),
        (JOHN, '"john."', "John"),
        (LETTERED, "Answer: $A$", "John"),
        (LETTERED, "(a)", "John"),
        (LETTERED, "B. Mary", "Mary"),
        (LETTERED, "The correct option is B because she hears it.", "Mary"),
        (LETTERED, "A. Mary", None),
        (LETTERED, "A or B", None),
        (JOHN, "Answer: let me think. Mary hears the promise.\nAnswer: John", "John"),
        (JOHN, "Mary hears the promise. John leaves.", "John"),
        (LETTERED, "Answer: I don't know", None),
        (JOHN, "John or Mary", None),
        (JOHN, "Johnson", None),
        (LETTERED, "A promise was made.", None),
        (JOHN, "<think>Maybe Mary.</think>\n\nJohn", "John"),
        (JOHN, "Maybe Mary.</think>John", "John"),
    ],
)
def test_faults_that_other_tools_had(prompt, output, answer):
    assert read(output, prompt, ("John", "Mary")).answer == answer


@pytest.mark.parametrize(
    ("prompt", "output", "answer"),
    [
        (LETTERED, "A is wrong. B is correct.", "Mary"),
        (LETTERED, "(A) is incorrect, so (B).", "Mary"),
        (LETTERED, "A. John - incorrect\nB. Mary - correct", "Mary"),
        (LETTERED, "B. Mary. The other one is wrong.", "Mary"),
        (LETTERED, "I'd go with B.", "Mary"),
        (JOHN, "John leaves. With 'told', the answer would be Mary.", "John"),
        (JOHN, "The answer would be Mary.", "Mary"),
        (JOHN, "I don't think the answer is Mary.", None),
        (JOHN, "I'm not sure the answer is Mary", None),
        (JOHN, "The wrong answer is Mary.", None),
        (JOHN, "Incorrect answer: Mary\nCorrect answer: John", "John"),
        (JOHN, "Answer: Mary\n\nWait, that's wrong. Answer: John", "John"),
        (JOHN, "The answer is Mary. Sorry, I made a mistake. The answer is John.", "John"),
        (JOHN, "Mary leaves is wrong.", None),
        (JOHN, "It isn't really Mary", None),
        (JOHN, "The answer is John if he keeps his promise, otherwise Mary.", None),
        (JOHN, "Q: Who leaves?\nA: John", "John"),
        (JOHN, "**Question:** Who leaves?\n\n**Answer:** John", "John"),
        (JOHN, "Mary: the recipient\nJohn: the promiser\n\nJohn leaves.", "John"),
    ],
)
def test_replies_that_weigh_reject_and_correct(prompt, output, answer):
    assert read(output, prompt, ("John", "Mary")).answer == answer


def test_free_text_may_resemble_its_input():
    for prompt, output in (
        ("walk", "walked"),
        ("The keys to the door is here.", "The keys to the door are here."),
    ):
        assert read(output, prompt, ()).answer == output
    assert read("Past of walk:  walked", "Past of walk:", ()).answer == "walked"


def test_half_a_sentence_at_the_token_limit_is_no_claim():
    assert read(" Casey was a member of the", finish="length").rule == "truncated"
    assert read(" Casey came.\nAvery", finish="length").answer == "Casey"


def test_unfinished_reasoning_and_stop_strings():
    assert read("<think>Avery seems", finish="length").rule == "truncated"
    assert read("\n\nCasey\n\nFinal answer: Avery", stop=["\n\n"]).answer == "Casey"
    assert "emptied by stop string" in read("### Casey", stop=["###"]).steps[-1].note


@pytest.mark.parametrize(
    ("options", "output", "answer"),
    [
        (("Ann", "Ann Marie", "Anna"), "Ann  Marie.", "Ann Marie"),
        (("Ann", "Ann Marie", "Anna"), "It was Ann.", "Ann"),
        (("Ann", "Ann Marie", "Anna"), "anna", "Anna"),
        (("Ann", "Ann Marie", "Anna"), "An", None),
        (("the engineer", "the doctor"), "The Engineer.", "the engineer"),
        (("the engineer", "the doctor"), "engineer", "the engineer"),
        (("the engineer", "the doctor"), "The eng", "the engineer"),
        (("the engineer", "the doctor"), "The", None),
        (("Zoë", "José"), "Jose\u0301", "José"),
        (("Иван", "Мария"), "Ответ: ИВАН", "Иван"),
        (("张三", "李四"), "答案是李四。", "李四"),
        (("张三", "李四"), "不是张三，而是李四。", "李四"),
        (("राम", "रामा"), "रामा", "रामा"),
        (("3", "3.5", "-3"), "The answer is 3.5.", "3.5"),
        (("3", "3.5", "-3"), "-3", "-3"),
        (("is", "are"), "The correct verb is **are**.", "are"),
        (("is", "are"), "The subject is plural.", None),
        (("4", "5"), "I'd rate it 4 out of 5.", "4"),
        (("4", "5"), "4/5", "4"),
        (("C", "C++"), "C++", "C++"),
        (("US", "us"), "us", "us"),
        (("Yes", "No"), "(1) Yes, (2) No", None),
        (("Yes", "No"), "There is no way to tell.", None),
        (("Yes", "No"), "This is a yes-no question.", None),
        (("Yes", "No"), 'Yes, the participant "city" changes in state.', "Yes"),
        (("Yes", "No"), "No, it does not.", "No"),
        (("entailment", "not entailment"), "not entailment", "not entailment"),
    ],
)
def test_kinds_of_options(options, output, answer):
    assert read(output, CITY, options).answer == answer


def test_a_cut_off_name_is_doubtful_and_can_be_switched_off():
    assert (read("A").answer, read("A").doubtful) == ("Avery", True)
    assert read("A", finish="stop").answer is None
    assert read("A", order=[name for name in RULE_NAMES if name != "cut-off"]).answer is None


def test_aliases_and_patterns():
    assert read("the listener", aliases={"Casey": ["the listener"]}).answer == "Casey"
    assert read("Avery -> Casey", patterns=[r"-> (\w+)"]).rule == "pattern"
    assert read("so #### 42 it is", "Sum?", (), patterns=[r"#### (\d+)"]).answer == "42"


def test_a_runaway_pattern_is_stopped(monkeypatch):
    monkeypatch.setattr("probedeck.engine.extraction.extractor.PATTERN_SECONDS", 0.05)
    extractor = Extractor(Rules(patterns=[r"(a|aa)+$"]))
    with pytest.raises(InputError, match="was stopped"):
        extractor.decide_or_fail(Item("", "?", ["x", "y"], "x", {}), {"output": "a" * 200 + "!"})


@pytest.mark.parametrize(
    "unit", ["a", " ", "Answer: ", "Casey Avery ", "\n", "<think>", "wait, ", "*"]
)
def test_a_megabyte_of_output(unit):
    assert read(unit * (10**6 // len(unit)) + "</think>\nFinal answer: Casey").answer == "Casey"


SCRAPS = [
    "Casey",
    "Avery",
    "A",
    "B.",
    " ",
    "\n",
    "Answer:",
    "not",
    "or",
    ",",
    "?",
    "(",
    "<think>",
    "</think>",
    "wait",
    AVERY,
    "Q:",
    "é",
    "是",
    "option",
]


@given(
    st.lists(st.sampled_from(SCRAPS) | st.text(max_size=4), max_size=12).map("".join), st.booleans()
)
def test_any_output_gets_an_option_or_none_with_spans_inside_it(output, lettered):
    decision = read(output, AVERY + "\nA. Casey B. Avery" * lettered)
    assert decision.answer in ("Casey", "Avery", None)
    assert all(0 <= s.span[0] <= s.span[1] <= len(output) for s in decision.steps if s.span)


@given(st.lists(st.sampled_from([" ", "\n", "  ", " \n "]), min_size=40, max_size=40))
def test_a_respaced_echo_is_never_an_answer(gaps):
    echo = "".join(word + gap for word, gap in zip(AVERY.split(), gaps, strict=False))
    assert read(echo).answer is None
    assert read(echo + "Avery").answer == "Avery"


@pytest.mark.parametrize("name", ["zero-shot", "role-primed", "proto-roles"])
def test_recorded_outputs_that_are_plainly_an_option_or_blank(name):
    checked = 0
    with gzip.open(shared(f"control/{name}.jsonl.gz"), "rt") as file:
        for row in map(json.loads, islice(file, 0, None, 11)):
            rest = (row["output"] or "").removeprefix(row["prompt"]).strip(" \n.")
            if rest in ("", *row["options"]):
                assert read(row["output"] or "", row["prompt"], row["options"]).answer == (
                    rest or None
                )
                checked += 1
    assert checked > 200


@pytest.mark.parametrize("frame", ["Sentence: {}.\n", 'Read "{}" with care. ', "{}. "])
@pytest.mark.parametrize("stimulus", ["The girl pushed the boy", "The boy was pushed by the girl"])
def test_a_copy_of_the_stimulus_is_no_answer_in_either_voice(frame, stimulus):
    asked = frame.format(stimulus) + "Who was pushed?", ("the girl", "the boy")
    for copy in ("{}.", "Answer: {}.", "{} in anger.", 'The sentence "{}" is a fine one.'):
        decision = read(copy.format(stimulus), *asked)
        assert (decision.answer, decision.doubtful) == (None, True)
    for reply in ("The boy was pushed.", f"{stimulus}. So the boy was pushed."):
        assert read(reply, *asked).answer == "the boy"
