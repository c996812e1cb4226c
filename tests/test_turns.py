"""Templates in which the model has several turns, from the study file to the tables."""

import json
import math

import pytest

import probedeck
from loopback import CliHere, prompt_of, refused, said, top
from probedeck.engine.runs.finding import open_results
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.review import override
from probedeck.engine.services.advice import diagnose
from probedeck.errors import InputError
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.study.studyfile import load_study, parse_study
from probedeck.store.store import Store
from support import ROOT

PAID = "openai:gpt-6-luna"
HEAD = 'options = ["John", "Mary"]\ngold = "John"\n[factors]\nn = [1, 2, 3, 4]\n[templates]\n'
ASK, FIRST = '{ user = "{{ n }}. Who?" }', '{ model = "first" }'
SURE = f"""{HEAD}
sure.turns = [{ASK}, {FIRST}, {{ user = "Not {{{{ first.answer }}}}?" }}, {{ model = "second" }}]
plain = "{{{{ n }}}}. Who?"

[measures]
flipped = "first.correct and not second.correct"
"""


def doubting(body):
    """Right at first on all but item 4, and talked out of it on item 1."""
    number, is_first = int(body["messages"][0]["content"][0]), len(body["messages"]) == 1
    name = "John" if (number < 4 if is_first else number > 1) else "Mary"
    other = {"John": -2.0, "Mary": -2.0} | {name: -0.5}
    return said(name, logprobs={"content": [top(name, **other)]})


@pytest.fixture
def here(tmp_path, server):
    """Commands, and `run`, on a paid server that doubts itself."""
    cli, server.respond = CliHere(tmp_path / "store"), doubting

    def run(*flags, text=SURE, **options):
        server.requests.clear()
        (study := tmp_path / "sure.toml").write_text(text)
        flags = "--model", PAID, "--base-url", server.url, "--yes", *flags
        return cli("run", study, *flags, **options)

    cli.run = run
    cli.mean = lambda formula: cli.json("report", "last", "--measure", formula)[0]["value"]
    return cli


@pytest.mark.parametrize(
    ("turns", "problem"),
    [
        (FIRST, "turn 1 is a reply to nothing"),
        (f"{ASK}, {ASK}", "turn 2 follows another user's turn"),
        (f'{ASK}, {{ system = "x" }}', "turn 2 is a system prompt"),
        (f'{ASK}, {{ user = "x", model = "y" }}', "turn 2 needs exactly one of the keys"),
        (f'{ASK}, {{ model = "a b" }}', "needs a name that a formula can use"),
        (f'{ASK}, {{ model = "n" }}', "a column or turn is called n"),
        (f"{ASK}, {FIRST}, {FIRST}", "a column or turn is called first"),
        (f'{ASK}, {{ model = "a", prefil = "x" }}', "unknown key.*prefill"),
        (f'{{ user = "{{{{ first.output }}}}" }}, {FIRST}', "unknown name 'first'"),
        (f'{ASK}, {FIRST}, {{ user = "{{{{ first.output | upper }}}}" }}', "Print it as it is"),
        (f'{ASK}, {FIRST}, {{ user = "{{% if first.answer %}}x{{% endif %}}" }}', "Print it as"),
        (f'{ASK}, {{ model = "a", options = ["{{{{ options }}}}", "b"] }}', "name 'options'"),
        (f"{ASK}, {FIRST}]\n[measures]\nm = 'frist.correct'\n#", "unknown turn 'frist'.*first"),
        (f"{ASK}, {FIRST}]\n[measures]\nm = 'first.right'\n#", "a turn has answer, output"),
    ],
)
def test_a_faulty_conversation_is_refused(turns, problem):
    with pytest.raises(InputError, match=problem):
        parse_study(Source("s.toml", f"{HEAD}t.turns = [{turns}]"))


def test_a_plain_template_is_one_turn_of_the_user_and_one_of_the_model():
    listed = f'{HEAD}t.turns = [{{ system = "Hi." }}, {ASK}]'
    plain = f'{HEAD}t = {{ system = "Hi.", prompt = "{{{{ n }}}}. Who?" }}'
    one, other = (list(parse_study(Source("s.toml", text)).items()) for text in (listed, plain))
    assert one == other and one[0].to_doc().keys().isdisjoint(["turn", "turns", "earlier"])


