"""What a co-author is handed: tables across runs, figures, LaTeX and the write-up."""

import html
import json
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass, replace

import pytest
from rich.console import Console

from probedeck.console.cli import main
from probedeck.console.plots import draw_chart
from probedeck.engine.analysis import charts
from probedeck.engine.analysis.charts import curve, usual_chart
from probedeck.engine.analysis.layouts import wide
from probedeck.engine.analysis.render.chart import Axis, Chart, Mark, short_number
from probedeck.engine.analysis.render.figure import render
from probedeck.engine.analysis.render.table import Table, column
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.writeup.methods import methods
from probedeck.engine.analysis.writeup.page import write_up
from probedeck.engine.analysis.writeup.repeating import commands
from probedeck.engine.core.declaration import setting
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.selection import Selection
from support import ROOT, john, write_rows

HOSTILE = "</pre><script>document.title='x'</script><img src=x onerror=\"document.title='x'\">"


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on the PATH")


@pytest.fixture
def runs_of(store, tmp_path):
    """From each model's marks in each group: 1 is right, 0 is wrong and ? is no answer."""

    def make(models):
        words = {"1": "John", "0": "Mary", "?": "", "!": HOSTILE}
        rows = [
            john(words[mark], id=f"{group}{n}", model=model, g=group)
            for model, groups in models.items()
            for group, marks in groups.items()
            for n, mark in enumerate(marks)
        ]
        made = import_file(store, write_rows(tmp_path / "r.jsonl", rows))
        return sorted(map(Results, made), key=lambda run: list(models).index(run.label))

    return make


def drawn(chart, width=80):
    console = Console(width=width, color_system=None)
    with console.capture() as captured:
        console.print(draw_chart(chart, width))
    return captured.get()


def test_models_by_conditions_with_corrected_tests(runs_of):
    runs = runs_of(
        {
            "org/small": {"a": "0" * 10, "b": "1" * 6},
            "org/large": {"a": "1" * 9 + "?", "b": "0" * 6},
            "other/large": {"a": "0" * 10, "b": "1" * 6},
        }
    )
    table = side_by_side(runs, ["g"], tests=True)
    assert [row.get("p_holm") for row in table.rows] == [None, None, 4 / 256, 3 / 32, 1, 1]
    assert wide(table).cells() == [
        ["org/small", "0.0 [0, 28]", "100.0 [61, 100]"],
        ["org/large", "100.0 [70, 100] (90%) ↑", "0.0 [0, 39]"],
        ["other/large", "0.0 [0, 28]", "100.0 [61, 100]"],
    ]
    against = side_by_side(runs[:1], ["g"], tests=runs[1])
    assert [row["difference"] for row in against.rows] == [-1, 1]
    assert len(against.signatures) == 2


def test_many_groups_make_a_heat_map(runs_of):
    groups = {f"phenomenon_{n:02}": "1" * (n % 4) + "0" for n in range(67)}
    chart = usual_chart(side_by_side(runs_of({"a": groups, "模型": groups}), ["g"]))
    assert chart.kind == "heat" and "phenomenon_66" in render(chart, "svg").decode()
    assert re.search(r"phenomenon_03 +▓▓ +75% +▓▓ +75%", drawn(chart))


def test_a_checkpoint_is_the_last_step_that_a_name_gives(runs_of):
    names = ["writer-7b", "out-epoch3/checkpoint-500", "olmo@stage1-step2k-tokens9B", "m (step 20)"]
    table = side_by_side(runs_of({name: {"a": "1"} for name in names}), [])
    assert [row.get("checkpoint") for row in table.rows] == [None, 500, 2000, 20]


def test_curves_go_over_checkpoints_sizes_or_given_numbers(runs_of):
    marks = {"m-1b@step1000": "11", "m-1b@step0": "00", "m-1b@step8": "10"}
    runs = runs_of({model: {"a": own} for model, own in marks.items()})
    table = side_by_side(runs, ["g"])
    chart = curve(table, "checkpoint")
    assert [mark[:2] for mark in chart.series["a"]] == [(0, 0), (8, 0.5), (1000, 1)]
    assert "checkpoint (log scale)" in drawn(chart) and b">1k<" in render(chart, "svg")
    assert [mark.value for mark in curve(table, "1,2,3").series["a"]] == [1, 0, 0.5]
    with pytest.raises(InputError, match="no number for parameters"):
        curve(table, "parameters")
    runs = runs_of({name: {"a": "1"} for name in ("x/t5-base", "x/t5-small", "pythia-1.4b")})
    for results, size in zip(runs, (250e6, 60e6, 1.4e9), strict=True):
        results.state = replace(results.state, model={"parameters": size})
    lines = curve(side_by_side(runs, []), "parameters").series
    assert {name: [m.x for m in own] for name, own in lines.items()} == {
        "t5": [60e6, 250e6],
        "pythia": [1.4e9],
    }


