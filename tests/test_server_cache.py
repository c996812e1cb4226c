"""When cached replies are trusted: a paid provider's at once, a user's own server's if tested."""

import json
import random

import pytest

import probedeck
from loopback import CliHere, engine_here, prompt_of, refused, said, top
from probedeck.engine.backends.api import providers
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.engine.runs.reuse import RETESTED
from probedeck.engine.runs.spending import estimates
from probedeck.engine.services import runs
from probedeck.errors import FileWarning, ProbedeckError
from probedeck.prompts.item import Item

PAID = "openai:gpt-6-luna"


@pytest.fixture
def run(store, server, john_study):
    def run(items, model="openai:mine", **settings):
        server.requests.clear()
        given = {"store": store.path, "base_url": server.url, "yes": True} | settings
        done = probedeck.run(john_study(items), model, **given)
        return done.report()[0]["correct"] / items, done.summary()["cached"], len(server.requests)

    with engine_here():
        yield run


def weights(right_below):
    """A model that is right on some of every ten items."""

    def respond(body):
        right = int(prompt_of(body).partition(".")[0]) % 10 < right_below
        scores = {"John": -1.0, "Mary": -2.0 if right else -0.5}
        answer = max(scores, key=scores.get)
        return said(answer, logprobs={"content": [top(answer, **scores)]})

    return respond


@pytest.mark.parametrize("mode", ["generate", "score"])
def test_other_weights_behind_the_same_name_are_asked_again(run, server, mode):
    server.respond = weights(7)
    assert run(40, mode=mode) == (0.7, 0, 40)
    assert run(40, mode=mode) == (0.7, 40, RETESTED)
    server.respond = weights(5)
    assert run(40, mode=mode) == (0.5, 0, 40)
    assert run(40, mode=mode) == (0.5, 40, RETESTED)


def test_a_few_old_replies_cannot_hide_among_many_new_ones(run, server):
    run(10, where={"n": "3"})
    server.respond = lambda body: said("Mary")
    run(80, where={"n": [str(n) for n in range(4, 80)]})
    assert run(80)[:2] == (0, 76)


def test_a_providers_cache_is_hit_with_no_request(run, server):
    run(5, PAID)
    assert run(5, PAID) == (1, 5, 0)
    own = ["http://gpu-box:8000/v1", "https://10.0.0.7/v1", "https://box.local/v1"]
    for url in (*own, "https://router.example/api/v1", providers.PROVIDERS["openai"].hosted_url):
        assert providers.is_users_own(Settings("openai:m", base_url=url)) == (url in own)
    free = Settings("openai:m", base_url=own[0], price={"input": 0, "output": 0})
    assert providers.is_users_own(free)


def test_a_finished_run_stands_only_while_its_server_agrees(run, server, store):
    run(5)
    (folder,) = store.runs()
    assert runs.still_stands(folder)
    server.respond = lambda body: said("Mary")
    assert not runs.still_stands(folder)
    server.respond = lambda body: refused(404, "no such model")
    with pytest.warns(FileWarning, match="could not check"):
        assert runs.still_stands(folder)


def test_a_server_that_may_cost_money_is_not_retested_unasked(
    server, store, john_study, monkeypatch
):
    monkeypatch.setattr(providers, "may_cost_money", lambda settings: True)  # As on another host.
    cli = CliHere(store.path)
    command = ["run", john_study(5), "--model=openai:m", "--base-url", server.url, "--name=mine"]
    cli(*command, "--yes")
    assert "--yes" in cli.refuses(*command) and len(server.requests) == 5
    cli(*command, "--yes")
    assert len(server.requests) == 10 and len(store.runs()) == 1


@pytest.fixture
def paused(run, server, store):
    """A run that `respond` has taken to its 32nd item of 40."""

    def pause(respond, **settings):
        server.respond = lambda body: (
            respond(body) if len(server.requests) <= 32 else refused(402, "spent")
        )
        with pytest.raises(ProbedeckError, match="paused"):
            run(40, concurrency=1, **settings)
        server.respond = respond
        return store.runs()[0]

    return pause


