"""Measures in the real app, driven by key presses."""

import pytest

from driving import console, imported, journey
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.planning import plan_study
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from support import ROOT, john
from test_identity import answered


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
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
        await user.types("h", sees="pref 2.50")
        await user.sees("acc. 100%")
        await user.types("lean\rc", sees="Compare with")
        await user.types("lean\r", sees="he -1.0")
        assert "right of" not in user.screen() and "gold" not in user.screen()


def test_a_model_of_another_kind_is_measured_in_the_same_way():
    old = Settings("gpt2", mode="score", seed=3, dtype="bf16")
    new = old.for_model("openai:m")
    assert (new.mode, new.seed, new.dtype) == ("score", 3, "auto")
