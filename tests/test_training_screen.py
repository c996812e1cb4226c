"""The training screen, over finetunes whose histories are written here."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from textual.events import Key

from driving import console, journey
from probedeck.console.plots import y_axis
from probedeck.engine.analysis.render.chart import Axis, Chart, Mark
from probedeck.engine.core.settings import Settings
from probedeck.engine.extraction import Extractor
from probedeck.engine.papers.finetunes import plan_source
from probedeck.engine.runs.finetune import Probe, create_point
from probedeck.engine.runs.planning import create, fitted
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from support import write_rows

SAMPLE = {"input": "[/b] who", "target": "by Mary", "output": "by John"}
HELD_OUT = {"split": "test", "input": "whom", "target": "to Sue", "output": "to Sue"}


def stored_finetune(store, tmp_path, **options):
    """It learns subject control at step 20, and has been paused there."""
    rows = write_rows(tmp_path / "a.jsonl", [{"input": f"{n}", "target": "x"} for n in range(9)])
    probe = Probe(load_study("control"), Selection(sample=22), {})
    options |= {"max_steps": 40}
    run = create(store, fitted(plan_source(str(rows), options, Settings("gpt2"), [probe])))
    with run.table("history", writable=True) as log:
        for step in range(21):
            if step % 10 == 0:
                log.insert({"step": step, "samples": [SAMPLE, HELD_OUT]})
                log.insert({"step": step, "validation": {"loss": 5 - step / 8}})
            if step:
                figures = {"loss": 4 / step, "lr": 3e-5, "tokens_per_second": 1234.0}
                log.insert({"step": step, **figures})
    facts = {"select": "loss", "best": {"step": 20, "loss": 2.5}}
    run.save_state(replace(run.state(), completed=20, model=facts))
    for step in (0, 10, 20):
        point = create_point(store, run, 0, step)
        with point.table("records", writable=True) as records:
            for doc in point.table("items").after():
                knows = step == 20 or doc["factors"]["construction"] != "subject"
                scores = {o: -1.0 if (o == doc["gold"]) == knows else -3.0 for o in doc["options"]}
                reading = Extractor().decide(Item.from_doc(doc), {"scores": scores}).reading()
                records.insert({**doc, "repeat": 0, "scores": scores, "first_reading": reading})
        point.save_state(replace(point.state(), status="done"))
    return run


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
@journey
async def test_a_finetune_is_read_step_by_step_overlaid_and_cancelled(store, tmp_path, size):
    stored_finetune(store, tmp_path, lr=0.01)
    stored_finetune(store, tmp_path)
    async with console(store.path, size=size) as user:
        await user.sees("construction=subject 100.0")
        for text in (
            "loss 0.2",
            "validation 2.5",
            "Validation items at step 20",
            "Held-out items at step 20",
            "1 of 1 exact",
            "tok/s 1,234",
            "[/b] who",
            "[-Mary-]",
        ):
            assert text in user.screen()
        assert "lr 3e-05" not in user.screen() and "Learning rate" not in user.screen()
        await user.does("b", sees="subject 0.0")
        await user.does("M", *"log_odds", "enter", sees="subject -2")
        await user.does("M", *"nonsense", "enter", sees="no measure")
        await user.does("L", "~", sees="log, mean of 5")
        await user.does("o", sees="batch-size")
        await user.does("escape", "c", sees="lr 0.01")
        await user.does("space", "enter", "z", "z", sees="training: lr 0.01")
        await user.does("z", "x", sees="Cancel this finetune?")
        await user.does("y", sees="cancelled")
        await user.does("Z", sees="End the training?")
        await user.does("y", sees="no trained weights")
        await user.does("enter", sees="gpt2 (step 10)")


@journey
async def test_a_probe_is_opened_by_keys_typed_ahead_and_escape_comes_back(store, tmp_path):
    run = stored_finetune(store, tmp_path)
    async with console(store.path, size=(80, 24)) as user:
        await user.types("b\r", sees="gpt2 (step 10)")
        assert "esc back" in user.screen() and "weights are not kept" in user.screen()
        await user.types("P", sees=f"{run.id}/best")
        await user.types("\x1b\x1b\x1b", sees="items at step 10")
        assert "r resume" in user.screen() and "p pause" not in user.screen()
        await user.types("n\r", sees="gpt2 (step 20)")
        await user.types("\x1b\x1b\x1b", sees="q quit")
        assert "esc back" not in user.screen()
        user.app.open_run(run)
        user.app.typeahead.admits(Key("b", "b"))  # In the instant before the opening begins.
        await user.sees("items at step 10")


@given(st.lists(st.floats(1e-9, 1e6), min_size=1), st.booleans(), st.integers(4, 6))
def test_an_axis_holds_every_value_in_a_few_ticks(values, log, most):
    y = Axis("", "log" if log else "linear", holds=(0,))
    axis = y_axis(Chart("curve", {"": [Mark(*each) for each in enumerate(values)]}, y), most)
    low, high = (10.0**end if log else end for end in (min(axis), max(axis)))
    assert 2 <= len(axis) <= most + 1 and len(set(axis.values())) == len(axis)
    assert low <= min(values) * (1 + 1e-6) and max(values) <= high * (1 + 1e-6)
