"""A store with many small finished runs, made without a model."""

from dataclasses import replace

from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import Origin
from probedeck.engine.extraction import Extractor
from probedeck.engine.runs.planning import create, fitted, plan_study
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study


def finished(store, plan, shift=0):
    plan = fitted(plan)
    run = create(store, plan)
    with run.table("records", writable=True) as records:
        replies = [{"output": item.options[(n + shift) % 2]} for n, item in enumerate(plan.items)]
        records.insert_multiple(
            item.to_doc()
            | reply
            | {"repeat": 0, "first_reading": Extractor().decide(item, reply).reading()}
            for item, reply in zip(plan.items, replies, strict=True)
        )
    run.save_state(replace(run.state(), status="done"))
    return run


def commands_on_a_crowd(store, study, count, bundle):
    """Fill the store with an experiment of named runs, and as many old tries. Returns commands
    that each act on all of them, in an order in which they can be given."""
    plan = plan_study(load_study(str(study)), Selection(), Settings(""))
    models, names = [f"lab/m{n}" for n in range(count)], [f"name-{n}" for n in range(count)]
    for n, (model, name) in enumerate(zip(models, names, strict=True)):
        run = finished(store, plan.on(Settings(model)), n)
        run.rename(name)
        run.join("all", f"{n:06} own")
        tried = replace(plan.spec, template_text=f"Draft {n}", origin=Origin("try", "draft"))
        finished(store, replace(plan, spec=tried).on(Settings("lab/m0")))
    return {
        "runs": ["runs"],
        "run, all reused": ["run", study, *(f"--model={each}" for each in models), "--name=all"],
        "table --tests": ["table", "@all", "--tests"],
        "table NAME…": ["table", *names, "--tests", "--json"],
        "export": ["export", "@all"],
        "resume": ["resume", "@all"],
        "bundle": ["bundle", "@all", "--output", bundle],
        "delete": ["delete", "@all", "--yes"],
        "unbundle": ["unbundle", bundle],
        "prune": ["prune", "--days", "0", "--yes"],
    }
