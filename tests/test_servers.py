"""The ways in which real servers stray, acted out by a loopback server for the real SDK."""

import math
from dataclasses import replace

import pytest

from loopback import Reply, Served, also, refused, said, top
from probedeck.engine.backends.api import backend, caveats, providers, scoring
from probedeck.engine.backends.api.calling import Parameters
from probedeck.engine.core.backend import Request
from probedeck.engine.core.settings import Settings
from probedeck.engine.extraction import Extractor
from probedeck.errors import InputError, Paused
from probedeck.prompts.item import Item
from probedeck.store.cache import Cached

COMPLETIONS = {"mode": "score", "endpoint": "completions"}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(backend, "FIRST_BACKOFF_SECONDS", 0.001)


def answer_of(response):
    return Extractor().decide(Item("1", "", list(response["scores"]), None, {}), response).answer


def echoing(tokens_of):
    def respond(body):
        tokens, values = zip(*tokens_of[body["prompt"]], ("!", -9.0), strict=True)
        given = {"tokens": tokens, "token_logprobs": values}
        return said(body["prompt"] + "!", usage=(len(tokens) - 1, 1), logprobs=given)

    return respond


def listing(lists):
    def respond(body):
        listed = lists.get(body["prompt"], {".": -0.1})
        token = max(listed, key=listed.get)
        return said(token, logprobs={"content": [top(token, listed.items())]})

    return respond


def thinking(text, thought="Hm.", finish="stop", **choice):
    return said(text, finish, message={"content": text, "reasoning_content": thought}, **choice)


@pytest.mark.parametrize("pieces", [("", " Ł"), (" ", "Ł"), (" \ufffd", "\ufffd"), ("", "Ł")])
def test_an_echo_counts_every_byte_of_a_character(server, pieces):
    prompt = [("Name", None), (":", -1.0)]
    lucja = [*zip(pieces, (-8.15, -0.17), strict=True), ("ucja", -1.0)]
    server.respond = echoing(
        {"Name:": prompt, "Name: Łucja": prompt + lucja, "Name: Ann": [*prompt, (" Ann", -5.0)]}
    )
    response = Served(server.url, **COMPLETIONS).one("Name:", "Łucja", "Ann")
    assert response["scores"] == {"Łucja": pytest.approx(-9.32), "Ann": -5}
    assert response["tokens"] == {"Łucja": 3, "Ann": 1}


def test_sentences_need_an_echo_and_a_start_token(server):
    spelled = {"Cats purr": [("Cats", -3.0), (" purr", -1.0)]}
    spelled["Cats purrs"] = [*spelled["Cats purr"], ("s", -6.0)]
    server.respond = echoing({text: [("<s>", None), *row] for text, row in spelled.items()})
    response = Served(server.url, **COMPLETIONS).one("", *spelled, kind="pair")
    assert response["scores"] == {"Cats purr": -4, "Cats purrs": -10}
    assert response["surprisals"]["Cats purr"][1] == (" purr", pytest.approx(1 / math.log(2)))
    server.respond = echoing({text: [("Cats", None), *row[1:]] for text, row in spelled.items()})
    with pytest.raises(InputError, match="no start token"):
        Served(server.url, **COMPLETIONS).one("", *spelled, kind="pair")
    server.respond = listing({})
    with pytest.raises(InputError, match="cannot score whole sentences"):
        Served(server.url, **COMPLETIONS).one("", *spelled, kind="pair")


def test_tokens_that_are_spelled_alike_add_up(server):
    listed = [("The", -0.9), ("Yes", -1.1), ("No", -1.6), ("Yes", -7.5)]
    server.script = [
        said("The", logprobs={"content": [top(chosen, listed)]}) for chosen in ("The", "Yes")
    ]
    both = math.log(math.exp(-1.1) + math.exp(-7.5))
    for response in Served(server.url, mode="score").ask(["A?", "B?"], ["Yes", "No"]):
        assert response["scores"] == {"Yes": pytest.approx(both), "No": -1.6}


