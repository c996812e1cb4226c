"""Keys on each kind of run, at 80×24. The records are written here, so that no model is needed."""

import re
from dataclasses import replace

import pytest

from driving import console, imported, journey
from probedeck.console.token_views import draw_tokens
from probedeck.engine.analysis.report import report
from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.engine.extraction import Extractor
from probedeck.engine.runs.planning import create, plan_study
from probedeck.engine.runs.results import Results
from probedeck.engine.services.advice import Diagnosis, Remedy
from probedeck.engine.services.unbundling import unbundle
from probedeck.prompts.item import Item
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.item_checks import Finding
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.bundle import write_bundle
from probedeck.store.store import Store
from support import ROOT, john

SMALL = (80, 24)
ESC = "\x1b"


@pytest.fixture(autouse=True)
def at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def planned(example, model="m"):
    study = load_study(ROOT / f"examples/{example}.toml")
    return plan_study(study, Selection(sample=2), Settings(model, mode="score"))


def scores(doc):
    return {"scores": {option: -1.0 - n for n, option in enumerate(doc["options"])}}


def surprisals(doc):
    spans = [word.span() for word in re.finditer(r"\S+", doc["prompt"])]
    return {"offsets": spans, "surprisals": {"text": [["word", 1.0]] * len(spans)}}


def answered(store, example, respond=scores, model="m"):
    run = create(store, planned(example, model))
    with run.table("records", writable=True) as records:
        for doc in run.table("items").after():
            reading = Extractor().decide(Item.from_doc(doc), respond(doc)).reading()
            records.insert({**doc, **respond(doc), "repeat": 0, "first_reading": reading})
    return run


@journey
async def test_an_audit_hides_the_gold_of_a_free_text(store, tmp_path):
    imported(store, tmp_path, [{"prompt": "Capital of Peru?", "output": "Cusco", "gold": "Lima"}])
    async with console(store.path, size=SMALL) as user:
        await user.types("3x", sees="[-Lima-] {+Cusco+}")
        assert "Cancel" not in user.screen()
        await user.types("fA", sees="read as: Cusco")
        await user.sees("▸ Capital of Peru?")
        assert "Lima" not in user.screen()


@journey
async def test_minimal_pairs_show_the_words_that_differ(store):
    answered(store, "agreement")
    async with console(store.path, size=SMALL) as user:
        await user.sees("read as")
        assert re.search(r"…(laugh|is|are)\S* -1.0  …(laugh|is|are)\S* -2.0", user.screen())
        await user.types(f"e{ESC}", sees="No prompt,")
        await user.types("$", sees="head.plural")
        assert "_identity" not in user.screen()


def test_a_whole_sentence_has_a_probability_that_can_be_read():
    options = [{"tokens": ["a"], "probability": 2e-18}, {"tokens": ["b"], "probability": 0.5}]
    drawn = draw_tokens({"tokens": [], "text": "", "options": options, "top": []})
    assert [each.plain for each in drawn.renderables[-2:]] == [" 2.0e-18  a", "  50.00%  b"]


@journey
async def test_a_passage_has_no_answer_to_correct_or_analyse(store):
    answered(store, "garden-path", surprisals)
    async with console(store.path, size=SMALL) as user:
        await user.types("\r0", sees="A passage has no answer")
        assert "read as" not in user.screen() and not (store.path / "corrections.jsonl").exists()
        await user.types(f"{ESC}a", sees="Conditions by region")
        assert not re.search("shortcut|Bias|chance|Kinds", user.screen())


def test_a_run_that_compares_conditions_can_be_unbundled(store, tmp_path):
    write_bundle([run := answered(store, "garden-path", surprisals)], tmp_path / "b.zip")
    (copy,) = unbundle(Store(tmp_path / "other"), tmp_path / "b.zip")
    assert report(Results(copy)).rows == report(Results(run)).rows


@journey
async def test_analyses_are_of_the_measure_on_show(store):
    answered(store, "agreement")
    async with console(store.path, size=SMALL) as user:
        await user.types("Mlog_\rafigure\r", sees="log_odds: the gold's")
        await user.types(f"{ESC}aregr\r", sees="log_odds ~ head_number")


@journey
async def test_a_marked_run_of_another_study_joins_the_grid(store, tmp_path):
    answered(store, "occupations", model="rival")
    imported(store, tmp_path, [john()])
    answered(store, "occupations")
    async with console(store.path, size=SMALL) as user:
        await user.types("c", sees="rival")
        assert "import" not in user.screen()
        await user.types("\t/rows\r \t", sees="[import]")
        assert "None" not in user.screen()


@journey
async def test_the_runs_table_keeps_an_experiments_order_and_names_lora(store):
    for place, model in enumerate(["first", "second", "third"]):
        create(store, planned("occupations", model)).join("trio", str(place))
    plan = planned("occupations", "tuned")
    spec = replace(plan.spec, study="verbs", kind="finetune", recipe=Recipe(lora=8))
    create(store, replace(plan, spec=spec))
    async with console(store.path, "control", size=SMALL) as user:
        await user.types("h", sees="verbs/LoRA 8")
        models = re.findall("tuned|first|second|third", user.screen())
        assert models == ["tuned", "first", "second", "third"]


@journey
async def test_two_reasons_for_score_mode_make_one_fix(store, john_study):
    async with console(store.path, john_study(2), size=SMALL) as user:
        await user.types(f"e{ESC}", sees="t try")
        editor, scoring = user.app.screen, {"mode": "score"}
        editor.advice.warn(editor.area.draft, [])
        finding = Finding("shared-first-token", "Shared.", "score whole options", settings=scoring)
        editor.advice.warn_of_tokens(editor.area.draft, [finding])
        editor.advice.diagnosed(Diagnosis("Unread.", [Remedy("scores", "score them", scoring)]))
        await user.types("!", sees="score them")
        assert user.screen().count("score whole options") == 1  # In the warning alone.


@journey
async def test_the_variables_are_a_studys_columns_and_fields_alone(store, tmp_path):
    (tmp_path / "prices.csv").write_text("item,price\npen,$10\ncup,$9\n")
    study = tmp_path / "prices.toml"
    study.write_text(
        'gold = "{{ price }}"\n[data]\nfile = "prices.csv"\n'
        '[factors]\nverb = [{ name = "buy", past = "bought" }]\n'
        '[templates]\nplain = "Who {{ verb.past }} a {{ item }}?"\n'
    )
    async with console(store.path, study, "gpt2") as user:
        await user.does("e", sees="Who bought")
        await user.does("escape", "$", sees="Variables")
        assert "verb.past" in user.screen() and "price." not in user.screen()
