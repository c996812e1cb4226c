"""Several models, templates and revisions as one named set of runs."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import probedeck
from crowd import finished
from loopback import Reply, refused, said
from probedeck.engine.backends.devices import Device
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import RunSpec
from probedeck.engine.runs.planning import Plan, create, fitted, plan_study
from probedeck.engine.services.experiments import each_model, launch_experiment, plan_experiment
from probedeck.engine.services.forecast import Need, deal, forecast
from probedeck.engine.services.launch import earlier_runs
from probedeck.errors import FileWarning
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.store import Store
from support import command_line, until

GIB = 2**30


def served(server, *names):
    return [word for name in names for word in ("--model", f"openai:{name}")] + [
        "--base-url",
        server.url,
    ]


def ids(runs):
    return [run["id"] for run in runs]


@pytest.mark.slow
def test_an_experiment_resumes_grows_and_goes_on_past_a_failure(cli, server, john_study, tmp_path):
    study, broken = john_study(6), {"b"}
    server.respond = lambda body: (
        refused(404, "no such model", "model_not_found")
        if body["model"] in broken
        else said("John" if body["model"] == "a" else "Mary")
    )
    both = ("--template", "plain", "--template", "same", "--name", "sizes")
    process = cli.start("run", study, *served(server, "b", "a"), *both, "--json")
    out, err = process.communicate()
    first = json.loads(out)
    assert process.returncode and "Experiment @sizes" in err and "Traceback" not in err
    assert [(r["model"], r["template"], r["status"] == "done") for r in first] == [
        ("openai:b", "plain", False),
        ("openai:b", "same", False),
        ("openai:a", "plain", True),
        ("openai:a", "same", True),
    ]
    broken.clear()
    again = cli.json("run", study, *served(server, "b", "a", "c"), *both)
    assert ids(again)[:4] == ids(first) and {r["status"] for r in again} == {"done"}
    assert ids(cli.json("runs", "@sizes")) == ids(again) == ids(cli.json("wait", "@sizes"))
    assert [row["accuracy"] for row in cli.json("report", "@sizes", "--by", "model")] == [1, 0, 0]
    assert "Did you mean '@sizes'" in cli.refuses("table", "@size")

    rows = cli.json("table", "@sizes", "--by", "")
    assert [row["accuracy"] for row in rows] == [0, 0, 1, 1, 0, 0]
    assert (rows[2]["against"], rows[2]["difference"]) == (first[0]["id"], 1)
    assert (rows[2]["p"], rows[2]["p_holm"]) == (2 / 64, 5 * 2 / 64)

    cli("bundle", "@sizes", "--output", tmp_path / "b.zip")
    with command_line(tmp_path / "other") as other:
        other("unbundle", tmp_path / "b.zip")
        assert ids(other.json("runs", "@sizes")) == ids(again)

    (kept,) = [cli.json("run", study, *served(server, "a"), "--name", "one")]
    assert kept["id"] == first[2]["id"]
    assert len(cli.json("delete", "@sizes", "--yes")["deleted"]) == 5
    assert [(r["id"], r["experiments"]) for r in cli.json("runs")] == [(kept["id"], ["one"])]


def test_other_items_take_a_runs_place(cli, server, john_study):
    old = cli.json("run", john_study(2), *served(server, "a", "b"))
    done = cli("run", john_study(3), *served(server, "a"), "--name", "john", "--json")
    assert old[0]["id"] in done.stderr
    assert ids(cli.json("runs", "@john")) == [json.loads(done.stdout)["id"], old[1]["id"]]
    assert len(cli.json("runs")) == 3


def test_a_finished_run_never_stands_in_where_new_replies_are_wanted(cli, server, john_study):
    words = "run", john_study(2), *served(server, "a"), "--name", "john"
    first = cli.json(*words)["id"]
    server.respond = lambda body: said("Mary")
    swapped = cli.json(*words)["id"]
    assert [row["accuracy"] for row in cli.json("table", "@john", "--by", "")] == [0]
    assert cli.json(*words)["id"] == swapped

    uncached = cli.json(*words, "--no-cache")["id"]
    with pytest.warns(FileWarning, match=f"take the place of {uncached}"):
        options = {"base_url": server.url, "store": cli.store, "cache": False}
        (again,) = probedeck.experiment(words[1], ["openai:a"], **options).runs
    assert len({first, swapped, uncached, again.id}) == 4
    assert ids(cli.json("runs", "@john")) == [again.id]


def test_without_the_cache_only_an_unfinished_run_is_taken_up_again(store, john_study):
    plan = plan_study(load_study(str(john_study(2))), Selection(), Settings("a", cache=False))
    plans = [fitted(plan), fitted(plan.on(Settings("b", cache=False)))]
    finished(store, plans[0])
    paused = create(store, plans[1])
    assert [run and run.id for run in earlier_runs(store, plans)] == [None, paused.id]


@pytest.mark.parametrize("cache", [True, False])
def test_the_same_command_at_once_makes_one_run_for_each_model(cli, server, john_study, cache):
    store, together = Store(cli.store), threading.Barrier(3)
    settings = Settings("", base_url=server.url, cache=cache)
    plans = plan_experiment(
        load_study(str(john_study(2))), Selection(), settings, ["openai:a", "openai:b"]
    )
    foreseen, usual = forecast(store, plans), store.alone

    def after_all_have_looked():
        together.wait(60)
        return usual()

    store.alone = after_all_have_looked
    with ThreadPoolExecutor(3) as threads:
        begun = list(threads.map(lambda _: launch_experiment(store, "same", foreseen), range(3)))
    assert len({tuple(run.id for run in runs) for runs in begun}) == 1
    assert [run["status"] for run in cli.json("wait", "@same")] == ["done"] * 2
    assert len(store.runs()) == 2 and len(server.requests) == 4


def test_an_experiment_pauses_and_resumes_whole(cli, server, john_study):
    server.respond = lambda body: Reply(said("John").body, delay=0.05)
    process = cli.start("run", john_study(200), *served(server, "a", "b"), "--concurrency", 1)
    until(lambda: len({body["model"] for body in server.requests}) == 2)
    process.send_signal(signal.SIGINT)
    assert "probedeck resume @john" in process.communicate()[1]
    assert [run["status"] for run in cli.json("runs", "@john")] == ["paused"] * 2
    cli("resume", "@john", "--detach")
    assert [run["status"] for run in cli.json("cancel", "@john")] == ["cancelled"] * 2


def test_the_forecast_prices_and_weighs_and_starts_nothing(
    cli, server, john_study, tiny_gpt, tmp_path
):
    (tmp_path / "probedeck").mkdir()
    prices = '[prices]\n"openai:a" = { input = 1000000, output = 0 }\n'
    (tmp_path / "probedeck" / "prices.toml").write_text(prices)
    cli.environment = {"XDG_CONFIG_HOME": str(tmp_path)}
    words = "run", john_study(2), "--model", tiny_gpt, *served(server, "a")
    local, paid = cli.json(*words, "--dry-run")
    assert local["memory"] > 4 * local["parameters"] > 0
    assert (local["download"], local["problem"], local["items"]) == (0, None, 2)
    assert paid["dollars"] > 10 and cli.json("runs") == [] == server.requests


def test_mixed_models_take_their_own_options():
    given = Settings("", base_url="http://localhost:1/v1", quantize="4bit")
    found = each_model(given, ["gpt2", "openai:x", "gpt2"], ["v1", "v2"])
    assert [(s.model, s.revision, s.quantize, bool(s.base_url)) for s in found] == [
        ("gpt2", "v1", "4bit", False),
        ("gpt2", "v2", "4bit", False),
        ("openai:x", None, None, True),
    ]


@pytest.mark.parametrize(
    ("asked", "sizes", "free", "dealt"),
    [
        ("auto", [1, 9, 4, 4], [80, 80], ["cuda:1", "cuda:0", "cuda:1", "cuda:1"]),
        ("auto", [9, 1], [80, 80, 80], ["cuda:0,cuda:2", "cuda:1"]),
        ("auto", [1, 2], [30, 80], ["cuda:1", "cuda:1"]),
        ("auto", [1], [10, 30], ["cuda:1"]),
        ("auto", [140, 1], [80, 80, 80], ["cuda:0+cuda:1", "cuda:2"]),
        ("auto", [1, 2], [], ["auto", "auto"]),
        ("cuda:1,2", [2, 1], [80, 80, 80], ["cuda:1", "cuda:2"]),
        ("cpu", [2, 1], [80], ["cpu", "cpu"]),
        ("ray:0-2", [2, 1], [], ["ray:0,ray:2", "ray:1"]),
    ],
)
def test_models_are_dealt_to_the_free_devices(asked, sizes, free, dealt):
    needs = needs_of(asked, sizes)
    deal(needs, machine(free))
    assert [need.device for need in needs] == dealt
    assert not any(need.problem for need in needs)


def test_a_model_that_fits_nowhere_is_named_with_a_remedy():
    large, small = needs = needs_of("auto", [500, 1])
    deal(needs, machine([80]))
    assert "--quantize" in large.problem and (small.problem, small.device) == (None, "cuda:0")


def needs_of(device, sizes):
    settings = Settings("m", device=device)
    plans = [Plan(RunSpec("s", settings), [])]
    return [Need(settings, plans, 10, parameters=size, memory=size * GIB) for size in sizes]


def machine(free):
    gpus = [Device(f"cuda:{n}", "", size * GIB, 80 * GIB) for n, size in enumerate(free)]
    return [*gpus, Device("cpu", "", 20 * GIB, 24 * GIB)]


def test_an_experiment_from_python(cli, server, john_study, tmp_path):
    server.respond = lambda body: said("John" if body["model"] == "a" else "Mary")
    options = {"base_url": server.url, "store": cli.store, "name": "two"}
    made = probedeck.experiment(john_study(3), ["openai:a", "openai:b"], **options)
    opened = probedeck.Experiment("@two", cli.store)
    assert [run.id for run in opened.runs] == [run.id for run in made.runs]
    assert [(row["accuracy"], row.get("p")) for row in opened.table([])] == [(1, None), (0, 0.25)]
    opened.figure(tmp_path / "f.svg", over="n")
    opened.writeup(tmp_path / "w.html")
    assert "openai:b" in (tmp_path / "f.svg").read_text()
    assert "We tested openai:a" in (tmp_path / "w.html").read_text()
