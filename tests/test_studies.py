import gzip
import json
import tomllib
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probedeck.engine.services.advice import check_template
from probedeck.errors import InputError
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.item import item_id
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.editing import STARTER, Draft
from probedeck.prompts.study.studyfile import load_study, parse_study
from support import ROOT, shared

CONTROL = load_study("control")
AVERY = {"verb": ["told"], "action": ["come"], "first": ["Avery"], "second": ["Casey"]}
SMALL = '''options = ["a", "b"]
gold = "a"
[factors]
verb = ["x", { name = "y", past = "yed" }]
[templates]
plain = """
first line
{{ verb }}"""
'''


def study(text):
    return parse_study(Source("my.toml", text))


def one(name, template=None, **where):
    where = AVERY | {key: [value] for key, value in where.items()}
    (item,) = load_study(name).items(Selection(template, where))
    return item


def test_control_has_the_specified_items():
    items = list(CONTROL.items())
    assert len({item.id for item in items}) == len({item.prompt for item in items}) == 9900
    assert Counter((i.factors["construction"], i.factors["format"]) for i in items) == {
        ("object", "short"): 1500, ("object", "long"): 3000,
        ("passive", "short"): 1500, ("passive", "long"): 3000,
        ("subject", "short"): 300, ("subject", "long"): 600,
    }  # fmt: skip
    assert all(
        i.gold == i.factors["second" if i.factors["construction"] == "object" else "first"]
        for i in items
    )


def test_the_papers_prompts():
    long = one("control", construction="object", format="long", swapped="true")
    assert long.options == ["Casey", "Avery"]
    assert long.prompt == (
        "You will be given a context and a question. Answer the question with either "
        '"Casey" or "Avery".\nContext: Avery told Casey to come.\n'
        "Question: Who came, Casey or Avery?\nAnswer:"
    )
    assert one("control", construction="passive", format="short").prompt == (
        "You will be given a context and a question.\n"
        "Context: Avery was told by Casey to come.\nQuestion: Who came?\nAnswer:"
    )
    qa = one("control", "t5-qa", construction="object", format="short")
    assert qa.prompt == "question: Who came? context: Avery told Casey to come."


def test_primes_and_professions():
    primed = one(
        "control-primed",
        construction="object",
        format="long",
        swapped="false",
        primes="patient-agent",
    )
    assert primed.prompt.split("\n")[1:] == [
        "Context: Avery told Casey to come.",
        "Question: Who was told to come, Avery or Casey?",
        "Answer: Casey",
        "Question: Who told someone to come, Avery or Casey?",
        "Answer: Avery",
        "Question: Who came, Avery or Casey?",
        "Answer:",
    ]
    promised = one("control-primed", verb="promised", format="short", primes="agent-patient")
    assert "Who was promised something?\nAnswer: Casey" in promised.prompt
    assert load_study("control-primed").size() == 19800
    professions = list(load_study("control-professions").items())
    assert len(professions) == 6600
    assert "The bartender told the engineer to come." in {item.label for item in professions}


def test_the_authors_template_gives_the_prompts_that_they_sent():
    ours = {item.id: item for item in CONTROL.items(Selection("authors"))}
    with gzip.open(shared("control/zero-shot.jsonl.gz"), "rt") as file:
        rows = [row for line in file if (row := json.loads(line))["model"] == "gpt-3-davinci"]
    assert len(rows) == 9750
    for row in rows:
        item = ours[item_id({name: row[name] for name in CONTROL.levels})]
        assert (item.prompt, item.gold) == (
            row["prompt"].replace("Question:  ", "Question: "),
            row["gold"],
        )


@pytest.mark.parametrize("seed", [0, 1])
@given(st.integers(1, 400), st.integers(0, 400))
def test_samples_are_even_and_nested(seed, size, more):
    small = CONTROL.select(Selection(sample=size, seed=seed))
    assert list(CONTROL.select(Selection(sample=size + more, seed=seed)))[:size] == list(small)
    counts = Counter((cell["construction"], cell["verb"]) for cell in small.values())
    assert len(counts) == min(size, 22) and max(counts.values()) - min(counts.values()) <= 1