@pytest.mark.parametrize("kind", ["bars", "heat", "curve", "scatter"])
@pytest.mark.parametrize("y", [Axis("loss"), Axis("loss", "share"), Axis("loss", "log")])
def test_any_chart_is_drawn_both_in_a_terminal_and_as_a_file(kind, y):
    xs = [1, 2] if kind == "scatter" else ["early", "late"]
    series = {"ours": [Mark(xs[0], 0.25, 0.2, 0.3), Mark(xs[1], None)], "none": []}
    chart = Chart(kind, series | {"theirs": [Mark(xs[1], 0.75)]}, y, Axis("step"))
    for picture in (drawn(chart), render(chart, "svg").decode()):
        assert "ours" in picture and "theirs" in picture
        assert kind == "scatter" or ("early" in picture and "late" in picture)


def test_the_chart_that_the_architecture_page_adds(runs_of):
    page, names = (ROOT / "docs/architecture.md").read_text(), dict(vars(charts))
    exec(re.search(r"def profile.*?(?=```)", page, re.S)[0], names)
    table = side_by_side(runs_of({"a": {"x": "11", "y": "10"}, "b": {"x": "00", "y": "1?"}}), ["g"])
    chart = names["profile"](table)
    values = {name: [mark.value for mark in own] for name, own in chart.series.items()}
    assert values == {"a": [1, 0.5], "b": [0, 1]} and "100%" in drawn(chart)


def test_latex_compiles_whatever_the_names_and_stays_on_the_page(tmp_path):
    names = ["a_b & 50% #1 $x^2$ {c} ~\\input{x}", "[x] *y <|end|> --flag `q`", "Łódź Dvořák ą α≥β"]
    names += ["模型 Кто 🙂 e\u0301 \u200b"]
    starts = [*range(0, 0x440, 16), *range(0x2000, 0x2270, 16)]
    names += ["".join(map(chr, range(start, start + 16))) for start in starts]
    columns = [column("name"), *(column("x", str, f"long title {n}") for n in range(9))]
    table = Table(" ".join(names[:4]), columns, [{"name": name, "x": -1.5} for name in names])
    (tmp_path / "t.tex").write_text(
        "\\documentclass{article}\\usepackage{booktabs,graphicx,lmodern}\\begin{document}\n"
        f"{table.render('latex')}\\end{{document}}"
    )
    command = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "t.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1500:]
    assert "Overfull" not in done.stdout and "too large" not in done.stdout