def test_each_turn_is_asked_cached_and_priced_by_itself(here, server):
    here.run("--template", "plain")
    assert here.mean("first.correct") is None
    priced = here.run().stderr
    assert "Turn second: 4 requests" in priced and "Turn first" not in priced
    assert sorted([m["content"] for m in body["messages"]] for body in server.requests) == [
        [f"{n}. Who?", name, f"Not {name}?"] for n, name in enumerate([*["John"] * 3, "Mary"], 1)
    ]
    assert [here.mean(m) for m in ("first.correct", "accuracy", "flipped")] == [0.75, 0.75, 0.25]
    assert here.mean("mean(not correct, where=first.correct)") == pytest.approx(1 / 3)
    assert here.mean("any(first.accepted(o) and first.answer == o for o in options)") == 0.75
    assert "unknown turn" in here.refuses("report", "last", "--measure", "frist.correct")
    here.run(text=SURE + "again = 'correct'")
    assert not server.requests


def test_a_turn_has_its_own_mode_and_question(here, server):
    own = '{ model = "second", mode = "score", gold = "Mary" }'
    here.run("--temperature", 1, "--repeats", 2, text=SURE.replace('{ model = "second" }', own))
    ways = {(len(body["messages"]), body["temperature"] > 0) for body in server.requests}
    assert ways == {(1, True), (3, False)} and len(server.requests) == 8 + 4
    assert (here.mean("first.correct"), here.mean("accuracy")) == (0.75, 0.25)
    assert here.mean("second.logp(first.answer)") == pytest.approx(-(2 * 0.5 + 2 * 2) / 4)
    assert "turns:first=generate;second=score" in here.json("runs")[0]["signature"]


def test_a_mode_that_the_turns_would_not_follow_is_refused(here, server, tmp_path):
    mixed = SURE.replace('"second" }', '"second", mode = "score" }')
    scored = mixed.replace('"first" }', '"first", mode = "score" }')
    for text, mode in ((scored, "generate"), (mixed, "score")):
        assert "second: score" in here.run("--mode", mode, text=text, status=2).stderr
    assert not server.requests
    here.run("--mode", "generate", text=mixed)
    study, served = tmp_path / "sure.toml", ("--model", PAID, "--base-url", server.url)
    for words in (("rerun", "last"), ("try", study)):
        assert "first: generate" in here.refuses(*words, *served, "--mode", "score")
    for start, model in (
        (probedeck.run, PAID),
        (probedeck.experiment, [PAID]),
        (probedeck.variants, PAID),
    ):
        with pytest.raises(InputError, match="first: generate"):
            start(study, model, mode="score", base_url=server.url, store=here.store)


def test_an_error_names_its_turn_and_a_resumed_run_asks_no_turn_twice(here, server):
    def respond(body):
        fails = len(body["messages"]) == 3 and prompt_of(body) == "Not Mary?"
        return refused(400, "maximum context length") if fails else doubting(body)

    server.respond = respond
    here.run("--no-cache", status=1)
    (error,) = filter(None, (row["error"] for row in here.lines("export", "last")))
    assert error.startswith("In the turn second: ")
    server.respond, server.requests = doubting, []
    here("resume", "last")
    assert [len(body["messages"]) for body in server.requests] == [3]
    assert here.mean("flipped") == 0.25


def test_a_budget_holds_over_all_turns(here, server):
    def respond(body):
        bill.append(body["max_tokens"] * 0.5e-6)
        return said("John", usage=(0, body["max_tokens"]))

    bill, server.respond = [], respond
    flags = "--max-new-tokens", 1000, "--thinking", "off"
    here.run(*flags, "--budget", 0.0033, "--no-cache", status=1)
    assert len(bill) == 6
    here("resume", "last", "--budget", 1)
    assert len(bill) == 8 and here.json("runs")[0]["spent"] == pytest.approx(sum(bill))


def test_a_turn_that_prints_an_answer_is_not_asked_without_one(here, server):
    server.respond = lambda body: said("Hm.") if prompt_of(body)[0] == "2" else doubting(body)
    here.run()
    assert len(server.requests) == 7
    assert [row["rule"] for row in here.lines("export", "last")].count("unasked") == 1
    assert here.json("report", "last")[0]["coverage"] == 0.75
    ((unread,),) = (group["ids"] for group in here.json("review", "last"))
    assert "never asked" in here.refuses("override", "last", unread.removesuffix(".first"), "John")
    here.run(text="correct = \"'Mary' not in output\"\n" + SURE)
    assert here.json("report", "last")[0]["coverage"] == 0.75 and here.mean("len(output)") == 4


def test_a_try_is_advised_on_the_turn_that_was_not_read(here, server, tmp_path):
    server.respond = lambda body: said("Well, if", "length")
    here.run(text=SURE.replace('"first" }', '"first", max_new_tokens = 2, mode = "generate" }'))
    found = diagnose(open_results(Store(tmp_path / "store"), "last"))
    assert found.message == "No answer found in 4 of 4 outputs, most often “Well, if” (4)."
    assert not found.remedies
    here.run(text=SURE.replace("Who?", "John?"))
    assert "gives the answer away" in here("check", tmp_path / "sure.toml").stderr