def test_a_lone_space_leads_to_a_digit_but_not_to_a_word(server):
    lists = {"Say:": {" ": -0.2, " the": -4.0}, "Say: ": {"1": -0.5, "2": -1.5, "John": -3.0}}
    server.respond = listing(lists)
    served = Served(server.url, **COMPLETIONS)
    assert served.one("Say:", "1", "2")["scores"] == pytest.approx({"1": -0.7, "2": -1.7})
    response = served.one("Say:", "1", "John")
    assert (response["scores"]["John"], response["unknown_below"]) == (None, -4)
    assert "is not listed" in caveats.warnings_of(response)[0]


def test_a_bound_allows_for_a_token_that_is_part_of_a_character(server):
    server.script = [said("Ł", logprobs={"content": [top("", {"": -0.1}.items(), Ann=-3, B=-9)]})]
    response = Served(server.url, mode="score").one("Who?", "Łucja", "Ann")
    assert response["unknown_below"] == -0.1 and answer_of(response) is None


def test_an_option_that_begins_another_does_not_always_win(server):
    reply = [top("Ann", Ann=-0.1, The=-6.0), top(" Marie", {" Marie": -0.2, ".": -2.0}.items())]
    server.script = [said("Ann Marie", logprobs={"content": reply})]
    assert answer_of(Served(server.url, mode="score").one("?", "Ann", "Ann Marie")) == "Ann Marie"


@pytest.mark.parametrize("cut_to", [2048, 1024])
def test_a_prompt_that_the_server_cuts_is_an_error(server, cut_to):
    def respond(body):
        count = len(body["messages"][0]["content"].split())
        return said("John", usage=(count if count <= 2048 else cut_to, 1))

    server.respond = respond
    sizes = (9, 1000, 1100, 2000, 2100, 8000, 16000, 1500)
    responses = Served(server.url, concurrency=1).ask(["word " * size for size in sizes])
    assert ["error" in each for each in responses] == [size > 2048 for size in sizes]
    assert f"cut the prompt to {cut_to:,} tokens" in responses[4]["error"]
    assert len(server.requests) <= len(sizes) + 4


def test_ollama_is_known_by_its_replies(server):
    server.respond = lambda body: also(said("John"), system_fingerprint="fp_ollama")
    assert "repeat_penalty" in caveats.warnings_of(Served(server.url).one())[0]
    with pytest.raises(InputError, match="chat template around plain text"):
        Served(server.url, endpoint="completions").one()
    with pytest.raises(InputError, match="ignores --template-arg"):
        Served(server.url, template_args={"style": "terse"}).one()
    server.respond = lambda body: also(said("John", usage=(2, 1)), system_fingerprint="fp_ollama")
    assert Served(server.url, endpoint="completions").one()["output"] == "John"


def test_a_servers_own_sampling_is_switched_off_as_far_as_it_allows(server):
    Served(server.url, temperature=1, request_fields={"top_p": 0.9, "min_p": None}).one()
    (sent,) = server.requests
    assert (sent["top_k"], sent["top_p"], sent["repetition_penalty"]) == (-1, 0.9, 1)
    assert "min_p" not in sent
    server.script = [refused(400, "Unrecognized request arguments supplied: min_p, top_k")]
    response = Served(server.url, temperature=1).one()
    assert response["adapted"] == {"top_k": "dropped", "min_p": "dropped"}
    server.script = [refused(422, "Extra inputs are not permitted")]
    assert Served(server.url).one()["output"] == "John"
    assert set(server.requests[-1]) == {"model", "temperature", "messages", "max_tokens"}
    server.script = [refused(400, "Unknown field: top_k")]
    with pytest.raises(InputError, match="--request-field top_k"):
        Served(server.url, request_fields={"top_k": 20}).one()


