"""What a run gets when nobody says: room to finish, its mode, and a rival's settings."""

from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import spec_of
from probedeck.store.store import Store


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
