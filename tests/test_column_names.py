"""A column is named by its header or its plain form everywhere, and files join runs by them."""

from itertools import product
from random import Random
from statistics import correlation, fmean

import pytest

import probedeck
from probedeck.engine.analysis.report import report
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.planning import plan_study
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.surprisal import plan_texts
from probedeck.errors import InputError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.item_checks import find_slips
from probedeck.prompts.study.outline import Outline
from probedeck.prompts.study.studyfile import load_study
from probedeck.prompts.values.headings import stored_heading, written_name
from support import john, write_rows
from test_cells import study_file
from test_identity import answered, command  # noqa: F401

HEADERS = ("Item No", "Cond.", "Wh-licensor", "Gap?", "The text", "RT (ms)", "Choices (all)")
PLAIN = ("item_no", "cond", "wh_licensor", "gap", "the_text", "rt_ms", "choices_all")
STORED = ("item_no", "cond.", "wh-licensor", "gap?", "the_text", "rt_(ms)", "choices_(all)")
CONDITIONS = dict(zip("abcd", product(("-wh", "+wh"), ("-gap", "+gap")), strict=True))
TIMES = {(n, c): Random(f"{n}{c}").randrange(300, 600) for n in range(1, 7) for c in CONDITIONS}
STUDY = """
options = "{6}"
correct = "answer == 'x' and RT_ms > 400"
item_by = ["{0}"]
group_by = ["{2}", "{3}"]
stratify_by = ["{1}"]
balance_by = ["{3}"]
[data]
file = "d.csv"
key = ["{0}", "{1}"]
factors = ["{1}", "{2}", "{3}"]
[demonstrations]
count = 2
draw_by = ["{0}"]
balance_by = ["{3}"]
[templates]
t = "{{{{ demonstrations[0].the_text }}}} {{{{ The_text }}}} {{{{ rt_ms }}}}"
[measures]
time = "rt_ms"
effect = "rt_ms(wh_licensor='+wh', Gap='+gap') - rt_ms(wh_licensor='-wh', gap='+gap')"
"""


def study(folder, names=HEADERS):
    rows = [(n, c, *CONDITIONS[c], f"Text {n}{c}", t, "x|y") for (n, c), t in TIMES.items()]
    (folder / "d.csv").write_text("".join(f"{','.join(map(str, r))}\n" for r in (HEADERS, *rows)))
    (path := folder / "s.toml").write_text(STUDY.format(*names))
    return load_study(str(path))


@pytest.fixture
def run(store, tmp_path):
    folder = answered(store, plan_study(study(tmp_path), Selection(), Settings("m")))
    return probedeck.open_run(folder.id, store.path)


def test_every_key_of_a_study_takes_each_spelling(tmp_path):
    def seen(names):
        own = study(tmp_path, names)
        items = own.items(Selection(where={names[3]: ["+gap"]}, sample=6))
        keys = own.item_by, own.group_by, own.stratify_by, own.balance_by
        return keys, Outline.of(own).factors, [each.to_doc() for each in items]

    assert seen(HEADERS) == seen(PLAIN) == (found := seen(STORED))
    assert found[1] == [*found[2][0]["factors"]] == ["cond.", "wh-licensor", "gap?"]


