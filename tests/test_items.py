"""Where two features of a study meet, the items and their verdicts are still the right ones."""

from collections import Counter

import pytest

from probedeck.errors import InputError
from probedeck.prompts.formulas.records import RecordScope
from probedeck.prompts.golds import is_accepted, is_near
from probedeck.prompts.passages import join_regions
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.item_checks import find_slips
from probedeck.prompts.study.studyfile import load_study


@pytest.fixture
def made(tmp_path):
    def made(top, data, sections="", prompt="{{ q }}"):
        (tmp_path / "d.csv").write_text(data)
        text = f'{top}\n[data]\nfile = "d.csv"\n{sections}\n[templates]\nt = "{prompt}"'
        (tmp_path / "s.toml").write_text(text)
        return load_study(str(tmp_path / "s.toml"))

    return made


def slips(study):
    return [s.code for s in find_slips(study, study.templates["t"], study.select(Selection()))]


def test_a_computed_gold_is_right_despite_binary_rounding(made):
    (item,) = made('kind = "number"\ngold = "{{ q * 3 }}"', "q,r\n1.1,a\n").items()
    assert is_accepted(item.to_doc(), "3.3", "exact") and not is_accepted(
        item.to_doc(), "3.300001", "exact"
    )
    assert is_near("0.333333333333", str(1 / 3))
    assert not is_near("1000000000000.5", "1000000000000.25")


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("1 if big else 0", "0"),
        ("sum | int * 2", "10"),
        ("(sum ~ '') * 2", "55"),
        ("sum ~ zero + '!'", "50!"),
        ("sum * 2", "10"),
        ("sum + zero", "5"),
        ("zero or 'none'", "none"),
    ],
)
def test_a_variable_is_read_as_a_cell_is(made, code, shown):
    variables = '[variables]\nsum = "{{ q + 3 }}"\nbig = "{{ q > 3 }}"\nzero = "{{ q - 2 }}"'
    study = made('gold = "x"', "q,r\n2,a\n", variables, f"{{{{ {code} }}}}")
    assert [item.prompt for item in study.items()] == [shown]


def test_a_factor_of_numbers_has_no_quotes_in_a_list_or_in_json(made):
    prompt = "{{ [n, code] }} {{ {'n': [n, on], 'code': code} | tojson }}"
    study = made('gold = "x"', "n,on,code\n3,true,1\n", 'factors = ["n", "on"]', prompt)
    assert next(study.items()).prompt == """[3, '1'] {"code": "1", "n": [3, true]}"""


@pytest.mark.parametrize("turns", ["[false, true]", "[0, 1, 2]"])
@pytest.mark.parametrize(
    "gold",
    ["options[label]", "options_as_listed[label]", "options | first", "options[place | int]"],
)
def test_a_gold_by_position_stays_with_its_option(made, gold, turns):
    """`place` allows for the order itself, as a study may have been written to."""
    top = f'options = "options"\ngold = "{{{{ {gold} }}}}"\ncounterbalance = "turn"'
    place = "{{ 2 if turn is sameas true else -turn }}"
    rest = f'[factors]\nturn = {turns}\n[variables]\nplace = "{place}"'
    items = list(made(top, "q,options,label\nA?,x|y|z,0\n", rest).items())
    assert {item.gold for item in items} == {"x"}
    assert len({item.options[0] for item in items}) == len(items)


def test_a_column_called_answer_is_not_taken_for_the_models(made):
    def study(formula):
        top = 'options = ["x", "y"]\ngold = "{{ answer }}"'
        return made(top, "q,answer\nA?,x\n", f'[measures]\nm = "{formula}"')

    with pytest.raises(InputError, match="model_answer"):
        study("answer == gold")
    for formula in ("model_answer == factor_answer", "share(answer)"):
        (item,) = (own := study(formula)).items()
        scopes = [RecordScope(item.to_doc(), said) for said in "xy"]
        assert list(map(own.formulas.all["measures", "m"].root.evaluate, scopes)) == [1, 0]


def test_a_formula_compares_an_answer_with_a_gold_by_value(made):
    study = made(
        'kind = "number"\ngold = "{{ q }}"', "q,r\n5.0,a\n", '[measures]\nm = "answer==gold"'
    )
    assert (
        study.formulas.all["measures", "m"].root.evaluate(
            RecordScope(next(study.items()).to_doc(), "5")
        )
        == 1
    )


def test_missing_values_in_regions_other_golds_and_item_names(made):
    regions = '[regions]\none = "{{ q }}"\ntwo = "{{ r }}"'
    assert slips(made("", "q,r\nHi,NA\n", regions, "")) == ["missing-value"]
    assert slips(made("", "q,r\nHi,\nHo,x\n", regions, "")) == []
    with pytest.raises(InputError, match=r"1 of 2 rows have no r.*line 3"):
        slips(made('item_by = ["r"]', "q,r\nA,1\nB,\n"))
    (item,) = made('gold = "x"\nalso_accept = ["{{ r }}"]', "q,r\nHi,NA\n").items()
    assert not is_accepted(item.to_doc(), "NA", "exact")


def test_closing_punctuation_clings():
    assert join_regions("", {"a": "(Hi", "b": ")", "c": "。"})[0] == "(Hi)。"


def test_a_sample_of_whole_items_takes_equally_from_each_stratum(made):
    data = "q,g\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(20))
    study = made('item_by = ["q"]\ngroup_by = ["g", "c"]', data, "[factors]\nc = [1, 2, 3, 4]")
    for seed in range(8):
        cells = study.select(Selection(sample=10, seed=seed)).values()
        assert Counter(cell["g"] for cell in cells) == {"a": 20, "b": 20}


def test_balancing_keeps_items_whole(made):
    top = 'options = ["x", "y"]\nitem_by = ["q"]\ngold = "{{ g }}"'
    study = made(top, "q,g\nA,x\nB,x\nC,x\nD,y\n", "[factors]\nc = [1, 2]")
    items = list(study.items(Selection(balance=True)))
    assert Counter(item.gold for item in items) == {"x": 2, "y": 2}
    assert len({item.prompt for item in items}) == 2
    with pytest.raises(InputError, match="cannot be balanced"):
        made(top, "q,g,c\nA,x,1\nA,x,2\nA,y,3\n").select(Selection(balance=True))


def test_a_worked_example_can_be_the_item_itself(made):
    shown = '[[demonstrations]]\nq = "Who sings?"\nwhy = "It says so."'
    prompt = "{% for d in demonstrations %}{{ d.q }} {{ d.why }} {% endfor %}{{ q }}"
    assert slips(made('gold = "x"', "q,r\nWho sings?,a\n", shown, prompt)) == ["own-demonstration"]


def test_a_row_may_have_fewer_options_and_several_right_ones(made):
    top = 'options = ["{{ a }}", "{{ b }}", "{{ c }}"]\ngold = "{{ a }}"\nalso_accept = ["{{ o }}"]'
    items = made(top, "q,a,b,c,o\n1,x,y,,\n2,x,y,z,Z\n").items()
    found = sorted((item.options, item.details.get("also_accept")) for item in items)
    assert found == [(["x", "y"], None), (["x", "y", "z"], ["z"])]
    with pytest.raises(InputError, match="'w' is not one of the options"):
        list(made(top, "q,a,b,c,o\n1,x,y,z,w\n").items())