def test_ids_ignore_the_template_and_seeds_change_the_order():
    ids = [
        [i.id for i in CONTROL.items(Selection(t, sample=30, seed=s))]
        for t, s in (("paper", 0), ("authors", 0), ("paper", 1))
    ]
    assert ids[0] == ids[1] != ids[2]


def test_braces_in_values_go_in_literally_and_once():
    text = SMALL.replace('"x"', '"the set {verb} {{ verb }}"').replace(
        "first line", '{% raw %}{"a": {{x}}}{% endraw %}'
    )
    assert {i.prompt for i in study(text).items()} == {
        '{"a": {{x}}}\nthe set {verb} {{ verb }}',
        '{"a": {{x}}}\ny',
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "{{ verb }}",
            "{{ vreb }}",
            "line 8: templates.plain: unknown name 'vreb'. Did you mean 'verb'",
        ),
        ("{{ verb }}", "{{ verb ", "line 8"),
        ("{{ verb }}", "{{ verb.title }}", "line 8.*no field 'title'"),
        ("{{ verb }}", "{{ verb.pats }}", "line 8.*pats"),
        ("{{ verb }}", "{{ verb.__class__.__mro__ }}", "line 8.*unsafe"),
        ("{{ verb }}", "{% include '/etc/passwd' %}", "line 8"),
        ("{{ verb }}", "{{ 'a' * 10 ** 10 }}", "line 8.*limit"),
        ('gold = "a"', 'gold = "c"', "line 2.*not one of the options"),
        ('gold = "a"', 'gold = "a', "line 2"),
        ('gold = "a"', 'gold = "a"\ngroupby = []', "line 3.*Did you mean 'group_by'"),
        ('gold = "a"', 'gold = "a"\ngroup_by = ["verbs"]', "line 3.*Did you mean 'verb'"),
        (
            'gold = "a"',
            'gold = "a"\nmax_new_tokens = true',
            "line 3: max_new_tokens: write a whole",
        ),
        ('gold = "a"', 'gold = "a"\nbos = "of"', 'line 3: bos: write "auto" or "on" or "off"'),
        ('gold = "a"', 'gold = "a"\ndata.decimal = ";"', 'line 3: data.decimal: write "." or ","'),
        ('gold = "a"', 'gold = "a"\ndata.file = ""', "takes its items from a file"),
        ('gold = "a"', 'also_accept = ["b"]', "line 2: also_accept: the study has no gold"),
        ('["a", "b"]', '"a|b"', "line 1: options: write a list"),
        ("[templates]", "[variables]\nn = 1\n[templates]", "line 6: variables.n: write text"),
        ("[templates]", '[data]\nkeys = "a"\n[templates]', "line 6: data.keys: .*mean 'key'"),
        ("[templates]", "[extraction.cues]\nyes = [1]\n[templates]", "line 6: extraction.cues.yes"),
        ('["x", ', '["y", ', "line 4.*twice"),
        ('["a", "b"]', '["a", "a"]', "line 1.*different"),
        ("[templates]", '[extraction]\ndisable = ["cutoff"]\n[templates]', "line 6.*'cut-off'"),
        (
            "[templates]",
            '[extraction]\npatterns = ["("]\n[templates]',
            "line 6.*regular expression",
        ),
    ],
)
def test_a_broken_study_names_the_line(old, new, message):
    with pytest.raises(InputError, match=message):
        list(study(SMALL.replace(old, new)).items())


@given(st.data())
def test_any_damage_to_a_study_is_an_input_error_or_harmless(data):
    text = STARTER.read_text()
    start = data.draw(st.integers(0, len(text)))
    scrap = data.draw(
        st.sampled_from(["", "1", "[]", "{}", '"', "true", "{{", "[[", "\n", "=", ".x"])
    )
    try:
        items = list(
            study(text[:start] + scrap + text[start + data.draw(st.integers(0, 30)) :]).items(
                Selection(sample=3)
            )
        )
    except InputError as error:
        assert "my" in str(error) or "No item" in str(error)
    else:
        assert items


def test_unknown_factors_and_levels_suggest_the_nearest(cli):
    assert "Did you mean 'verb'" in cli.refuses("items", "control", "--where", "vrb=told")
    assert "Did you mean 'told'" in cli.refuses("items", "control", "--where", "verb=tolled")
    assert "Did you mean 'control'" in cli.refuses("items", "contrl")
    assert "Did you mean 'report'" in cli.refuses("repotr")


