"""Demonstrations are drawn from a table by the seed, and are never the item itself."""

import re
from collections import Counter
from dataclasses import replace

import pytest

from loopback import CliHere
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.finetune import plan_items
from probedeck.engine.runs.planning import plan_study
from probedeck.engine.services.workbench import Workbench
from probedeck.errors import InputError
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.editing import Draft
from probedeck.prompts.study.item_checks import find_slips
from probedeck.prompts.study.studyfile import load_study, parse_study
from probedeck.store.store import Store
from support import command_line

LISTED = "{% for shown in demonstrations %}{{ shown.q }}={{ shown.gold }} {% endfor %}{{ q }}"
TEST = "id,q,a\n" + "".join(f"{n},t{n},yes\n" for n in range(6))
DEV = "id,q,a\n" + "".join(f"{n},d{n},{'yes' if n % 4 else 'no'}\n" for n in range(12))
TOP = 'options = ["yes", "no"]\ngold = "{{ a }}"'


@pytest.fixture
def made(tmp_path):
    def made(keys, factors="", test=TEST, dev=DEV, top=TOP, templates=f't = "{LISTED}"'):
        (tmp_path / "test.csv").write_text(test)
        (tmp_path / "dev.csv").write_text(dev)
        (tmp_path / "s.toml").write_text(
            f'{top}\n[data]\nfile = "test.csv"\nfactors = []\n[factors]\n{factors}\n'
            f"[demonstrations]\n{keys}\n[templates]\n{templates}"
        )
        return load_study(str(tmp_path / "s.toml"))

    return made


def draws(study, **chosen):
    """By the item's question and levels."""
    found = {}
    for item in study.items(Selection(**chosen)):
        *shown, own = item.prompt.split()
        found[own, *item.factors.values()] = tuple(each.split("=")[0] for each in shown)
    return found


def slips(study):
    return " ".join(map(str, find_slips(study, study.templates["t"], study.select(Selection()))))


def test_a_draw_follows_the_seed_and_not_other_columns_or_the_sample(made):
    study = made('file = "dev.csv"\ncount = 4')
    (first,) = set(draws(study).values())
    assert first == ("d9", "d7", "d1", "d5")  # A later release must repeat a published draw.
    assert set(draws(study, seed=1).values()) != {first}
    wider = DEV.replace("\n", ",more\n")
    assert draws(made('file = "dev.csv"\ncount = 4', dev=wider)) == draws(study)
    each = made('file = "dev.csv"\ncount = 4\ndraw_by = "item"')
    assert len(set(draws(each).values())) == 6
    assert draws(each, sample=2, seed=3).items() < draws(each, seed=3).items()
    assert set(draws(made('file = "dev.csv"')).values()) == {tuple(f"d{n}" for n in range(12))}


def test_every_row_and_place_is_equally_likely(made):
    study = made('file = "dev.csv"\ncount = 3\ndraw_by = ["item", "n"]', f"n = {[*range(200)]}")
    times = Counter(pair for own in draws(study).values() for pair in enumerate(own))
    assert len(times) == 36 and min(times.values()) > 65 and max(times.values()) < 135


def test_number_order_and_draw_are_factors(made):
    keys = 'file = "dev.csv"\ncount = "k"\norder = "o"\ndraw_by = ["item", "set"]'
    found = draws(made(keys, "k = [0, 2, 3]\no = [0, 1, 2, 3, 4, 5, true]\nset = [1, 2]"))
    three = {found["t0", 3, order, 1] for order in range(6)}
    assert found["t0", 0, 0, 1] == () and set(found["t0", 2, 0, 1]) < set(found["t0", 3, 0, 1])
    assert len(set(map(frozenset, three))) == 1 and found["t0", 3, 0, 2] not in three
    found = draws(made(keys, "k = [3]\no = [0, 1, 2, 3, 4, 5]\nset = [1]"))
    assert len({found["t0", 3, order, 1] for order in range(6)}) == 6
    found = draws(made(keys, "k = [3]\no = [false, true]\nset = [1]"))
    assert found["t0", 3, True, 1] == found["t0", 3, False, 1][::-1]


def test_a_balanced_draw_is_even_and_does_not_alternate(made):
    study = made('file = "dev.csv"\ncount = 6\nbalance_by = "a"\ndraw_by = "item"')
    labels = [re.findall(r"=(\w+)", item.prompt) for item in study.items()]
    assert all(own.count("no") == 3 == own.count("yes") for own in labels)
    assert len(set(map(tuple, labels))) > 2


