"""Variants change a template's own words, and leave its data and its right answers alone."""

import re
from dataclasses import replace

import pytest

import probedeck
from probedeck.engine.analysis.rewording import under_variants
from probedeck.engine.extraction.prompt_layout import read_listing
from probedeck.engine.runs.finding import open_results
from probedeck.errors import InputError
from probedeck.prompts.conversation import texts_of
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.prompts.study.variants import Variants
from support import john, write_rows

QUESTIONS = [f"Note: Sum {n}.\nWhat is Answer: {n} + 1?" for n in range(10, 18)]
"""With line breaks, capitals and labels of their own, which must stay."""
ASKED = r"Question: {{ q }}\nA. {{ a }}\nB. {{ b }}\nC. {{ c }}\nAnswer A, B or C:"
LETTERS = f"""options = ["A", "B", "C"]
gold = "{{{{ key }}}}"
[data]
file = "sums.csv"
[demonstrations]
count = 3
[variables]
asked = "{ASKED}"
[templates]
"""
TEXTS = """options = ["{{ a }}", "{{ b }}", "{{ c }}"]
gold = "{{ right }}"
[data]
file = "sums.csv"
[templates]
"""
AS_TEXT = (
    r't = "{% for s in demonstrations %}{{ s.asked }} {{ s.gold }}\n\n{% endfor %}{{ asked }}"'
)
AS_TURNS = """t.turns = [
    { demonstrations = { user = "{{ shown.asked }}", assistant = "{{ shown.gold }}" } },
    { user = "{{ asked }}" },
]"""
RELABELLED = {"options as 1) 2)", "options as (a) (b)", "options in reverse order"}


@pytest.fixture
def vary(tmp_path):
    rows = ["q,a,b,c,key,right"]
    for n, question in enumerate(QUESTIONS, 10):
        choices = [f"Is {n + 1 + (place - n) % 3}" for place in range(3)]
        rows.append(f'"{question}",{",".join(choices)},{"ABC"[n % 3]},Is {n + 1}')
    (tmp_path / "sums.csv").write_text("\n".join(rows))

    def vary(text, *phrases, measure=None):
        (path := tmp_path / "study.toml").write_text(text)
        study = load_study(str(path))
        cells = study.select(Selection())
        varied = Variants(study, next(iter(study.templates.values())), cells, measure)
        versions = varied.usual() | varied.phrased(phrases)
        items = {
            name: [own.item(key, cell, wording) for key, cell in cells.items()]
            for name, (own, wording) in versions.items()
        }
        return items, varied, versions

    return vary


@pytest.mark.parametrize("template", [AS_TEXT, AS_TURNS])
def test_the_gold_of_an_item_and_of_each_example_labels_the_right_sum(vary, template):
    changed, varied, _ = vary(LETTERS + template)
    assert {*RELABELLED, "examples shuffled", "ALL IN CAPITALS", "all on one line"} <= {*changed}
    for name, items in changed.items():
        for item, old in zip(items, varied.items, strict=True):
            whole = " ".join([*texts_of(item), item.gold])
            asked = whole.split("Note: Sum ")[1:]
            assert len(asked) == 4 and item.id == old.id and item.options == sorted(item.options)
            for each in asked:
                n = int(each[:2])
                assert f"Note: Sum {each}".startswith(QUESTIONS[n - 10])
                label = re.search(rf"(\w)[.)] Is {n + 1}", each)[1]
                assert re.search(r"or \w ?[:-]\s+(\w)", each, re.I)[1] == label, name
    assert changed["options as (a) (b)"][0].prompt.endswith("Answer a, b or c:")


@pytest.mark.parametrize(
    "listing",
    [
        r"Choose one of: {{ options | join(', ') }}.",
        r"A. {{ a }}\nB. {{ b }}\nC. {{ c }}",
        r"(A) {{ options[0] }} (B) {{ options[1] }} (C) {{ options[2] }}",
        r"{% for o in options %}{{ loop.index }}. {{ o }}\n{% endfor %}",
    ],
)
def test_options_that_are_texts_are_found_under_their_new_labels(vary, listing):
    changed, varied, _ = vary(TEXTS + f't = "{{{{ q }}}}\\n{listing}\\nAnswer:"')
    for name, labels in (("options as 1) 2)", "123"), ("options as (a) (b)", "abc")):
        for item, old in zip(changed[name], varied.items, strict=True):
            found = read_listing(item.prompt, tuple(item.options))
            assert found.options == dict(zip(labels, old.options, strict=True))
    for item, old in zip(changed["options in reverse order"], varied.items, strict=True):
        assert re.findall(r"Is \d+", item.prompt) == item.options == old.options[::-1]
        assert item.gold == old.gold