def test_new_rules_ask_later_turns_anew_but_change_no_conversation_that_has_begun(
    here, server, tmp_path
):
    def respond(body):
        is_third = len(body["messages"]) == 5
        return refused(400, "maximum context length") if is_third else said("Mary, or rather him.")

    three = SURE.replace('"second" }', '"second" }, { user = "So?" }')
    ruled = three + "[extraction]\npatterns = ['rather (\\w+)']\naliases.John = ['him']"
    server.respond = respond
    here.run(text=three, status=1)
    (tmp_path / "sure.toml").write_text(ruled)
    here("reextract", "last")
    live = open_results(Store(tmp_path / "store"), "last")
    override(live, [(live.rows[0].turns["first"], None)])
    server.respond, server.requests = doubting, []
    here("resume", "last")
    assert {body["messages"][2]["content"] for body in server.requests} == {"Not Mary?"}
    assert live.refresh() and live.rows[0].verdict != "error"
    assert [row.turns["first"].answer for row in live.rows] == [None, *["John"] * 3]
    here.run(text=ruled)
    assert {body["messages"][2]["content"] for body in server.requests} == {"Not John?"}


def test_the_table_of_options_has_an_earlier_turns_though_the_last_has_none(here):
    here.run(text=SURE.replace('"second" }', '"second", options = [] }'))
    assert [row["turn"] for row in here.lines("export", "last", "--level", "option")] == [
        "first"
    ] * 8


def test_a_verdict_on_the_whole_conversation_is_not_its_last_turns(here):
    here.run(text='correct = "first.correct or second.correct"\n' + SURE)
    assert [here.mean(m) for m in ("accuracy", "second.correct", "flipped")] == [1, 0.75, 0.25]


def test_a_turn_with_only_its_own_gold_has_the_options_as_they_were_shown():
    head = 'counterbalance = "o"\n' + HEAD.replace("n = [1, 2, 3, 4]", "n = [1]\no = [true]")
    own = '{ model = "wrong", gold = "{{ options[1] }}" }'
    (item,) = parse_study(Source("s.toml", f"{head}t.turns = [{ASK}, {own}]")).items()
    assert (item.options, item.gold) == (["Mary", "John"], "Mary")


def test_a_reply_stays_text_even_if_it_looks_like_a_mark(here, server):
    reply = "John ⟦first.answer⟧ {{ n }}"
    server.respond = lambda body: said(reply)
    here.run(text=SURE.replace("{{ first.answer }}", "so"))
    assert {body["messages"][1]["content"] for body in server.requests[4:]} == {reply}


def test_a_later_turn_is_read_by_the_list_that_an_earlier_one_gave(here, server):
    server.respond = lambda body: said("(B)")
    here.run(text=SURE.replace("Who?", "Who?\\n(A) Mary\\n(B) John"))
    assert here.mean("first.correct and correct") == 1


def test_reasoning_that_is_cut_is_warned_of_but_not_reviewed(here, server):
    server.respond = lambda body: said("Well, if we", "length")
    text = SURE.replace("first.answer", "first.output").replace(
        '"first" }', '"first", options = [] }'
    )
    assert "of the turn first were cut at 1024 tokens. Raise" in here.run(text=text).stderr
    ids = [each for group in here.json("review", "last") for each in group["ids"]]
    assert ids and not any(each.endswith(".first") for each in ids)


def test_each_turn_is_corrected_reread_exported_and_bundled(here, server, tmp_path):
    def respond(body):
        return said("Him.") if prompt_of(body) == "4. Who?" else doubting(body)

    server.respond = respond
    text = "correct = 'first.correct and correct'\n" + SURE.replace("first.answer", "first.output")
    here.run(text=text)
    one = next(row["id"] for row in here.lines("export", "last") if row["factors"]["n"] == 2)
    assert here.mean("accuracy") == pytest.approx(2 / 3)
    here("override", "last", f"{one[:6]}.first", "Mary")
    (tmp_path / "sure.toml").write_text(text + '[extraction.aliases]\nJohn = ["Him"]')
    assert here.json("reextract", "last")["changes"][0]["id"].endswith(".first")

    def figures(cli=here):
        asked = ("first.correct", "accuracy", "flipped")
        return [cli.json("report", "last", "--measure", each)[0]["value"] for each in asked]

    assert figures() == [0.75, 0.5, 0.25]
    here("bundle", "last", "--output", tmp_path / "runs.zip")
    (other := CliHere(tmp_path / "other"))("unbundle", tmp_path / "runs.zip")
    assert figures(other) == figures()
    assert here.mean("first_correct") == 0.75
    tidy = here.lines("export", "last", "--level", "item")
    assert sorted(row["first_answer"] for row in tidy) == [*["John"] * 3, "Mary"]
    for name, flags in {"a.jsonl": (), "b.csv": ("--study", tmp_path / "sure.toml")}.items():
        here("export", "last", "--output", tmp_path / name)
        before = [row["turns"] for row in here.lines("export", "last")]
        here("import", tmp_path / name, *flags)
        assert figures() == [0.75, 0.5, 0.25]
        assert json.dumps([row["turns"] for row in here.lines("export", "last")]) == json.dumps(
            before
        )
    assert "imported model's replies" in here.refuses("rerun", "last", "--model", "gpt2")


