"""Chat and reasoning models: where the answer goes, how it is spelt, and where it ends."""

import json
from dataclasses import replace

import pytest
import torch

import families
from families import ALWAYS_THINKS, CHATML, GEMMA, HARMONY, MISTRAL, QWEN3, QWEN3_5, save_family
from probedeck.engine.backends.local.backend import LocalBackend
from probedeck.engine.backends.local.model.sources import TRAINED_AS, as_trained, uses_chat_template
from probedeck.engine.backends.local.tokens.chat_template import Template
from probedeck.engine.core.backend import Channel, Request
from probedeck.engine.core.chat import TRIAL_QUESTION, ChatFormat, messages
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.thinking import marks_in
from probedeck.errors import InputError
from support import JOHN
from tiny import CHAT, Local, save_model, tokenizer

QUESTION = Request("0", JOHN, ["John", "Mary"])
THOUGHT = "Is it John? No"
OPENING = CHATML.before_answer
REPLIES = {
    "opens the block itself": (QWEN3, OPENING, f"<think>\n{THOUGHT}\n</think>\n\nMary<|im_end|>"),
    "starts inside the block": (
        QWEN3_5,
        OPENING + "<think>\n",
        f"{THOUGHT}\n</think>\n\nMary<|im_end|>",
    ),
    "has marks of its own": (
        families.OWN_MARKS,
        OPENING + "<|MULL|>",
        f"{THOUGHT}<|DONE|><|SAY|>Mary<|SAID|><|im_end|>",
    ),
    "writes in channels": (
        HARMONY,
        HARMONY.before_answer.partition("<|channel|>")[0],
        f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant"
        "<|channel|>final<|message|>Mary<|return|>",
    ),
}


def taught(folder, chat, before, reply, question=JOHN):
    """A model that has learnt one reply by heart. Its configuration knows no end of turn."""
    model, words = save_family(folder, "Qwen 3", chat, initializer_range=0.05)
    prompt, reply = (words(text).input_ids for text in (before.format(question), reply))
    ids, labels = torch.tensor([prompt + reply]), torch.tensor([[-100] * len(prompt) + reply])
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    while (loss := model(ids, labels=labels).loss) > 0.5 / len(reply):
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    return str(folder)


def said(local, request=QUESTION):
    """What the signature is told."""
    local.backend.check_run([request], local.settings)
    return local.facts


@pytest.mark.parametrize("way", REPLIES)
def test_thinking_has_its_own_budget_and_is_kept_apart_from_the_answer(tmp_path, way):
    model = taught(tmp_path, *REPLIES[way])
    for fast in (True, False):
        (reply,) = Local(model, max_new_tokens=6, fast=fast).ask([QUESTION])
        assert (reply["thinking"], reply["output"], reply["finish"]) == (THOUGHT, "Mary", "stop")
    (cut,) = Local(model, max_new_tokens=1).ask([QUESTION])
    assert (cut["thinking"], cut["output"], cut["finish"]) == (THOUGHT, "M", "length")
    (lost,) = Local(model, thinking_tokens=11).ask([QUESTION])
    assert (lost["output"], lost["finish"]) == ("", "reasoning")
    assert THOUGHT.startswith(lost["thinking"])


def test_a_run_reads_the_answer_and_not_the_thought_and_reports_running_out(
    warm, tmp_path, john_study
):
    model = taught(tmp_path / "model", *REPLIES["writes in channels"])
    command = ("run", john_study(), "--template", "same", "--model", model)
    run = warm.json(*command)
    (row,) = warm.lines("export", run["id"])
    assert (row["answer"], row["thinking"]) == ("Mary", THOUGHT)
    assert "|date:2024-07-26|thinking:on|thinking-tokens:128|" in run["signature"]
    short = warm.json(*command, "--thinking-tokens", 16)
    assert warm.lines("export", short["id"])[0]["answer"] is None
    assert "Raise --thinking-tokens" in short["warnings"][0]


@pytest.mark.parametrize("chat", [QWEN3, QWEN3_5, ALWAYS_THINKS, HARMONY, MISTRAL])
def test_options_are_scored_where_the_answer_goes_and_as_the_template_spells_it(tmp_path, chat):
    _, words = save_family(tmp_path, "Qwen 3", chat)
    local = Local(str(tmp_path), mode="score")
    (encoded,) = local.backend.encoder.encode([QUESTION], True)
    assert words.decode(encoded.context) == chat.before_answer.format(JOHN)
    assert words.decode(encoded.continuations[0]) == chat.gap + "John"
    assert said(local)["thinking"] == (None if chat is MISTRAL else "off")


