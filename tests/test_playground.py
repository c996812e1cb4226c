"""Answers that are watched as they are written, and the order of the queue."""

import json
from dataclasses import replace

import pytest

from loopback import Reply, refused
from probedeck.engine.core.settings import Settings
from probedeck.engine.process.client import Engine
from probedeck.engine.services.playground import Answer, Playground
from probedeck.errors import InputError
from probedeck.store.store import Store
from support import JOHN


def streamed(*deltas, finish="stop"):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"delta": {}, "finish_reason": finish}]})
    chunks.append({"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": 1000}})
    body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    return Reply(body.encode(), headers=(("Content-Type", "text/event-stream"),))


def watch(playground, settings, prompt=JOHN, stop_at=None):
    answer, seen = Answer(prompt), {}

    def look():
        seen[answer.tokens] = answer.response.get("output")
        if answer.tokens == stop_at:
            answer.stop.set()

    playground.ask(answer, settings, look)
    return answer, [text for tokens, text in seen.items() if tokens]


def test_a_local_model_writes_token_by_token_what_a_run_stores(warm, tiny_gpt, john_study):
    playground = Playground(Store(warm.store), approve=pytest.fail)
    settings = Settings(str(tiny_gpt), max_new_tokens=6)
    stopped, _ = watch(playground, replace(settings, max_new_tokens=60), stop_at=2)
    assert stopped.ended and stopped.tokens == 2
    answer, seen = watch(playground, settings)
    words = ("--model", tiny_gpt, "--template", "same", "--max-new-tokens", 6)
    (record,) = warm.records(warm.json("run", john_study(), *words))
    assert len(seen) == 6 and seen[-1] == answer.response["output"] == record["output"]


def test_a_server_streams_after_consent_and_within_the_budget(store, server):
    asked = []
    playground = Playground(store, asked.append)
    settings = Settings("openai:gpt-4o-mini", base_url=server.url, budget=0.0016)
    server.script = [streamed({"reasoning": "Hm."}, {"content": "Jo"}, {"content": "hn"})]
    answer, seen = watch(playground, settings)
    assert seen == ["", "Jo", "John"] and answer.response["finish"] == "stop"
    server.script = [refused(500, "down"), streamed({"content": "Jo"}, finish=None)]
    assert "HTTP 500: down" in watch(playground, settings)[0].response["error"]
    assert "broke off" in watch(playground, settings)[0].response["error"]
    assert watch(playground, settings)[0].response["output"] == "John"  # Not streamed.
    assert len(asked) == 1 and playground.spent > 0.00075
    with pytest.raises(InputError, match="budget"):
        watch(playground, replace(settings, budget=playground.spent))
    assert len(server.requests) == 4 and Engine(store).queue() == []
