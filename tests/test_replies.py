"""Replies in the styles of chat and reasoning models, and the words that they are read by."""

import json
import sys
from collections import Counter
from fractions import Fraction
from importlib import import_module

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probedeck.engine.extraction import Extractor
from probedeck.errors import InputError
from probedeck.prompts.item import Item
from probedeck.prompts.study.rules import Rules
from probedeck.prompts.study.studyfile import load_rules
from probedeck.prompts.values.numerals import parse_quantity, spell_number
from support import ROOT, john, shared, write_rows


def samples():
    """The file is model-written and model-labelled. Each question is followed by its replies:
    [output, answer], or [output] alone where it only matters that a person is asked."""
    found = []
    for line in (ROOT / "tests/fixtures/replies.jsonl").read_text(encoding="utf-8").splitlines():
        entry = json.loads(line)
        if isinstance(entry, dict):
            found.append((entry, []))
        else:
            found[-1][1].append(entry)
    return found


SAMPLES = samples()
FRUIT = "Which is a fruit?\nA. Carrot\nB. Apple\nC. Potato", ["Carrot", "Apple", "Potato"]
FORMAT = "Who left? Reply in two lines.\nReasoning: <why>\nAnswer: <name>", ["Ann", "Bob"]
DIGITS = [str(n) for n in range(8, 0, -1)]


def read(prompt, options, output, kind="number", finish=None, **rules):
    item = Item("", prompt, list(options), None, {}, "choice" if options else kind)
    return Extractor(Rules(**rules)).decide(item, {"output": output, "finish": finish})


@pytest.mark.parametrize(("question", "replies"), SAMPLES, ids=[q["about"] for q, _ in SAMPLES])
def test_replies(question, replies):
    missed = {}
    for output, *answer in replies:
        decision = read(question["prompt"], question["options"], output)
        if not ([decision.answer] == answer if answer else decision.doubtful):
            missed[output] = decision.steps[-1], decision.answer
    assert not missed


@pytest.mark.parametrize(
    ("prompt", "options", "output", "answer"),
    [
        ("Which?\nA. C\nB. A\nC. B", "CAB", "Answer: C. B", "B"),
        ("Sum?", ["5", "-5"], "The answer is −5.", "-5"),
        ("Sum?", ["3", "4"], "3.0", "3"),
        ("How many?", "123", "There are two items that sold less than 1 unit.", "2"),
        (*FORMAT, "Reasoning: Ann stayed at home.\nAnswer: Bob", "Bob"),
        (*FRUIT, "B. Apple. Carrot and potato grow underground.", "Apple"),
        (*FRUIT, "I have no opinion. Some might say that apple is best.", None),
        ("Sum?" + "".join(map("\n{}. {}".format, "ABCDEFGH", DIGITS)), DIGITS, "H. 1", "1"),
    ],
)
def test_numbers_and_letters_as_options_and_asked_for_formats(prompt, options, output, answer):
    assert read(prompt, options, output).answer == answer


@pytest.mark.parametrize(
    ("prompt", "output", "answer"),
    [
        ("Capital of France?", "<think>Lyon?</think>\n\nParis", "Paris"),
        ("Capital of France?", "The answer is Paris. It lies on the Seine.", "Paris"),
        ("Capital of France?", "It lies on the Seine.\n\n**Answer:** Paris", "Paris"),
        ("Capital of France?", "So \\boxed{\\text{Paris}}.", "Paris"),
        ("Capital of France?", '{"answer": "Paris", "sure": true}', "Paris"),
        ("Capital of France?", "<answer>Paris</answer>", "Paris"),
        ("Capital of the US?", "The answer is Washington, D.C.", "Washington, D.C."),
        ("Capital of France?", "Paris\n\nQuestion: And of Peru?\nAnswer: Lima", "Paris"),
        ("法国的首都？", "答案是巴黎。", "巴黎"),
        ("Translate: La réponse est non.", "The answer is no.", "The answer is no."),
        ("Write a line.", "Roses are red.\nViolets are blue.", "Roses are red.\nViolets are blue."),
    ],
)
def test_free_text(prompt, output, answer):
    assert read(prompt, (), output, "text").answer == answer


@pytest.mark.parametrize("output", ["So Mia has 1", "So Mia has 0.", "The answer is 1,"])
def test_a_number_at_the_token_limit_may_be_cut(output):
    assert read("How many has Mia?", (), output, finish="length").doubtful
    assert not read("How many has Mia?", (), output, finish="stop").doubtful


def test_a_study_adds_cue_words(cli, tmp_path):
    prompt, options = FRUIT
    output = "Erantzuna: B. Kontuz A aukerarekin"
    row = john(output.replace(":", " da"), prompt=prompt, options=options, gold="Apple")
    cli("import", write_rows(tmp_path / "rows.jsonl", [row]))
    (rules := tmp_path / "basque.toml").write_text(
        '[extraction.cues]\nanswer = ["erantzun*"]\nlink = ["da"]\n'
    )
    assert cli.lines("export", "last")[0]["answer"] is None
    cli("reextract", "last", "--study", rules)
    assert cli.lines("export", "last")[0]["answer"] == "Apple"
    assert "|cues:" in cli("report", "last", "--format=csv").stdout
    assert cli.json("reextract", "last", "--dry-run")["changed"] == 0


@pytest.mark.parametrize("line", ['anser = ["x"]', 'answer = ["|"]', "answer = 3"])
def test_faulty_cues(tmp_path, line):
    (rules := tmp_path / "rules.toml").write_text(f"[extraction.cues]\n{line}\n")
    with pytest.raises(InputError, match="line 2"):
        load_rules(str(rules))