def format_of(chat, **settings):
    template = Template(tokenizer(chat=chat.template), {})
    return ChatFormat(template.source, template.render, Settings("m", **settings))


@pytest.mark.parametrize(
    ("chat", "reply"),
    [
        (families.OWN_MARKS, "{}<|DONE|><|SAY|>Mary"),
        (families.IN_WORDS, "{}\n[MY VERDICT]\nMary"),
        (families.CLOSES_ALONE, "<x:idea>{}</x:idea>Mary"),
        (families.FORGETS, "{}\n</ponder>\n\nMary"),
        (families.TOLD_TO_THINK, "[PLAN]{}[/PLAN]Mary"),
        (families.EMPTY_UNLESS_ON, "<|MULL|>{}<|DONE|>Mary"),
    ],
)
def test_marks_that_nobody_has_listed_are_learnt_from_the_template(chat, reply):
    scoring, off = format_of(chat, mode="score"), format_of(chat, thinking="off")
    assert scoring.prompt(messages(JOHN)) + scoring.lead == chat.before_answer.format(JOHN)
    assert (
        off.prompt(messages(JOHN)) + off.lead == chat.before_answer.format(JOHN) and not off.thinks
    )
    on = format_of(chat, thinking="on")
    assert on.marks.split(reply.format(THOUGHT), on.opened) == (THOUGHT, "Mary")
    assert on.marks.split(reply.format(THOUGHT).partition("?")[0], on.opened)[1] is None


def test_a_model_that_thinks_though_its_files_show_no_marks_is_not_scored(tmp_path):
    model = taught(tmp_path, CHATML, OPENING, "<think>Cy", TRIAL_QUESTION)
    local = Local(model, mode="score", fast=False)
    assert "scores" in local.ask([""], ["Cy left.", "Cy leave."], "pair")[0]
    with pytest.raises(InputError, match="thinks before it answers"):
        local.ask([QUESTION])


def test_a_template_that_marks_only_the_new_reply_is_scored_after_that_mark():
    template = "{% for m in messages %}{{ m.content }}</s>{% endfor %}"
    template += "{{ 'A:' if add_generation_prompt }}"
    assert (
        format_of(replace(CHATML, template=template), mode="score").prompt(messages("Q"))
        == "Q</s>A:"
    )


@pytest.mark.parametrize(
    ("chat", "reply", "block"),
    [
        (families.ONLY_MENTIONS, "Cy", ""),
        (families.ONLY_MENTIONS, "<think>Cy", "<think>\n\n</think>\n\n"),
        (families.MAY_THINK, "Cy", ""),
        (families.MAY_THINK, "<muse>Cy", "<muse></muse>"),
        (replace(CHATML, specials=QWEN3.specials), "<think>Cy", "<think>\n\n</think>\n\n"),
    ],
)
def test_where_a_template_leaves_it_open_the_model_shows_whether_it_thinks(
    tmp_path, chat, reply, block
):
    model = taught(tmp_path, chat, OPENING, reply + "<|im_end|>", TRIAL_QUESTION)
    local = Local(model, mode="score", fast=False)
    assert local.ask([QUESTION])[0]["model_input"] == OPENING.format(JOHN) + block
    # A run that the cache could answer asks nothing but this.
    unloaded = LocalBackend(Channel(lambda _: None))
    unloaded.identify(local.settings)
    found = unloaded.check_run([QUESTION], local.settings).get("corrections", [])
    assert ("thinking" in found) == bool(block) and ("learnt-marks" in found) == (
        bool(block) and chat is not families.ONLY_MENTIONS
    )
    assert said(local)["thinking"] == ("off" if block else None)


@pytest.mark.parametrize(
    "reply",
    [
        "<think>{}</think> Mary",
        "{}</mm:think>Mary",
        "◁think▷{}◁/think▷Mary",
        "<|channel>thought\n{}<channel|>Mary",
    ],
)
def test_thinking_is_split_off_a_reply_whose_template_cannot_be_seen(reply):
    reply = reply.format(THOUGHT)
    marks = marks_in(reply)
    assert marks.split(reply, opened=marks.open not in reply) == (THOUGHT, "Mary")
    assert marks_in("I think [so], <b>Mary</b>.") is None


