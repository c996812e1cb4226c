"""One key settles a whole group in review, so one decision must be right for all of it."""

import pytest

from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.review_groups import group_by_shape
from support import write_rows

PAIRS = [("cat", "dog"), ("fox", "hen"), ("boy", "girl")]


@pytest.fixture
def groups_of(store, tmp_path):
    def find(rows):
        results = Results(import_file(store, write_rows(tmp_path / "a.jsonl", rows))[0])
        return group_by_shape(results.rows, results.extractor)

    return find


def asked(question, output, a, b, gold=None):
    options = sorted([f"the {a}", f"the {b}"])
    prompt = f"The {b} was chased by the {a}. {question}"
    return {"prompt": prompt, "output": output, "options": options, "gold": f"the {gold or a}"}


def test_one_key_codes_restatements_as_one_by_one_would(groups_of):
    rows = [
        asked(question, output, a, b, gold)
        for a, b in PAIRS
        for question, gold in (("Who did the chasing?", a), ("Who fled?", b))
        for output in (
            f"The {a} chased the {b}.",
            f"The {b} was chased by the {a}.",
            f"The {a} pursued the {b}.",
        )
    ]
    groups = groups_of(rows)
    assert [len(group.rows) for group in groups] == [3] * 6
    assert "⟨X⟩ was chased by ⟨Y⟩." in {group.shape for group in groups}
    for group in groups:
        coded = group.corrected(first := group.rows[0], first.doc["gold"])
        assert coded == [(row, row.doc["gold"]) for row in group.rows]
        assert group.others(first) == group.rows[1:]


def test_an_unnamed_option_goes_only_where_the_prompt_says_the_same_of_the_options(groups_of):
    pairs = [("cat", "dog"), ("cat", "dog"), ("dog", "cat"), ("fox", "hen")]
    (group,) = groups_of([asked(f"Who, {n}?", "The chaser.", *two) for n, two in enumerate(pairs)])
    first, second, *_ = group.rows
    assert group.corrected(first, "the cat") == [(first, "the cat"), (second, "the cat")]
    assert group.corrected(first, None) == [(row, None) for row in group.rows]


def test_a_number_that_the_prompt_has_too_stays_in_sight(groups_of):
    rows = [{"prompt": f"Round {n},000.", "output": f"{n},000", "gold": "1000"} for n in (1, 1, 2)]
    assert {group.shape for group in groups_of(rows)} == {"1,000", "2,000"}
