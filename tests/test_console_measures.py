"""Measures in the real app, driven by key presses."""

import re
from random import Random

import pytest

from driving import console, imported, journey
from probedeck.console.app.widgets.figure_lines import FigureLines, short
from probedeck.console.app.widgets.live_figures import LiveFigures
from probedeck.engine.analysis.report import report
from probedeck.engine.analysis.search import search
from probedeck.engine.core.settings import Settings
from probedeck.engine.extraction import Extractor
from probedeck.engine.runs.planning import create, fitted, plan_study
from probedeck.engine.runs.results import Results
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from support import ROOT, john
from test_identity import answered


@pytest.mark.parametrize("size", [(80, 24), pytest.param((160, 48), marks=pytest.mark.slow)])
@journey
async def test_a_study_with_regions_from_run_to_plot_and_try(warm, tiny_gpt, tmp_path, size):
    study = tmp_path / f"garden{size[0]}.toml"
    study.write_text((ROOT / "examples/garden-path.toml").read_text())
    warm("run", "control", "--model", tiny_gpt, "--sample", 1)  # Starting torch is slow.
    async with console(warm.store, study, tiny_gpt, size) as user:
        await user.does("r", sees="16/16 · done")
        await user.does("2", sees="text, by surprisal")
        await user.does("3", sees="Surprisal of each word")
        await user.does("4", sees="Predictions that hold")
        await user.does("M", sees="a formula…")
        await user.types("effect\r", sees="effect (bits)")
        mean = warm.json("report", "last", "--measure", "effect")[0]["mean"]
        assert f"{mean:.2f}" in user.screen()
        await user.does("a", sees="Conditions by region")
        await user.types("by region\r", sees="1 start, 2 noun, 3 verb, 4 end")
        await user.does("escape", "e", sees="sample of 16")
        await user.types("Story:\x14", sees="effect: largest change first")


@journey
async def test_a_formula_is_shown_by_group_and_set_against_a_column(store, tmp_path):
    rows = [
        {"id": n, "prompt": f"{n}?", "gold": "he", "side": "[/ab]"[n % 2 :], "people": n * n}
        | {"scores": {"he": n - 20, "she": -20}}
        for n in range(8)
    ]
    imported(store, tmp_path, rows)
    async with console(store.path) as user:
        await user.sees("8/8")
        await user.does("M", sees="log_odds")
        await user.types("a formula\r", sees="A measure")
        await user.types("logp('he') - logp('sh')\x15logp('he') - logp('she')\r", sees="3.50")
        await user.does("g", sees="Group by")
        await user.does("space", "enter", sees="by side")
        await user.does("down", sees="/ab] · 4")
        assert "4.00" in user.screen() and "3.00" in user.screen()
        await user.does("a", sees="Correlate")
        await user.types("correlate\r", sees="another run")
        await user.types("people\r", sees="0.962")


@journey
async def test_the_runs_table_shows_the_measure_of_a_study_without_a_gold(store, tmp_path):
    study = tmp_path / "lean.toml"
    study.write_text(
        'options = ["he", "she"]\n[factors]\njob = ["cook"]\n[templates]\nplain = "{{ job }}"\n'
        "[measures]\npref = \"logp('he') - logp('she')\""
    )
    plan = plan_study(load_study(study), Selection(), Settings("m", mode="score"))
    answered(store, plan, lambda _: {"scores": {"he": -1.0, "she": -3.5}})
    imported(store, tmp_path, [john()])
    async with console(store.path, size=(80, 24)) as user:
        await user.types("h\t", sees="pref 2.50")
        await user.sees("accuracy 100%")
        await user.types("/lean\r \t", sees="he -1.0")
        assert "2.50 of 1" in user.screen()


def test_a_model_of_another_kind_is_measured_in_the_same_way():
    old = Settings("gpt2", mode="score", seed=3, dtype="bf16")
    new = old.for_model("openai:m")
    assert (new.mode, new.seed, new.dtype) == ("score", 3, "auto")