@pytest.mark.parametrize(
    ("chat", "settings", "refusal"),
    [
        (families.NEVER_CLOSES, {"mode": "score"}, "does not show where the answer follows"),
        (CHATML, {"thinking": "on"}, "does not mark where thinking ends"),
        (CHATML, {"thinking_tokens": 9}, "does not mark where thinking ends"),
        (QWEN3, {"thinking": "on", "chat": "off"}, "through a chat template"),
        (QWEN3, {"reasoning_effort": "low"}, "no variable reasoning_effort"),
        (QWEN3, {"template_args": {"enable_thinkin": False}}, "no variable enable_thinkin"),
        (QWEN3, {"mode": "score", "template_args": {"enable_thinking": True}}, "against"),
        (HARMONY, {"template_args": {"today": "yesterday"}}, "Write today="),
    ],
)
def test_a_setting_that_the_template_cannot_honour_is_refused(tmp_path, chat, settings, refusal):
    save_family(tmp_path, "Qwen 3", chat)
    with pytest.raises(InputError, match=refusal):
        Local(str(tmp_path), **settings)


@pytest.mark.parametrize(
    ("prompt", "arguments", "warning"),
    [
        (JOHN, {"enable_thinking": True}, None),
        (JOHN, {"quiet": True}, "ignores --template-arg quiet"),
        (CHATML.before_answer.format(JOHN), None, "use --chat off"),
    ],
)
def test_what_a_template_would_take_amiss_gets_a_warning(tmp_path, prompt, arguments, warning):
    save_family(tmp_path, "SmolLM3")
    local = Local(str(tmp_path), template_args=arguments, fast=False)
    local.backend.check_run([replace(QUESTION, prompt=prompt)], local.settings)
    assert [warning in each for each in local.warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("trained", "given", "expected"),
    [
        ("off", {}, ("off", "auto")),
        ("on", {}, ("auto", "off")),
        ("on", {"thinking": "on"}, ("auto", "on")),
    ],
)
def test_a_finetuned_model_is_run_as_it_was_trained_unless_told_otherwise(
    tmp_path, trained, given, expected
):
    save_family(tmp_path, "Qwen 3")
    (tmp_path / TRAINED_AS).write_text(json.dumps({"chat": trained, "thinking": "off"}))
    settings = as_trained(Settings(str(tmp_path), **given))
    assert (settings.chat, settings.thinking) == expected
    local = Local(**vars(settings) | {"fast": False})
    said(local)
    assert any("This model was trained" in each for each in local.warnings) == bool(given)


def test_a_template_sees_a_fixed_day_and_the_users_variables(tmp_path):
    save_family(tmp_path, "Qwen 3", HARMONY)

    def opening(**settings):
        return Local(str(tmp_path), **settings).backend.encoder.text(QUESTION)[9:12]

    assert opening() == "26m"
    assert opening(reasoning_effort="high", template_args={"today": "2025-01-03"}) == "03h"


@pytest.mark.parametrize(
    ("chat", "refusal"),
    [
        (GEMMA, "System role not supported"),
        (replace(CHATML, template="{{ messages[-1].content }}"), "leaves system prompts out"),
    ],
)
def test_a_system_prompt_is_never_dropped(tmp_path, chat, refusal):
    save_family(tmp_path, "Qwen 3", chat)
    with pytest.raises(InputError, match=refusal):
        Local(str(tmp_path)).ask([replace(QUESTION, system="Be brief.")])


@pytest.mark.parametrize(
    ("settings", "agrees", "overrides"),
    [({"mode": "score"}, "/no_think", "/think"), ({"thinking": "on"}, "/think", "/no_think")],
)
def test_a_system_prompt_cannot_switch_thinking_unseen(tmp_path, settings, agrees, overrides):
    save_family(tmp_path, "SmolLM3")
    encoder = Local(str(tmp_path), fast=False, **settings).backend.encoder
    text = encoder.text(replace(QUESTION, system=agrees))
    assert text.endswith("</think>\n") == (agrees == "/no_think")
    with pytest.raises(InputError, match="use --thinking"):
        encoder.text(replace(QUESTION, system=f"Be brief. {overrides}"))


