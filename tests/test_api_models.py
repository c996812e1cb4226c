"""Commands with the real SDKs, against a server of the tests' own on loopback."""

import json
import os
import random
import signal
import socket
import threading
from collections import Counter
from dataclasses import replace

import pytest

from forked import ForkedCli
from loopback import DROP, CliHere, Reply, Served, refused, said, top
from probedeck.engine.backends.api import providers
from probedeck.engine.core.settings import Settings
from probedeck.errors import InputError
from support import command_line, until

KEY = "sk-test-0123456789abcdef"
PAID = "openai:gpt-6-luna"
BOTH = pytest.mark.parametrize("model", ["openai:unheard-of", "ai21:jamba-mini"])
IN_WORKERS = pytest.mark.parametrize("cli", [ForkedCli], indirect=True)


@pytest.fixture
def cli(request, tmp_path):
    """In this process, unless a test is about the engine's own."""
    with command_line(tmp_path / "store", getattr(request, "param", CliHere)) as cli:
        yield cli


@pytest.fixture
def api(cli, server, john_study):
    cli.environment |= {"OPENAI_API_KEY": KEY, "AI21_API_KEY": KEY}
    cli.environment |= {"OPENAI_BASE_URL": server.url, "AI21_API_HOST": server.url}

    def run(*extra, model="openai:unheard-of", items=1, status=0):
        return cli.json(
            "run",
            john_study(items),
            "--model",
            model,
            "--base-url",
            server.url,
            *extra,
            status=status,
        )

    return run


@pytest.mark.parametrize(
    ("cli", "model"), [(ForkedCli, "openai:m"), (CliHere, "ai21:m")], indirect=["cli"]
)
def test_a_run_and_its_key(api, cli, server, model):
    server.script = [said(f"John\n{KEY}"), Reply(f"<h1>{KEY}</h1>".encode())]
    run = api("--max-new-tokens", 32, model=model, items=3, status=1)
    (group,) = cli.json("report", "last")
    assert (group["correct"], group["errors"], set(server.keys)) == (2, 1, {f"Bearer {KEY}"})
    assert (server.requests[0]["max_tokens"], server.requests[0]["temperature"]) == (32, 0)
    assert KEY not in json.dumps(run) + "".join(
        p.read_text() for p in cli.store.rglob("*") if p.is_file()
    )


def test_rejected_parameters_are_adapted_shown_and_recorded(api, server):
    def respond(body):
        if "max_tokens" in body:
            return refused(
                400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
            )
        return (
            refused(400, "'temperature' does not support 0.")
            if "temperature" in body
            else said("John")
        )

    server.respond = respond
    for run in (api(items=4), api(items=4)):  # The second comes from the cache.
        assert run["backend"]["adapted"] == {
            "max_tokens": "sent as max_completion_tokens",
            "temperature": "dropped",
        }
        assert "rejects a temperature" in run["warnings"][0]
        assert "temperature:dropped" in run["signature"]
    assert "max_completion_tokens" in server.requests[-1] and run["cached"] == 4


@BOTH
def test_rate_limits_are_waited_out(server, model):
    server.script = [refused(429, "slow down", retry_after="0.1")] * 2
    assert Served(server.url, model).one()["output"] == "John"
    assert len(server.times) == 3 and server.times[2] - server.times[0] >= 0.2


@IN_WORKERS
def test_a_wait_is_shown_and_resume_takes_the_key_of_its_own_shell(api, cli, server, john_study):
    server.script = [refused(429, "slow down", retry_after="1"), refused(401, "Bad key")]
    assert "rate limited: waiting" in cli.refuses("run", john_study(), "--model=openai:m", status=1)
    cli.environment["OPENAI_API_KEY"] = "another-key"
    assert cli.json("resume", "last")["completed"] == 1 and server.keys[-1] == "Bearer another-key"


