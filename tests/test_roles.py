"""A column has one role, whether a table makes a study, an import or a finetune's examples."""

import csv
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probedeck
from driving import console, journey
from probedeck.errors import InputError
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.outline import Outline
from probedeck.prompts.study.studyfile import load_study
from probedeck.prompts.tables.training_files import read_examples
from support import john, shared, write_rows


def written(tmp_path, rows):
    """Text is saved as CSV, and rows as JSON Lines."""
    if not isinstance(rows, str):
        return write_rows(tmp_path / "t.jsonl", rows)
    (tmp_path / "t.csv").write_text(rows)
    return tmp_path / "t.csv"


def new_study(path, table, **said):
    return load_study(str(probedeck.new_study(path, table, **said)))


def made(tmp_path, rows, **said):
    (tmp_path / "s.toml").unlink(missing_ok=True)
    study = new_study(tmp_path / "s.toml", written(tmp_path, rows), **said)
    return sorted(study.items(), key=lambda item: item.prompt)


def imported(tmp_path, rows, **said):
    return probedeck.import_file(written(tmp_path, rows), store=tmp_path / "store", **said)[0]


def verdicts(run):
    return list(run.frame()["correct"])


@pytest.mark.parametrize(
    ("header", "one", "two"),
    [
        ("choices,answer", "ice|tea,ice", "tea|jam,jam"),
        ("A,B,Answer", "ice,tea,A", "tea,jam,b"),
        ("choices,target", "ice|tea,(A)", "tea|jam,(B)"),
        ("option_1,option_2,label", "ice,tea,1", "tea,jam,2"),
        ("options,gold", "ice|tea,0", "tea|jam,1.0"),
        ("ans0,ans1,label", "ice,tea,0", "tea,jam,1"),
        ("first,second,gold", "ice,tea,ice", "tea,jam,jam"),
        ("agent,patient,answer", "ice,tea,ice", "tea,jam,jam"),
    ],
)
def test_a_gold_is_an_option_or_its_letter_or_its_position(tmp_path, header, one, two):
    text = f"question,{header},response\nOne?,{one},It is ice.\nTwo?,{two},It is tea.\n"
    first, second = made(tmp_path, text)
    assert (first.options, first.gold, second.gold) == (["ice", "tea"], "ice", "jam")
    assert first.prompt == "Question: One?\nChoose one of: ice, tea.\nAnswer:"
    frame = imported(tmp_path, text).frame()
    assert (list(frame.gold), list(frame.answer)) == (["ice", "jam"], ["ice", "tea"])


@settings(max_examples=15)
@given(st.lists(st.permutations(["ice", "tea", "jam"]), min_size=3, max_size=5), st.data())
def test_a_study_and_an_import_agree_on_every_gold(tmp_path_factory, orders, data):
    folder, marks = (
        tmp_path_factory.mktemp("golds"),
        data.draw(st.sampled_from(["abc", "012", "123"])),
    )
    rows = [
        {"question": f"Q{n}?", "choices": order, "label": marks[n % 3], "output": marks[n % 3]}
        for n, order in enumerate(orders)
    ]
    run, golds = imported(folder, rows), [order[n % 3] for n, order in enumerate(orders)]
    assert [item.gold for item in made(folder, rows)] == list(run.frame().gold) == golds
    assert all(verdicts(run))


@pytest.mark.parametrize(
    ("options", "ways"),
    [
        (("x|y|z", "x|y|z"), {"from-0": ["y", "z"], "from-1": ["x", "y"]}),
        (("2|1", "1|2"), {"text": ["1", "2"], "from-1": ["2", "2"]}),
    ],
)
def test_golds_that_read_in_two_ways_are_refused_until_one_is_stated(tmp_path, options, ways):
    text = "question,options,gold,output\nOne?,{},1,y\nTwo?,{},2,y\n".format(*options)
    for command in (made, imported):
        with pytest.raises(InputError, match=" or ".join(f"gold_as={way!r}" for way in ways)):
            command(tmp_path, text)
    assert not (tmp_path / "s.toml").exists()
    for way, golds in ways.items():
        assert [item.gold for item in made(tmp_path, text, gold_as=way)] == golds
        assert list(imported(tmp_path, text, gold_as=way).frame().gold.map(str)) == golds


