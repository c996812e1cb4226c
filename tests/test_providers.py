"""What hosted providers and vLLM are documented or reported to do, acted out on loopback."""

import random

import pytest

import probedeck
from loopback import Reply, Served, also, engine_here, prompt_of, refused, said, top
from probedeck.engine.backends.api import backend, caveats
from probedeck.errors import InputError, Paused

PAID = "openai:gpt-6-luna"


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(backend, "FIRST_BACKOFF_SECONDS", 0.001)


@pytest.fixture
def run(store, server, john_study):
    def run(items, model=PAID, **settings):
        given = {"store": store.path, "base_url": server.url, "yes": True} | settings
        return probedeck.run(john_study(items), model, **given)

    with engine_here():
        yield run


@pytest.mark.parametrize(
    "cut", [{"message": {"role": "assistant"}}, {"message": {"content": "M"}}, {}]
)
@pytest.mark.parametrize("model", [PAID, "openai:gemini"])
def test_thinking_that_shows_only_in_the_total_gets_room(server, cut, model):
    def respond(body):
        spent = min(body["max_tokens"], 700)
        usage = {"prompt_tokens": 20, "total_tokens": 20 + spent}
        if spent < 700:
            return Reply({"choices": [cut | {"finish_reason": "length"}], "usage": usage})
        return also(said("John"), usage=usage | {"completion_tokens": 1})

    server.respond = respond
    responses = Served(server.url, model).ask("abcdef")
    assert [each["output"] for each in responses] == ["John"] * 6 and len(server.requests) == 7
    assert responses[-1]["usage"]["output"] == 700 and responses[-1]["via"]["thinking"] == "on"


def test_a_router_is_held_to_one_provider_which_the_signature_names(run, server):
    chance = random.Random(1)

    def respond(body):
        (provider,) = body.get("provider", {}).get("order") or chance.sample(["Big", "Tiny"], 1)
        return also(said("John" if provider == "Big" else "Mary"), provider=provider)

    server.respond, server.script = respond, [also(said("John"), provider="Big")]
    for items in (10, 30):  # The second run goes on from the first one's cache.
        done = run(items)
        assert done.report()[0]["accuracy"] == 1 and "provider:Big|" in done.summary()["signature"]
    assert (
        len(server.requests) == 30 and server.requests[-1]["provider"]["allow_fallbacks"] is False
    )
    own = run(5, request_fields={"provider": {"order": ["Tiny"]}})
    assert own.report()[0]["accuracy"] == 0 and "provider:Tiny|" in own.summary()["signature"]
    server.script = [refused(502, "down")]  # Now several requests go out before any is answered.
    responses = Served(server.url, request_fields={"provider": {"sort": "price"}}).ask("abcdefghij")
    assert len({each["via"]["provider"] for each in responses}) == 1
    assert server.requests[-1]["provider"]["sort"] == "price"


def test_an_error_that_comes_with_status_200_is_that_error(server):
    def within(code, message):
        return refused(200, message, code)

    broken = said("Jo", "error", error={"code": 502, "message": "Provider disconnected"})
    server.script = [within(429, "Rate limited upstream"), within(502, "Bad gateway"), broken]
    assert Served(server.url).one()["output"] == "John"
    server.script = [within(400, "The prompt is too long")]
    assert Served(server.url).one()["error"] == "HTTP 400: The prompt is too long."
    server.script = [within(402, "Insufficient credits")]
    with pytest.raises(Paused, match="quota is spent"):
        Served(server.url).one()