@pytest.mark.parametrize("items", [2, 200])
@pytest.mark.parametrize(
    "reply",
    [refused(503, "Loading model"), refused(400, "System role not found"), refused(500, "broken")],
)
def test_a_fault_that_every_item_meets_pauses_the_run(server, reply, items):
    server.respond, served = lambda body: reply, Served(server.url, concurrency=2)
    with pytest.raises(Paused, match=reply.body["error"]["message"]):
        served.ask(map(str, range(items)))
    assert not served.responses and len(server.requests) < 120


def test_a_row_of_items_that_are_at_fault_does_not_pause_the_run(server):
    def respond(body):
        return refused(400, "no good") if "bad" in str(body["messages"]) else said("John")

    server.respond = respond
    responses = Served(server.url).ask(["bad"] * 30 + ["good"] + ["bad"] * 2)
    assert ["error" in each for each in responses] == [True] * 30 + [False] + [True] * 2


def test_a_forbidden_request_is_not_blamed_on_the_key(server, monkeypatch):
    server.respond = lambda body: refused(403, "You are not allowed to request logprobs")
    with pytest.raises(InputError, match="no log-probabilities to this account"):
        Served(server.url, mode="score").one()
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    with pytest.raises(Paused, match="forbids the request"):
        Served(server.url).one()


@pytest.mark.parametrize("model", ["openai:m", "ai21:m"])
def test_an_error_of_ours_is_not_called_the_servers(server, monkeypatch, capsys, model):
    served = Served(server.url, model)
    served.backend.load(replace(served.settings, request_fields={"x": object()}))
    with pytest.raises(TypeError, match="serializable"):
        served.one()
    server.script = [Reply({"choices": [{"message": 7}]})]
    assert Served(server.url, model).one()["output"] == "John"
    assert '"message": 7' in capsys.readouterr().err
    monkeypatch.setattr(scoring, "positions", lambda given: {}["ours"])
    with pytest.raises(KeyError):
        Served(server.url, mode="score").one()


@pytest.mark.parametrize(
    "reply",
    [
        thinking("\n\nJohn", "Mary?"),
        said("John", message={"content": "John", "reasoning": "Mary?"}),
        said("<think>\nMary?\n</think>\n\nJohn"),
        said("Mary?\n</think>\n\nJohn"),
        said([{"thinking": [{"text": "Mary?"}]}, {"text": "John"}]),
    ],
)
def test_thinking_has_its_own_budget_and_is_stored_apart(server, reply):
    reply.body["choices"][0].pop("text")
    server.script = [reply]
    response = Served(server.url, thinking="on", reasoning_effort="low").one()
    assert (response["output"], response["thinking"]) == ("John", "Mary?")
    (sent,) = server.requests
    assert (sent["max_tokens"], sent["reasoning_effort"]) == (4 + 4096, "low")
    assert sent["chat_template_kwargs"]["enable_thinking"] is True


@pytest.mark.parametrize("model", ["openai:m", "openai:gpt-6-luna"])
def test_a_model_that_thinks_unasked_gets_room(server, model):
    def respond(body):
        return thinking("John") if body["max_tokens"] > 99 else said("<think>Hm", "length")

    server.respond = respond
    responses = Served(server.url, model, concurrency=1).ask("ab")
    assert [each["output"] for each in responses] == ["John"] * 2 and len(server.requests) == 3


def test_thinking_that_is_cut_before_its_only_mark_is_no_answer(server):
    server.respond = lambda body: said("So it might be John", "length")
    response = Served(server.url, thinking="on").one()
    assert (response["output"], response["finish"]) == ("", "reasoning")


