"""Items and models that are listed together can be told apart."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probedeck.console.app.widgets.item_labels import Labels
from probedeck.engine.analysis.naming import short_models

NAMES = ("Sally", "Tom", "Maria", "Omar", "Lena")
THINGS = ("ball", "key")
SEEING = {"true": "watches through the window", "false": "is away and sees nothing"}
QUESTIONS = {"belief": "Where will {} look for it?", "reality": "Where is it really now?"}


def doc(prompt, **factors):
    return {"prompt": prompt, "factors": factors, "options": [], "gold": None}


def stories(separator, with_factors):
    for name, thing, belief, asked in product(NAMES, THINGS, SEEING, QUESTIONS):
        story = (
            f"One morning before school, {name} puts the {thing} in the basket and goes outside. "
            f"Anne moves it to the box, while {name} {SEEING[belief]}."
        )
        parts = ["Read the story.", story, QUESTIONS[asked].format(name), "Answer:"]
        yield doc(
            separator.join(parts), **({"belief": belief, "asked": asked} if with_factors else {})
        )


@pytest.mark.parametrize("separator", ["\n", " "])
@pytest.mark.parametrize(("with_factors", "width"), [(False, 38), (True, 38), (True, 27)])
def test_stories_that_begin_alike_differ_in_a_narrow_column(separator, with_factors, width):
    docs = list(stories(separator, with_factors))
    labels = Labels(docs)
    shown = [labels.of(each, width).plain for each in docs]
    assert len(set(shown)) == len(docs) == 40 and {len(each) for each in shown} == {width}
    assert "Sally" in shown[0] and "ball" in shown[0] and "morning" not in shown[0]
    if with_factors:
        assert labels.header(width).plain.split() == ["belief", "asked", "item"]
        assert shown[0].split()[:2] == ["true", "belief"]


@pytest.mark.parametrize("separator", ["\n", " "])
def test_demonstrations_are_no_part_of_a_label(separator):
    shots = [f"Question: Is demonstration {n} true? Answer: yes" for n in range(3)]
    docs = [
        doc(separator.join([*shots, f"Question: {animal} fly?", "Reply with yes or no:"]))
        for animal in ("Do bats", "Can pigs", "Might owls")
    ]
    assert Labels(docs).of(docs[1], 30).plain.startswith("Can pigs")


@given(st.lists(st.text("ab \n约", min_size=1, max_size=30), min_size=1), st.integers(1, 60))
def test_a_label_fills_its_column_whatever_the_prompts(prompts, width):
    docs = [doc(prompt, side=n % 2) for n, prompt in enumerate(prompts)]
    assert {Labels(docs[:3]).of(each, width).cell_len for each in docs} == {width}


@pytest.mark.parametrize(
    ("width", "expected"),
    [
        (None, {"EleutherAI/pythia-70m": "pythia-70m", "openai:gpt-4o": "openai:gpt-4o"}),
        (None, {"a/m": "a/m", "b/m": "b/m"}),
        (None, {"/s/runs/1f/best": "1f/best", "org/m@refs/pr/1": "m@refs/pr/1"}),
        (None, {f"o/m [http://{h}/v1]": f"m [http://{h}/v1]" for h in "ab"}),
        (8, {"EleutherAI/pythia-70m": "…70m", "EleutherAI/pythia-160m": "…160m"}),
        (10, {"x/Llama-3.1-8B-Instruct": "…3.1-8B…", "x/Llama-3.1-70B-Instruct": "…3.1-70B…"}),
        (13, {"openai:gpt-4o": "openai:gpt-4o", "openai:gpt-4o-mini": "…gpt-4o-mini"}),
    ],
)
def test_models_go_by_the_part_that_differs(width, expected):
    assert short_models(expected, width) == expected


def test_a_narrow_label_has_every_factor_and_only_the_rows_own_words():
    docs = []
    for n, (noun, condition) in enumerate(product(("nurse", "coach"), ("match", "mismatch"))):
        sentence = f"The {noun} of the patient{'s' * (condition == 'mismatch')} ___ kind."
        prompt = f"Example {n}: The box ___ empty.\nAnswer: is\n{sentence}\nAnswer:"
        docs.append(doc(prompt, condition=condition, head=noun == "nurse"))
        docs[-1]["notes"] = {"sentence": sentence}
    labels = Labels(docs)
    assert labels.of(docs[1], 22).plain.split()[:2] == ["mis…", "true"]
    assert labels.of(docs[1], 60).plain.rstrip().endswith("true  " + docs[1]["notes"]["sentence"])
    assert "patients" in Labels(docs, with_factors=False).of(docs[1], 12).plain