BLOCKS = [
    refused(403, "This model requires moderation, and your input was flagged", 403),
    refused(200, "Your input was flagged", 403),
    refused(400, "The response was filtered.", "content_filter"),
    Reply({"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}),
    Reply({"usage": {"prompt_tokens": 9, "total_tokens": 9}}),
]


@pytest.mark.parametrize("mode", ["generate", "score"])
def test_a_blocked_prompt_is_unanswered_and_stays_in_the_denominator(run, server, mode):
    def respond(body):
        number = prompt_of(body).partition(".")[0]
        if number.isdigit() and int(number) < len(BLOCKS):
            return BLOCKS[int(number)]
        return said("John", logprobs={"content": [top("John", John=-0.1, Mary=-3.0)]})

    server.respond = respond
    (group,) = run(10, mode=mode).report()
    assert (group["items"], group["correct"], group["coverage"]) == (10, 5, 0.5)
    assert group["errors"] == 0


def test_a_blocked_account_or_a_quoted_prompt_is_no_blocked_prompt(server):
    server.respond, served = lambda body: refused(403, "Account flagged"), Served(server.url)
    with pytest.raises(Paused, match="Account flagged"):
        served.ask("abcdefgh")
    assert not served.responses and len(server.requests) == 2
    server.respond = lambda body: refused(400, f"Cannot read {prompt_of(body)}")
    assert "error" in Served(server.url).one("Who was flagged?")


def test_marks_that_are_special_tokens_are_asked_for(server):
    def respond(body):
        marks = ("", "") if body.get("skip_special_tokens", True) else ("<|channel>", "<channel|>")
        return said("{}thought\nMary? No.{}John".format(*marks))

    server.respond = respond
    for settings in ({}, {"thinking": "on"}):
        response = Served(server.url, **settings).one()
        assert response["output"] == "John" and "Mary? No." in response["thinking"]
    server.script = [refused(400, 'Unknown name "skip_special_tokens": Cannot find field.')]
    assert not caveats.warnings_of(Served(server.url).one())


@pytest.mark.parametrize(
    "refusal",
    [
        refused(400, "Unsupported parameter: 'logprobs' is not supported with this model."),
        refused(400, "Unsupported value: 'temperature' does not support 0 with this model."),
        refused(403, "You are not allowed to request logprobs from this model"),
    ],
)
def test_scores_are_asked_for_at_effort_none_where_only_that_gives_them(server, refusal):
    def respond(body):
        if body.get("reasoning_effort") != "none":
            return refusal
        return said("John", logprobs={"content": [top("John", John=-0.1, Mary=-3.0)]})

    server.respond = respond
    for response in Served(server.url, mode="score").ask("abc"):
        assert response["scores"] == {"John": -0.1, "Mary": -3} and "adapted" not in response
        assert response["via"]["thinking"] == "off"
    server.respond = lambda body: refused(400, "logprobs are not supported with reasoning models.")
    for endpoint in ("chat", "completions"):
        with pytest.raises(InputError, match="no log-probabilities"):
            Served(server.url, mode="score", endpoint=endpoint).one()


@pytest.mark.parametrize("settings", [{"reasoning_effort": "high"}, {"thinking": "on"}])
def test_an_effort_that_the_server_ignores_is_refused(server, settings):
    with pytest.raises(InputError, match="ignores reasoning_effort"):
        Served(server.url, **settings).one()

    def heeding(body):
        if body.get("reasoning_effort") not in (None, "medium", "high"):
            return refused(400, "Invalid value for reasoning_effort")
        thinks = body.get("reasoning_effort") and prompt_of(body) == "hard"
        return said("John", message={"content": "John", "reasoning": "Hm." if thinks else None})

    server.respond = heeding
    easy, hard = Served(server.url, concurrency=1, **settings).ask(["easy", "hard"])
    assert "no thinking" in caveats.warnings_of(easy)[0] and hard["thinking"] == "Hm."


@pytest.mark.parametrize("temperature", [1.2, 2])
def test_a_temperature_that_the_server_caps_is_refused(server, temperature):
    assert Served(server.url, temperature=1).one()["output"] == "John"
    tamed = Served(server.url, temperature=temperature, request_fields={"min_p": 0.1})
    assert tamed.one()["output"] == "John"
    with pytest.raises(InputError, match="caps or ignores"):
        Served(server.url, temperature=temperature).one()
    for wild in (refused(400, "temperature must be at most 2"), said("zx qj", "length")):
        server.respond = lambda body, wild=wild: wild if body["temperature"] > 2 else said("John")
        assert Served(server.url, temperature=temperature).one()["output"] == "John"


@pytest.mark.parametrize(
    "reply",
    [
        refused(
            404, "This model is only supported in v1/responses and not in v1/chat/completions."
        ),
        refused(400, "The model is unsupported here. Use the Responses API instead."),
    ],
)
def test_a_model_of_the_responses_api_is_named_as_such(server, reply):
    server.respond = lambda body: reply
    with pytest.raises(InputError, match="only through the Responses API"):
        Served(server.url).one()


def test_a_limit_that_the_context_cannot_hold_is_lowered(server):
    too_large = refused(400, "'max_tokens' is too large. The maximum context length is 512 tokens.")
    server.respond = lambda body: too_large if body["max_tokens"] > 480 else said("John")
    response = Served(server.url, max_new_tokens=1024).one()
    assert (response["output"], response["adapted"]) == ("John", {"token-limit": "lowered to fit"})


def test_items_with_an_unlisted_option_stay_in_every_measure(run, server):
    def respond(body):
        listed = {"John": -1.204, "Mary": -0.357}
        if int(prompt_of(body).partition(".")[0]) % 2:
            listed = {"John": -0.0001, "The": -11.0}
        return said("John", logprobs={"content": [top("John", listed.items())]})

    server.respond, expected = respond, {"share('John')": 0.65, "share('Mary')": 0.35}
    done = run(20, mode="score")
    for measure, mean in (expected | {"logp('John') > logp('Mary')": 0.5}).items():
        (group,) = done.report(measure=measure)
        assert (group["n"], group["mean"]) == (20, pytest.approx(mean, abs=1e-3))
    options = done.frame("option")
    assert options["logp"].isna().sum() == 10 and not options["share"].isna().any()
    server.respond = lambda body: said("Ma", logprobs={"content": [top("Ma", Ma=-1, John=-5)]})
    assert run(2, mode="score", cache=False).frame("option")["share"].isna().all()