@BOTH
@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (refused(429, "spent", "insufficient_quota"), "quota is spent"),
        (refused(401, f"Bad key {KEY}"), "refused the key"),
    ],
)
def test_a_bad_key_or_spent_quota_stops_at_once_and_resumes(api, cli, server, model, reply, reason):
    server.script = [reply]
    run = api(model=model, items=20, status=1)
    assert (run["status"], run["errors"], len(server.requests)) == ("paused", 0, 1)
    assert reason in run["reason"] and KEY not in run["reason"]
    cli.environment |= {"OPENAI_API_KEY": "another-key", "AI21_API_KEY": "another-key"}
    assert cli.json("resume", "last")["completed"] == 20 and server.keys[-1] == "Bearer another-key"


@BOTH
def test_passing_faults_are_retried(api, server, model):
    server.script = [
        refused(503, "busy"),
        DROP,
        Reply(b"<html>"),
        Reply({"choices": []}),
        said("Mary")._replace(delay=5),
    ]
    assert api("--timeout", 1, model=model, items=3)["completed"] == 3 and len(server.requests) == 8


def test_lasting_faults_become_errors_that_resume_tries_again(api, cli, server):
    def respond(body):
        prompt = body["messages"][0]["content"]
        faults = {
            "0": refused(500, "broken", retry_after="0.01"),
            "1": refused(400, "context length exceeded"),
        }
        return faults.get(prompt[0], said("John"))

    server.respond = respond
    assert api(items=3, status=1)["errors"] == 2 and len(server.requests) == 6 + 1 + 1
    (group,) = cli.json("report", "last")
    assert (group["items"], group["accuracy"], group["errors"]) == (1, 1, 2)
    server.respond = lambda body: said("Mary")
    assert cli.json("resume", "last")["errors"] == 0 and len(cli.lines("export", "last")) == 3


def test_refusals_empty_replies_and_spent_reasoning_are_records(api, cli, server):
    thinking = said(None, "length")
    thinking.body["usage"]["completion_tokens_details"] = {"reasoning_tokens": 32}
    server.script = [
        said(None, message={"refusal": "Not John."}),
        said(""),
        thinking,
        thinking,
        said(None, "content_filter"),
    ]
    run = api("--concurrency", 1, items=4)
    assert [row["rule"] for row in cli.lines("export", "last")] == [
        "refusal",
        "blank",
        "truncated",
        "refusal",
    ]
    assert "--thinking-tokens" in run["warnings"][0]


def test_the_cache_tells_models_and_samples_apart_and_pays_once(api, cli, server):
    server.respond = lambda body: said("John" if body["model"] == "gpt-6-sol" else "Mary")
    for model, accuracy in (("openai:gpt-6-sol", 1), (PAID, 0)):
        api("--template", "same", "--yes", model=model, items=10)
        assert cli.json("report", "last")[0]["accuracy"] == accuracy
    assert len(server.requests) == 2
    for _ in range(2):
        assert api("--temperature", 1, "--repeats", 5, "--yes", model=PAID)["completed"] == 5
    assert len({body["seed"] for body in server.requests[2:]}) == len(server.requests) - 2 == 5


def test_money_is_asked_for_and_a_budget_is_a_hard_cap(api, cli, server, john_study, tmp_path):
    (tmp_path / "probedeck").mkdir()
    (tmp_path / "probedeck/prices.toml").write_text(
        'date = "2027-01"\n[prices]\n"openai:dear" = { input = 1000, output = 0 }'
    )
    cli.environment["XDG_CONFIG_HOME"] = str(tmp_path)
    command = ("run", john_study(50), "--base-url", server.url, "--model")
    asked = cli.refuses(*command, "openai:dear")
    assert "50 requests" in asked and "2027-01" in asked and "--yes" in asked
    assert "unknown" in cli.refuses(*command, "openai:other", "--budget", 1) and not server.requests
    run = api("--yes", "--budget", 1, "--concurrency", 32, model="openai:dear", items=50, status=1)
    assert (
        run["status"] == "paused"
        and 0.8 < run["spent"] == pytest.approx(0.04 * len(server.requests))
        and run["spent"] <= 1
    )
    assert cli.json("resume", "last", "--budget", 3)["spent"] == pytest.approx(2)