def test_a_paused_run_goes_on_with_a_changed_server_only_if_the_user_insists(paused, server, store):
    folder = paused(weights(7))
    server.respond = weights(5)
    runs.start(store, folder)
    assert "resume once more" in folder.state().reason and folder.state().completed == 32
    runs.start(store, folder)
    assert folder.state().status == "done" and "from two models" in folder.state().warnings[0]


def noisy(chance, names, share):
    """A server whose reply is not its usual one for this share of the requests."""
    return lambda body: said(chance.choice(names) if chance.random() < share else names[0])


@pytest.mark.parametrize(
    ("names", "share", "settings"),
    [
        (["John", "John."], 0.2, {}),
        ([f"John, for reason {n}" for n in range(999)], 0.6, {}),
        (["John", "Mary"], 1, {"temperature": 1}),
        ([f"John, for reason {n}" for n in range(999)], 1, {"temperature": 1}),
    ],
    ids=["near-ties", "long replies", "seed ignored", "long samples"],
)
def test_a_servers_own_noise_stops_no_paused_run(paused, store, names, share, settings):
    folder = paused(noisy(random.Random(0), names, share), **settings)
    runs.start(store, folder)
    assert (folder.state().status, folder.state().warnings) == ("done", [])


def test_noise_does_not_hide_other_weights_from_a_paused_run(paused, server, store):
    folder = paused(noisy(random.Random(0), [f"John {n}" for n in range(999)], 0.5))
    server.respond = noisy(random.Random(1), [f"Mary {n}" for n in range(999)], 0.5)
    runs.start(store, folder)
    assert folder.state().status == "paused"


@pytest.mark.parametrize("key", ["anything", "something"])
def test_a_stand_in_key_rewrites_no_reply(server, store, tmp_path, monkeypatch, key):
    study = tmp_path / "any.toml"
    study.write_text(
        f'options = ["anything", "something"]\ngold = "{key}"\n[templates]\nplain = "Which?"'
    )
    monkeypatch.setenv("OPENAI_API_KEY", key)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.respond = lambda body: said(key)
    with engine_here():
        assert probedeck.run(study, PAID, store=store.path, yes=True).report()[0]["accuracy"] == 1
        (cache,) = store.path.glob("cache/*.jsonl")
        entry = json.loads(cache.read_text().replace(key, "[key]"))
        cache.write_text(json.dumps({name: entry[name] for name in ("key", "response")}) + "\n")
        assert probedeck.run(study, PAID, store=store.path, yes=True).report()[0]["accuracy"] == 1
    assert server.keys == [f"Bearer {key}"] * 2


def test_only_cut_replies_are_asked_again_under_a_higher_limit(run, server, store):
    def respond(body):
        is_long = prompt_of(body)[0] in "012" and body["max_tokens"] < 100
        return said("Let us first", "length") if is_long else said("John", usage=(40, 7))

    server.respond = respond
    assert run(10, PAID, max_new_tokens=32) == (0.7, 0, 10)
    (folder,) = store.runs()
    assert "before they gave an answer" in folder.state().warnings[0]
    items = list(map(Item.from_doc, folder.table("items").after()))
    settings = Settings(**vars(spec_of(folder).settings) | {"max_new_tokens": 1024})
    (cost,) = estimates(store, items, settings, spec_of(folder).rules)
    assert (cost.requests, cost.reply_tokens, cost.limit) == (3, 7, 1024 + 4096)
    assert run(10, PAID, max_new_tokens=1024) == (1, 7, 3)
    run(10, PAID, max_new_tokens=32, temperature=1)
    assert run(10, PAID, max_new_tokens=1024, temperature=1)[1:] == (0, 10)


@pytest.mark.parametrize(("endpoint", "warnings"), [("completions", 0), ("chat", 1)])
def test_only_a_chat_model_is_warned_of_for_being_cut_before_its_choice(
    run, server, store, endpoint, warnings
):
    server.respond = lambda body: said(" It was a dark", "length")
    run(2, endpoint=endpoint)
    assert len(store.runs()[0].state().warnings) == warnings