@pytest.mark.parametrize("names", [HEADERS, PLAIN])
def test_every_flag_takes_each_spelling(run, command, tmp_path, names):  # noqa: F811
    def figures(item, cond, wh, gap, text, rt, _):
        of_time, data = (run.id, "--measure", rt), tmp_path / "d.csv"
        formula = f"--formula=`{rt}` ~ `{wh}`"
        tables = [
            command("report", *of_time, "--by", wh, "--where", f"{gap}=+gap", "--cluster", item),
            command("report", *of_time, "--contrast", f"{wh},{gap}", "--on", item),
            command("report", *of_time, "--contrast", f"{gap}=-gap,+gap"),
            command("compare", run.id, *of_time, "--on", f"{item},{cond}", "--by", gap),
            command("table", *of_time, "--by", gap),
            command("correlate", *of_time, "--with", f"{data}:{rt}", "--on", f"{item},{cond}"),
            command("correlate", *of_time, "--with", item, "--on", f"{item},{gap}"),
            command("regress", run.id, formula, "--cluster", item),
            command("regress", data, formula, "--where", f"{gap}=+gap"),
        ]
        rows = [row for table in tables for row in table]
        assert all(tables)
        (path := tmp_path / "new.toml").unlink(missing_ok=True)
        probedeck.new_study(path, data, gold=wh, factors=[gap], prompt=[text], options=[])
        texts = plan_texts(data, text, Settings("m"), [item, gap]).items
        numbers = [v for row in rows for v in row.values() if isinstance(v, int | float)]
        return numbers, path.read_text(), texts

    assert figures(*names) == figures(*STORED)
    run.report(measure="time", output=tmp_path / "t.md", rename={names[2]: "Filler"}, by=STORED[2])
    assert "Filler" in (tmp_path / "t.md").read_text()


def test_formulas_name_columns_and_conditions_plainly(run):
    effect = fmean(TIMES[n, "d"] - TIMES[n, "b"] for n in range(1, 7))
    assert run.report(measure="effect")[0]["value"] == pytest.approx(effect)
    assert run.report()[0]["correct"] == sum(time > 400 for time in TIMES.values())
    with pytest.raises(InputError, match="Did you mean 'wh_licensor'"):
        run.report(measure="time(wh_licenser='+wh')")


def test_a_formula_or_a_name_of_ours_is_not_taken_for_a_column():
    for typed in ("log(rt)", "first.answer", "a-b", "correct"):
        columns = ["log_rt", "first_answer", "a_b", "correct?"]
        assert stored_heading(typed, columns, ["correct"]) == typed


def people(folder, header, label=str):
    rows = [
        (p, n, c, t + Random(f"{p}{n}{c}").randrange(200))
        for (n, c), t in TIMES.items()
        for p in "PQR"
    ]
    lines = [f"{p},{n},{label(c)},{time}" for p, n, c, time in rows]
    (path := folder / "people.csv").write_text("\n".join([header, *lines]))
    return path, rows


@pytest.mark.parametrize("keys", ["Item No,Cond.", "Item No,Condition", "Item,Condition"])
def test_a_file_is_joined_by_columns_with_the_same_levels(run, tmp_path, keys):
    path, rows = people(tmp_path, f"Person,{keys},Reading")
    means = {key: fmean(row[3] for row in rows if row[1:3] == key) for key in TIMES}
    item, cond = keys.split(",")
    for on in ([], [f"item_no={item}", f"Cond.={cond}"]):
        (fit,) = run.correlate(f"{path}:Reading", "time", on=on)
        assert fit["r"] == pytest.approx(correlation([*TIMES.values()], [*means.values()]))
    (fit,) = run.correlate(f"{path}:Reading", "time", where="cond=a")
    kept = [(TIMES[n, "a"], means[n, "a"]) for n in range(1, 7)]
    assert fit["r"] == pytest.approx(correlation(*zip(*kept, strict=True)))


def test_numbered_people_are_not_taken_for_numbered_items(run, tmp_path):
    lines = [f"{n},s{7 - n},{cond},{time}" for (n, cond), time in TIMES.items()]
    (path := tmp_path / "p.csv").write_text("\n".join(["Person,Stimulus,Cond.,Reading", *lines]))
    with pytest.raises(InputError, match="share only cond"):
        run.correlate(f"{path}:Reading", "time")


def test_a_files_other_conditions_are_not_averaged_in(run, tmp_path):
    path, _ = people(tmp_path, "Person,Item No,Condition,Reading")
    (whole,) = run.correlate(f"{path}:Reading", "time", where="cond=a")
    export = tmp_path / "a.jsonl"
    rows = run.frame("item").query("`cond.` == 'a'")[["item_no", "cond.", "time"]]
    write_rows(export, [john(id=n, **row) for n, row in enumerate(rows.to_dict("records"))])
    (part,) = probedeck.import_file(export, store=tmp_path / "other")
    assert part.correlate(f"{path}:Reading", "time")[0]["r"] == pytest.approx(whole["r"])