def test_chat_scores_where_a_missing_option_is_unknown(api, cli, server):
    server.script = [
        said("John", logprobs={"content": [top("Jo", Jo=-0.1, Mary=-3.0), top("hn", hn=-0.2)]}),
        said("John", logprobs={"content": [top("John", John=-0.1, The=-4.0, **{" Mary": -9.0})]}),
        said("Ma", logprobs={"content": [top("The", The=-0.1, Ma=-1.0, John=-5.0)]}),
    ]
    api("--mode", "score", "--concurrency", 1, items=3)
    assert [(row["scores"], row["answer"]) for row in cli.lines("export", "last")] == [
        ({"John": pytest.approx(-0.3), "Mary": -3.0}, "John"),
        ({"John": -0.1, "Mary": None}, "John"),
        ({"John": -5.0, "Mary": None}, None),
    ]
    assert "unavailable" in api("--mode", "score", "--no-cache", status=2)["reason"]


@pytest.mark.parametrize("echoes", [True, False])
def test_completion_scores_by_echo_or_token_by_token(api, cli, server, echoes):
    def respond(body):
        prompt = body["prompt"]
        if body.get("echo") and echoes:
            tokens = [prompt[:-5], prompt[-5:-2], prompt[-2:], "!"]
            values = [None, -1.0, -0.5, -9] if prompt.endswith("John") else [None, -2.0, -0.25, -9]
            return said(prompt + "!", logprobs={"tokens": tokens, "token_logprobs": values})
        tops = {"Jo": {"hn": -0.5}, "Ma": {"ry": -0.25}}.get(
            prompt[-2:], {" Jo": -1.0, " Ma": -2.0}
        )
        token = next(iter(tops))
        return said(
            token,
            logprobs={"tokens": [token], "token_logprobs": [tops[token]], "top_logprobs": [tops]},
        )

    server.respond = respond
    api("--mode", "score", "--endpoint", "completions")
    assert cli.lines("export", "last")[0]["scores"] == {"John": -1.5, "Mary": -2.25}


@IN_WORKERS
def test_a_kill_midway_sends_only_what_was_in_flight_twice(api, cli, server):
    chance, answered, killed = random.Random(0), Counter(), threading.Event()

    def respond(body):
        if chance.random() < 0.2:
            return refused(500, "unlucky", retry_after="0.01")
        answered[body["messages"][0]["content"]] += 1
        if len(answered) > 30:
            killed.wait()
        return said("John")

    server.respond = respond
    run = api("--detach", "--yes", model=PAID, items=60)
    until(lambda: len(cli.records(run)) >= 30)
    os.kill(json.loads((cli.store / "engine.json").read_text())["pid"], signal.SIGKILL)
    killed.set()
    assert cli.json("wait", "last", status=1)["status"] == "interrupted"
    assert cli.json("resume", "last")["completed"] == 60 == len(cli.records(run))
    assert answered.total() - 60 <= 8


def test_a_server_that_is_down_or_lacks_the_model(api, cli, server, john_study):
    server.script = [refused(404, "no such model")]
    assert "does not serve" in api(status=2)["reason"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        run = cli.json("run", john_study(9), "--model", "openai:m", "--base-url", url, status=1)
    assert (run["status"], run["errors"]) == ("paused", 0) and "Cannot connect" in run["reason"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (Settings("openai:text-davinci-002"), "retired.*import"),
        (Settings("ai21:j1-jumbo"), "retired.*import"),
        (Settings("ai21:jamba-mini"), "AI21_API_KEY.*shutdown"),
        (Settings("ai21:jamba-mini", mode="score"), "no log-probabilities"),
        (Settings("openai:m", base_url="http://me:secret@localhost/v1"), "no password"),
    ],
)
def test_what_is_refused_before_any_request(settings, message):
    with pytest.raises(InputError, match=message):
        providers.checked(settings)


def test_the_server_is_fixed_when_the_run_is_made(monkeypatch, server, cli, john_study):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    settings = providers.checked(Settings("openai:m"))
    assert settings.base_url == server.url and not providers.may_cost_money(settings)
    assert providers.may_cost_money(replace(settings, price={"input": 1}))
    study = john_study()
    study.write_text(f'base_url = "{server.url}"\n' + study.read_text())
    assert "unknown key" in cli.refuses("check", study)