@pytest.mark.parametrize(
    ("text", "measure"),
    [
        (LETTERS + AS_TEXT.replace("s.gold", "s.key"), None),
        (LETTERS + r't = "1 + 1?\nA. 1\nB. 2\nC. 3\nAnswer: B\n{{ asked }}"', None),
        ('correct = "answer == key"\n' + LETTERS + AS_TEXT, None),
        (LETTERS + AS_TEXT, "logp('B')"),
        (LETTERS + 't = "I think it is ({{ key }}), myself. {{ asked }}"', None),
        (TEXTS + f't = "I think it is {{{{ key }}}}, myself. {ASKED}"', None),
        (LETTERS + 't = "If unsure, say A. {{ asked }}"', None),
        (LETTERS.replace('gold = "{{ key }}"', "") + 't = "{{ asked }}"', None),
    ],
)
def test_labels_stay_where_something_would_go_on_using_them(vary, text, measure):
    changed, varied, _ = vary(text, measure=measure)
    assert varied.obstacle and RELABELLED.isdisjoint(changed) and len(changed) > 5


@pytest.mark.parametrize("text", [LETTERS + AS_TEXT, TEXTS + f't = "{ASKED}"'])
@pytest.mark.parametrize(
    ("option", "left"),
    [
        ("Both A and B", set()),
        ("(A) or (B).", set()),
        ("None of the above", RELABELLED - {"options in reverse order"}),
        ("Vitamins A and B", RELABELLED),
    ],
)
def test_an_option_that_speaks_of_others_keeps_its_meaning(vary, tmp_path, text, option, left):
    (table := tmp_path / "sums.csv").write_text(table.read_text().replace("Is 20", option))
    assert RELABELLED & vary(text)[0].keys() == left


@pytest.mark.parametrize(
    ("text", "measure", "unsuited"),
    [
        (LETTERS + 't = "Give the letter. {{ asked }}"', None, "options as 1) 2)"),
        (LETTERS.replace("{{ a }}", "{{ a }} too") + AS_TEXT, None, "options in reverse order"),
        (TEXTS + f't = "{ASKED}"', "share(options[0])", "options in reverse order"),
    ],
)
def test_a_change_that_would_alter_the_meaning_is_left_out(vary, text, measure, unsuited):
    assert RELABELLED - vary(text, measure=measure)[0].keys() == {unsuited}


def test_a_prompt_without_labels_has_variants_too(vary):
    changed, *_ = vary(TEXTS + 't = "{{ q }} Say which <s>, briefly."')
    assert {
        name: items[0].prompt.replace(items[0].notes["q"], "Q") for name, items in changed.items()
    } == {
        "a line for each sentence": "Q\nSay which <s>, briefly.",
        "ALL IN CAPITALS": "Q SAY WHICH <s>, BRIEFLY.",
        "all in lower case": "Q say which <s>, briefly.",
        "a space at the end": "Q Say which <s>, briefly. ",
        "a line break at the end": "Q Say which <s>, briefly.\n",
        "between Question: and Answer:": "Question: Q Say which <s>, briefly.\nAnswer:",
    }


def test_every_turn_changes_and_the_stop_texts_follow(vary):
    turns = """t.turns = [
        { system = "Answer: briefly" }, { user = "{{ q }}\\nAnswer:" }, { model = "first" },
        { user = "You said {{ first.answer }}.\\nAnswer:" },
        { model = "last", prefill = "Answer:" },
    ]\n[extraction]\nstop = ["Answer:", "\\n"]"""
    changed, _, versions = vary(TEXTS + turns, "Answer: => Reply: | {{ a }}?")
    item = changed["Answer: → Reply:"][0]
    system, first, _, second, prefill = texts_of(item)
    assert (system, first) == ("Reply: briefly", f"{item.notes['q']}\nReply:")
    assert (second, prefill) == ("You said ⟦first.answer⟧.\nReply:", "Reply:")
    assert item.turns["first"]["prompt"] == first
    assert changed["Answer: → {{ a }}?"][0].prefill == f"{item.options[0]}?"
    assert versions["Answer: → Reply:"][0].rules.stop == ["Answer:", "\n", "Reply:"]
    with pytest.raises(InputError, match="own words do not have 'What is'"):
        vary(TEXTS + turns, "What is => Name")