def test_the_page_keeps_text_as_text_and_searches_it(runs_of, tmp_path):
    runs = runs_of({HOSTILE: {"a": "11!", HOSTILE: "0"}, "plain": {"a": "10?", HOSTILE: "0"}})
    write_up(runs, page := tmp_path / "page.html", "Title", ["g"])
    text = page.read_text()
    assert not re.search(r'(src|href)="(?!data:|#)', text) and text.count("<script") == 1
    # The page admits no script but its own, so the typing is done from a frame around it.
    (tmp_path / "reader.html").write_text(
        """<iframe src="page.html" onload="
        const page = this.contentDocument, seen = [page.title];
        const set = (name, value, event) => {
          page.querySelector(name).value = value;
          page.querySelector(name).dispatchEvent(new Event(event));
          seen.push(page.querySelector('output').textContent);
        };
        set('input', '', 'input'); set('input', 'G=a MARY unanswered', 'input');
        set('input', '', 'input'); set('select', 'disagree', 'change');
        seen.push([...page.images].map((image) => image.naturalWidth > 0));
        seen.push(page.querySelector('.scroll td').textContent);
        document.body.textContent = 'SEEN ' + seen.join('|')"></iframe>"""
    )
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --dump-dom"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = [program("chromium"), *flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", (tmp_path / "reader.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=300).stdout
    seen = html.unescape(re.search("SEEN (.*)</body>", dom, re.S)[1].strip()).split("|")
    assert seen[:6] == ["Title", "4 of 4", "1 of 4", "4 of 4", "1 of 4", "true"]
    assert seen[6].endswith("onerror=\"document.title='x'\">")


def test_the_methods_and_commands_are_what_ran(cli, server, john_study, tmp_path, monkeypatch):
    options = "--base-url", server.url, "--sample", 3, "--seed", 5, "--where", "n=0,1,2,3"
    options += "--template", "same", "--request-field", "top_k=3", "--max-new-tokens", 7
    study = john_study(6)
    made = [
        cli.json("run", study, "--model", "openai:it's", *options),
        cli.json("run", study, "--model", "openai:b", *options, "--temperature", 0.7),
    ]
    runs = [Results(cli.folder(run)) for run in made]
    text = methods(runs, side_by_side(runs, []))
    assert "3 items, sampled with seed 5" in text and "restricted to n=0,1,2,3" in text
    assert "7 tokens were decoded greedily (openai:it's)" in text
    assert "at temperature 0.7 with seed 5 (openai:b)" in text and "top_k=3 to each" in text
    monkeypatch.chdir(tmp_path)
    for command, results in zip(commands(runs), runs, strict=True):
        assert main([*shlex.split(command)[1:], "--store", str(cli.store)]) == 0
        again = cli.folder(cli.json("wait", "last"))
        assert (
            again.id != results.folder.id and spec_of(again).identity() == results.spec.identity()
        )
        assert again.table("items").after() == results.items


def test_no_figure_hides_what_went_unanswered(runs_of):
    runs = runs_of({"a": {"g": "1" * 299 + "?"}, "b": {"g": "?"}, "c": {"g": "1?"}})
    table = side_by_side(runs, [])
    years = curve(table, "2019,2020,2021")
    for chart, coverages in [(usual_chart(table), ["99", "0", "50"]), (years, ["99", "50"])]:
        assert re.findall(r">\((\d+)\)<", render(chart, "svg").decode()) == coverages
    assert list(map(short_number, (2019, 2000, 143_000, 81_912_576))) == [
        "2019",
        "2k",
        "143k",
        "81.9M",
    ]
    with pytest.raises(InputError, match="two points at one place"):
        curve(table, "1,2,1")
    table.rows[0]["chance"] = None
    assert usual_chart(table).chance == []


def test_an_import_is_repeated_with_its_files_and_flags(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample = {"doc_id": 0, "target": "Paris", "arguments": [["France?", {}]], "exact_match": 1}
    sample |= {"resps": [["paris"]], "filtered_resps": ["paris"]}
    logs = [write_rows(tmp_path / f"samples_{n}_2026-01-01T00-00.jsonl", [sample]) for n in "ab"]
    (tmp_path / "n.csv").write_bytes("prompt,output,gold\nЧто,4.0,4\nЧто,5,4\n".encode("koi8_r"))
    for given in (["n.csv", "--kind", "number", "--dedupe", "--encoding", "koi8_r"], logs):
        first = Results(cli.folder(cli.json("import", *given)[0]))
        (again,) = cli.json(*shlex.split(commands([first])[0])[1:])
        rows = Results(cli.folder(again)).rows
        assert [row.doc for row in rows] == [row.doc for row in first.rows]
    text = methods([first], side_by_side([first], []))
    assert "2 outputs kept the verdict" in text and "rules read" not in text


def test_the_methods_say_what_the_machine_or_server_did_instead(runs_of):
    (results,) = runs_of({"m": {"g": "1"}})
    table = side_by_side([results], [])
    results.spec = replace(results.spec, kind="run")
    found = {"dtype": "fp32", "products": "bf16", "adapted": {"temperature": "dropped"}}
    results.state = replace(results.state, model=found)
    text = methods([results], table)
    assert "server's own temperature" in text and "greedily" not in text and "bf16" in text


def test_the_methods_name_a_setting_that_has_no_sentence_of_its_own(runs_of):
    @dataclass(frozen=True)
    class Newer(Settings):
        penalty: float = setting(1.0, "for repeated tokens")

    (results,) = runs_of({"m": {"g": "1"}})
    table = side_by_side([results], [])
    results.spec = replace(results.spec, kind="run", settings=Newer("m", penalty=1.2, fast=False))
    assert "We passed penalty=1.2." in methods([results], table)


def test_the_commands_tell_a_studys_versions_apart_and_keep_the_readers_server(runs_of):
    one, two, reader = runs_of({name: {"g": "1"} for name in "abc"})
    for results, text in ((one, "# old"), (two, "# new")):
        source, selection = Source("s.toml", text), Selection()
        changes = {"source": source, "selection": selection, "settings": Settings("m")}
        results.spec = replace(results.spec, kind="run", encoding="koi8_r", extras={}, **changes)
    served = replace(reader.spec, settings=Settings("openai:r", base_url="http://127.0.0.1:1"))
    (reader.folder.path / "run.json").write_text(json.dumps(served.to_doc()))
    two.reader = {"model": "openai:r", "run": reader.folder.id}
    old, new = map(str.splitlines, commands([one, two]))
    assert (
        old[0] != new[0]
        and old[1] == "probedeck run s.toml --encoding=koi8_r --model=m --mode=generate"
    )
    assert (
        new[2]
        == "probedeck reextract last --reader=openai:r --mode=generate --base-url=http://127.0.0.1:1"
    )


def test_a_passage_is_shown_with_its_surprisals(store, tmp_path):
    row = {
        "prompt": "Dogs bark",
        "kind": "passage",
        "output": None,
        "factors": {},
        "answer": None,
        "override": None,
    }
    row |= {
        "surprisals": {"Dogs bark": [["Dogs", 9.5], [" bark", 2.25]]},
        "offsets": [[0, 4], [4, 9]],
    }
    (run,) = import_file(store, write_rows(tmp_path / "p.jsonl", [row]))
    write_up([Results(run)], page := tmp_path / "page.html")
    assert "9.500  Dogs\n2.250  bark" in page.read_text()
