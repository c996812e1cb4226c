"""A cell of a study's data prints as it was typed, and tests as what it means."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probedeck.console.cli import main
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.planning import plan_study
from probedeck.errors import InputError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study


def study_file(folder, data, template, top="", section="", name="d.csv"):
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    text = f'{top}\n[data]\nfile = "{name}"\n{section}\n[templates]\nt = {json.dumps(template)}\n'
    (folder / "s.toml").write_text(text)
    return str(folder / "s.toml")


def prompts(*arguments, **options):
    return sorted(item.prompt for item in load_study(study_file(*arguments, **options)).items())


@pytest.mark.parametrize("section", ["", "factors = []", 'factors = ["negated", "n"]'])
def test_truth_and_numbers_whatever_the_other_rows_hold(tmp_path, section):
    data = "id,negated,n\na,FALSE,0\nb,TRUE,1\nc,NA,NA\nd,false,1.0\ne,True,many\n"
    template = "{{ id }}{{ ' not' if negated }}{{ ' one' if n == 1 }}"
    expected = ["a", "b not one", "c", "d one", "e not"]
    assert prompts(tmp_path, data, template, section=section) == expected


CELLS = st.sampled_from(
    ["5.00", "5", "true", "TRUE", "007", "1e3", "1E+00", "NA", "-0", "+1", "١", "x y", "1,000"]
)


@settings(max_examples=40)
@given(st.lists(CELLS, min_size=1, max_size=6), st.booleans())
def test_a_cell_prints_as_typed(tmp_path_factory, cells, is_factor):
    data = "id\tprice\n" + "".join(f"r{n}\t{cell}\n" for n, cell in enumerate(cells))
    section = 'factors = ["price"]' * is_factor
    found = prompts(tmp_path_factory.mktemp("cells"), data, "{{ id }} ${{ price }}", "", section)
    assert found == [f"r{n} ${cell}" for n, cell in enumerate(cells)]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("d.csv", "a,b,price,mean-ratings,ok\n10,9,5.00,2.5,true\n"),
        ("d.jsonl", '{"a": 10, "b": 9, "price": 5.00, "mean-ratings": 2.5, "ok": true}\n'),
    ],
)
@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("price ~ ' ' ~ ok", "5.00 true"),
        ("a > b", "True"),
        ("a + b", "19"),
        ("[a, b]|max", "10"),
        ("[a, b]|sum", "19"),
        ("price * 2", "10"),
        ("'%.1f'|format(price)", "5.0"),
        ("mean_ratings >= 2.5", "True"),
        ("a in [10, 11]", "True"),
        ("a is even", "True"),
        ("'abcdefghijk'[a]", "k"),
        ("{10: 'ten'}.get(a)", "ten"),
        ("{true: 'yes'}[ok]", "yes"),
        ("range(b)|length", "9"),
    ],
)
def test_a_cell_computes_as_what_it_means(tmp_path, name, data, expression, expected):
    assert prompts(tmp_path, data, f"{{{{ {expression} }}}}", name=name) == [expected]


def test_a_gold_that_pandas_made_a_float_is_still_its_option(tmp_path):
    top = 'options = ["3", "4"]\ngold = "{{ right }}"'
    (item,) = load_study(study_file(tmp_path, "q,right\n2+2,4.0\n", "{{ q }}", top)).items()
    assert item.gold == "4"


def test_a_row_that_uses_the_templates_words_is_not_the_header(tmp_path):
    data = "noun,answer,category,other\ndog,yes,animal,plant\n"
    template = "Is a {{ noun }} an animal or a plant? Answer yes or no."
    assert prompts(tmp_path, data, template) == [template.replace("{{ noun }}", "dog")]


def checked(capsys, *words):
    assert main(["check", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


MANY = "".join(f"{n},dog\n" for n in range(300))


@pytest.mark.parametrize(
    ("name", "data", "place"),
    [
        ("d.csv", f"id,noun\n{MANY}x,\n", "empty or absent at .*line 302"),
        ("d.csv", "id,noun\n1,NA\n2,dog\n", "'NA' at .*line 2"),
        ("d.jsonl", '{"id": 1, "noun": "dog"}\n{"id": 2, "nuon": "cat"}\n', "absent at .*line 2"),
    ],
    ids=range(3),
)
def test_a_missing_value_in_a_prompt_is_pointed_out(tmp_path, capsys, name, data, place):
    path = study_file(tmp_path, data, "{{ id }}. A {{ noun|upper }}?", name=name)
    (warning,) = checked(capsys, path)["warnings"]
    assert re.search(f"In 1 of .* noun is printed .*{place}", warning)
    assert plan_study(load_study(path), Selection(), Settings("m")).spec.caveat in warning


@pytest.mark.parametrize("use", ["{% if noun %}A {{ noun }}{% endif %}", "{{ noun or '' }}"])
def test_a_missing_value_that_the_template_provides_for_is_not(tmp_path, capsys, use):
    data = "id,noun\n1,\n2,dog\n"
    warnings = checked(capsys, study_file(tmp_path, data, "{{ id }} " + use + "?"))["warnings"]
    assert warnings == []


@pytest.mark.parametrize(
    ("demonstrations", "shown"),
    [
        ('[{ q = "2+2", ask = "What is it?", a = "4" }]', "{{ d.q }} {{ d.ask }} {{ d.a }}"),
        ('["2+2 What is it? 4"]', "{{ d }}"),
    ],
)
def test_an_item_that_is_its_own_demonstration(tmp_path, capsys, demonstrations, shown):
    top = f'gold = "{{{{ a }}}}"\ndemonstrations = {demonstrations}'
    template = f"{{% for d in demonstrations %}}{shown}\n{{% endfor %}}{{{{ q }}}} What is it?"
    path = study_file(tmp_path, "q,a\n12+2,14\n2+2,4\n1+3,4\n", template, top)
    (warning,) = checked(capsys, path)["warnings"]
    assert "In 1 of 3 items, a demonstration is the item itself" in warning
    assert not checked(capsys, study_file(tmp_path, "q,a\n1+3,4\n", template, top))["warnings"]


def test_several_files_a_folder_and_a_glob(tmp_path, capsys):
    path = study_file(tmp_path, "id,q\n0,own\n", "{{ q }}", section='key = "id"')
    (folder := tmp_path / "lists").mkdir()
    (folder / "a.csv").write_text("id,q\n1,one\n2,two\n")
    (folder / "b.jsonl").write_text('{"id": 1, "q": "uno"}\n')
    (folder / "README.md").write_text("Two lists.")
    for given_as in (["a.csv", "b.jsonl"], ["."], ["[ab].*"]):
        design = checked(capsys, path, *(f"--data={folder / each}" for each in given_as))
        assert (design["items"], design["factors"]["file"]) == (3, ["a", "b"])


def test_a_template_that_fails_names_the_row(tmp_path):
    with pytest.raises(InputError, match=r"'NA' is not a number, on the row at .*line 3"):
        prompts(tmp_path, "id,n\na,1\nb,NA\n", "{{ n * 2 }}")
