"""When cached replies are trusted: a paid provider's at once, a user's own server's if tested."""

import json
import random

import pytest

import probedeck
from loopback import engine_here, prompt_of, refused, said, top
from probedeck.engine.backends.api import providers
from probedeck.engine.backends.api.estimate import estimate
from probedeck.engine.backends.api.retesting import RETESTED
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.engine.services import runs
from probedeck.errors import ProbedeckError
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


def test_a_finished_run_stands_only_while_its_server_agrees(run, server, store):
    run(5)
    (folder,) = store.runs()
    assert runs.still_stands(folder)
    server.respond = lambda body: said("Mary")
    assert not runs.still_stands(folder)
    server.respond = lambda body: refused(404, "no such model")
    assert runs.still_stands(folder)


def test_a_paused_run_goes_on_only_with_the_model_that_it_began_with(run, server, store):
    server.script = [said("John")] * 20 + [refused(402, "spent")] * 8
    with pytest.raises(ProbedeckError, match="paused"):
        run(40, concurrency=1)
    (folder,), server.script = store.runs(), []
    server.respond = lambda body: said("Mary")
    runs.start(store, folder)
    assert "never mixes models" in folder.state().reason and folder.state().completed == 20
    chance = random.Random(0)  # One that does not even repeat itself shows no change.
    server.respond = lambda body: said(f"John, {chance.random()}")
    runs.start(store, folder)
    assert folder.state().status == "done"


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
    cost = estimate(store, items, settings)
    assert (cost.requests, cost.reply_tokens, cost.limit) == (3, 7, 1024 + 4096)
    assert run(10, PAID, max_new_tokens=1024) == (1, 7, 3)
    run(10, PAID, max_new_tokens=32, temperature=1)
    assert run(10, PAID, max_new_tokens=1024, temperature=1)[1:] == (0, 10)
