"""A setting is declared once, and reaches flags, forms, Python, cache keys and signatures."""

import asyncio
from dataclasses import replace

import pytest
from textual.app import App

from probedeck.console.app.widgets.settings_form import options_form
from probedeck.console.cli import arguments, parser_for
from probedeck.engine.core.cache_keys import cache_name, request_key
from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import RunSpec
from probedeck.engine.public.arguments import settings_of
from probedeck.engine.runs.planning import Plan, create
from probedeck.engine.runs.signature import choices
from probedeck.errors import InputError
from probedeck.prompts.item import Item

FLAGGED = [each for each in Settings.declared().values() if each.flag]
ITEM = Item(id="i", prompt="Who?", options=["A", "B"], gold="A", factors={})
SCORE, SERVED = {"mode": "score"}, {"model": "openai:m"}
THINKING = {"thinking": "on", "thinking_tokens": 64, "reasoning_effort": "low"}
PASSAGES = {"leading_space": True, "boundary": "corrected", "window": 8, "stride": 2}
SERVER = {"base_url": "http://h/v1", "endpoint": "completions", "concurrency": 2, "timeout": 9}


@pytest.mark.parametrize(
    ("given", "name", "key"),
    [
        ({}, "3173d6b42bd6", "ad9905d18cf2"),
        (SCORE, "d909ed1606c8", "846d167f3ef4"),
        ({"max_new_tokens": 9}, "12da2ecffa3a", "ad9905d18cf2"),
        ({"temperature": 1}, "de396e42a2d1", "f729ae43c08f"),
        ({"temperature": 0.7, "seed": 3, "repeats": 2}, "a2e6863aac79", "7c2dac33cb17"),
        (SERVED | {"temperature": 0.7}, "c2aff04b1220", "f729ae43c08f"),
        ({"cache": False}, "3173d6b42bd6", "f729ae43c08f"),
        ({"fast": False}, "2d77bed36309", "ad9905d18cf2"),
        (SERVED | {"fast": False, "dtype": "fp32"}, "3173d6b42bd6", "ad9905d18cf2"),
        ({"dtype": "bf16", "device": "cpu", "revision": "r"}, "3173d6b42bd6", "ad9905d18cf2"),
        ({"chat": "off", "batch_size": 2, "template_args": {}}, "3173d6b42bd6", "ad9905d18cf2"),
        (SCORE | {"scoring": "pmi"}, "d909ed1606c8", "846d167f3ef4"),
        ({"bos": "off", "quantize": "4bit", "until": "settled"}, "6f17a36c35d8", "846d167f3ef4"),
        (THINKING | {"template_args": {"a": 1}}, "47142bb970fa", "ad9905d18cf2"),
        (SCORE | PASSAGES | {"masking": "within-word"}, "493c6563f4fc", "846d167f3ef4"),
        (SERVED | SERVER | {"budget": 1, "price": {"input": 1}}, "3173d6b42bd6", "ad9905d18cf2"),
        (SERVED | {"request_fields": {"top_k": 2}}, "6778ade68544", "ad9905d18cf2"),
    ],
)
def test_cached_responses_keep_their_names_and_keys(given, name, key):
    settings = Settings(**{"model": "gpt2"} | given)
    assert cache_name({"model": "m"}, settings).startswith(name)
    assert request_key(ITEM, 1, settings).startswith(key)


def example(declared):
    """A value other than the default, and the words that give it."""
    usual = {bool: not declared.default, dict: {"a": 1}, int: 2, float: 0.5, str: "cpu"}
    value = declared.choices[-1] if declared.choices else usual[declared.kind]
    return value, declared.words(value)


def pair(declared):
    """Settings that it applies to, without it and with it."""
    model = "openai:m" if declared.backend == "served" else "gpt2"
    plain = Settings(model, "generate" if declared.fits_mode("generate") else "score")
    return plain, replace(plain, **{declared.name: example(declared)[0]})