def test_writing_stops_at_the_end_of_the_turn_whatever_the_configuration_says(tmp_path):
    model = taught(tmp_path, CHATML, OPENING, "Mary<|im_end|>\n<|im_start|>user\nI am")
    (reply,) = Local(model, max_new_tokens=20).ask([QUESTION])
    assert (reply["output"], reply["finish"]) == ("Mary", "stop")


def test_a_wrappers_template_may_lie_with_its_processor_and_want_parts(tmp_path):
    in_parts = MISTRAL.template.replace("m.content", "m.content[0].text")
    save_family(tmp_path, "Mistral 3")
    (tmp_path / "chat_template.jinja").unlink()
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": in_parts}))
    (reply,) = Local(str(tmp_path)).ask([QUESTION])
    assert reply["model_input"] == MISTRAL.before_answer.format(JOHN)
    assert uses_chat_template(Settings(str(tmp_path)))


@pytest.mark.parametrize(
    ("family", "template", "chat", "expected"),
    [
        ("llama", CHAT, "auto", True),
        ("llama", CHAT, "off", False),
        ("llama", None, "auto", False),
        ("t5", CHAT, "auto", False),
    ],
)
def test_a_plan_knows_as_the_worker_does_whether_a_template_is_used(
    tmp_path, family, template, chat, expected
):
    model = save_model(tmp_path / "base", family, words=tokenizer(chat=template))
    settings = Settings(model, chat=chat)
    assert LocalBackend(Channel(lambda _: None)).identify(settings)["chat_template"] is expected
    (adapter := tmp_path / "adapter").mkdir()
    (adapter / "adapter_config.json").write_text('{"base_model_name_or_path": "base"}')
    assert uses_chat_template(settings) is expected
    assert uses_chat_template(replace(settings, model=str(adapter))) is expected
    tokenizer(chat=template).save_pretrained(adapter)
    assert uses_chat_template(replace(settings, model=str(adapter))) is expected


@pytest.mark.parametrize(
    ("adds", "bos", "prompt", "starts"),
    [
        (False, "auto", JOHN, False),
        (False, "auto", "", True),
        (False, "on", JOHN, True),
        (False, "off", "", False),
        (True, "auto", JOHN, True),
        (True, "off", JOHN, False),
    ],
)
def test_the_signature_says_whether_there_was_a_start_token(tmp_path, adds, bos, prompt, starts):
    words, pair = tokenizer("<s> $A" if adds else "$A"), ["Avery told Casey.", "Avery to Casey."]
    local = Local(save_model(tmp_path, words=words), mode="score", bos=bos)
    request = Request("0", prompt, pair, kind="pair")
    before = [1] * starts + words(prompt, add_special_tokens=False).input_ids
    ids = [1] * starts + words(f"{prompt} {pair[0]}".strip(), add_special_tokens=False).input_ids
    following = local.backend.path.model(torch.tensor([ids])).logits[0].log_softmax(-1)
    expected = sum(following[n - 1, ids[n]].item() for n in range(len(before) or 1, len(ids)))
    assert local.ask([request])[0]["scores"][pair[0]] == pytest.approx(expected, abs=1e-3)
    assert said(local, request)["bos"] is starts


def test_bos_off_also_takes_it_out_of_a_chat_template(tmp_path):
    save_family(tmp_path, "Mistral")
    for bos, count in (("auto", 1), ("on", 1), ("off", 0)):
        local = Local(str(tmp_path), bos=bos)
        assert local.backend.encoder.encode([QUESTION], False)[0].context.count(1) == count
        assert said(local)["bos"] is bool(count)


@pytest.mark.parametrize(
    ("chat", "mode", "corrections"),
    [
        (CHATML, "score", []),
        (CHATML, "generate", ["end-tokens"]),
        (MISTRAL, "score", ["reply-spelling"]),
        (MISTRAL, "generate", []),
        (HARMONY, "score", ["date", "thinking"]),
    ],
)
def test_only_runs_that_are_now_put_differently_miss_older_caches(
    tmp_path, chat, mode, corrections
):
    save_family(tmp_path, "Qwen 3", chat)
    local = Local(str(tmp_path), mode=mode, fast=False)
    assert local.backend.check_run([QUESTION], local.settings).get("corrections", []) == corrections
