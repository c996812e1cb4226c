"""A colleague's file cannot take the machine: beyond a limit, it is refused with a message."""

import gzip
import json
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probedeck.console.cli import main
from probedeck.engine.extraction import Extractor
from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.services.unbundling import unbundle
from probedeck.errors import InputError
from probedeck.prompts.files import limits
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study, parse_study
from probedeck.prompts.tables.reading import read_table
from probedeck.prompts.templates.rendering import Template
from probedeck.store.store import Store
from support import ROOT, john, write_rows

DOUBLING = "{%% set n = namespace(x=%s) %%}{%% for _ in range(99) %%}%s{%% endfor %%}{{ n.x }}"


def render(text):
    template = Template(text, ["word"], lambda message, line: InputError(message))
    return template.render({"word": "ab"})


@pytest.mark.parametrize(
    "text",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro m(n) %}{% if n %}{{ m(n-1) }}{{ m(n-1) }}{% endif %}{% endmacro %}{{ m(60) }}",
        "{% set x %}{% for a in range(999) %}{{ word * 9999 }}{% endfor %}{% endset %}",
        DOUBLING % ("word", "{% set n.x = n.x ~ n.x %}"),
        DOUBLING % ("word", "{% set n.x = n.x + n.x %}"),
        DOUBLING % ("word", "{% set n.x = [n.x, n.x] %}"),
        DOUBLING % ("word", "{% set n.x = dict(a=n.x, b=n.x) %}"),
        DOUBLING % ("3", "{% set n.x = n.x * n.x %}"),
        "{{ word * 10**12 }}",
        "{{ 1|round(99999999, 'ceil') }}",
        "{{ []|slice(100000000)|list }}",
        "{% set x = word * 400000 %}{{ " + " ~ ".join("x" * 2000) + " }}",
        "{% set y = [1] * 99999 %}{% set x %}{% for _ in y %}{{ y }}{% endfor %}{% endset %}",
        "{{ 10**12 * [1] }}",
        "{{ 'a'|center(999999999999) }}",
        "{{ word.ljust(999999999999) }}",
        "{{ [1]|batch(10**12, 0)|list }}",
        "{{ '%999999999999d' % 1 }}",
        "{{ '%*d'|format(10**12, 1) }}",
        "{{ '{:>999999999999}'.format(1) }}",
        "{{ '{:>{}}'.format(1, 10**12) }}",
        "{{ (word * 400000).replace('a', word * 400000) }}",
        "{{ range(99999)|map('string')|join(word * 400000) }}",
        "{{ (word * 400000).join(range(99999)|map('string')) }}",
        "{{ range(99999)|map('center', 999999)|list|length }}",
    ],
)
def test_a_template_cannot_take_all_the_time_or_memory(text):
    with pytest.raises(InputError, match="limit"):
        render(text)


def test_templates_within_the_limits_are_plain_jinja():
    loop = "{% for a, b in [(1, 2), (3, 4)] %}{{ loop.revindex }}{{ a ~ b }}{% endfor %}"
    assert render(loop) == "212134"
    assert (
        render("{{ '{:,}'.format(10**9) }} {{ '%03d' % 7 }} {{ 7 % 4 }}") == "1,000,000,000 007 3"
    )
    assert render("{{ ['x', word]|map('upper')|join('-') }}{{ word[::-1] }}") == "X-ABba"
    assert render("{{ [1]|select('even')|first|default('none') }}") == "none"
    assert render("{% for _ in word %}{{ '{0.index}'.format(loop) }}{% endfor %}") == "12"
    assert render("{{ '{} called 5551234567'.format(word) }}") == "ab called 5551234567"
    assert len(render("{% for n in range(50000) %}{{ word }}{% endfor %}")) == 100_000


def study(text):
    return parse_study(Source("s.toml", f'gold = "a"\n{text}\n[templates]\nt = "?"\n'))


def factors(lines):
    return "[factors]\n" + "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("demonstrations = " + "[" * 70 + "]" * 70, "nested beyond"),
        ("demonstrations = " + "[" * 7000 + "]" * 7000, "nested beyond"),
        ("a." * 500_000 + "a = 1", "nested beyond"),
        ("x = {" + "a." * 500_000 + "a = 1}", "nested beyond"),
        ("max_new_tokens = " + "9" * 9999, "not valid TOML"),
        (factors(f"f{n} = [1]" for n in range(101)), "100 factors"),
        ('[extraction]\npatterns = "((a{9999}){9999}){9999}"', "multiplies"),
        (
            factors(
                [f"f0 = {list(range(30))}"]
                + [f"f{n}.other_than = {[f'f{k}' for k in range(n)]}" for n in range(1, 20)]
            ),
            "too many ways",
        ),
        (
            f"stratify_by = {[f'f{n}' for n in range(12)]}\n"
            + factors(f"f{n} = {list(range(10))}" for n in range(12)),
            "sampled from at most",
        ),
    ],
    ids=range(9),
)
def test_a_study_beyond_a_limit(text, message):
    with pytest.raises(InputError, match=message):
        study(text).select(Selection(sample=5))