def test_conditions_are_averaged_only_on_request(run, tmp_path):
    path, _ = people(tmp_path, "Person,Item No,Condition,Reading", str.upper)
    with pytest.raises(InputError, match="share only item_no"):
        run.correlate(f"{path}:Reading", "time")
    assert run.correlate(f"{path}:Reading", "time", on="item_no")[0]["n"] == 6


def test_options_may_be_whole_numbers(tmp_path):
    path = study_file(tmp_path, "text\nA b.\n", "{{ text }}", "options = [1, 2, -3]")
    assert next(load_study(path).items()).options == ["1", "2", "-3"]
    with pytest.raises(InputError, match="text in quotes"):
        load_study(study_file(tmp_path, "text\nA b.\n", "{{ text }}", "options = [true, false]"))


def test_the_first_empty_cell_of_the_file_is_named(tmp_path):
    data = "id,text\n" + "".join(f"{n},{'' if n > 1 else 'A b.'}\n" for n in range(30))
    own = load_study(study_file(tmp_path, data, "{{ id }} {{ text }}"))
    (slip,) = find_slips(own, own.templates["t"], own.select(Selection()))
    assert slip.message.endswith("line 4.")


def first_study(folder, text, **said):
    (folder / "t.csv").write_text(text)
    (folder / "n.toml").unlink(missing_ok=True)
    return load_study(str(probedeck.new_study(folder / "n.toml", folder / "t.csv", **said)))


@pytest.mark.parametrize("size", [6, 30])
def test_a_new_study_takes_labels_for_factors_and_writes_plain_names(tmp_path, size):
    rows = [
        f"{n},{filler},{gap},I know {word},the {n}th cook met,{'it' * (gap == 'none')},on day {n}."
        for n in range(size)
        for filler, word in (("+wh", "who"), ("-wh", "that"))
        for gap in ("gap", "none")
    ]
    header = "Item No.,Filler?,Gap?,Matrix + Comp,Subj. & Verb,Object NP,PP (critical)"
    made = first_study(tmp_path, "\n".join([header, *rows]))
    top, written = made.source.parse(), Outline.of(made)
    assert (top["group_by"], top["item_by"]) == (["filler", "gap"], ["item_no"])
    assert "{{ matrix_comp }}\nSubj. & verb: {{ subj_verb }}" in top["templates"]["plain"]
    assert not {"item_no.", "filler?", "gap?"} & {*written.shown}
    listed = "item_no filler gap matrix_comp subj_verb object_np pp_critical options"
    assert " ".join(made.spellings.values()).startswith(listed)


def test_a_plain_name_is_written_only_where_it_means_that_column():
    columns = ["a-b", "a_(b)", "*gold", "(if)", "2nd_(try)", "rt_(ms)"]
    assert [written_name(name, columns) for name in columns] == [*columns[:-1], "rt_ms"]


def test_a_new_study_of_minimal_pairs(tmp_path):
    rows = "".join(f"{n},No cat ever ate {n}.,A cat ever ate {n}.\n" for n in range(1, 5))
    named, unnamed = f"Pair #,Grammatical,*Ungrammatical\n{rows}", f"Pair #,One,Two\n{rows}"
    pair = {"kind": "pair", "options": ["One", "Two"]}
    for text, said, first in [
        (named, {}, "No"),
        (named, {"gold": "Grammatical"}, "No"),
        (unnamed, pair, "No"),
        (unnamed, pair | {"gold": "Two"}, "A"),
    ]:
        made = first_study(tmp_path, text, **said)
        assert made.kind == "pair"
        assert {(item.prompt, item.gold.split()[0]) for item in made.items()} == {("", first)}
    with pytest.raises(InputError, match="two sentences"):
        first_study(tmp_path, unnamed, kind="pair")
    with pytest.raises(InputError, match="no column left"):
        first_study(tmp_path, unnamed, options=["One", "Two"], gold="One")


def test_a_note_names_a_column_in_its_plain_form(run):
    notes = report(Results(run._folder), cluster="Cond.").notes
    assert "“Clustered” is the 95% interval clustered by cond." in notes
