"""What a run gets when nobody says: room to finish, its mode, and a rival's settings."""

import math

import pytest

import probedeck
from driving import console, journey
from families import CHATML, save_family
from loopback import said
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.engine.runs.planning import fitted, plan_study
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.store import Store

CHOICE = 'options = ["Ann", "Bob"]\ngold = "Ann"\n', "Ann"
NUMBER = 'kind = "number"\ngold = "18"\n', "18"


def write_study(folder, top):
    path = folder / "own.toml"
    path.write_text(top + '[factors]\nn = [1, 2]\n[templates]\nplain = "Puzzle {{ n }}. Well?"\n')
    return path


def reasons_first(answer):
    """A chat model whose tokens are words, and which obeys the limit."""
    working = "Let us first consider Bob, who has 7 apples. " * 12
    words = f"{working} So the final answer is {answer}.".split()

    def respond(body):
        limit = body.get("max_tokens") or body["max_completion_tokens"]
        return said(" ".join(words[:limit]), "length" if limit < len(words) else "stop")

    return respond


@pytest.mark.parametrize(("top", "answer"), [CHOICE, NUMBER])
def test_a_chat_model_has_room_to_reason_before_it_answers(warm, server, tmp_path, top, answer):
    study, server.respond = write_study(tmp_path, top), reasons_first(answer)
    (whole,) = probedeck.run(study, "openai:m", base_url=server.url, store=warm.store).report()
    assert (whole["accuracy"], whole["coverage"]) == (1, 1)
    warm("run", study, "--model", "openai:m", "--base-url", server.url, "--max-new-tokens", 32)
    assert warm.json("report", "last")[0]["coverage"] == 0


@journey
async def test_the_console_gives_room_and_does_not_pass_it_on(cli, server, tmp_path):
    study, server.respond = write_study(tmp_path, CHOICE[0]), reasons_first("Ann")
    cli("run", study, "--model", "openai:m", "--base-url", server.url)
    async with console(cli.store, study) as user:
        await user.sees("100%")
        assert user.app.session.settings.max_new_tokens is None


def test_the_limit_is_the_users_then_the_studys_then_the_models(tmp_path, tiny_gpt):
    def limit(study, model, **settings):
        plan = plan_study(load_study(str(study)), Selection(sample=2), Settings(model, **settings))
        return fitted(plan).spec.settings.max_new_tokens

    save_family(tmp_path / "chat", "Llama 3", CHATML)
    chat, own = str(tmp_path / "chat"), write_study(tmp_path, CHOICE[0])
    assert [limit(own, chat), limit(own, tiny_gpt), limit(own, chat, chat="off")] == [1024, 32, 32]
    assert [limit("control", chat), limit("control", tiny_gpt)] == [1024, 16]
    assert limit("control", chat, mode="score") == 16  # It is in the name of the cache.
    assert limit(own, "openai:m", base_url="http://localhost:1", endpoint="completions") == 32
    own = write_study(tmp_path, "max_new_tokens = 5\n" + CHOICE[0])
    assert [limit(own, chat), limit(own, tiny_gpt), limit(own, chat, max_new_tokens=9)] == [5, 5, 9]


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ('options = ["1", "3"]\n[measures]\nlow = "share(\'1\')"\n', 0.75),
        ('options = ["1", "3"]\n[measures]\nrated = "rating()"\n', 1.5),
        ('options = ["1", "3"]\n', 0.75),
    ],
)
@journey
async def test_a_preference_is_read_from_scores(warm, server, tmp_path, top, expected):
    listed = [{"token": token, "logprob": math.log(p)} for token, p in (("1", 0.6), ("3", 0.2))]
    server.respond = lambda _: said(
        "1", logprobs={"content": [listed[0] | {"top_logprobs": listed}]}
    )
    study = write_study(tmp_path, top)
    warm("run", study, "--model", "openai:m", "--base-url", server.url)
    run = probedeck.run(study, "openai:m", base_url=server.url, store=warm.store)
    means = [warm.json("report", "last")[0]["mean"], run.report()[0]["mean"]]
    assert means == pytest.approx([expected] * 2)
    async with console(tmp_path / "empty", study) as user:
        assert user.app.session.settings.mode == "score"


def test_a_rival_is_run_as_the_model_is(cli, server, john_study):
    served = "--base-url", server.url, "--temperature", 0.5, "--request-field", "top_p=0.9"
    cli("try", john_study(2), "--model", "openai:mine", "--against", "openai:rival", *served)
    sent = sorted((body["model"], body["temperature"], body["top_p"]) for body in server.requests)
    assert sent == [("mine", 0.5, 0.9)] * 2 + [("rival", 0.5, 0.9)] * 2


def test_a_local_model_and_a_served_rival_each_take_their_own_options(
    warm, server, john_study, tiny_gpt
):
    options = "--base-url", server.url, "--dtype", "bf16", "--max-new-tokens", 3
    warm("try", john_study(2), "--model", tiny_gpt, "--against", "openai:rival", *options)
    mine, rival = (spec_of(run).settings for run in Store(warm.store).runs()[-2:])
    assert (mine.dtype, mine.base_url, rival.dtype) == ("bf16", None, "auto")
    assert [body["model"] for body in server.requests] == ["rival"] * 2


def test_another_model_keeps_all_but_what_belongs_to_the_first():
    local = Settings("a", dtype="bf16", quantize="8bit", temperature=0.7, revision="step1")
    assert local.for_model("b") == Settings("b", dtype="bf16", quantize="8bit", temperature=0.7)
    assert local.for_model("a") == local
    served = Settings("openai:a", base_url="http://localhost:1/v1", budget=2.0, price={"input": 1})
    assert served.for_model("openai:b") == Settings("openai:b", base_url=served.base_url, budget=2)
    assert served.for_model("ai21:b") == Settings("ai21:b", budget=2)


@pytest.mark.parametrize(
    ("output", "warns"), [(" cub\nhen => chick\nbear => cub", False), (" a cub of the", True)]
)
def test_a_base_model_is_told_of_the_limit_only_if_it_ends_the_answer(
    warm, server, tmp_path, output, warns
):
    study, server.respond = tmp_path / "young.toml", lambda _: said(output, "length")
    study.write_text(
        'gold = "cub"\n[factors]\nn = [1]\n[templates]\nplain = "cow => calf\\nlion =>"\n'
    )
    served = "--model", "openai:m", "--base-url", server.url, "--endpoint", "completions"
    assert bool(warm.json("run", study, *served)["warnings"]) == warns
