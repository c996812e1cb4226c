"""A secret reaches only the server that it is paired with, and nothing that is stored or shared."""

import os
import zipfile
from dataclasses import replace
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import probedeck
from loopback import CliHere, Served, Server, engine_here, refused, said
from probedeck.console.cli import main
from probedeck.engine.backends.api import providers
from probedeck.engine.core.settings import Settings
from probedeck.engine.services import runs
from probedeck.errors import Paused, ProbedeckError
from probedeck.store.secrets import Secrets, hide

KEY, TOKEN, FIELD = "sk-proj-made0up1for2this3test", "t0k3n-made-up-4711", "hunter2hunter"
UUID = "123e4567-e89b-42d3-a456-426614174000"


@pytest.fixture(autouse=True)
def own_shell(tmp_path):
    with mock.patch.dict(os.environ, XDG_STATE_HOME=str(tmp_path / "own")):
        yield


def new_account(home):
    os.environ["XDG_STATE_HOME"] = str(home)
    for name in [name for name in os.environ if name.startswith("PROBEDECK_")]:
        del os.environ[name]


@pytest.mark.parametrize("model", ["openai:m", "ai21:m"])
def test_a_key_goes_only_to_the_server_that_it_is_paired_with(server, model):
    provider = providers.PROVIDERS[model.partition(":")[0]]
    os.environ |= {provider.key_variable: KEY, "OPENAI_ADMIN_KEY": KEY}
    Served(server.url, model).one()
    with Server() as other:
        os.environ[provider.url_variable] = other.url
        Served(server.url, model).one()
        Served(other.url, model).one()
        other.shutdown()
    assert (server.keys, other.keys) == (["Bearer no-key"] * 2, [f"Bearer {KEY}"])
    hosted = Settings(model, base_url=provider.hosted_url)
    assert providers.key_for(hosted) == ""
    del os.environ[provider.url_variable]
    assert providers.key_for(hosted) == KEY
    assert not providers.key_for(replace(hosted, base_url=hosted.base_url.replace("s:", ":")))
    server.script = [refused(401, "Unauthorized")]
    with pytest.raises(Paused, match=f"{provider.url_variable}={server.url}, and resume"):
        Served(server.url, model).one()


def shared_by(store, folder, capsys):
    """All that a user would hand to someone else."""
    bundle, page = folder / "runs.zip", folder / "page.html"
    for words in (
        ["bundle", "last", "--output", bundle],
        ["writeup", "last", "--output", page],
        ["runs", "--json"],
        ["export", "last"],
    ):
        assert main([*map(str, words), "--store", str(store.path)]) == 0
    with zipfile.ZipFile(bundle) as archive:
        members = [archive.read(name).decode() for name in archive.namelist()]
    return "".join([*members, page.read_text(), *capsys.readouterr()])


def test_secrets_reach_the_server_alone_and_a_run_can_be_resumed(
    server, store, john_study, tmp_path, capsys
):
    url = server.url.replace("/v1", f"/{TOKEN}/v1")
    fields = {"api_key": FIELD, "extra": {"note": KEY}, "top_k": 5}
    server.script = [said("John"), refused(402, f"No credit for {FIELD} at {url}")]
    with engine_here():
        with pytest.raises(ProbedeckError, match="paused"):
            given = {"base_url": url, "request_fields": fields, "concurrency": 1, "yes": True}
            probedeck.run(john_study(3), "openai:gpt-6-luna", store=store.path, **given)
        files = [path for path in store.path.rglob("*") if path.is_file()]
        assert not [s for s in (KEY, TOKEN, FIELD) for path in files if s in path.read_text()]
        secrets = hide({"base_url": url, "request_fields": fields})[1]
        new_account(tmp_path / "colleague")
        shared = shared_by(store, tmp_path, capsys)
        assert "top_k=5" in shared and not [s for s in (KEY, TOKEN, FIELD) if s in shared]
        (run,) = store.runs()
        runs.start(store, run)
        assert run.state().status == "paused" and any(n in run.state().reason for n in secrets)
        new_account(tmp_path / "own")
        assert (tmp_path / "own/probedeck").stat().st_mode & 0o077 == 0
        runs.start(store, run)
    assert run.state().status == "done" and set(server.paths) == {f"/{TOKEN}/v1/chat/completions"}
    assert all(fields.items() <= body.items() for body in server.requests)


def test_a_variable_gives_its_secret_to_no_other_server():
    hidden, secrets = hide({"base_url": "http://a.test/v1", "request_fields": {"token": FIELD}})
    with pytest.raises(Paused):
        Secrets("http://b.test/v1", secrets).revealed(hidden["request_fields"])


@pytest.mark.parametrize(
    "path",
    [
        *("api/v1", "v1beta/openai", "compatible-mode/v1", "api/paas/v4", "serving-endpoints"),
        *("openai/deployments/gpt-4o-mini", "openai/deployments/prod-gpt4o-2024-08-06"),
        *("models/Meta-Llama-3.1-70B-Instruct-FP8/v1", "mixtral-8x7b/v1"),
        "v1/projects/my-lab-431207/locations/us-central1/endpoints/openapi",
    ],
)
def test_ordinary_settings_hold_no_secret(path):
    fields = {"stop": ["Q:"], "eos_token": "</s>", "prompt_cache_key": "run-1", "min_tokens": 2}
    fields |= {"max_session_tokens": 2_000_000, "bias": [{"token": 50256}]}
    settings = {"base_url": f"https://a.test/{path}", "request_fields": fields}
    assert hide(settings) == (settings, {})


@pytest.mark.parametrize(
    "token", [TOKEN, KEY, "sk-madeup", "tok-abcdef123456", "Zx81kQp0vN4m", "AbCdEfGhIjKl", UUID]
)
def test_what_is_no_name_in_a_path_is_hidden(token):
    assert list(hide({"base_url": f"https://a.test/{token}/v1"})[1].values()) == [token]


def test_a_reply_may_hold_a_field_that_only_looks_like_a_secret(server):
    server.respond = lambda body: said(body["guided_choice"][0])
    assert Served(server.url, request_fields={"guided_choice": [UUID]}).one()["output"] == UUID


@pytest.mark.parametrize("secret", ["hunter2", 1234567])
def test_a_short_secret_is_masked_in_an_error(server, secret):
    server.respond = lambda body: refused(422, f"Bad input: password={body['password']}")
    response = Served(server.url, request_fields={"password": secret}).one()
    assert "password=${PROBEDECK_" in response["error"]


def test_an_address_in_a_runs_reason_stays_as_it_is(server, store, john_study):
    page = "https://hub.test/acme/Llama-3.1-8B-Instruct/commit/0e9e39f249a16976"
    server.script = [refused(402, f"See {page} for more")]
    command = ["run", john_study(), "--model=openai:m", "--base-url", server.url]
    assert page in CliHere(store.path).refuses(*command, status=1)


@given(st.text("abXY019_.:=~-$", min_size=1, max_size=40), st.text("a1 ${}/é", min_size=1))
def test_hiding_can_be_repeated_and_undone(segment, secret):
    settings = {"base_url": f"http://a.test/{segment}/v1", "request_fields": {"api_key": secret}}
    hidden, secrets = hide(settings)
    assert hide(hidden) == (hidden, {}) and secret in secrets.values()
    assert Secrets("http://a.test", secrets).revealed(hidden) == settings