@pytest.mark.parametrize("keys", ["", 'file = "test.csv"', 'file = "dev.csv"'])
def test_an_item_is_never_its_own_demonstration(made, keys):
    retyped = "Nr,Q,A\n" + "".join(f"{n + 50}, T{n}.,yes\n" for n in range(6))
    study = made(f"{keys}\ncount = 5", dev=retyped)
    for item in study.items():
        assert sorted(re.findall(r"t(\d)", item.prompt.lower())) == list("012345")
    assert not slips(study)
    assert "6 of 6 items" in slips(made(f"{keys}\ncount = 6", dev=retyped))


def test_a_full_run_from_the_editor_is_warned_of_as_any_other_is(made, tmp_path):
    study = made('file = "test.csv"\ncount = 6')
    bench = Workbench(Store(tmp_path / "store"), study, Selection(), Settings("m"), None)
    caveat = plan_study(study, Selection(), Settings("m")).spec.caveat
    assert "6 of 6 items" in caveat and bench.full_plan(bench.saved).spec.caveat == caveat


def test_nor_with_other_names_another_order_of_options_or_in_another_condition(made):
    named = made(
        'file = "dev.csv"\ncount = 1',
        test="q,x,y\nwho,Ann,Bob\n",
        dev="text,p,r,why\nwho,Bob,Ann,so\nwho,Bob,Sue,so\n",
        top='options = ["{{ x }}", "{{ y }}"]',
        templates='t = "{{ demonstrations[0].r }} {{ q }}"',
    )
    assert {next(named.items(Selection(seed=n))).prompt for n in range(8)} == {"Sue who"}
    stories = "story,q,a\n1,a1,yes\n1,a2,no\n2,b1,yes\n2,b2,no\n"
    found = draws(made("count = 2", test=stories, top=f'{TOP}\nitem_by = "story"'))
    assert {*found["a1",], *found["a2",]} == {"b1", "b2"}


def test_the_same_question_and_answer_with_other_wrong_options_is_warned_of(made):
    top, test = 'options = ["{{ x }}", "{{ y }}"]\ngold = "{{ x }}"', "q,x,y\nwho,Ann,Bob\n"
    again, other = (f"q,x,y\nwho,{gold},Sue\n" for gold in ("Ann", "Tom"))
    assert "gives its answer away" in slips(made('file = "dev.csv"', "", test, again, top))
    assert not slips(made('file = "dev.csv"', "", test, other, top))


def test_a_blank_in_a_demonstration_is_warned_of(made):
    found = slips(made('file = "dev.csv"\ncount = 2', dev=DEV.replace("d3", "")))
    assert "q is printed though it has no value" in found and "dev.csv, line 5" in found


def test_turns_have_the_options_and_gold_that_an_item_would(made):
    top = 'options = ["{{ x }}", "{{ y }}"]\ngold = "{{ x }}"\ncounterbalance = "flip"'
    pair = """{ user = "{{ shown.options | join('/') }}", assistant = "{{ shown.gold }}" }"""
    turns = f'[{{ system = "Hi" }}, {{ demonstrations = {pair} }}, {{ user = "{{{{ x }}}}?" }}]'
    keys = 'file = "dev.csv"\ncolumns = ["x", "y"]\nkey = "row"'
    given = "flip = [true]", "x,y\ncat,dog\n", "hen,fox\nhen,fox\n", top
    (item,) = made(keys, *given, f"t.turns = {turns}").items()
    said = [("user", "fox/hen"), ("assistant", "hen")] * 2
    assert [tuple(each.values()) for each in item.earlier] == said
    assert (item.system, item.prompt) == ("Hi", "cat?")
    with pytest.raises(InputError, match="unknown name 'gold'"):
        made(keys, *given, f"t.turns = {turns.replace('shown.gold', 'gold')}")


def test_a_template_has_its_own_and_the_editor_keeps_them(made):
    own = {"two": "{ count = 2 }", "typed": '[{ q = "x", gold = "no" }]', "none": "[]"}
    listed = [f'{n} = {{ prompt = "{LISTED}", demonstrations = {v} }}' for n, v in own.items()]
    study = made('file = "dev.csv"\ncount = 3', templates="\n".join([f't = "{LISTED}"', *listed]))
    before = {name: draws(study, template=name)["t0",] for name in study.templates}
    assert set(before["two"]) < set(before["t"]) and (before["typed"], before["none"]) == (
        ("x",),
        (),
    )
    new = '[demonstrations]\nfile = "dev.csv"\ncount = 1\n'
    for template, name in [("t", "t"), ("t", "fresh"), ("two", "two"), ("typed", "typed")]:
        base = Draft.of(study.source, template, LISTED)
        draft = replace(base, demonstrations=new)
        text = draft.written(study.source, base, template, name)
        saved = parse_study(Source(study.source.name, text))
        after = {each: draws(saved, template=each)["t0",] for each in saved.templates}
        assert len(after[name]) == 1 and after == before | {name: after[name]}
        tried, wording = draft.applied(study, template)
        items = [tried.item(*each, wording) for each in study.select(Selection()).items()]
        assert items == list(saved.items(Selection(name)))


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('file = "dev.csv"\ncount = 13', "13 are asked for, and the table has 12."),
        ('file = "dev.csv"\ncount = 8\nbalance_by = "a"', "the table has 6 in balance"),
        ('file = "dev.csv"\ncount = -1', "whole numbers from 0"),
        ('file = "dev.csv"\ncount = "shots"', "unknown factor 'shots'"),
        ('file = "dev.csv"\norder = "word"', "whole numbers from 0"),
        ('file = "dev.csv"\ncount = 1\nbalance_by = "b"', "a column 'b'"),
        ('file = "../dev.csv"', "demonstrations.file: a study reads only inside its own folder"),
        ('file = "dev.csv"\ncuont = 1', "unknown key"),
        ("", "say how many"),
    ],
)
def test_what_cannot_be_drawn_is_refused(made, keys, said):
    with pytest.raises(InputError, match=said):
        made(keys, 'word = ["a"]')


