"""Tables and figures that go into a paper: several measures, an overall row, the user's words."""

import csv
import io
import json
import random
import re
import shutil
import subprocess
from statistics import fmean

import pytest

import probedeck
from driving import console, journey
from probedeck.console.cli import main
from probedeck.engine.analysis.charts import chart_across
from probedeck.engine.analysis.render.figure import render, save_chart
from probedeck.engine.analysis.render.style import Style
from probedeck.engine.analysis.render.table import (
    Aside,
    Table,
    column,
    if_any,
    interval_columns,
    percent,
)
from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError
from support import john, write_rows

SPREAD = "spread=sd(conf)"


@pytest.fixture
def records():
    draw, rows = random.Random(0), []
    for model in ("org/one", "org/two"):
        for n in range(40):
            conf = round(draw.uniform(0.5, 0.99), 2)
            output = "" if n == 7 else "John" if draw.random() < conf else "Mary"
            own = {"g": "ab"[n % 2], "hard": n % 4 < 2, "conf": conf}
            rows.append(john(output, id=str(n), model=model, **own))
    return rows


@pytest.fixture
def runs(store, tmp_path, records):
    made = import_file(store, write_rows(tmp_path / "r.jsonl", records))
    return sorted(map(Results, made), key=lambda run: run.label)


@pytest.fixture
def say(store, runs, capsys):
    """Runs a command, in which ONE and TWO stand for the runs."""
    ids = dict(zip(("ONE", "TWO"), (run.folder.id for run in runs), strict=True))

    def say(*words):
        assert main([*(ids.get(w, str(w)) for w in words), "--store", str(store.path)]) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in words else printed

    return say


