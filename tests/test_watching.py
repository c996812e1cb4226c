"""What a user can do to a finetune while it trains."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import probedeck
from probedeck.console.app.widgets.flag_form import _words
from probedeck.console.cli.commands import parser_for
from probedeck.engine.backends.local.training import loop
from probedeck.engine.core.backend import Channel
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import FINISH, spec_of
from probedeck.engine.papers.finetunes import plan_source
from probedeck.engine.runs.finetune import create_evaluations
from probedeck.engine.runs.planning import create, fitted
from probedeck.engine.runs.signature import signature
from probedeck.engine.services.playground import Answer, Playground
from probedeck.store.store import Store
from support import until, write_rows
from tiny import save_model

ROWS = [{"input": f"Who told {n}", "target": "Casey"} for n in range(20)]


@pytest.fixture
def rows(tmp_path):
    return write_rows(tmp_path / "rows.jsonl", ROWS)


def planned(store, rows, model, limit=None, **options):
    settings = Settings(model, max_new_tokens=limit)
    return create(store, fitted(plan_source(str(rows), options, settings, [])))


def train(run, at_step=lambda step, channel: None):
    """Whether it ended, its log, and what it said of its model."""
    entries, facts = [], {}

    def hear(event):
        facts.update(event.get("facts", {}))
        if entry := event.get("entry"):
            entries.append(entry)
            at_step(entry["step"], channel)

    channel = Channel(hear)
    return loop.train(str(run.path), {}, spec_of(run).settings, channel), entries, facts


def weights(run):
    return (run.path / "last/model.safetensors").read_bytes()


def test_finishing_keeps_the_weights_of_that_step_whether_it_was_running_or_not(
    store, rows, tiny_gpt
):
    short, running, stopped = (
        planned(store, rows, tiny_gpt, max_steps=steps, batch_size=2) for steps in (3, 50, 50)
    )
    assert "ended_at" not in train(short)[2]
    _, _, facts = train(running, lambda step, _: step == 2 and (running.path / FINISH).touch())
    assert not train(stopped, lambda step, channel: step == 2 and channel.stop.set())[0]
    (stopped.path / FINISH).touch()
    ended, entries, again = train(stopped)
    assert ended and not any("loss" in entry for entry in entries)
    assert weights(short) == weights(running) == weights(stopped)
    assert facts["ended_at"] == again["ended_at"] == "3/50" and facts["best"] == again["best"]
    (evaluation,) = create_evaluations(store, running, facts, "cpu")
    assert "ended-at:3/50" in signature(evaluation, evaluation.state())
    assert "ended by hand" in spec_of(evaluation).caveat


def test_held_out_items_are_decoded_and_last_finds_the_history(cli, rows, tiny_gpt):
    store = Store(cli.store)
    run = planned(store, rows, tiny_gpt, limit=77, max_steps=1)
    assert "no trained weights" in cli.refuses("finish", run.id)
    _, entries, facts = train(run)
    shown = next(entry["samples"] for entry in entries if "samples" in entry)
    tested = {item["prompt"] for item in run.table("tests").after()}
    assert {each["input"] for each in shown if each["split"] == "test"} == tested
    assert {each["split"] for each in shown if each["input"] not in tested} == {"validation"}

    with run.table("history", writable=True) as log:
        log.insert_multiple(entries)
    cli("cancel", run.id)
    assert f"probedeck finish {run.id}" in cli.refuses("report", run.id)
    (evaluation,) = create_evaluations(store, run, facts, "cpu")
    assert spec_of(evaluation).settings.max_new_tokens == 77
    assert [row["step"] for row in cli.json("history", "last")] == [0, 1]


def test_the_forms_probes_need_no_quotes():
    (probe,) = (each for each in parser_for("finetune")[0]._actions if each.dest == "probe")
    expected = ["--probe=control --sample 8", "--probe=blimp"]
    assert _words("probe", probe, "control --sample 8; blimp") == expected
    assert _words("probe", probe, "'control --sample 8' blimp") == expected


@pytest.mark.slow
def test_tries_between_steps_leave_the_weights_alone_and_a_cancelled_run_is_evaluated(
    cli, rows, tmp_path, john_study
):
    model = save_model(tmp_path / "m", "llama", attention_dropout=0.3)
    store, recipe = Store(cli.store), {"batch_size": 2, "lr": 0.01, "validate_steps": 50}
    cli.environment["PROBEDECK_IDLE_SECONDS"] = "0"
    flags = ("--batch-size", 2, "--lr", 0.01, "--validate-steps", 50, "--max-steps", 10**6)
    run = cli.folder(cli.json("finetune", rows, "--model", model, *flags, "--detach"))
    until(lambda: run.state().completed > 3)
    assert cli.json("try", john_study(4), "--model", model)
    tried_at = run.state().completed
    until(lambda: run.state().completed > tried_at + 3)
    Playground(store, print).ask(answer := Answer("Who"), Settings(model, temperature=1.0))
    assert "finish" in answer.response and run.state().activity.startswith("waiting")
    cli("cancel", run.id)
    step = run.state().completed

    assert probedeck.open_run(run.id, cli.store).finish().report()[0]["items"] == 2
    assert run.state().model["ended_at"] == f"{step}/1000000" and not run.state().reusable
    alone = planned(store, rows, model, max_steps=step, **recipe)
    assert train(alone)[0] and weights(alone) == weights(run)


@pytest.mark.slow
def test_a_try_that_has_no_room_waits_until_the_finetune_is_finished(cli, rows, tiny_gpt, tmp_path):
    import transformers

    vast = save_model(tmp_path / "vast", "llama")
    config = transformers.AutoConfig.from_pretrained(vast, intermediate_size=10**10)
    config.save_pretrained(vast)
    run = cli.folder(
        cli.json("finetune", rows, "--model", tiny_gpt, "--max-steps", 10**6, "--detach")
    )
    until(lambda: run.state().completed)
    answer = Answer("Who")
    with ThreadPoolExecutor() as threads:
        asked = threads.submit(Playground(Store(cli.store), print).ask, answer, Settings(vast))
        try:
            until(lambda: answer.warnings)
            waited_from = run.state().completed
            until(lambda: run.state().completed > waited_from + 3)
            assert "no room" in answer.warnings[0] and not asked.done()
        finally:
            finished = cli.json("finish", "last")
        assert finished["evaluations"] and "was not loaded" in str(asked.exception())