def test_the_targets_hold_on_outputs_with_outside_labels(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "benchmarks"), *sys.path])
    labelled, counts = import_module("labelled"), {True: Counter(), False: Counter()}
    for path in shared("labelled").glob("*.jsonl.gz"):
        for row in labelled.split(path, held_out=False):
            counts[bool(row["options"])][labelled.outcome(row, labelled.decide(row))] += 1
    for own, agreement, unmarked in ((counts[True], 0.95, 0.005), (counts[False], 0.95, 0.005)):
        assert own["agree"] / own.total() > agreement
        assert own["wrong, unmarked"] / own.total() < unmarked


OUTPUTS = [reply[0] for _, replies in SAMPLES for reply in replies]
SCRAPS = st.sampled_from(sorted({w for text in OUTPUTS for w in text.split(" ") if len(w) < 12}))
GAPS = st.sampled_from([" ", " ", "", "\n", ". ", "\n\n", ", ", "**", ": "])
TEXTS = st.lists(st.tuples(SCRAPS | st.text(max_size=3), GAPS).map("".join), max_size=14).map(
    "".join
)
OPTIONS = st.lists(
    (st.sampled_from([*"ABCabI1234", "yes", "no", "0", "(a)"]) | SCRAPS | st.text(max_size=4))
    .map(str.strip)
    .filter(bool),
    min_size=2,
    max_size=5,
    unique=True,
)


@settings(max_examples=600)
@given(
    TEXTS,
    st.just([]) | OPTIONS,
    st.sampled_from(["", "ABCDE", "abcde", "12345", "①②③④⑤"]),
    st.lists(TEXTS | st.sampled_from(OUTPUTS), max_size=2).map("".join),
    st.sampled_from(["number", "text"]),
    st.sampled_from([None, "stop", "length"]),
    st.booleans(),
)
def test_nothing_can_raise(prompt, options, labels, output, kind, finish, quotes):
    listing = "".join(map("\n{}. {}".format, labels, options))
    output += listing[-9:] * quotes
    decision = read(prompt + listing, options, output, kind, finish)
    assert all(0 <= s.span[0] <= s.span[1] <= len(output) for s in decision.steps if s.span)
    if decision.answer is None:
        assert decision.doubtful
    elif options:
        assert decision.answer in options
    elif kind == "number":
        assert spell_number(Fraction(decision.answer)) == decision.answer


@given(st.decimals(-(10**12), 10**12, places=2), st.sampled_from(["{:f}", "{:,f}", "{:e}"]))
def test_a_number_is_read_as_it_was_written(number, form):
    assert parse_quantity(form.format(number)) == (Fraction(number), "")


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        *[(f"Answer: {five}", "-5") for five in ("\u20115", "-**5**", "-₹5", "минус 5", "负5")],
        (r"\boxed{-\,5}", "-5"),
        (r"\boxed{-\mathbf{5}}", "-5"),
        ("答案是一百五", "150"),
        ("答案是一百零五", "105"),
        ("Answer: 18\nConfidence: 90%", "18"),
        (r"\boxed{45^\circ}", "45"),
        ("Answer: 5 m/s", "5"),
        ("<details><summary>Thinking</summary>The answer is 5.</details>\n7", "7"),
        ("> Thinking: The answer is 5.\n> Or not.\n\n7", "7"),
        ("<mm:think>The answer is 5.</mm:think>7", "7"),
        ("```thinking\nThe answer is 5\n```\n7", "7"),
    ],
)
def test_numbers_that_are_beyond_doubt(output, answer):
    decision = read("What is it?", [], output)
    assert (decision.answer, decision.doubtful) == (answer, False)


def test_a_part_of_an_answer_is_never_taken_for_the_whole():
    formulas = [r"3 \pm 1", r"\ln 2", r"1 - \sqrt{2}", "3/x", r"\binom{5}{2}", r"\text{-}5", "-(5)"]
    said = ["**2.5** million", "**2.5** × 10³", "$5K", "5'11\"", "2 and a half", "five twelfths"]
    said += [">5", "~~12~~ 15", "42\n\nEdit: it is 44.", "\nConfidence: 90%", "10<sup>3</sup>"]
    outputs = [*(rf"\boxed{{{each}}}" for each in formulas), *(f"Answer: {each}" for each in said)]
    outputs += ["Die Antwort ist 3,142.", '{"answer": null, "confidence": 0.2}', "<think a=b>5"]
    assert [each for each in outputs if not read("What is it?", [], each).doubtful] == []
    assert read("Is it so?", ["Yes", "No"], "Yes, I can help!\n\nIt is not so.").doubtful
    assert read("Which?", [], "Answer:\n- Paris\n- Lyon", "text").doubtful
    assert read("Which?", [], "Answer: Paris\nActually, Lyon.", "text").doubtful


@pytest.mark.parametrize(
    "output",
    [
        '{"answer": "Z\\u00fcrich"}',
        '{"final_answer": "Zürich", "why": "x"}',
        "{'answer': 'Zürich'}",
        "Answer:\n```\nZürich\n```",
        "<answer>\n**Zürich**\n</answer>",
        "## Answer\nZürich",
        "答案：「Zürich」",
    ],
)
def test_free_text_comes_out_of_its_wrapping(output):
    assert read("Which city?", [], output, "text").answer == "Zürich"