@pytest.mark.parametrize("command", ["report ONE", "compare ONE TWO", "table ONE TWO --tests"])
def test_each_measure_and_the_overall_row_have_the_figures_of_their_own_command(say, command):
    def rows(*more):
        return say(*command.split(), "--json", *more)

    both = "--measure", "accuracy", "--measure", SPREAD
    alone = [*rows("--by", "g"), *rows("--by", "g", "--measure", "sd(conf)")]
    assert rows("--by", "g", *both) == [
        row | {"measure": row["measure"].replace("sd(conf)", "spread")} for row in alone
    ]
    overall = [row for row in rows("--by", "g", *both, "--overall") if row.pop("overall", False)]
    assert overall == rows("--by", "", *both)
    shown = say(*command.split(), "--by", "g", *both)
    assert re.search(r"accuracy \((%|points)\).* spread", shown) and "probedeck:" not in shown
    for row in overall[len(overall) // 2 :]:
        cell = "{value:.3f} [{ci_low:.3f}, {ci_high:.3f}]".format(**row)
        assert re.search(rf"\ball .*{re.escape(cell)}", shown)
    table = csv.DictReader(
        io.StringIO(say(*command.split(), "--by", "g", *both, "--format", "csv"))
    )
    lines = list(table)
    for key, ending in (("value", ""), ("ci_low", "_ci_low")):
        found = [float(line[name + ending]) for name in ("accuracy", "spread") for line in lines]
        assert found == [row[key] for row in alone]


def test_the_users_words_reach_a_table_that_compiles(say, runs, tmp_path):
    words = ["table", "ONE", "TWO", "--tests", "--by", "hard", "--output", tmp_path / "t.tex"]
    names = {"one": "A/B & co", runs[1].folder.id: "Ours", "hard=true": "Hard", "false": "Easy"}
    words += [word for pair in names.items() for word in ("--rename", *pair)]
    say(*words, "--layout", "wide", "--title", "Main result", "--latex-label", "tab:main")
    text = (tmp_path / "t.tex").read_text()
    assert "model & Easy & Hard & all" in text and "A/B \\& co & " in text and "\nOurs & " in text
    assert "\\caption{Main result. Values are percentages, " in text and "% study:" in text
    say(*words, "--caption", "Only 100% ours.", "--latex-label", "tab:main")
    text = (tmp_path / "t.tex").read_text()
    assert "\\caption{Only 100\\% ours.}\n\\label{tab:main}" in text
    assert not any(
        run.folder.id in text or run.label in text.split("\\begin", 1)[1] for run in runs
    )
    say("figure", "ONE", "--output", tmp_path / "f.tex", "--latex-label", "fig:a", "--size", "3x2")
    (tmp_path / "p.tex").write_text(
        "\\documentclass{article}\\usepackage{booktabs,graphicx,lmodern}\\begin{document}"
        "\\input{t}\\input{f}\\end{document}"
    )
    latex = shutil.which("pdflatex") or pytest.skip("needs pdflatex on the PATH")
    subprocess.run(
        [latex, "-halt-on-error", "-interaction=batchmode", "p"], cwd=tmp_path, check=True
    )
    assert re.findall(r"newlabel{(.*?)}", (tmp_path / "p.aux").read_text()) == ["tab:main", "fig:a"]


def test_a_caption_leaves_asides_to_comments():
    text = Style().applied(Table("T", [], [], ["n is 3.", Aside("a: It was odd.")])).render("latex")
    assert "% a: It was odd.\n\\caption{T. n is 3.}" in text


def test_people_see_one_cell_for_an_interval_and_no_column_of_zeros_but_csv_has_all():
    columns = [*interval_columns(percent), if_any("missing")]
    table = Table("T", columns, [{"ci_low": 0.25, "ci_high": 0.5, "missing": 0}])
    assert table.cells() == [["[25.0, 50.0]"]]
    assert table.render("csv").split() == ["ci_low,ci_high,missing", "0.25,0.5,0"]
    table.rows.append({"ci_low": None, "ci_high": None, "missing": 2})
    assert table.cells() == [["[25.0, 50.0]", "0"], ["–", "2"]]


def test_a_caption_gives_no_advice_about_flags():
    notes = ["3 items are not paired. To pair them, give --on id.", "`reextract` reads them alike."]
    assert "\\caption{T. 3 items are not paired.}" in Table("T", [], [], notes).render("latex")


def test_python_saves_what_the_command_saves(say, runs, store, tmp_path):
    both = ["--measure", "accuracy", "--measure", SPREAD, "--by", "g", "--rename", "a", "Alpha"]
    run, path = probedeck.open_run(runs[0].folder.id, store.path), tmp_path / "t.md"
    rows = run.report("g", measure=["accuracy", SPREAD], output=path, rename={"a": "Alpha"})
    assert path.read_text() == say("report", "ONE", *both, "--format", "markdown")
    assert rows == say("report", "ONE", *both, "--json") and "| Alpha |" in path.read_text()
    with pytest.warns(match="Nothing here is called 'aa'"):
        run.report("g", output=path, rename={"aa": "Alpha"})
    with pytest.raises(InputError, match="would have one name"):
        run.report("g", output=path, rename={"a": "b"})
    with pytest.raises(InputError, match="Two measures have one name"):
        run.report(measure=["x=conf", "x=accuracy"])


def test_a_reliability_curve_sets_accuracy_against_mean_confidence(runs, records):
    _, chart = chart_across(runs, None, {}, kind="reliability", over="conf")
    bins = {}
    for row in records[:40]:
        if row["output"]:
            bins.setdefault(round(100 * row["conf"]) // 10, []).append(row)
    expected = [
        (fmean(row["conf"] for row in own), fmean(row["output"] == "John" for row in own))
        for _, own in sorted(bins.items())
    ]
    assert [mark[:2] for mark in chart.series["one"]] == list(map(pytest.approx, expected))
    picture = render(chart, "svg", Style(title="Calibration", size="3x2.5")).decode()
    for text in ('width="216pt"', ">Calibration<", ">mean conf<", ">calibrated<", "|probedeck:"):
        assert text in picture
    with pytest.raises(InputError, match="confidence from 0 to 1"):
        chart_across(runs, None, {}, kind="reliability", over="100 * conf")


def test_a_curve_goes_over_words_and_a_legend_names_its_factors(runs):
    style = Style({"g": "Group", "a": "Alpha", "accuracy": "Right"})
    _, chart = chart_across(runs[:1], ["hard"], {}, over="g", style=style)
    assert list(chart.series) == ["one, hard=false", "one, hard=true"]
    assert (chart.places, chart.x.label, chart.y.label) == (["Alpha", "b"], "Group", "Right")


def test_words_and_measures_over_models_stand_in_a_wide_table(say, runs):
    gap = "gap=range(mean(correct, by=model))"
    shown = say("table", "ONE", "TWO", "--by", "g", "--measure", "mode(answer)", "--measure", gap)
    assert re.search(r"one +a +John", shown) and re.search(r"all models +a +[\d.]+ \[", shown)
    assert chart_across(runs, [], {}, [gap])[1].places == ["all models"]
    with pytest.raises(InputError, match="gives words"):
        chart_across(runs, [], {}, ["mode(answer)"])


@journey
async def test_the_console_edits_a_table_and_a_figure(store, runs, tmp_path):
    async with console(store.path) as user:
        await user.types("h", sees="72% of 39")
        await user.does("space", "left", "space", "a", sees="Of 2 runs")
        await user.types("Table\r", sees="saves as .md")
        await user.does("o", "tab", sees="[ ] g")
        await user.does("space", "enter", "down", *f"accuracy, {SPREAD}", "down")
        await user.types("one -> Uno\t\t\ttab:a\r", sees="accuracy (%)")
        assert re.search(r"Uno +all", user.screen())
        await user.types(f"w\x15{tmp_path}/t.tex\r", sees="Saved")
        assert "\\label{tab:a}" in (tmp_path / "t.tex").read_text()
        await user.does("escape")
        assert "saves as" not in user.screen()
        await user.types("aFigure\r", sees="saves as .pdf")
        await user.does("o", "down", "down")
        await user.types("\t" * 5 + "conf\treliability\r", sees="mean conf")


def test_a_level_called_all_is_quoted_only_beside_the_overall_row(store, tmp_path):
    rows = [john(id=str(n), g=level) for n, level in enumerate(["all", "some"])]
    (run,) = probedeck.import_file(write_rows(tmp_path / "a.jsonl", rows), store=store.path)
    for overall, levels in ((None, ["all", "some"]), (True, ["“all”", "some", "all"])):
        run.report("g", overall=overall, output=(path := tmp_path / "t.csv"))
        assert [row["g"] for row in csv.DictReader(path.read_text().splitlines())] == levels


def test_the_overall_row_names_its_own_test(store, tmp_path):
    rows = [
        john(["John", "Mary"][n % (g + m) == 1], id=f"{n}{g}", model=str(m), g=g, noun=n)
        for n in range(12)
        for g in (1, 2)
        for m in (1, 2)
    ]
    one, two = probedeck.import_file(write_rows(tmp_path / "a.jsonl", rows), store=store.path)
    one.compare(two, "g", on="noun", output=(path := tmp_path / "t.md"))
    of_groups, overall = path.read_text().split("For “all”: ", 1)
    assert "McNemar" in of_groups and "McNemar" not in overall and "averaged over g" in overall
    one.compare(two, "g", on="noun", output=(path := tmp_path / "t.tex"))
    caption = path.read_text().partition("\\caption")[2]
    assert "McNemar" in caption and "averaged over g" in caption
    one.report(contrast="g", on="noun", output=(path := tmp_path / "c.md"), rename={"g=2": "two"})
    assert "“two” minus “1”" in path.read_text()


def test_a_correlation_takes_the_users_name_for_its_model(say):
    assert "· Uno: accuracy" in say("correlate", "ONE", "--with", "conf", "--rename", "one", "Uno")


def test_figures_that_would_mislead_or_not_compile_are_refused(runs, tmp_path):
    with pytest.raises(InputError, match="has no confidence"):
        chart_across(runs, None, {}, kind="reliability")
    with pytest.raises(InputError, match="nothing to draw"):
        chart_across(runs, ["g"], {"conf > 1": ["true"]})
    with pytest.raises(InputError, match="with % in its name"):
        save_chart(chart_across(runs, None, {})[1], tmp_path / "95%.tex")


@journey
async def test_a_difference_is_chosen_from_a_list_and_a_refusal_keeps_the_form(store, tmp_path):
    said = {"a": "John", "b": "Hm.", "c": "Mary"}
    rows = [john(said[g], id=f"{n}{g}", g=g, noun=n) for n in range(6) for g in said]
    probedeck.import_file(write_rows(tmp_path / "a.jsonl", rows), store=store.path)
    async with console(store.path, size=(80, 24)) as user:
        await user.does("4", sees="6 of 12")
        await user.types("aFigure\r", sees="6 of 12 right, 6 unanswered")
        await user.does("escape")
        await user.types("aPaired\r", sees="g: c − a")
        await user.does("down", "enter", sees="exact McNemar test")
        assert "-100.0" in user.screen()
        await user.types("onone\r", sees="Unknown")
        assert "g=a; g=c" in user.screen()


def test_what_goes_into_a_paper_says_what_it_is_of(say, runs, tmp_path):
    assert "n is 19 to 20 for each value, and 39 for “all”." in " ".join(
        say("table", "ONE", "TWO", "--by", "g", "--layout", "wide").split()
    )
    say("compare", "ONE", "TWO", "--on", "g", "--output", path := tmp_path / "t.md")
    assert "| one | two | diff. |" in path.read_text() and "| pairs |" in path.read_text()
    assert b"95% intervals.</text>" in render(chart_across(runs, ["g"], {})[1], "svg")


@journey
async def test_the_names_of_rows_stay_while_a_table_scrolls_sideways(store):
    row = {"name": "the row", **{f"column {n}": n for n in range(12)}}
    async with console(store.path, size=(80, 24)) as user:
        user.app.show_table(Table("Wide", list(map(column, row)), [row], ["A note."]))
        await user.sees("column 0")
        await user.does(*["right"] * 60, sees="column 11")
        assert "the row←" in user.screen() and "column 0" not in user.screen()
        assert "A note." in user.screen()


def test_a_table_says_what_its_accuracy_rests_on(store, tmp_path, say):
    outputs = {"a": ["John", "I like John.", "", "word " * 60], "b": ["Mary", "John"]}
    rows = [john(said, id=f"{g}{n}", g=g) for g in outputs for n, said in enumerate(outputs[g])]
    (run,) = import_file(store, write_rows(tmp_path / "doubts.jsonl", rows))
    note = "1 of the 4 answers is doubtful and unchecked. `probedeck review` lists it."
    assert note in (shown := say("report", run.id, "--by", "g"))
    assert re.search(r"50.0% +2 of 2 +4\n", shown)
    assert re.search(r"100.0% +1 +2\n", shown)
    assert say("table", run.id, "ONE").count("doubtful") == 1
    assert "doubtful" not in say("report", run.id, "--where", "g=b")
    assert sum(len(line) > 80 for line in say("review", run.id).splitlines()) == 1
    say("override", run.id, "a1", "John")
    assert "doubtful" not in say("report", run.id)
    shown = say("report", run.id, "--where", "g=a", "--on", "g")
    assert "within a single item has no interval" in shown
    assert "number of items leave out records with no answer" in shown