@pytest.mark.parametrize(
    "text",
    [
        "prompt,a,b,gold,output\n2+3?,2,3,5,It is 5.\n2-1?,2,1,1,So 1\n1+6?,1,6,7,It is 8.\n",
        "prompt;answer;output\nA?;2,5;It is 2.5.\nB?;1,250;1.25\nC?;3,142;3142\n",
        'q,answer,output\nA?,"So 9.\n#### 9",It is 9.\nB?,"1.\n#### 1",1\nC?,"2.\n#### 2",3\n',
    ],
)
def test_golds_that_are_numbers_make_a_number_task(tmp_path, text):
    assert {item.kind for item in made(tmp_path, text)} == {"number"}
    assert verdicts(imported(tmp_path, text)) == [True, True, False]
    assert set(imported(tmp_path, text, kind="text").frame().kind) == {"text"}


@pytest.mark.parametrize(
    ("golds", "outputs"),
    [
        ("ABC", ["A", "The answer is B.", "tea"]),
        ("012", ["(A)", "B. tea", "B"]),
        ("123", ["1", "Answer: 2", "2"]),
    ],
)
def test_marks_are_read_though_the_stored_prompt_stays_as_it_was(cli, tmp_path, golds, outputs):
    rows = [
        {"prompt": f"Q{n}? ", "choices": ["ice", "tea", "jam"], "gold": gold, "output": output}
        for n, (gold, output) in enumerate(zip(golds, outputs, strict=True))
    ]
    frame = imported(tmp_path, rows).frame()
    assert list(frame.prompt) == [row["prompt"] for row in rows]
    assert list(frame.answer) == ["ice", "tea", "tea"]
    again = write_rows(tmp_path / "again.jsonl", cli.lines("export", "last"))
    assert [line["answer"] for line in cli.lines("extract", again)] == list(frame.answer)


@pytest.mark.parametrize(
    "text",
    [
        "prompt,gold,output\nCarbon?,C,C\nIron?,F,Fe\n",
        "prompt,gold,output,big,small\nA?,ice,ice,ice,jam\nB?,tea,oil,gin,tea\n",
    ],
)
def test_symbols_and_other_models_answers_are_no_options(tmp_path, text):
    report = imported(tmp_path, text).report()[0]
    assert (report["accuracy"], report["coverage"]) == (0.5, 1)


