"""A budget holds against the provider's own bill, which the loopback server keeps."""

import json
import os
import signal
import threading
from contextlib import suppress

import pytest

from loopback import CliHere, Served, also, said
from probedeck.engine.runs.spending import estimates
from probedeck.errors import InputError, Paused
from probedeck.prompts.item import Item
from probedeck.prompts.study.rules import Rules
from support import until

MODEL, INPUT, OUTPUT = "openai:gpt-6-astra", 10e-6, 50e-6


def billing(server, tier="default", factor=1, writes=0, stated=False):
    """The dollars of each request, as the provider counts them."""
    bill = []

    def respond(body):
        bill.append(factor * (INPUT * (1000 + 0.25 * writes) + OUTPUT * body["max_tokens"]))
        reply = said("John", usage=(1000, body["max_tokens"]))
        reply.body["usage"]["prompt_tokens_details"] = {"cache_write_tokens": writes}
        reply.body["usage"]["cost"] = bill[-1] if stated else None
        return also(reply, service_tier=tier)

    server.respond = respond
    return bill


@pytest.mark.parametrize(
    ("fields", "terms"),
    [
        ({"service_tier": "priority"}, {"tier": "priority", "factor": 2}),
        ({"service_tier": "fast"}, {"tier": "priority", "factor": 2, "writes": 1000}),
        ({"service_tier": "ultrafast"}, {"tier": "ultrafast", "factor": 6}),
        (None, {"tier": "priority", "factor": 2}),
        (None, {"writes": 1000}),
        (None, {"factor": 1.8, "stated": True}),
    ],
)
def test_a_budget_is_never_overspent(server, fields, terms):
    bill = billing(server, **terms)
    served = Served(server.url, MODEL, budget=0.3, request_fields=fields)
    with pytest.raises(Paused, match="budget"):
        served.ask(["x" * 1000] * 40)
    assert 0.2 < sum(bill) <= 0.3
    assert sum(event.get("dollars", 0) for event in served.events) == pytest.approx(sum(bill))


def test_room_to_think_is_paid_from_the_budget(server):
    def respond(body):
        spent.append(body["max_tokens"])
        usage = {"prompt_tokens": 10, "total_tokens": 10 + spent[-1]}
        return also(said("", "length"), usage=usage)

    spent, server.respond = [], respond
    with suppress(Paused):
        Served(server.url, MODEL, budget=1).ask("abcdefghij")
    assert max(spent) > 4096 and sum(spent) * OUTPUT <= 1


def test_what_has_no_known_price_cannot_be_budgeted(server, store):
    for fields in ({"service_tier": "scale"}, {"web_search_options": {}}):
        with pytest.raises(InputError, match="budget cannot be kept"):
            Served(server.url, MODEL, budget=1, request_fields=fields)
    bill = billing(server, tier="scale")
    with pytest.raises(Paused, match="service tier scale is unknown"):
        Served(server.url, MODEL, budget=1).ask("abcdef")
    assert len(bill) == 1
    items = [Item("1", "Who?", [], None, {})]
    (standard,), (priority,) = (
        estimates(store, items, Served(server.url, MODEL, **own).settings, Rules())
        for own in ({}, {"request_fields": {"service_tier": "priority"}})
    )
    assert priority.dollars == 2 * standard.dollars


EACH = 20 * INPUT + 1000 * OUTPUT


@pytest.fixture
def experiment(server, john_study, tmp_path, monkeypatch):
    """The command for two models of ten requests each, which cost EACH."""
    (tmp_path / "probedeck").mkdir()
    (tmp_path / "probedeck/prices.toml").write_text(
        '[prices]\n"openai:a" = { input = 10, output = 50 }\n'
        '"openai:b" = { input = 10, output = 50 }'
    )
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    server.respond = lambda body: said("John", usage=(20, 1000))
    command = ["run", john_study(10), "--base-url", server.url, "--yes", "--name", "both"]
    return [*command, "--model", "openai:a", "--model", "openai:b", "--max-new-tokens", 1000]


def test_one_budget_holds_for_an_experiment_through_a_kill_and_a_pause(cli, server, experiment):
    killed = threading.Event()

    def respond(body, respond=server.respond):
        if len(server.requests) > 3:
            killed.wait()
        return respond(body)

    server.respond = respond
    cli(*experiment, "--budget", 0.6, "--concurrency", 1, "--detach")
    until(lambda: len(server.requests) == 4)
    os.kill(json.loads((cli.store / "engine.json").read_text())["pid"], signal.SIGKILL)
    killed.set()
    cli("wait", "@both", status=1)
    cli("resume", "@both", "--budget", 0.7, status=1)
    assert 0.7 - EACH < len(server.requests) * EACH <= 0.7
    cli("resume", "last", "--budget", 0.9, status=1)
    assert 0.9 - EACH < len(server.requests) * EACH <= 0.9
    spent = sum(run["spent"] for run in cli.json("runs"))
    assert spent == pytest.approx(len(server.requests) * EACH, abs=0.002)


def test_a_model_that_cannot_join_a_running_budget_leaves_no_run(cli, server, experiment):
    refused, usual = threading.Event(), server.respond
    server.respond = lambda body: refused.wait(60) and usual(body)
    at = experiment.index("openai:b")
    cli(*experiment[: at - 1], *experiment[at + 1 :], "--budget", 0.6, "--detach")
    assert "Pause it" in cli.refuses(*experiment, "--budget", 0.6)
    refused.set()
    assert len(cli.json("runs")) == 1


def test_deleting_a_run_frees_none_of_a_shared_budget(store, server, experiment):
    cli = CliHere(store.path)
    cli(*experiment, "--budget", 0.7, status=1)
    (finished,) = (run for run in cli.json("runs") if run["status"] == "done")
    cli("delete", finished["id"], "--yes")
    assert "was deleted" in cli.refuses("resume", "@both", status=1)
    assert len(server.requests) * EACH <= 0.7
    cli("resume", "@both", "--budget", 0.6)