@pytest.mark.parametrize("settings", [{"mode": "score"}, {"thinking": "off"}])
@pytest.mark.parametrize("switch", ["'enable_thinking': False", "'reasoning_effort': 'none'", None])
def test_thinking_is_turned_off_in_the_servers_way_or_the_run_is_refused(server, settings, switch):
    def respond(body):
        if switch and switch in str(body):
            marks = [top(each, {each: 0}.items()) for each in ("<think>", "</think>", "\n\n")]
            reply = [*marks, top("John", John=-0.1, Mary=-3.0)]
            return said("<think></think>\n\nJohn", logprobs={"content": reply})
        return thinking("", finish="length", logprobs={"content": [top("Mary", Mary=-0.1)]})

    server.respond, served = respond, Served(server.url, **settings)
    if not switch:
        with pytest.raises(InputError, match="does not turn that off"):
            served.ask("abc")
        return
    for response in served.ask("abc"):
        assert response.get("output") == "John" or response["scores"] == {"John": -0.1, "Mary": -3}
    assert len(server.requests) <= 5


def test_openais_own_service_gets_only_its_own_fields(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    settings = providers.checked(Settings("openai:m", thinking="off", temperature=1))
    body = Parameters(settings).body(Request("1", "Who?", []), False, {})
    assert body["reasoning_effort"] == "none" and not {"top_k", "chat_template_kwargs"} & set(body)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"endpoint": "completions", "thinking": "off"}, "need the chat endpoint"),
        ({"model": "ai21:m", "reasoning_effort": "low"}, "need the chat endpoint"),
        ({"request_fields": {"max_tokens": 9}}, "Use --max-new-tokens"),
        ({"mode": "score", "template_args": {"enable_thinking": True}}, "against"),
        ({"chat": "off"}, "--endpoint chat or completions"),
        ({"revision": "v2"}, "Leave out --revision"),
        ({"bos": "on"}, "for local models"),
        ({"quantize": "4bit"}, "for local models"),
    ],
)
def test_no_option_is_ignored(server, settings, message):
    with pytest.raises(InputError, match=message):
        Served(server.url, **settings)
    assert "--dtype" in caveats.unused_options(Settings("openai:m", dtype="fp32"))


def test_only_cached_responses_that_may_be_wrong_are_asked_for_again():
    def outdated(response, prompt="Who?", **settings):
        item, url = Item("1", prompt, [], None, {}), "http://localhost:1/v1"
        asked = Settings("openai:m", base_url=url, **settings)
        return not caveats.usable(Cached(response, None), item, asked)

    text = {"output": "John", "finish": "stop"}
    assert not outdated(text) and outdated(text | {"usage": {"input": 2048}}, "word " * 8000)
    assert outdated({"output": "", "finish": "length"})
    assert outdated(text | {"output": "[key]"}) and outdated(text | {"thinking": "Say [key]."})
    assert not outdated(text | {"output": "[key]"}, "What does d[key] give?")
    assert not outdated(text | {"output": "return table[key] or rows[0][key]"})
    assert not outdated({"scores": {"Ann": -1}}, **COMPLETIONS)
    assert outdated({"scores": {"Łucja": -1}}, **COMPLETIONS)
    assert outdated({"scores": {"1": None}}, **COMPLETIONS)
    assert not outdated({"scores": {"Yes": -7.5}}) and not outdated(text, temperature=1)


def test_cached_responses_that_may_be_off_without_showing_it_carry_a_warning():
    def warned(response, url="https://router.example/v1", **settings):
        asked = Settings("openai:m", base_url=url, **settings)
        found = caveats.usable(Cached(response, None), Item("1", "Who?", [], None, {}), asked)
        return " ".join(caveats.warnings_of(found))

    text, hosted = {"output": "John", "finish": "stop"}, providers.PROVIDERS["openai"].hosted_url
    assert "top_p" in warned(text, temperature=1) and "alike" in warned({"scores": {"Yes": -7.5}})
    assert not warned(text) and not warned(text, url=hosted, temperature=1)
    assert not warned(text | {"via": {"sampling": "whole"}}, temperature=1)
    assert not warned({"scores": {"Yes": -7.5}}, **COMPLETIONS)
    assert not warned(text, url="http://localhost:1/v1", temperature=1)  # These are tested.