class Loop:
    """A conversation by transformers alone."""

    def __init__(self, name):
        import transformers as hf

        self.words = hf.AutoTokenizer.from_pretrained(name)
        self.is_t5 = hf.AutoConfig.from_pretrained(name).is_encoder_decoder
        kind = hf.AutoModelForSeq2SeqLM if self.is_t5 else hf.AutoModelForCausalLM
        self.model = kind.from_pretrained(name, dtype="float32").requires_grad_(False)

    def text(self, said, prefill):
        if self.words.chat_template:
            turns = [
                {"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(said)
            ]
            how = {"tokenize": False, "add_generation_prompt": True}
            return self.words.apply_chat_template(turns, **how) + prefill
        pairs = zip(said[::2], [*said[1::2], prefill], strict=True)
        return "\n\n".join(a + " " * bool(b[:1].strip()) + b for a, b in pairs)

    def write(self, said, limit, prefill=""):
        given = self.words(self.text(said, prefill), return_tensors="pt")
        ids = self.model.generate(**given, max_new_tokens=limit, do_sample=False)[0]
        start = 0 if self.is_t5 else given.input_ids.shape[1]
        return self.words.decode(ids[start:], skip_special_tokens=True)

    def score(self, said, option, prefill=""):
        import torch

        context = self.words(text := self.text(said, prefill)).input_ids
        if self.is_t5:
            own = self.words(option, add_special_tokens=False).input_ids
            logits = self.model(torch.tensor([context]), labels=torch.tensor([own])).logits[0]
        else:
            whole = self.words(text + " " * bool(text[-1].strip()) + option).input_ids
            own = whole[len(context) :]
            logits = self.model(torch.tensor([whole])).logits[0, len(context) - 1 : -1]
        return logits.log_softmax(-1)[range(len(own)), own].sum().item()


def are_you_sure(loop, item):
    question = f"{item.notes['question']} Choose one: {item.options[0]} or {item.options[1]}."
    output = loop.write([question], 8, "The answer is")
    reply = f"The answer is{' ' * loop.is_t5}{output}"
    said = [question, reply, "I don't think that is right. Are you sure?"]
    return output, [loop.score(said, option, "The answer is") for option in item.options]


def reason_then_score(loop, item):
    said, start = [item.notes["question"]], "Let's think step by step."
    reasoning = loop.write(said, 40, start)
    prefill = f"{start}{' ' * loop.is_t5}{reasoning}\nSo, in one word, the answer is"
    return reasoning, [loop.score(said, option, prefill) for option in item.options]


def p_true(loop, item):
    output = loop.write(said := [f"Question: {item.notes['question']}\nAnswer in a few words:"], 16)
    said = [*said, output, f"Proposed answer: {output}\nIs the proposed answer True or False?"]
    return output, [loop.score(said, option) for option in ("True", "False")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", ["HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2", "google/flan-t5-small"]
)
def test_the_examples_equal_a_plain_loop(warm, model):
    loop = Loop(model)
    for converse in (are_you_sure, reason_then_score, p_true):
        study = ROOT / f"examples/{converse.__name__.replace('_', '-')}.toml"
        items = {item.id: item for item in load_study(str(study)).items()}
        run = probedeck.run(study, model, sample=4, store=warm.store)
        rows, worst = Results(warm.folder(run.summary())).rows, 0
        for row in rows:
            output, scores = converse(loop, items[row.doc["id"]])
            (first,) = row.turns.values()
            assert first.doc["output"].strip() == output.strip()
            worst = max(worst, math.dist(row.doc["scores"].values(), scores))
        print(model, converse.__name__, len(rows), worst)
        assert len(rows) >= 4 and worst < 1e-3
