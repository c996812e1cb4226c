"""Studies made from tables, and drafts written back to study files."""

import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probedeck.errors import InputError
from probedeck.prompts.drafting import Draft
from probedeck.prompts.editing import STARTER
from probedeck.prompts.scaffold import Columns, create_study
from probedeck.prompts.source import Source


def made(tmp_path, text, gold=...):
    (table := tmp_path / "t.csv").write_text(text)
    columns = Columns(table)
    gold = columns.likely_gold() if gold is ... else gold
    study, _ = create_study(tmp_path / "s.toml", columns, gold, columns.likely_factors(gold))
    return sorted(study.items(), key=lambda item: item.prompt)


@pytest.mark.parametrize(
    "text",
    [
        "question,choices,answer\nOne?,x|y,x\nTwo?,y|z,z\n",
        "question,A,B,Answer\nOne?,x,y,A\nTwo?,y,z,b\n",
        "question,option_1,option_2,label\nOne?,x,y,1\nTwo?,y,z,2\n",
        "question,options,gold\nOne?,x|y,0\nTwo?,y|z,1\n",
    ],
)
def test_a_gold_is_an_option_or_its_letter_or_its_position(tmp_path, text):
    one, two = made(tmp_path, text)
    assert (one.options, one.gold, two.gold) == (["x", "y"], "x", "z")
    assert one.prompt == "Question: One?\nChoose one of: x, y.\nAnswer:"


def test_positions_that_could_count_from_0_or_1_are_refused_and_nothing_is_written(tmp_path):
    with pytest.raises(InputError, match="not one of the options"):
        made(tmp_path, "question,options,gold\nOne?,x|y|z,1\nTwo?,x|y|z,2\n")
    assert not (tmp_path / "s.toml").exists()


def test_few_golds_are_options_and_many_are_free_text(tmp_path):
    rows = "".join(f'{n},"Say ""{n}""",{"ab"[n // 4]},{"NY"[n % 2]},w{n}\n' for n in range(8))
    first = made(tmp_path, f"id,the-text,set,label,target\n{rows}")[0]
    assert (first.options, first.gold, first.factors) == (["N", "Y"], "N", {"set": "a"})
    assert 'Say "0"' in first.prompt and "w0" not in first.prompt
    (tmp_path / "s.toml").unlink()
    assert made(tmp_path, f"id,text,set,label,target\n{rows}", "target")[0].kind == "text"


def test_a_table_outside_the_studys_folder_is_copied_but_over_nothing(tmp_path):
    (table := tmp_path / "t.csv").write_text("text,answer\nOne?,1\nTwo?,2\n")
    (folder := tmp_path / "studies").mkdir()
    study, copy = create_study(folder / "a.toml", Columns(table), "answer", [])
    assert copy.read_text() == table.read_text() and (study.size(), study.kind) == (2, "number")
    table.write_text("text,answer\nThree?,3\n")
    with pytest.raises(InputError, match="another table"):
        create_study(folder / "b.toml", Columns(table), "answer", [])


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
    back = Draft.of(Source("s.toml", text), name, own["prompt"] if system else own)
    assert back.meaning == draft.meaning and "# Rival accounts" in text
    assert list(new["templates"])[:2] == ["plain", "last"] and new["factors"] == old["factors"]