def stories(count=40, names=("first", "second"), gold="answer"):
    """False-belief stories, with the columns that a psychologist would keep beside them."""
    people, places = ["Ann", "Bo", "Cy", "Di", "Ed"], ["box", "jar", "bag", "tin", "pot", "cup"]
    rows = []
    for n in range(count):
        who, one, two, saw = people[n % 5], places[n % 6], places[(n + 1 + n // 12) % 6], n % 2
        asks_belief, toy = n // 2 % 2, ["ball", "key", "coin", "ring"][n // 10 % 4]
        rows.append(
            {
                "id": n,
                "story_id": n // 4,
                "code": "FT"[saw],
                "belief": ["false belief", "true belief"][saw],
                "asks": ["reality", "belief"][asks_belief],
                "agent": who,
                "toy": toy,
                "story": f"{who} puts the {toy} in the {one}. It is moved to the {two}. "
                f"{who} {['is away', 'watches'][saw]}.",
                "probe": f"Where will {who} look?" if asks_belief else "Where is it now?",
                "real_place": two,
                names[0]: one,
                names[1]: two,
                gold: one if asks_belief and not saw else two,
            }
        )
    return rows


@pytest.mark.parametrize("gold", ["answer", "correct_place", "soll"])
def test_the_columns_that_hold_each_gold_are_the_options(tmp_path, gold):
    rows = stories(names=("from", "to"), gold=gold)
    rows[3][gold] = rows[3][gold].title()
    item = made(tmp_path, rows)[0]
    assert item.prompt == (
        "Story: Ann puts the ball in the box. It is moved to the jar. Ann is away.\n"
        "Probe: Where is it now?\nChoose one of: box, jar.\nAnswer:"
    )
    assert (item.gold, list(item.factors)) == ("jar", ["belief", "asks"])
    said = [r | {"prompt": r["story"], "output": f"I'd say in the {r['to']}"} for r in rows]
    assert sum(verdicts(imported(tmp_path, said, gold=gold))) == 30


@pytest.mark.parametrize(
    ("header", "row", "shown"),
    [
        ("question,answer,notes", "Capital of N?,TownN,It has long been TownN", "Question"),
        ("story,question,answer", "They all went to TownN,Where is N?,TownN", "Story Question"),
        ("answer,question,context", "TownN,Where is N?,They went to TownN", "Context Question"),
        ("question,a,b,answer,right", "Which is N?,uN,vN,B,vN", "Question"),
        ("sentence,masked,target", "N is in TownN.,N is in ___.,TownN", "Masked"),
        ("text,word,question,answer", "We runN far,runN,Is the word new?,xN", "Text Word Question"),
        ("question,answer_type,correct_one", "Where is N?,placeN,TownN", "Question"),
    ],
)
def test_a_first_prompt_has_what_the_question_needs_and_no_solution(tmp_path, header, row, shown):
    item = made(tmp_path, "\n".join([header, *(row.replace("N", n) for n in "1234")]))[0]
    assert re.findall(r"(?m)^(\w+): ", item.prompt) == shown.split() and item.gold != "place1"


def test_a_condition_that_is_no_factor_is_shown_if_the_gold_depends_on_it(tmp_path):
    rows = [
        {"text": f"I say {n}.", "speaker": who, "list": n % 2, "site": n // 4, "answer": gold}
        for n in range(8)
        for who, gold in (("doctor", "yes"), ("child", "no"))
    ]
    item = made(tmp_path, rows, factors="list")[0]
    assert re.findall(r"(?m)^(\w+): ", item.prompt) == ["Speaker", "Text"]


def versions(count, **columns):
    """Each of so many stimuli in four conditions. A column is a function of their numbers."""
    return [
        {name: value(n, c) for name, value in columns.items()}
        | {"belief": "tf"[c // 2], "asks": "mr"[c % 2], "answer": "yes" if c else "no"}
        | {"text": f"This is story {n} in its version {c}."}
        for n in range(count)
        for c in range(4)
    ]


@pytest.mark.parametrize("count", [3, 24])
@pytest.mark.parametrize("name", ["Story #", "item", "item_id", "ItemNo", "set"])
def test_a_column_that_numbers_the_stimuli_says_what_an_item_is(tmp_path, name, count):
    rows = versions(count, **{name: lambda n, c: n + 1})
    study = new_study(tmp_path / "s.toml", written(tmp_path, rows))
    assert study.item_by == [name.lower().replace(" ", "_")]
    assert study.data.factors == ["belief", "asks"]
    assert len(list(study.items(Selection(sample=2)))) == 8


@pytest.mark.parametrize(
    ("columns", "item_by"),
    [
        ({"Geschichte": lambda n, c: n}, ["geschichte"]),
        ({"passage": lambda n, c: f"It was the day {n} of the year."}, ["passage"]),
        ({"story_id": lambda n, c: f"S{n}", "item_no": lambda n, c: c}, ["story_id"]),
        ({"item": lambda n, c: 2 * n + c // 2, "set": lambda n, c: n}, ["set"]),
        ({"item": lambda n, c: 4 * n + c}, []),
        ({"item": lambda n, c: n or ""}, []),
        ({"set": lambda n, c: ["train", "dev", "test"][n % 3]}, []),
        ({"set": lambda n, c: n % 3, "participant": lambda n, c: n}, []),
        (
            {"Author": lambda n, c: ["JK", "AB"][n % 2], "notes": lambda n, c: "ok" * (1 + n % 3)},
            [],
        ),
        ({"written by": lambda n, c: "AB"[n % 2], "notes": lambda n, c: f"Seen {n}.{c} times"}, []),
    ],
)
def test_items_are_guessed_from_names_and_structure(tmp_path, columns, item_by):
    study = new_study(tmp_path / "s.toml", written(tmp_path, versions(24, **columns)))
    assert study.item_by == item_by and set(study.data.factors) <= {"belief", "asks", "set"}
    assert set(Outline.of(study).shown) <= {"text", "passage"}


def test_a_gold_that_is_in_none_of_its_rows_options_is_named(tmp_path):
    rows = stories()
    rows[6]["answer"] = "boxx"
    with pytest.raises(InputError, match=r"'boxx' is not one of the options .* line 7"):
        made(tmp_path, rows)


def test_options_and_the_prompts_columns_can_be_stated(cli, tmp_path):
    text = "q,hint,x,y,label,output\nOne?,cold,ice,tea,0,no\nTwo?,hot,tea,jam,1,no\n"
    for options, golds in (("x,y", ["ice", "jam"]), ("no,yes", ["no", "yes"]), ("", ["0", "1"])):
        items = made(tmp_path, text, options=options, prompt="q")
        assert [item.gold for item in items] == golds and "cold" not in items[0].prompt
    cli("import", written(tmp_path, text.replace("q,", "prompt,")), "--options", "no,yes")
    assert verdicts(probedeck.open_run("last", cli.store)) == [True, False]


def test_a_mere_name_under_system_still_tells_items_apart(tmp_path):
    run = imported(tmp_path, [john(system=name) for name in ("kind", "rude")])
    assert run.frame().id.nunique() == 2


@pytest.mark.parametrize("beside", [{}, {"output": "maybe"}])
def test_scores_say_what_the_options_are(tmp_path, beside):
    scores = {"yes": -1.0, "no": -2.0, "maybe": -3.0}
    rows = [{"prompt": f"{n}?", "gold": ("yes", "no")[n % 2], "scores": scores} for n in range(4)]
    assert verdicts(imported(tmp_path, [row | beside for row in rows])) == [True, False] * 2


def test_one_word_among_number_golds_does_not_make_them_all_text(tmp_path):
    rows = [{"prompt": f"{n}?", "gold": n or "unknown", "output": f"It is {n}."} for n in range(12)]
    run = imported(tmp_path, rows)
    assert verdicts(run) == [False, *[True] * 11] and run.report()[0]["correct"] == 11


@pytest.mark.parametrize(
    ("prompt", "golds", "outputs", "right"),
    [
        ("\nA. ice\nB. tea\nC. jam", "ABAB", ["The answer is A.", "tea", "C", "(B)"], [1, 1, 0, 1]),
        ("", "ABAB", ["A", " B", "D", "B."], [1, 1, 0, 1]),
        ("", ["yes", "no"] * 2, ["Yes, it is.", "No.", "no", "No, never."], [1, 1, 0, 1]),
        ("", ["bad", "good"] * 2, ["It is bad.", "good", "It is good.", "good"], [1, 1, 0, 1]),
        ("", ["Rome", "Oslo"] * 2, ["Rome", "Oslo", "Milan", "Oslo"], [1, 1, 0, 1]),
    ],
)
def test_golds_that_recur_are_options_unless_answers_are_open(
    tmp_path, prompt, golds, outputs, right
):
    rows = [
        {"prompt": f"Item {n}?{prompt}", "gold": gold, "output": output}
        for n, (gold, output) in enumerate(zip(golds, outputs, strict=True))
    ]
    run = imported(tmp_path, rows)
    assert verdicts(run) == right
    blunt = imported(tmp_path, [row | {"output": "Perhaps"} for row in rows])
    assert list(blunt.frame().id) == list(run.frame().id)


def test_few_golds_are_a_studys_options_and_many_are_free_text(tmp_path):
    rows = "".join(f'{n},"Say ""{n}""",{"ab"[n // 4]},{"NY"[n % 2]},w{n}\n' for n in range(8))
    first = made(tmp_path, f"id,the-text,set,label,target\n{rows}")[0]
    assert (first.options, first.gold, first.factors) == (["N", "Y"], "N", {"set": "a"})
    assert 'Say "0"' in first.prompt and "w0" not in first.prompt
    assert "max_new_tokens" not in (tmp_path / "s.toml").read_text()
    assert made(tmp_path, f"id,text,set,label,target\n{rows}", gold="target")[0].kind == "text"


@pytest.mark.parametrize(
    ("header", "gold"),
    [("solution,answer", "1"), ("answer,correct_answer", "1"), ("expected,correct", "x")],
)
def test_a_new_study_neither_mistakes_the_gold_nor_shows_it(tmp_path, header, gold):
    first, _ = made(tmp_path, f"q,{header}\nA?,x,1\nB?,y,0\n")
    assert (first.prompt, first.gold) == ("Q: A?\nAnswer:", gold)


@pytest.mark.parametrize(
    ("header", "remedy", "said"),
    [
        ("answer,label,output", "`gold`", {"gold": "label"}),
        ("prediction,gold,response", "`output_column`", {"output_column": "response"}),
    ],
)
def test_an_import_does_not_choose_between_two_golds_or_outputs(tmp_path, header, remedy, said):
    text = f"prompt,{header}\nOne?,ice,tea,tea\n"
    with pytest.raises(InputError, match=remedy):
        imported(tmp_path, text)
    assert verdicts(imported(tmp_path, text, **said)) == [True]


def test_extracting_needs_no_gold_to_be_chosen(cli):
    text = "prompt,answer,label,output\nOne?,ice,tea,Answer: jam\n"
    assert cli.lines("extract", "-", stdin=text)[0]["answer"] == "jam"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("error", [0, 1]),
        ("finish", ["matte", "gloss"]),
        ("repeat", [0, 1]),
        ("scores", [3, 5]),
        ("system", ["baseline", "ours-2"]),
        ("system_prompt", ["Be kind.", "Be rude."]),
        ("written_as", ["digits", "words"]),
        ("thinking", ["on", "off"]),
        ("override", [True, False]),
        ("factors", ["2 and 3", "5 and 7"]),
        ("doubtful", [True, False]),
        ("choices", [2, 3]),
    ],
)
def test_a_column_that_only_has_one_of_our_names_stays_the_users(tmp_path, name, values):
    rows = [
        john("John" if n < 3 else "Mary", prompt=f"Who {n}?") | {name: values[n % 2]}
        for n in range(5)
    ]
    run = imported(tmp_path, rows)
    assert (run.report()[0]["accuracy"], run.report()[0]["coverage"]) == (0.6, 1)
    assert [record["factors"] for record in run.records()][:2] == [{name: v} for v in values]


@pytest.mark.parametrize(
    ("name", "cut"),
    [("finish", "length"), ("finish_reason", "MAX_TOKENS"), ("stop_reason", "length")],
)
def test_failures_and_cuts_are_kept_as_such(tmp_path, name, cut):
    text = f"prompt,gold,output,error,{name}\nA?,ice,,timed out,\nB?,tea,Let us see,,{cut}\n"
    failed, short = imported(tmp_path, text).records()
    assert (failed["error"], short["finish"], short["factors"]) == ("timed out", "length", {})


@pytest.mark.parametrize("rating", [lambda n: n % 70, lambda n: f"{n % 70 / 10:.1f}"])
def test_ratings_are_data_and_not_factors(tmp_path, rating):
    rows = [
        john(prompt=f"Who {n}?", rating=rating(n), item=n // 2, verb=f"v{n % 4}")
        for n in range(140)
    ]
    run = imported(tmp_path, rows)
    assert set(run.records().all()[0]["factors"]) == {"item", "verb"}
    assert run.frame().rating.nunique() == 70
    assert set(read_examples(tmp_path / "t.jsonl", allowed=["unseen"])[0]["notes"]) == {"rating"}
    assert made(tmp_path, rows)[0].factors.keys() == {"verb"}
    text = 'gold = "{{ gold }}"\n[data]\nfile = "t.jsonl"\n[templates]\nt = "{{ prompt }}"'
    (tmp_path / "own.toml").write_text(text)
    assert {"item", "rating"} & {*load_study(str(tmp_path / "own.toml")).levels} == {"item"}


@pytest.mark.parametrize(
    ("header", "target"), [("instruction,input", "output"), ("instruction,context", "response")]
)
def test_a_system_prompt_and_an_instruction_reach_the_model(tmp_path, header, target):
    orders = ["Say it in French.", "Say it in Dutch."] * 2
    rows = "".join(
        f"Be brief.,{order},cat {n},chat {n},g{n % 2}\n" for n, order in enumerate(orders)
    )
    item = made(tmp_path, f"system,{header},{target},group\n{rows}")[0]
    assert item.system == "Be brief." and item.prompt.startswith("Say it in Dutch.\n")
    assert "cat 1" in item.prompt and item.gold == "chat 1"
    example = read_examples(tmp_path / "t.csv")[0]
    assert [example[name] for name in ("system", "input", "target", "factors")] == [
        *("Be brief.", "Say it in French.\n\ncat 0", "chat 0", {"group": "g0"})
    ]


def test_examples_show_their_options_and_nothing_that_is_only_guessed(tmp_path):
    path = written(tmp_path, "question,A,B,answer\nOne?,ice,tea,B\n")
    assert [(e["input"], e["target"]) for e in read_examples(path)] == [
        ("One?\nA. ice\nB. tea", "B")
    ]
    with pytest.raises(InputError, match="question, note may not be the whole prompt"):
        read_examples(written(tmp_path, "question,answer,note\nOne?,ice,Seen twice\n"))
    with pytest.raises(InputError, match="column answer or output"):
        read_examples(written(tmp_path, "input,output,answer\nOne?,So it is ice.,ice\n"))
    names = ["input", *"abc", "target"]
    assert len(read_examples(written(tmp_path, HEADLESS), columns=names, allowed=["unseen"])) == 4


@pytest.mark.parametrize(
    "header",
    [
        "input,target,label,note",
        "input,target,gold,context",
        "input,target,prompt,question",
        "prompt,completion,input,passage",
    ],
)
def test_beside_a_customary_pair_other_columns_are_not_trained_on(tmp_path, header):
    path, told = written(tmp_path, f"{header}\nOne?,ice,It is cold.,Seen twice\n"), []
    (example,) = read_examples(path, warn=told.append, allowed=["unseen"])
    assert [header.split(",")[-1] in each for each in told] == [True] * ("note" not in header)
    assert (example["input"], example["target"]) == ("One?", "ice")
    assert list(example["factors"]) == header.split(",")[2:]


def test_messages_are_trained_on_whatever_stands_beside_them(tmp_path):
    turns = [{"role": "user", "content": "One?"}, {"role": "assistant", "content": "ice"}]
    path = written(tmp_path, [{"messages": turns, "prompt": "One?", "label": "good"}])
    assert read_examples(path)[0]["target"] == "ice"


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_tidy_table_keeps_its_answers_and_corrections(cli, tmp_path, form):
    rows = [
        john("It is John.", id="a", prompt="=Who?", label="x"),
        john("The former.", id="b"),
        john("John", id="c"),
        john("Hm.", id="d"),
        john(None, id="e"),
        {"id": "f", "prompt": "2+3?", "gold": "5", "also_accept": "6", "output": "It is 6."},
    ]
    runs = [imported(tmp_path, rows), imported(tmp_path, rows[:3])]
    cli("override", runs[0].id, "b", "John")
    cli("override", runs[0].id, "c", "--no-answer")
    path = tmp_path / f"tidy.{form}"
    cli("export", *(run.id for run in runs), "--level", "item", "--output", path)
    with pytest.warns(UserWarning, match="kept as they"):
        back = probedeck.import_file(path, store=cli.store)
    for run, again in zip(runs, back, strict=True):
        frames = [probedeck.open_run(each.id, cli.store).frame("item") for each in (run, again)]
        one, other = (frame.drop(columns=["run", "model"]) for frame in frames)
        assert one.dropna(axis=1, how="all").equals(other.dropna(axis=1, how="all"))
    assert back[0].report()[0]["correct"] == 3


def test_a_tidy_table_without_outputs_is_refused(cli, tmp_path):
    imported(tmp_path, [john(None, scores={"John": -1, "Mary": -2})])
    cli("export", "last", "--level", "item", "--output", path := tmp_path / "tidy.csv")
    assert "Export again without --level" in cli.refuses("import", path)


def test_an_export_of_free_text_is_graded_as_its_run_was(cli, tmp_path):
    run = imported(tmp_path, "prompt,gold,output\nA?,Paris,paris\nB?,Rome,Oslo\n")
    exported = cli("export", run.id, "--format", "csv").stdout
    again = imported(tmp_path, exported)
    assert verdicts(run) == verdicts(again) == [True, False]
    assert list(again.frame().answer) == ["paris", "Oslo"]


def test_a_table_can_say_that_cut_outputs_go_on_from_their_prompts(tmp_path):
    row = john("John, and then", finish="length", written_as="continuation")
    (record,) = imported(tmp_path, [row]).records()
    assert (record["written_as"], record["factors"]) == ("continuation", {})


@pytest.mark.parametrize("key", ["code", "question"])
def test_predictions_take_prompts_options_and_golds_from_a_study(cli, tmp_path, key):
    items = [
        {"code": f"c{n}", "question": f"Q{n}?", "choices": ["ice", "tea"], "label": n % 2}
        for n in range(4)
    ]
    study = new_study(tmp_path / "s.toml", written(tmp_path, items))
    rows = [{key: item[key], "big": "tea", "small": "I say ice."} for item in items[:0:-1]]
    path = write_rows(tmp_path / "said.jsonl", rows)
    assert "--output-column" in cli.refuses("import", path, "--study", study.source.name)
    cli("import", path, "--study", study.source.name, "--output-column", "big")
    own = {item.id: item.prompt for item in study.items()}
    frame = probedeck.open_run("last", cli.store).frame()
    assert list(frame.correct) == [True, False, True]
    assert list(frame.prompt) == [own[key] for key in frame.id]


def test_a_files_letters_are_not_read_in_a_studys_other_order(tmp_path):
    items = [{"id": n, "question": f"Q{n}?", "choices": "ice|tea", "label": "ice"} for n in "ab"]
    study = new_study(tmp_path / "s.toml", written(tmp_path, items))
    rows = "question,options,gold,output\nQa?,tea|ice,B,B\nQb?,tea|ice,B,ice\n"
    run = imported(tmp_path, rows, study=str(study.source.name))
    assert [record["first_reading"]["answer"] for record in run.records()] == [None, "ice"]


def test_a_table_outside_the_studys_folder_is_copied_but_over_nothing(tmp_path):
    table = written(tmp_path, "text,answer\nOne?,1\nTwo?,2\n")
    (folder := tmp_path / "studies").mkdir()
    study = new_study(folder / "a.toml", table)
    assert (folder / "t.csv").read_text() == table.read_text()
    assert (study.size(), study.kind) == (2, "number")
    table.write_text("text,answer\nThree?,3\n")
    with pytest.raises(InputError, match="another table"):
        new_study(folder / "b.toml", table)


HEADLESS = "".join(
    f"Which one comes {n} days later?,ice,tea,jam,{n % 2 + 1}\n" for n in (0, 1, 2, 2)
)


def test_a_table_without_a_header_keeps_every_row_once_it_is_named(cli, tmp_path):
    new = "new", tmp_path / "s.toml", "--data", written(tmp_path, HEADLESS)
    assert "--columns" in cli.refuses(*new)
    assert cli.json(*new, "--columns", "question,a,b,c,answer", "--gold-as", "from-1")["items"] == 4


@journey
async def test_the_console_asks_for_names_and_for_where_positions_start(store, tmp_path):
    async with console(store.path, written(tmp_path, HEADLESS), size=(80, 24)) as user:
        await user.sees("Name its 5 columns")
        await user.types("question,a,b\r", sees="That is 3 names. Give 5.")
        await user.types(",c,answer\r", sees="as positions from 1")
        await user.types("j\r", sees="w saves, and opens the prompt")
        await user.types("w\r", sees="Question: {{ question }}")
    study = load_study(str(tmp_path / "t.toml"))
    assert sorted(item.gold for item in study.items()) == ["ice", "ice", "ice", "tea"]


def test_published_tables_make_studies(tmp_path):
    arc = shared("papers/option-order/arc_test.csv")
    study = new_study(tmp_path / "arc.toml", arc, columns=["question", *"abcd", "answer"])
    with arc.open(newline="") as file:
        golds = sorted(row["?ABCD".index(row[5])] for row in csv.reader(file))
    assert sorted(item.gold for item in study.items()) == golds and len(golds) == 200
    sums = new_study(tmp_path / "sums.toml", shared("papers/gsm8k/test.jsonl"))
    assert {item.kind for item in sums.items()} == {"number"}


def test_a_gold_beside_its_distractors_takes_each_place_in_turn(tmp_path):
    rows = "".join(f"Is it {n}?,b{n},a{n},c{n}\n" for n in range(6))
    table = written(tmp_path, f"question,distractor2,distractor1,correct_answer\n{rows}")
    study = new_study(tmp_path / "s.toml", table)
    own = [item for item in study.items() if item.gold == "c0"]
    assert sorted(item.options.index("c0") for item in own) == [0, 1, 2]
    assert {item.prompt.count(word) for item in own for word in ("a0", "b0", "c0")} == {1}

    outline = Outline.of(study)
    free = outline.with_key(outline.key("correct_answer", []))
    assert len(list(free.study.items())) == 6 and "factors" not in free.top
