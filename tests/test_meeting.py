"""Where features meet, between a command and the stored record."""

from dataclasses import replace

import pytest

import probedeck
from loopback import Reply, Served, refused, said, top
from probedeck.engine.analysis import export
from probedeck.engine.backends.api import caveats, providers
from probedeck.engine.backends.api.billing import Price
from probedeck.engine.core.settings import Settings
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.process.answering import AnswerJob
from probedeck.engine.process.client import Engine
from probedeck.engine.runs import reextraction, secondreader
from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.runs.planning import plan_rerun, plan_study
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.signature import signature
from probedeck.engine.services import launch as launching
from probedeck.engine.services.experiments import each_model
from probedeck.engine.services.unbundling import unbundle
from probedeck.errors import FileWarning, InputError
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.rules import Rules
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.bundle import write_bundle
from probedeck.store.cache import Cached
from probedeck.store.store import Store
from support import john, write_rows
from test_identity import GPT, answered, study

PAIRED = (
    'options = ["a", "b"]\nitem_by = ["n"]\n[factors]\nn = [1, 2, 3, 4]\nc = ["x", "y"]\n'
    '[templates]\nt = "{{ n }} {{ c }}"\n[measures]\np = "logp(\'a\')"\n'
)


def test_a_reply_that_the_server_broke_off_is_no_answer(server):
    server.script = [said("John", "abort"), said("John", "error"), said("Mary")]
    served = Served(server.url)
    assert served.one()["output"] == "Mary"
    cached = Cached({"output": "John", "finish": "abort", "via": {}}, None)
    assert not caveats.usable(cached, Item("1", "Who?", [], None, {}), served.settings)


def test_an_error_that_quotes_a_prompt_drops_no_parameter(server):
    prompts = ["What temperature?", "Who?", "The temperature must be?", "Who?"]
    server.respond = lambda body: (
        said("John") if (text := body["messages"][0]["content"]) == "Who?" else refused(400, text)
    )
    found = Served(server.url, concurrency=1).ask(prompts)
    assert ["error" in each for each in found] == [True, False, True, False]
    assert [body["temperature"] for body in server.requests] == [0] * 4


def test_a_signature_names_every_route_that_scores_took(store, john_study):
    run = answered(store, plan_study(load_study(str(john_study())), Selection(), GPT))
    job = AnswerJob(run, {}, None)
    for route in ("top-list", "echo", "echo"):
        job._note({"via": {"scores": route}})
    job.end("done")
    assert "|scores:echo + top-list|" in signature(run, run.state()) and run.state().warnings


def test_thinking_that_only_the_total_counts_is_billed(server):
    usage = {"prompt_tokens": 40, "completion_tokens": 2, "total_tokens": 942}
    server.script = [Reply(said("John").body | {"usage": usage})]
    assert Served(server.url).one()["usage"] == {"input": 40, "output": 902}


def test_scores_say_which_model_was_served(server):
    server.script = [said("John", logprobs={"content": [top("John", John=-0.1, Mary=-3)]})]
    assert Served(server.url, mode="score").one()["served"] == "served-1"


def test_python_warns_as_the_command_does_and_the_signature_hides_nothing(cli, server, john_study):
    other = Reply(said("Mary").body | {"model": "other"})
    server.script = [refused(400, "Unsupported: seed"), said("John"), refused(400, "No"), other]
    options = {"base_url": server.url, "store": cli.store, "concurrency": 1}
    with pytest.warns(FileWarning) as heard:
        run = probedeck.run(john_study(3), "openai:m", temperature=1, balance=True, **options)
    told = " ".join(str(each.message) for each in heard)
    assert "more than one name" in told and "1 of its" in told
    parts = set(run.summary()["signature"].split("|"))
    assert {"model:openai:m@other + served-1", "request-seed:dropped", "seed:0"} <= parts
    assert {"temperature:1.0", "balanced:True"} <= parts
    with pytest.raises(InputError, match="price"):
        probedeck.run(john_study(), "openai:m", price={"input": 1}, **options)


def test_a_run_is_reused_by_the_rules_that_it_has_now(store, john_study):
    plan = plan_study(load_study(str(john_study())), Selection(), GPT)
    results = Results(answered(store, plan))

    def reused(rules):
        asked = launching.fitted(replace(plan, spec=replace(plan.spec, rules=rules)))
        return launching.earlier_runs(store, [asked]) != [None]

    edited, fixed = Rules(stop=["J"], match="exact"), Rules(stop=["M"], match="exact")
    reextraction.apply_reextraction(results, reextraction.preview_reextraction(results, edited))
    assert (reused(Rules()), reused(edited), reused(fixed)) == (False, True, False)
    reextraction.apply_reextraction(results, reextraction.preview_fix(results, fixed))
    assert (reused(Rules()), reused(edited), reused(fixed)) == (False, True, True)