def test_the_draw_is_signed_and_outlives_its_file(made, server, tmp_path):
    study = made('file = "dev.csv"\ncount = 2\ndraw_by = "item"')
    served = ("--model", "openai:m", "--base-url", server.url, "--yes")

    def prompts(cli, run):
        return {record["id"]: record["prompt"] for record in cli.lines("export", run["id"])}

    def mark(run):
        return re.search(r"\|demonstrations:(\w{6}),seed=(\d+)\|", run["signature"]).groups()

    with command_line(tmp_path / "a", CliHere) as cli, command_line(tmp_path / "b", CliHere) as far:
        first = cli.json("run", study.source.name, *served, "--seed", 4)
        drawn = {item.id: item.prompt for item in study.items(Selection(seed=4))}
        assert prompts(cli, first) == drawn and mark(first)[1] == "4"
        (tmp_path / "dev.csv").write_text(DEV.replace("d", "e"))
        assert mark(cli.json("run", study.source.name, *served, "--seed", 4)) != mark(first)
        (tmp_path / "dev.csv").unlink()
        cli("bundle", first["id"], "--output", tmp_path / "runs.zip")
        far("unbundle", tmp_path / "runs.zip")
        for each in (cli, far):
            again = each.json("rerun", first["id"], *served, "--seed", 5)
            assert prompts(each, again) == drawn and mark(again) == mark(first)
            each("report", again["id"])


def test_training_prompts_never_show_the_answers_of_the_test(made):
    given = Selection(), {"q": ["t0"]}, {}, Settings("gpt2")
    with pytest.raises(InputError, match="answers of the test"):
        plan_items(made("count = 2"), *given)
    assert len(plan_items(made('file = "dev.csv"\ncount = 2'), *given).items) == 1


def test_counterbalancing_does_not_put_their_answers_where_the_items_is(made):
    top = 'options = ["{{ x }}", "{{ y }}"]\ngold = "{{ x }}"\ncounterbalance = "flip"'
    listing = "{% for d in demonstrations %}{{ d.options | join('/') }} {% endfor %}"
    given = "flip = [false, true]", "x,y\ncat,dog\n", "x,y\nhen,fox\nant,bee\n", top
    items = made('file = "dev.csv"', *given, f't = "{listing}{{{{ options[0] }}}}?"').items()
    assert {item.prompt for item in items} == {"hen/fox bee/ant cat?", "hen/fox bee/ant dog?"}


@pytest.mark.parametrize("golds", ["xxxx", "xyxy", "yxyx", "xxyy", "yyyx"])
@pytest.mark.parametrize("keys", ["", 'count = 2\norder = "back"\ndraw_by = ["item"]'])
def test_counterbalancing_spreads_their_answers_evenly_in_every_prompt(made, golds, keys):
    top = 'options = ["{{ x }}", "{{ y }}"]\ngold = "{{ a }}"\ncounterbalance = "flip"'
    listing = "{% for d in demonstrations %}{{ d.x }}@{{ d.options.index(d.gold) }} {% endfor %}"
    test = "x,y,a\n" + "".join(f"c{n},d{n},c{n}\n" for n in range(8))
    dev = "x,y,a\n" + "".join(f"x{n},y{n},{gold}{n}\n" for n, gold in enumerate(golds))
    given = "flip = [false, true]\nback = [false, true]", test, dev, top
    shown = {}
    for item in made(f'file = "dev.csv"\n{keys}', *given, f't = "{listing}{{{{ x }}}}"').items():
        assert item.prompt.count("@0") == item.prompt.count("@1") > 0
        *examples, own = item.prompt.split()
        assert shown.setdefault(own, set(examples)) == set(examples)
