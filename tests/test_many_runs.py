"""Work on a store's runs grows in step with their number."""

import asyncio
import cProfile
import random
import resource

import psutil
import pytest
from statsmodels.stats.multitest import multipletests

from crowd import commands_on_a_crowd
from probedeck.console.app.screens.history.listing import Listing
from probedeck.console.cli import main
from probedeck.engine.analysis.stats import add_holm
from probedeck.engine.core.settings import Settings
from probedeck.engine.process.answering import AnswerJob
from probedeck.engine.process.client import Engine
from probedeck.engine.process.scheduler import Scheduler
from probedeck.engine.runs.planning import create, fitted, plan_study
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.store import Store


def calls(work, *arguments):
    with cProfile.Profile() as profile:
        result = work(*arguments)
    entries = profile.getstats()
    # A collection is one call, and goes through every open run.
    assert not any("gc.collect" in str(entry.code) for entry in entries)
    return result, sum(entry.callcount for entry in entries)


@pytest.mark.slow
def test_each_further_run_adds_the_same_work(tmp_path, john_study, capsys):
    counted = {}
    # The first turn only fills the caches and loads the modules.
    for turn, count in enumerate((2, 2, 8, 14)):
        store = Store(tmp_path / str(turn))
        commands = commands_on_a_crowd(store, john_study(2), count, tmp_path / f"{turn}.zip")
        counted.setdefault("the console's list", []).append(
            calls(Listing(store, []).entries, True)[1]
        )
        for name, words in commands.items():
            status, made = calls(main, [*map(str, words), "--store", str(store.path)])
            assert status == 0, capsys.readouterr().err
            counted.setdefault(name, []).append(made)
        assert len(store.runs()) == count
    growth = {name: (c - b) / (b - a) for name, (_, a, b, c) in counted.items()}
    assert {name: ratio for name, ratio in growth.items() if ratio > 1.03} == {}


def test_a_waiting_run_costs_the_next_one_little(store, john_study):
    plan = fitted(plan_study(load_study(str(john_study())), Selection(), Settings("lab/a")))

    async def queue():
        scheduler, jobs = Scheduler(), [AnswerJob(create(store, plan), {}, None) for _ in range(30)]
        made = [calls(scheduler.add, job)[1] for job in jobs]
        scheduler.halt(jobs, "paused")
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()  # Before it has started a worker.
        jobs[0].end("paused")
        return made

    made = asyncio.run(queue())
    assert (made[29] - made[9]) / 20 < 8


def test_the_shells_limit_on_open_files_does_not_bound_the_queue(cli, server, john_study):
    few = 64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    words = "run", john_study(), "--model", "openai:a", "--base-url", server.url, "--detach"
    cli.start(
        *words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, few)
    ).communicate()
    engine = psutil.Process(Engine(Store(cli.store)).status()["pid"])
    assert engine.rlimit(resource.RLIMIT_NOFILE)[0] > 1000


@pytest.mark.parametrize("size", [1, 2, 7, 30])
def test_holms_correction_is_that_of_statsmodels(size):
    values = random.Random(size).choices([0.0, 0.0004, 0.003, 0.01, 0.04, 0.3, 1.0], k=size)
    add_holm(groups := [{"p": p} for p in [None, *values]])
    expected = [None, *multipletests(values, method="holm")[1]]
    assert [group["p_holm"] for group in groups] == expected