def test_a_passage_keeps_its_regions(vary):
    text = '[factors]\nn = [1]\n[regions]\na = "Go: {{ n }}"\nb = "now"\n'
    changed, *_ = vary(text + '[templates]\nt = "Note: x\\nSo:"')
    assert len(changed) > 3
    for (item,) in changed.values():
        assert [item.prompt[start:end] for start, end in item.regions.values()] == ["Go: 1", "now"]


def test_the_control_studys_sentences_are_its_data():
    study = load_study("control")
    cells = study.select(Selection(where={"format": ["long"]}, sample=2))
    for own, wording in Variants(study, study.templates["paper"], cells).usual().values():
        for key, cell in cells.items():
            context, item = study.context(cell), own.item(key, cell, wording)
            assert context["sentence"] in item.prompt and item.gold == context["gold"]


@pytest.fixture
def varied(store, tmp_path):
    """From each prompt's answers: right, wrong or none."""

    def run(name, said):
        words = {"r": "John", "w": "Mary", "-": "Hm."}
        rows = [john(words[each], id=str(n), g="ab"[n % 2]) for n, each in enumerate(said)]
        path = write_rows(tmp_path / f"{name}.jsonl", rows)
        results = open_results(store, probedeck.import_file(path, store=store.path)[0].id)
        results.spec = replace(results.spec, group_by=["g"])
        return results

    def varied(own, **others):
        return under_variants(run("own", own), {n: run(n, s) for n, s in others.items()}, None)

    return varied


def test_a_variant_with_few_answers_is_counted_apart_from_the_range(varied):
    table = varied("rrrrrrwwww", dash="rr--------", caps="wwwwr-----", lower="rrrrrrrww-")
    assert table.notes[1:4] == [
        "2 of the 4 prompts left too many records unanswered to be compared. "
        "The worst is “dash”, with 2 of 10.",
        "Over the other 2, accuracy ranges from 60.0% to 77.8%, a spread of 17.8 points.",
        "The change that moves it most is “lower”.",
    ]
    assert [cells[:3] + cells[-2:] for cells in table.cells()] == [
        ["as it is", "100.0%", "60.0%", "60.0% of 5", "60.0% of 5"],
        ["lower", "90.0%", "77.8%", "80.0% of 5", "75.0% of 4"],
        ["caps", "50.0%", "20.0%", "33.3% of 3", "0.0% of 2"],
        ["dash", "20.0%", "100.0%", "100.0% of 1", "100.0% of 1"],
    ]


def test_an_original_with_few_answers_is_no_end_of_the_range(varied):
    said = " ".join(varied("w---", one="rrww", two="rrrw").notes)
    assert "“as it is”, with 1 of 4" in said and "50.0% to 75.0%" in said and "moves" not in said


@pytest.mark.slow
def test_python_runs_a_users_wordings(warm, tiny_gpt):
    given = {"sample": 4, "mode": "score", "store": warm.store}
    wordings = ["t5-qa", "Answer: => So:", "{{ sentence }} Who?"]
    rows = probedeck.variants("control", tiny_gpt, wordings=wordings, **given)
    first, other = rows[0], next(row for row in rows if row["change"] == "t5-qa")
    assert {"Answer: → So:", wordings[2]} <= {row["change"] for row in rows}
    (alone,) = probedeck.run("control", tiny_gpt, template="t5-qa", **given).report()[-1:]
    assert other["accuracy"] == alone["accuracy"]
    assert other["paired"]["difference"] == pytest.approx(other["accuracy"] - first["accuracy"])
    with pytest.raises(InputError, match="as a wording"):
        probedeck.variants("control", tiny_gpt, wordings="t5qa", **given)