def test_a_huge_design_is_refused_unless_sampled():
    factors = "\n".join(f"f{n} = {list(range(10))}" for n in range(12))
    huge = study(
        f'gold = "a"\ngroup_by = "f3"\n[factors]\n{factors}\n[templates]\nt = "{{{{ f0 }}}}"'
    )
    with pytest.raises(InputError, match="1,000,000,000,000 items"):
        huge.select(Selection())
    sample = huge.select(Selection(sample=50))
    assert set(Counter(cell["f3"] for cell in sample.values()).values()) == {5}
    assert list(huge.select(Selection(sample=20))) == list(sample)[:20]


def test_cells_can_be_addressed_without_listing_them():
    cells = CONTROL.design.cells()
    assert [CONTROL.design.cell_at(i) for i in range(0, 9900, 97)] == cells[::97]


def test_new_writes_a_clean_study_and_never_overwrites(cli, tmp_path):
    design = cli.json("new", tmp_path / "mine.toml")
    assert (design["items"], design["warnings"]) == (144, [])
    assert cli.json("check", tmp_path / "mine.toml") == design
    assert "exists" in cli.refuses("new", tmp_path / "mine.toml")


def test_items_from_a_file_with_demonstrations_and_a_system_prompt():
    items = list(load_study(str(ROOT / "examples/pronouns.toml")).items())
    assert len(items) == 48 and {item.system for item in items} == {
        "Answer with one of the two phrases."
    }
    assert {item.prompt.count("Sentence:") - item.factors["shots"] for item in items} == {1}


def test_a_study_reads_only_inside_its_folder():
    with pytest.raises(InputError, match="own folder"):
        study('gold = "a"\n[data]\nfile = "../../etc/passwd"\n[templates]\nt = "x"')


@pytest.mark.parametrize("data", [None, "uds"])
def test_proto_roles_are_balanced_and_use_each_annotation_once(data):
    roles = load_study("proto-roles", data and str(shared(data)))
    assert ("model-labelled" in (roles.data.caveat or "")) == (data is None)
    keys = [each["key"] for row in roles.data.rows.values() for each in row["examples"]]
    assert len(keys) == len(set(keys))
    golds = Counter((row["property"], row["answer"]) for row in roles.data.rows.values())
    assert [
        golds[name, answer] for name in ("volition", "change_of_state") for answer in ("Yes", "No")
    ] == ([17, 17, 13, 13] if data else [3] * 4)
    shots = {
        i.factors["shots"]: i.prompt for i in roles.items(Selection("2", {"annotation": [keys[0]]}))
    }
    for count in range(3):
        assert shots[count + 1].endswith(shots[count].partition("\n")[2])
    assert shots[0].endswith("act on purpose?\nAnswer:")


@given(st.text(st.sampled_from("ab\"'\\\n\t{} #é\x1b\r")))
def test_saving_a_template_keeps_comments_and_every_byte(text):
    source = STARTER.read_text()
    saved = Draft(text).written(Source("s", source), Draft("?"), "plain", "plain")
    assert tomllib.loads(saved)["templates"]["plain"] == text
    assert all(line in saved for line in source.splitlines() if line.startswith("#"))


def findings(checked, name=None, selection=None):
    wording = checked.templates[checked.template_name(name)]
    return {each.code: each for each in check_template(checked, wording, selection or Selection())}


def test_warnings_and_their_fixes():
    assert findings(CONTROL) == {}
    assert findings(CONTROL, "authors")["trailing-space"].template.endswith("Answer:")
    assert "unused-factor" in findings(CONTROL, "t5-qa")
    assert "unused-factor" not in findings(CONTROL, "t5-qa", Selection(where={"format": ["short"]}))
    leaky = study(STARTER.read_text().replace("Answer:", "Answer: {{ gold }}"))
    assert findings(leaky)["leak"].template.endswith("Answer:")
    skewed = Selection(where={"construction": ["object", "subject"], "format": ["short"]})
    assert findings(CONTROL, None, skewed)["unbalanced-gold"].selection == {"balance": True}
    balanced = CONTROL.items(Selection(where=skewed.where, balance=True))
    assert Counter(item.options.index(item.gold) for item in balanced) == {0: 300, 1: 300}
