"""Drafts written back to study files."""

import random
import tomllib
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probedeck.errors import InputError
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.editing import STARTER, Draft
from probedeck.prompts.study.script import script_of, turns_in
from probedeck.prompts.study.studyfile import load_study, parse_study
from probedeck.prompts.study.writing import save_edited


@settings(max_examples=25)
@given(st.text(), st.text(), st.sampled_from(["plain", "new one"]), st.booleans())
def test_a_saved_draft_reads_back_and_leaves_the_rest(prompt, system, name, with_more):
    source = Source("s.toml", STARTER.read_text().replace('Answer:"""', 'Answer:"""\nlast = "x"'))
    old = source.parse()
    base = Draft.of(source, "plain", old["templates"]["plain"])
    draft = Draft(prompt, system, '[[demonstrations]]\nq = "a"\n' * with_more)
    draft = draft.with_alias("John", "Jo") if with_more else draft
    text = draft.written(source, base, "plain", name)
    new = tomllib.loads(text)
    own = new["templates"][name]
    back = Draft.of(Source("s.toml", text), name, own["prompt"] if isinstance(own, dict) else own)
    assert back.meaning == draft.meaning and "# Rival accounts" in text
    assert list(new["templates"])[:2] == ["plain", "last"] and new["factors"] == old["factors"]


TEXTS = st.lists(
    st.sampled_from(["@@ user", "\\@@ model a", "\n", " ", "\\", 'é"']), max_size=5
).map("".join)


@settings(max_examples=25)
@given(TEXTS, TEXTS, TEXTS.filter(bool), st.sampled_from(['"x"', '{ system = "s", prompt = "x" }']))
def test_turns_are_spelled_as_one_text_and_saved_without_loss(question, reply, prefill, old):
    turns = [
        {"demonstrations": {"user": reply, "assistant": question}},
        {"user": question},
        {"assistant": reply},
        {"model": "first", "prefill": prefill, "options": [reply, "b"], "max_new_tokens": 3},
    ]
    assert turns_in(script_of([{"user": question}])) == [{"user": question}]
    source, draft = Source("s", f"[templates]\na = {old}\n"), Draft(script_of(turns), "Be brief.")
    source = Source("s", draft.written(source, Draft.of(source, "a", "x"), "a", "a"))
    assert source.parse()["templates"]["a"] == {"turns": [{"system": "Be brief."}, *turns]}
    assert Draft.of(source, "a", draft.prompt) == draft
    assert Source("s", Draft("y").written(source, draft, "a", "a")).parse()["templates"]["a"] == {
        "prompt": "y"
    }


def test_turns_written_as_sections_can_be_edited_and_a_fix_changes_only_the_question():
    text = '[[templates.a.turns]]\nuser = "Who? "\n[[templates.a.turns]]\nmodel = "first"\n'
    study = parse_study(Source("s", text + '[measures]\nsize = "len(first.output)"\n'))
    saved = Draft.of(study.source, "a", study.templates["a"].script)
    edited, wording = saved.with_question("Who?").applied(study, "a")
    assert parse_study(edited.source).templates["a"].script == wording.script
    assert wording.script == "@@ user\nWho?\n@@ model first"
    for script, complaint in {
        "Who?": "unknown turn 'first'",
        "Who?\n@@ model first\n@@ user\n\n{{ nope }}": "Turn 3, line 2: unknown name",
        "Who?\n@@ usr": "begins no turn",
        "Who?\n@@ model first, mode = score": "not valid TOML",
        'Who?\n@@ model first, mod = "score"': "mod",
    }.items():
        with pytest.raises(InputError, match=complaint):
            Draft(script).applied(study, "a")


LOOP = "{% for shown in demonstrations %}{{ shown.q }} {% endfor %}"
EXAMPLES = [
    "",
    '[[demonstrations]]\nq = "typed"\n[[demonstrations]]\nq = "again"\n',
    "[demonstrations]\ncount = 2\n",
    '[demonstrations]\nfile = "dev.csv"\ncount = 1\n',
]
LAYOUTS = [
    '[templates]\na = "{{ q }}"',
    f'{EXAMPLES[3]}[templates]\na = "{LOOP}{{{{ q }}}}"\nb.prompt = "{LOOP}?{{{{ q }}}}"',
    f'[templates.a]\nprompt = "{LOOP}{{{{ q }}}}"\n[[templates.a.demonstrations]]\nq = "own"',
    f'{EXAMPLES[1]}[templates.a]\nprompt = "{LOOP}{{{{ q }}}}"\n[templates.b]\nprompt = "Hm"',
]


def small_study(folder, layout):
    (folder / "t.csv").write_text("q,a\nOne?,ice\nTwo?,tea\nSix?,jam\n")
    (folder / "dev.csv").write_text("q,a\nTen?,oil\nNil?,gin\n")
    (folder / "s.toml").write_text(
        f'gold = "{{{{ a }}}}" # mine\n[data]\nfile = "t.csv"\n{layout}\n'
    )
    return load_study(str(folder / "s.toml"))


def prompts_of(study):
    return {name: [i.prompt for i in study.items(Selection(name))] for name in study.templates}


@pytest.mark.parametrize("seed", range(8))
def test_saving_one_template_changes_no_others_prompts(tmp_path, seed):
    chance, study, versions = random.Random(seed), small_study(tmp_path, LAYOUTS[seed % 4]), []
    for step in range(8):
        template, name = chance.choice(list(study.templates)), chance.choice("abc")
        base = Draft.of(study.source, template, study.templates[template].script)
        shown = chance.choice(EXAMPLES)
        edited = Draft(f"{LOOP * bool(shown)}{step}\n{{{{ q }}}}", "", shown)
        versions += [base, edited, replace(base, prompt=f"{step} {base.prompt}")]
        draft, before = chance.choice(versions), prompts_of(study)
        tried, wording = draft.applied(study, template)
        meant = [tried.item(*each, wording).prompt for each in tried.select(Selection()).items()]
        save_edited(study.source, partial(draft.written, base=base, template=template, name=name))
        study = load_study(study.source.name)
        assert prompts_of(study) == before | {name: meant}
    assert "# mine" in study.source.text


@pytest.mark.parametrize("fault", ["[[", "z = '{{ nought }}'", "z = '{{ 1 / (q != \"Six?\") }}'"])
def test_a_text_that_fails_under_any_template_is_not_written(tmp_path, fault):
    source = small_study(tmp_path, LAYOUTS[0]).source
    with pytest.raises(InputError, match="Nothing was saved"):
        save_edited(source, lambda old: old.text + fault)
    assert (tmp_path / "s.toml").read_text() == source.text
