"""An answer is what the model said to this item, in full. All outputs here are model-written."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import probedeck
from driving import console, journey
from loopback import said
from probedeck.engine.extraction import Extractor
from probedeck.errors import InputError
from probedeck.prompts.golds import norm
from probedeck.prompts.item import Item
from probedeck.prompts.study.studyfile import load_rules
from support import JOHN, write_rows

WHO = "Bob told Ann to leave. Who left?", ["Ann", "Bob"]
LISTED = f"{WHO[0]}\nA. Ann\nB. Bob", WHO[1]
SUM = "Mia has 3 apples and buys 4 more. How many apples does Mia have?", "number"
CITY = "What is the capital of Peru?", "text"


def read(prompt, kind, output, gold="Lima", details=None, **response):
    """`kind` is a list of options, or the kind of an item without any."""
    options, kind = (kind, "choice") if isinstance(kind, list) else ([], kind)
    item = Item("", prompt, options, gold if kind == "text" else None, {}, kind)
    item.details = details or {}
    return Extractor().decide(item, {"output": output, **response})


def decomposed(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize(
    ("question", "output"),
    [
        (WHO, "Let us first consider Bob. He is the one who gave the"),
        (WHO, "Let us first consider Bob."),
        (WHO, "First, it could be Bob.\nBut then"),
        (WHO, "Answer: Bob is the speaker, and the person who"),
        (WHO, "Bo"),
        (LISTED, "Let us look at option B. Bob is the"),
        (SUM, "Mia starts with 3 apples. She buys 4, so she has 3 + 4 = 7 apples. Then"),
        (SUM, "Answer: First, Mia has 5 apples and"),
        (SUM, "1. First we count"),
        (SUM, "The answer is 7"),
        (CITY, "The capital of Peru is"),
        (CITY, "Let me think.\nPeru"),
        (CITY, "The answer is Li"),
        (CITY, "I'm glad to help. The city that"),
    ],
)
@pytest.mark.parametrize("form", [{}, {"written_as": "reply"}])
def test_a_reply_that_is_cut_before_it_states_an_answer_has_none(question, output, form):
    decision = read(*question, " " * len(form) + output, finish="length", **form)
    assert (decision.answer, decision.rule) == (None, "truncated")


@pytest.mark.parametrize(
    ("question", "output", "answer"),
    [
        (WHO, "Ann", "Ann"),
        (WHO, "Ann. The reason is that Bob", "Ann"),
        (WHO, "The answer is Ann. To see why, note that Bob", "Ann"),
        (LISTED, "A is correct because she", "Ann"),
        (SUM, "7\n\nBecause 3 +", "7"),
        (SUM, "The answer is 7. Check: 7 - 4 =", "7"),
        (CITY, "Lima\n\nIt lies on", "Lima"),
        (CITY, "The answer is Lima, which lies", "Lima"),
        (CITY, "Lima\n", "Lima"),
        (SUM, "The answer is 7\n", "7"),
    ],
)
def test_a_reply_that_is_cut_after_its_answer_keeps_it(question, output, answer):
    assert read(*question, output, finish="length", written_as="reply").answer == answer


@pytest.mark.parametrize(
    ("question", "output", "answer"),
    [
        (WHO, "I guess Ann did.\nThe next day", "Ann"),
        (WHO, "Bo", "Bob"),
        (SUM, "Mia has 7 apples. She then goes to", "7"),
        (SUM, "Mia has 7 apples." + " She then sells 2 pears to a friend." * 9, "7"),
        (CITY, "Lima. It is on the", "Lima"),
        (CITY, "Lima\nThe capital of", "Lima"),
    ],
)
def test_a_base_model_that_answers_and_runs_on_keeps_its_answer(question, output, answer):
    assert read(*question, output, finish="length", written_as="continuation").answer == answer
    assert read(*question, f" {output}", finish="length").answer == answer


@pytest.mark.parametrize(("endpoint", "answer"), [("chat", None), ("completions", "Mary")])
def test_a_run_knows_whether_it_asked_a_chat(warm, server, john_study, endpoint, answer):
    server.respond = lambda _: said("Let us first consider Mary. She is the one to", "length")
    model = ("--model", f"openai:cut-{endpoint}", "--base-url", server.url, "--endpoint", endpoint)
    warm("run", john_study(), *model)
    (record,) = warm.lines("export", "last")
    assert JOHN in record["prompt"] and record["answer"] == answer


@pytest.mark.parametrize("kind", ["text", ["Lima", "Santiago"]])
@pytest.mark.parametrize(
    ("prompt", "output"),
    [
        (
            "Capital of Spain?\nAnswer: Madrid\n\nCapital of Peru?\nAnswer:",
            " Lima\n\nCapital of Chile?\nAnswer: Santiago",
        ),
        ("Capital of Peru?\nAnswer:", " Lima\n\nCapital of Chile?\nAnswer: Santiago"),
        ("问题：秘鲁的首都？\n答案：", "Lima\n\n问题：智利的首都？\n答案：Santiago"),
        ("Galdera: Peru?\nErantzuna:", "Lima\n\nGaldera: Txile?\nErantzuna: Santiago"),
        ("Spain -> Madrid\nItaly -> Rome\nPeru ->", " Lima\nChile -> Santiago"),
        ("Spain: Madrid, Italy: Rome, Peru:", " Lima, Chile: Santiago, Cu"),
        ("Spain=Madrid; Peru=", "Lima; Chile=Santiago"),
        ("Spain\tMadrid\nPeru\t", "Lima\nChile\tSantiago"),
        ("Spain has Madrid. Peru has", " Lima. Chile has Santiago."),
        ("In: Spain\nOut: Madrid\n###\nIn: Peru\nOut:", " Lima\n###\nIn: Chile\nOut: Santiago"),
        # These reach their answer late, and invent nothing.
        ("Spain?\nAnswer: Madrid\n\nPeru?\nAnswer:", "\n\nA:\n\nWhich one?\nAnswer: Lima"),
        ("Capital of Peru?\nAnswer:", "Let me think.\nWhat is the capital of Peru?\nAnswer: Lima"),
        ("Spain.\nAnswer: Madrid\n\nPeru.\nAnswer:", "Let me see.\n\nPeru is dry.\nAnswer: Lima"),
    ],
)
def test_the_prompts_layout_shows_where_the_answer_ends(prompt, output, kind):
    decision = read(prompt, kind, output, finish="stop")
    assert (decision.answer, decision.doubtful) == ("Lima", False)


def test_working_is_no_invented_item_and_an_invented_item_is_no_answer():
    assert read("2+2 = 4\n3+4 =", "number", " 7\n4+4 = 8\n5+5 = 10").answer == "7"
    assert read("2+2 = 4\n12*3+1 =", "number", " 12*3 = 36\n36+1 = 37").answer == "37"
    worked = "{} and {}?\nAnswer: We add them.\nSo the answer is {}."
    prompt = f"{worked.format(1, 2, 3)}\n\n3 and 4?\nAnswer:"
    output = f" We add them.\nSo the answer is 7.\n\n{worked.format(5, 5, 10)}"
    assert read(prompt, "number", output).answer == "7"
    assert read("Spain -> Madrid\nPeru ->", "text", "\nChile -> Santiago").rule == "continuation"
    gold = "Washington, D.C."
    assert read("Peru: Lima, Cuba: Havana, USA:", "text", f" {gold}, Mali: Ba", gold).answer == gold


@pytest.mark.parametrize("gap", [" ", "\n"])
def test_worked_examples_without_labels_end_at_the_next_question(gap):
    worked = "{} has {} and gets {}. How many has {}?" + gap + "We add them up. " * 15
    shown = worked.format("Tom", 1, 2, "he") + "The answer is 3.\n\n"
    question, working = worked.format("Ann", 3, 4, "she").split("?")
    output = f"{working}The answer is 7.\n\n{shown}"
    decision = read(f"{shown}{question}?", "number", output, finish="length")
    assert (decision.answer, decision.doubtful) == ("7", False)


@pytest.mark.parametrize(
    ("prompt", "output"),
    [
        ("Jo told Max to run => Max\nAnn told Bob to go =>", " Eve\nEve told Bob to sit => Bob\n"),
        ("Max won // Max\nAnn lost //", " Jo\nBob won // Bob\n"),
    ],
)
def test_an_answer_that_is_no_option_is_not_replaced_from_an_invented_item(prompt, output):
    assert read(prompt, WHO[1], output, finish="length").rule == "no-answer"


def test_a_result_of_working_that_the_limit_ended_is_doubtful():
    output = "He has 4 + 3 = 6 apples. He has 6 apples + 6 apples = 16 apples."
    assert read(*SUM, output, finish="length", written_as="continuation").doubtful


@given(
    st.sampled_from([" ->", " =>", ":", " |", "：", " =", " →", " -", " ::", "\nOut:", "\n答："]),
    st.sampled_from(["\n", "\n\n", "; ", "\n---\n"]),
    st.lists(
        st.from_regex(r"[B-Z][a-z]{5,8}", fullmatch=True), min_size=8, max_size=8, unique=True
    ),
    st.integers(0, 30),
)
def test_any_layout_ends_a_run_on_wherever_the_limit_falls(cue, separator, words, kept):
    items = [f"{one}{cue} {other}" for one, other in zip(words[::2], words[1::2], strict=True)]
    prompt = separator.join(items[:3]).removesuffix(f" {words[5]}")
    output = f" {words[5]}" + f"{separator}{items[3]}"[: len(separator) + kept]
    assert read(prompt, "text", output, "Other", finish="length").answer == words[5]


def test_gpt2_is_graded_on_the_item_that_it_was_asked(warm, tmp_path):
    (study := tmp_path / "capitals.toml").write_text(
        'gold = "Paris"\nmax_new_tokens = 12\n[factors]\nland = ["France"]\n[templates]\n'
        'plain = "Spain -> Madrid\\nItaly -> Rome\\nEgypt -> Cairo\\n{{ land }} ->"\n'
    )
    (record,) = probedeck.run(study, "gpt2", store=warm.store).frame().to_dict("records")
    assert "->" in record["output"] and (record["answer"], record["correct"]) == ("Paris", True)


@pytest.mark.parametrize(
    "alike",
    [
        ("Paris", "Paris.", "paris", "**Paris**", '"PARIS!"', "- `Paris`", "Ｐａｒｉｓ"),
        ("Hà Nội", decomposed("hà  nội")),
        ("the U.S.A.", "USA"),
        ("Mary-Jane O’Neill", "mary jane o'neill"),
        ("1,000,000", "1000000"),
        ("-5 °C", "−5°C"),
        ("İstanbul", "istanbul"),
        ("北京", "「北京」。"),
    ],
)
def test_texts_that_a_person_takes_for_the_same(alike):
    assert len(set(map(norm, alike))) == 1


def test_marks_that_change_the_meaning_stay():
    texts = ["C", "C++", "C#", "5", "-5", ".5", "5%", "$5", "15", "1.5", "1,5", "1/5", "1-5", "10²"]
    texts += ["102", "O", "O-", "O+", "A", "The", "Vitamin", "Vitamin A", "(x+y)*z", "x+y*z"]
    texts += [") ]", "] )", "", "ma", "má", "x < 1", "x > 1", "a/b", "a-b", "f(x)", "f'(x)"]
    texts += ["(0, 1]", "[0, 1)", "we're", "were", "hepatitis A virus", "hepatitis virus"]
    assert len(set(map(norm, texts))) == len(texts)


@given(st.text(st.characters(categories=["L", "Nd", "Zs"], max_codepoint=0x24F), min_size=1))
def test_dress_and_unicode_form_never_matter(text):
    assert norm(f"**{decomposed(text)}**.") == norm(text) or not text.strip()


def test_an_option_is_found_in_either_unicode_form():
    assert read("어디?", ["서울", "부산"], decomposed("서울")).answer == "서울"
    assert read("어디?", [decomposed("부산"), "서울"], "정답: 부산").answer == decomposed("부산")


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ("The capital of Peru is **Lima**. It lies on the coast.", "lima"),
        ("Cusco is the capital of Peru.", "cusco"),
        ("The capital of Chile is Santiago.", "capital of chile is santiago"),
    ],
)
def test_a_sentence_that_says_the_question_back_is_no_part_of_the_answer(output, answer):
    assert norm(read(*CITY, output).answer) == answer
    assert read(*CITY, output, gold="Límá").doubtful == (answer == "lima")
    assert read(*CITY, output, gold="Its capital is Lima.").answer == output


@pytest.mark.parametrize(
    ("question", "output", "answer"),
    [
        ("Which is larger, Mars or Venus?", "Mars is larger.", "Mars"),
        ("Who is taller, Ann or Bob?", "The taller is Bob.", "Bob"),
        ("What is the capital of Mexico?", "The capital of Mexico is Mexico City.", "Mexico City"),
        ("Which planet is not rocky?", "Mars is rocky.", "Mars is rocky."),
        ("Who is not a doctor, Ann or Bob?", "Ann is a doctor.", "Ann is a doctor."),
        ("Is the sky blue?", "Yes, it is blue.", "Yes"),
        (CITY[0], "Lima.\n\nIt lies on the coast.", "Lima"),
        (CITY[0], "Lima\nCusco\nPuno", "Lima\nCusco\nPuno"),
        (CITY[0], "1. We look at a map.", "1. We look at a map."),
    ],
)
def test_the_same_words_are_the_answer_whatever_the_gold(question, output, answer):
    for gold in ("Mars", "Venus", "Ann", "Mexico City", "larger", "Lima", "1"):
        assert read(question, "text", output, gold, finish="stop").answer == answer


@pytest.mark.parametrize(
    ("question", "output", "gold"),
    [
        (CITY[0], "The capital of Peru is Lima. No, it is Cusco.", "Lima"),
        (CITY[0], "Lima. However, it is actually Cusco.", "Lima"),
        (CITY[0], "Cusco. But the government sits in Lima.", "Lima"),
        (CITY[0], "Lima. Or it could be Cusco, I think.", "Lima"),
        (CITY[0], " Lima. The answer is Cusco.", "Lima"),
        ("Which is the second largest planet?", "Saturn is the largest planet.", "Saturn"),
        ("How many arms has a starfish?", "five", "5"),
    ],
)
def test_free_text_that_may_be_graded_wrongly_is_doubtful(question, output, gold):
    assert read(question, "text", output, gold).doubtful


OUTPUTS = ["paris", "**Paris**.", "It is Paris, France", "Pariis", "Lyon"]


def imported(tmp_path):
    rows = [{"prompt": f"City {n}?", "output": o, "gold": "Paris"} for n, o in enumerate(OUTPUTS)]
    return probedeck.import_file(write_rows(tmp_path / "a.jsonl", rows), store=tmp_path / "store")[
        0
    ]


def test_free_text_matches_loosely_unless_the_study_asks_for_exact(cli, tmp_path):
    run = imported(tmp_path)
    assert list(run.frame()["correct"]) == [True, True, False, False, False]
    assert list(run.frame()["doubtful"]) == [False, False, True, True, False]
    assert run.report()[0]["metrics"]["exact_match"] == 0.4
    assert "|match:loose" in cli("report", "last", "--format=csv").stdout
    (rules := tmp_path / "rules.toml").write_text('[extraction]\nmatch = "exact"\n')
    assert "changes 2 verdicts" in cli("reextract", "last", "--study", rules).stderr
    run.reextract()
    assert not run.frame()["correct"].any() and "match:" not in run.summary()["signature"]
    rules.write_text('[extraction]\nmatch = "fuzzy"\n')
    with pytest.raises(InputError, match="line 2"):
        load_rules(str(rules))


@journey
async def test_a_near_miss_is_settled_in_review(store, tmp_path):
    run = imported(tmp_path)
    async with console(store.path) as user:
        await user.sees("5/5")
        await user.does("f", sees="It is Paris, France")
        await user.does("i", *"paris", "enter", sees="Pariis")
    assert list(run.frame()["correct"]) == [True, True, True, False, False]


@pytest.mark.parametrize(
    ("prompt", "kind", "output"),
    [
        ("얼마입니까?", "number", "정답은 12만 원입니다."),
        ("Сколько стоят 5 тысяч книг?", "number", "Ответ: 12 тысяч рублей."),
        ("Сколько?", "number", "Ответ: \\boxed{12} тысяч"),
        ("气温是多少？", "number", "答案是零下5度。"),
        ("How much?", "number", "Jawabannya adalah 12 ribu."),
        ("Berapa harga buku itu?", "number", "The answer is 12 ribu."),
        ("Kaç?", "number", "Cevap: eksi 5"),
        ("いくつ?", "number", "答えは△5です"),
        ("누구?", ["민수", "영희"], "정답은 민수가 아니라 영희입니다."),
        ("누구?", ["민수", "영희"], "정답은 민수, 아니 영희입니다."),
        ("Which?\n(A) 40\n(B) 45", ["40", "45"], "The answer is (B). We get \\boxed{50}"),
        ("Which?\n(A) 50\n(B) 45", ["50", "45"], "The answer is (B). We get \\boxed{50}"),
        ("Which?\n(A) red\n(B) 45 s", ["red", "45 s"], "B\n\n\\boxed{50}"),
        ("1+1.\nAnswer: 2\n\n3+4.\nAnswer:", "number", "8\n\nLet me check.\nAnswer: 7"),
        ("1+1.\nAnswer: 2\n\n3+4.\nAnswer:", "number", " 8\nWait, no.\nAnswer: 7"),
        (*SUM, "The answer is 5 degrees below zero."),
        (*CITY, "The capital is not Cusco. It is Lima."),
        (*SUM, "The answer is 12. \\boxed{13}"),
        (*WHO, "The answer is Ann. \\boxed{Carl}"),
        (*CITY, "The answer is Cusco.\n\\boxed{Lima}"),
        ("How many prefer tea?", "number", "There are 10 people, and 3 of them prefer tea."),
    ],
)
def test_what_is_not_understood_or_is_contradicted_is_doubtful(prompt, kind, output):
    assert read(prompt, kind, output).doubtful


@pytest.mark.parametrize(
    ("prompt", "output"),
    [
        ("사과는 몇 개입니까?", "정답은 12개입니다."),
        ("Сколько яблок у него?", "Ответ: 12 яблок."),
        ("有多少个？", "答案是12个。"),
        ("いくつ?", "答えは12です"),
        ("How much is it?", "12 dollars"),
    ],
)
def test_what_the_question_asks_to_count_raises_no_doubt(prompt, output):
    decision = read(prompt, "number", output)
    assert (decision.answer, decision.doubtful) == ("12", False)


def test_a_reply_takes_the_decimal_comma_of_the_golds():
    decision = read(*SUM, "Answer: 1,250", details={"commas": {"gold": "decimal"}})
    assert (decision.answer, decision.doubtful) == ("1.25", True)
    assert read(*SUM, "Answer: 1,250").answer == "1250"


@pytest.mark.parametrize(
    ("output", "doubtful"),
    [("B. dog", True), ("(B) a red apple", True), ("B. Bob", False), ("B.", False)],
)
def test_a_label_with_a_text_that_is_no_options_is_doubtful(output, doubtful):
    found = read(*LISTED, output)
    assert (found.answer, found.doubtful) == ("Bob", doubtful)


@pytest.mark.parametrize("asked", ["Who was rude, Karl or Leo?", "Who was rude? Karl or Leo?"])
def test_options_offered_after_the_question_do_not_hide_it(asked):
    prompt = f"Karl upset Leo because he was so rude. {asked}\nAnswer:"
    found = read(prompt, ["Karl", "Leo"], "Karl was rude.")
    assert (found.answer, found.rule, found.doubtful) == ("Karl", "statement", False)