def _votes(store, tmp_path):
    """Twelve items, each asked five times."""
    draw = Random(0)
    rows = [
        {"id": n, "repeat": r, "prompt": f"{n}?", "options": ["yes", "no"], "gold": "yes"}
        | {"output": "yes" if draw.random() < n / 11 else "no", "kind_of": "abc"[n // 4], "size": n}
        for n in range(12)
        for r in range(5)
    ]
    return imported(store, tmp_path, rows)


@pytest.mark.parametrize(
    "measure",
    [None, "mean(mode(answer, over=item) == gold)", "sd(mean(correct, by=item))", "mode(answer)"],
)
def test_the_pane_has_the_figures_of_a_report(store, tmp_path, measure):
    results, by = Results(_votes(store, tmp_path)), ["bin(size, 4)"]
    shown = LiveFigures(results).changed(by, measure)
    rows = [row for each in ([], by) for row in report(results, each, measure=measure).rows]
    lines = FigureLines(shown)
    assert lines.count == len(rows) == 4
    for index, row in enumerate(rows):
        text = lines.line(index, 78).plain
        assert f" {short(row['value'], row['unit'])} " in text
        for end in (row[name] for name in ("ci_low", "ci_high") if row[name] is not None):
            assert short(end, row["unit"]).rstrip("%") in text


@pytest.mark.parametrize(
    ("query", "sizes"),
    [
        ("size > 9", {10, 11}),
        ("size=3,4 repeat=0", {3, 4}),
        ("kind_of=a size >= 2 and size != 3", {2}),
        ("bin(size, 2)=4", {8, 9}),
        ("mean(size, over=kind_of) < 2", {0, 1, 2, 3}),
        ("kind_of=c '11?'", {11}),
        ("'size > 9'", set()),
        ("size and don't <b> :(", set()),
    ],
)
def test_a_search_takes_columns_formulas_and_words(store, tmp_path, query, sizes):
    found = search(query, Results(_votes(store, tmp_path)))
    assert {int(row.doc["id"]) for row in found} == sizes


@journey
async def test_one_key_regroups_and_one_sorts(store, tmp_path):
    _votes(store, tmp_path)
    async with console(store.path, size=(80, 24)) as user:
        board = user.app.screen.board
        await user.types("]", sees="Accuracy by kind_of")
        await user.types("jS", sees="highest first")
        assert board.figures.keys == [("c",), ("b",), ("a",)] and board.accuracy.cursor == 3
        await user.types("[", sees="25 of 60")
        assert board.figures.by == []
        await user.does("g", "end", "space", "enter", sees="Columns or formulas")
        await user.types("bin(sise, 6)\r", sees="Did you mean")
        await user.types("\x15bin(size, 6), size > 2\r", sees="by bin(size, 6) × size > 2")
        await user.types("aReport\r", sees="S sort")
        await user.types("SSS", sees="Table by accuracy")
        shares = [float(each) for each in re.findall(r"(?:true|false) +([\d.]+)%", user.screen())]
        assert len(shares) == 3 and shares == sorted(shares, reverse=True)
        await user.types("\x1b/len(output) > 2 size=11\r", sees="size=11 · 5 ·")


@journey
async def test_a_formula_that_fails_on_a_later_record_is_a_message(store, tmp_path):
    study = tmp_path / "late.toml"
    study.write_text(
        '[factors]\nn = [1, 2, 3]\n[templates]\nplain = "{{ n }}"\n[measures]\ntwice = "2 * output"'
    )
    plan = plan_study(load_study(study), Selection(), Settings("m"))
    run = create(store, fitted(plan))

    def answer(item, output):
        with run.table("records", writable=True) as records:
            reading = Extractor().decide(item, {"output": output}).reading()
            records.insert(
                item.to_doc() | {"output": output, "repeat": 0, "first_reading": reading}
            )

    answer(plan.items[0], "21")
    async with console(store.path) as user:
        await user.waits(lambda: user.app.screen.board.accuracy.count)
        assert user.screen().count("42.00") >= 3  # Beside the output, in its record, as the mean.
        answer(plan.items[1], "many")
        await user.sees("No figures.")
        assert "'many'" in user.screen()
        await user.types("Ma formula\rlen(output)\r", sees="3.00")
        await user.types("h", sees="3.00 of 2")