def test_a_run_goes_on_at_the_price_that_was_just_quoted(store, server, john_study, monkeypatch):
    monkeypatch.setattr(Engine, "submit", lambda *_: None)

    def at(dollars, budget):
        prices = {"openai:a": Price(dollars, 0, "today")} if dollars else {}
        monkeypatch.setattr(providers, "read_prices", lambda: prices)
        settings = Settings("openai:a", base_url=server.url, budget=budget)
        plan = plan_study(load_study(str(john_study())), Selection(), settings)
        return launching.launch(store, [plan], lambda _: None, reuse=True)[0]

    first = at(None, None)
    assert at(1, 2).id == at(1000, 5).id == first.id
    job = AnswerJob(first, {}, None)
    assert (job.settings.price["input"], job.state.budget) == (1000, 5)
    job.show("running")
    with pytest.raises(InputError, match="Pause it"):
        at(1000, 1)
    job.end("paused")


def test_adding_a_model_of_the_other_kind_changes_no_earlier_one():
    local = {"dtype": "bf16", "chat": "off", "until": "settled", "fast": False}
    served = {"endpoint": "completions", "timeout": 9}
    found = each_model(Settings("", **local, **served), ["gpt2", "openai:x"])
    assert found == [Settings("gpt2", **local), Settings("openai:x", **served)]
    assert not any(map(caveats.unused_options, found))
    assert "--chat off" in caveats.unused_options(Settings("gpt2", **served))


def test_a_rerun_samples_whole_items_and_says_whose(store, tmp_path):
    own, signatures = study(tmp_path, PAIRED), set()
    for levels in ("1,2,3", "2,3,4"):
        old = Results(answered(store, plan_study(own, Selection(where={"n": [levels]}), GPT)))
        plan = plan_rerun(old, Selection(sample=2), GPT)
        assert len(plan.items) == 4 and len({item.factors["n"] for item in plan.items}) == 2
        signatures.add(signature(run := answered(store, plan), run.state()))
    assert len(signatures) == 2 and Measures(old).needs_scores and not plan.warnings
    with pytest.raises(InputError, match="no gold"):
        plan_rerun(old, Selection(balance=True), GPT)


def test_a_bundle_says_what_it_joins_and_what_a_rerun_lacks(store, tmp_path):
    plan, ours = plan_study(study(tmp_path, PAIRED), Selection(), GPT), Store(tmp_path / "ours")
    for run in (answered(ours, plan), answered(store, plan)):
        run.join("e", "0")
    write_bundle([run], tmp_path / "b.zip")
    with pytest.warns(FileWarning, match="@e"):
        (copy,) = unbundle(ours, tmp_path / "b.zip")
    assert "study's measures" in plan_rerun(Results(copy), Selection(), GPT).warnings[0]


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_runs_of_one_model_stay_apart_in_one_export(store, john_study, tmp_path, form):
    own = load_study(str(john_study(2)))
    asked = ("plain", GPT), ("same", GPT), ("plain", Settings("other"))
    runs = [Results(answered(store, plan_study(own, Selection(t), s))) for t, s in asked]
    (path := tmp_path / f"e.{form}").write_text(
        "".join(export.record_lines([(each, each.rows) for each in runs], form))
    )
    first, second, _ = (each.folder.id for each in runs)
    assert [(Results(run).label, run.state().items) for run in import_file(store, path)] == [
        (name, 2) for name in (f"gpt2 [plain {first}]", f"gpt2 [same {second}]", "other")
    ]


@pytest.mark.parametrize(("finish", "answers"), [("stop", ["12"]), ("length", [])])
def test_a_readers_reply_that_was_cut_short_decides_nothing(store, tmp_path, finish, answers):
    rows = [john("A gross, or a dozen", options=[], gold="12")]
    (run,) = import_file(store, write_rows(tmp_path / "a.jsonl", rows))
    results = Results(run)
    reading = secondreader.plan_reader(results, results.rows, GPT)
    reader = Results(answered(store, reading, lambda _: {"output": "12\n", "finish": finish}))
    opinions = secondreader.opinions_of(results.rows, reader)
    assert [opinion["answer"] for opinion in opinions.values()] == answers