def signed(store, spec, **state):
    run = create(store, Plan(spec, [ITEM]))
    return choices(run, replace(run.state(), **state))


@pytest.mark.parametrize("name", [each.name for each in FLAGGED])
def test_a_setting_reaches_everything(name, store):
    declared = Settings.declared()[name]
    value, words = example(declared)
    plain, wanted = pair(declared)
    model = plain.model
    stored = RunSpec.from_doc(RunSpec("study", wanted).to_doc())
    assert wanted.checked() == stored.settings == wanted != plain

    mode = [] if name == "mode" else ["--mode", plain.mode]
    parsed = parser_for("try")[0].parse_args(["control", "--model", model, *mode, *words])
    assert arguments.settings_of(parsed, model) == wanted
    assert settings_of(**{"model": model, "mode": plain.mode, name: value}) == wanted

    is_keyed = cache_name({}, wanted) != cache_name({}, plain)
    assert declared.effect == "request" or is_keyed == (declared.effect == "response")
    assert (wanted.identity() == plain) == (declared.effect in ("decision", "work", "cost"))
    if declared.effect in ("response", "decision") and declared.label:
        assert declared.label in signed(store, RunSpec("s", wanted))
        assert declared.label not in signed(store, RunSpec("s", plain))


def test_the_form_shows_and_reads_every_setting():
    async def fill_in():
        async with App().run_test():
            for declared in (each for each in FLAGGED if each.name != "device"):
                plain, wanted = pair(declared)
                shown = {row: each.value for row, each in options_form(wanted, None).fields.items()}
                assert options_form(plain, None)._read(shown) == (wanted, None)

    asyncio.run(fill_in())


@pytest.mark.parametrize("name", Recipe.declared())
def test_a_finetunes_setting_reaches_everything(name, store):
    value, words = example(Recipe.declared()[name])
    parsed = parser_for("finetune")[0].parse_args(["a.csv", "--model", "gpt2", *words])
    assert arguments.given(parsed, Recipe.declared().values()) == {name: value}
    spec = RunSpec("s", Settings("gpt2"), "finetune", recipe=Recipe(**{name: value}))
    assert signed(store, spec)[name] == value


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"dtype": "fp23"}, "--dtype cannot be 'fp23'. Did you mean 'fp32'"),
        ({"repeats": 0}, "--repeats must be above 0"),
        ({"temperature": float("nan")}, "--temperature must be 0 or more"),
        ({"template_args": {"a": {1}}}, "JSON values"),
        (SCORE | {"temperature": 1}, "--temperature is only for written answers"),
        ({"masking": "within-word"}, "--masking applies only when options are scored"),
        (SERVED | {"quantize": "4bit"}, "--quantize is for local models"),
        ({"budget": 0}, "--budget is for API models. Write --model openai:gpt2"),
    ],
)
def test_a_setting_is_refused_where_it_makes_no_sense(given, message):
    with pytest.raises(InputError, match=message):
        Settings(**{"model": "gpt2"} | given).checked()


def test_another_model_takes_the_settings_that_apply_to_it():
    served = Settings(**SERVED | SERVER, price={"input": 1}, thinking="off")
    assert served.for_model("openai:n") == Settings("openai:n", **SERVER, thinking="off")
    assert served.for_model("ai21:n") == Settings(
        "ai21:n", concurrency=2, timeout=9, thinking="off"
    )
    assert served.for_model("gpt2") == Settings("gpt2", thinking="off")
    local = Settings("gpt2", revision="r", dtype="bf16")
    assert local.for_model("gpt2") == local and local.for_model("t5") == Settings(
        "t5", dtype="bf16"
    )


def test_a_signature_says_which_samplers_drew(store):
    spec = RunSpec("s", Settings("gpt2", temperature=1))
    assert signed(store, spec)["sampler"] == "2"
    assert signed(store, spec, model={"sampler": "1 + 2"})["sampler"] == "1 + 2"
