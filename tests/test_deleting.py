"""A deletion takes what it names, and nothing that another run needs."""

import json
from dataclasses import replace

import pytest

import probedeck
from crowd import finished
from driving import console, journey
from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import READER, Origin
from probedeck.engine.runs.planning import create, fitted, plan_study
from probedeck.engine.services.deleting import plan_deletion
from probedeck.errors import InputError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.store import Store


@pytest.fixture
def plan(john_study):
    return plan_study(load_study(str(john_study(2))), Selection(), Settings("lab/a"))


def ids(store):
    return [run.id for run in store.runs()]


def test_an_experiment_takes_only_the_runs_that_it_began(cli, server, john_study, tmp_path):
    options, study = {"base_url": server.url, "store": cli.store}, john_study(2)
    pilot = probedeck.run(study, "openai:a", **options)
    for name in ("first", "second"):
        made = probedeck.experiment(study, ["openai:a", "openai:b"], name=name, **options)
    taken, own = made.runs
    assert taken.id == pilot.id
    cli("bundle", "@first", "--output", tmp_path / "b.zip")
    (colleague := type(cli)(tmp_path / "colleague"))("unbundle", tmp_path / "b.zip")
    for each in (cli, colleague):
        assert each.json("delete", "@first", "--yes") == {"deleted": []}
        done = each("delete", "@second", "--yes", "--json")
        assert json.loads(done.stdout) == {"deleted": [own.id]} and pilot.id in done.stderr
        assert [(run.id, run.experiments) for run in Store(each.store).runs()] == [(pilot.id, {})]


def test_an_unmarked_member_is_kept_until_it_is_named(store, plan, cli):
    """The first release did not note which runs an experiment had taken in."""
    unmarked, own = finished(store, plan), finished(store, plan.on(Settings("lab/b")))
    unmarked.join("old", "0")
    own.join("old", "1 own")
    done = cli("delete", "@old", "--yes", "--json")
    assert json.loads(done.stdout) == {"deleted": [own.id]} and ids(store) == [unmarked.id]
    cli("delete", *done.stderr.partition("give their ids:")[2].split(), "--yes")
    assert ids(store) == []


@journey
async def test_the_console_spares_what_an_experiment_took_in(store, plan):
    pilot, own = finished(store, plan), finished(store, plan.on(Settings("lab/b")))
    pilot.join("both", "0")
    own.join("both", "1 own")
    async with console(store.path, "control", size=(80, 24)) as user:
        await user.types("h", sees="@both")
        await user.types("@D", sees="Delete 1 run?")
        await user.sees("may have been started outside")
        await user.types("y")
        await user.waits(lambda: ids(store) == [pilot.id] and not pilot.experiments)


def test_an_experiments_bare_name_is_not_taken_for_the_start_of_an_id(store, plan, cli):
    other, member = finished(store, plan), finished(store, plan)
    member.join(other.id[:7], "0 own")
    assert f"write @{other.id[:7]}" in cli.refuses("delete", other.id[:7], "--yes")
    assert len(ids(store)) == 2


def test_a_run_that_is_taken_in_while_the_question_stands_is_not_deleted(store, plan):
    (run := finished(store, plan)).join("first", "0 own")
    deletion = plan_deletion(store, ["@first"])
    run.join("second", "0 own")
    with pytest.raises(InputError, match="none was deleted"):
        deletion.carry_out(store)
    assert ids(store) == [run.id]


def finetune(store, plan, model, lora=None):
    spec = replace(plan.spec, kind="finetune", recipe=Recipe(lora=lora), settings=Settings(model))
    run = create(store, replace(plan, spec=spec))
    run.save_state(replace(run.state(), status="done"))
    (run.path / "best").mkdir()
    (run.path / "best" / "config.json").write_text("{}")
    return run


@pytest.mark.parametrize("through_adapter", [False, True])
def test_a_checkpoint_that_a_paused_run_needs_stays(store, plan, cli, tmp_path, through_adapter):
    tuned = finetune(store, plan, "lab/a")
    model = tuned.path / "best"
    if through_adapter:
        base, model = {"base_model_name_or_path": str(model)}, tmp_path / "adapter"
        model.mkdir()
        (model / "adapter_config.json").write_text(json.dumps(base))
    done = finished(store, plan.on(Settings(str(model))))
    paused = create(store, fitted(plan.on(Settings(str(model)))))
    refusal = cli.refuses("delete", tuned.id, "--yes")
    assert f"Run {paused.id} needs the checkpoint in run {tuned.id}" in refusal
    cli("cancel", paused.id)
    cli("delete", tuned.id, "--yes")
    assert ids(store) == [done.id, paused.id]


def test_a_checkpoint_under_an_adapter_goes_only_with_it(store, plan, cli):
    base = finetune(store, plan, "lab/a")
    adapter = finetune(store, plan, str(base.path / "best"), lora=8)
    assert "It is an adapter" in cli.refuses("delete", base.id, "--yes")
    cli("delete", base.id, adapter.id, "--yes")
    assert ids(store) == []


def test_probes_and_readers_go_with_their_run_but_reruns_stay(store, plan, cli):
    def made_for(run, role):
        return finished(store, replace(plan, spec=replace(plan.spec, origin=Origin(role, run.id))))

    run = finished(store, plan)
    made_for(probe := made_for(run, "probe"), READER)
    rerun = made_for(run, "rerun")
    cli("delete", run.id, probe.id, "--yes")
    assert ids(store) == [rerun.id]