def test_a_design_just_within_the_limit_on_counting():
    lines = [f"a = {list(range(250))}", 'b.other_than = "a"', 'c.other_than = ["a", "b"]']
    assert study(factors(lines)).size() == 250 * 249 * 248


def test_branches_of_a_design_that_lead_nowhere_are_never_listed():
    wide = f"[{{ when = {{ f = 0 }}, levels = [0] }}, {{ levels = {list(range(10))} }}]"
    lines = ["f = [0, 1]", *(f"g{n} = {wide}" for n in range(12))]
    lines.append("last = { when = { f = 0 }, levels = [0] }")
    assert len(study(factors(lines)).select(Selection())) == 1


def test_files_beyond_a_limit(tmp_path, monkeypatch):
    path = tmp_path / "file"
    with path.open("wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(InputError, match="2,048 MiB"):
        read_table(path)
    path.write_bytes(gzip.compress(b"#" * (17 << 20)))
    with pytest.raises(InputError, match="16 MiB"):
        load_study(str(path))
    path.write_text('{"a": 1}\n{"a": ' + "[" * 70 + "]" * 70 + "}")
    with pytest.raises(InputError, match="line 2: lists and tables are nested"):
        read_table(path)
    monkeypatch.setattr(limits, "LONGEST_LINE", 20)
    path.write_text("a,b\n" + "1,2\n" * 30 + "3," + "4" * 18 + "\n")
    assert len(read_table(path).rows) == 31
    path.write_text("a,b\n" + "1,2\n" * 30 + "3," + "4" * 19 + "\n")
    with pytest.raises(InputError, match="line 32: longer than"):
        read_table(path)


JSON = st.sampled_from([None, True, -1, 2**63, 1.5, "", "x", "../x", "\x1b[2J", [], ["x"], {}])


def damage(document, data):
    """Replace or drop one value, at any depth."""
    key = data.draw(
        st.sampled_from(list(document if type(document) is dict else range(len(document))))
    )
    if document[key] and isinstance(document[key], dict | list) and data.draw(st.integers(0, 3)):
        damage(document[key], data)
    elif data.draw(st.integers(0, 3)):
        document[key] = data.draw(JSON)
    else:
        del document[key]


def assert_usable(store, run):
    for words in (["report"], ["export"], ["export", "--format", "csv"], ["review"], ["bias"]):
        assert main([*words, run.id, "--store", str(store.path)]) in (0, 1, 2)
    assert main(["runs", "--store", str(store.path)]) == 0


@pytest.fixture(scope="module")
def bundled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundled")
    with zipfile.ZipFile(ROOT / "tests/fixtures/store-format-1.zip") as archive:
        archive.extractall(folder)
    ids = [run.id for run in Store(folder / "store").runs()]
    main(["bundle", *ids, "--output", str(folder / "b.zip"), "--store", str(folder / "store")])
    with zipfile.ZipFile(folder / "b.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@settings(max_examples=150)
@given(data=st.data())
def test_a_damaged_bundle_is_refused_whole_or_works(tmp_path_factory, bundled, data):
    folder = tmp_path_factory.mktemp("bundle")
    names = [name for name, content in bundled.items() if content]
    member = data.draw(st.sampled_from(names + names[-1:] * len(names)))
    documents = [json.loads(line) for line in bundled[member].splitlines()]
    damage(data.draw(st.sampled_from(documents)), data)
    with zipfile.ZipFile(folder / "b.zip", "w") as archive:
        for name, content in (bundled | {member: "\n".join(map(json.dumps, documents))}).items():
            archive.writestr(name, content)
    store, added = Store(folder / "store"), []
    with suppress(InputError):
        added = unbundle(store, folder / "b.zip")
    assert len(store.runs()) == len(added)
    for run in added:
        assert_usable(store, run)


@given(data=st.data())
def test_a_damaged_export_is_refused_whole_or_works(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("import")
    exported = {"factors": {"verb": "told"}, "answer": "John", "rule": "letter", "repeat": 0}
    exported |= {
        "override": {"answer": "Mary", "note": "n", "time": "t"},
        "details": {"source": ""},
    }
    scored = {"scores": {"John": -1, "Mary": -2}, "tokens": {"John": 1, "Mary": 1}}
    rows = [john(id="a", **exported), john(None, id="b", **exported, **scored)]
    rows = json.loads(json.dumps(rows))
    damage(data.draw(st.sampled_from(rows)), data)
    store, added = Store(folder / "store"), []
    with suppress(InputError):
        added = import_file(store, write_rows(folder / "a.jsonl", rows))
    assert len(store.runs()) == len(added)
    for run in added:
        assert_usable(store, run)


PIECES = ["Ann", "Ann Marie", "not ", "answer is ", "<think>", "</think>", "(A)", "B.", "\n", "İ"]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=9).map("".join)


@settings(max_examples=400)
@given(TEXTS, TEXTS, st.lists(TEXTS.filter(str.strip), min_size=2, max_size=3, unique=True))
def test_the_extractor_gives_an_option_or_none_and_spans_inside_the_output(prompt, output, options):
    decision = Extractor().decide(Item("", prompt, options, None, {}), {"output": output})
    assert decision.answer in (None, *options)
    assert all(0 <= s.span[0] <= s.span[1] <= len(output) for s in decision.steps if s.span)
