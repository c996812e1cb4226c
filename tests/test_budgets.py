"""A budget holds against the provider's own bill, which the loopback server keeps."""

from contextlib import suppress

import pytest

from loopback import Served, also, said
from probedeck.engine.backends.api.estimate import estimate
from probedeck.errors import InputError, Paused
from probedeck.prompts.item import Item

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
        with pytest.raises(InputError, match="a budget cannot be kept"):
            Served(server.url, MODEL, budget=1, request_fields=fields)
    bill = billing(server, tier="scale")
    with pytest.raises(Paused, match="service tier scale is unknown"):
        Served(server.url, MODEL, budget=1).ask("abcdef")
    assert len(bill) == 1
    standard, priority = (
        estimate(
            store, [Item("1", "Who?", [], None, {})], Served(server.url, MODEL, **own).settings
        )
        for own in ({}, {"request_fields": {"service_tier": "priority"}})
    )
    assert priority.dollars == 2 * standard.dollars


def test_one_budget_holds_for_an_experiment_and_when_it_is_resumed(cli, server, john_study):
    bill = billing(server)
    command = ["run", john_study(10), "--base-url", server.url, "--yes", "--name", "both"]
    command += ["--model", MODEL, "--model", "openai:gpt-6-astra-copy", "--max-new-tokens", 1000]
    prices = cli.store.parent / "probedeck" / "prices.toml"
    prices.parent.mkdir()
    prices.write_text('[prices]\n"openai:gpt-6-astra-copy" = { input = 10, output = 50 }')
    cli.environment["XDG_CONFIG_HOME"] = str(cli.store.parent)
    server.respond = lambda body, respond=server.respond: short(respond(body))

    def short(reply):
        reply.body["usage"] |= {"prompt_tokens": 20, "total_tokens": 1020}
        return reply

    each = 20 * INPUT + 1000 * OUTPUT
    cli(*command, "--budget", 0.7, status=1)
    assert 0.55 < len(bill) * each <= 0.7
    cli("resume", "last", "--budget", 0.9, status=1)
    assert 0.75 < len(bill) * each <= 0.9
    assert sum(run["spent"] for run in cli.json("runs")) == pytest.approx(len(bill) * each)
