"""A study's tries and runs are one history, whose entries no later change alters."""

import csv
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import probedeck
from crowd import finished
from driving import console, journey
from loopback import CliHere, prompt_of, said
from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.layouts import wide
from probedeck.engine.analysis.report import report
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.writeup.page import write_up
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import Origin
from probedeck.engine.runs.planning import create, fitted, plan_study
from probedeck.engine.runs.results import Results
from probedeck.engine.services.advice import diagnose
from probedeck.engine.services.bundling import bundle
from probedeck.engine.services.deleting import plan_deletion
from probedeck.engine.services.history import History, numbered
from probedeck.engine.services.unbundling import unbundle
from probedeck.engine.services.workbench import Workbench
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.cache import digest
from probedeck.store.drafts import Past, add_to_past
from probedeck.store.store import Store

ESC, CLEAR, TRY, DOWN = "\x1b", "\x15", "\x14", "\x1b[B"


def tried(store, study, ending="", model="lab/a", shift=0, **settings):
    """A finished try, made without a model."""
    chosen = Settings(model, **settings)
    bench = Workbench(store, load_study(str(study)), Selection(), chosen, None)
    plan = bench.plan(
        replace(bench.saved, prompt=bench.saved.prompt + ending), bench.cells(), "try"
    )
    return finished(store, next(numbered(store, [fitted(plan)])), shift)


@journey
async def test_a_try_of_every_item_adds_no_column_and_the_list_opens_a_review(store, john_study):
    plan = plan_study(load_study(str(study := john_study(3))), Selection(), Settings("lab/a"))
    run = finished(store, next(numbered(store, [fitted(plan)])), 0)
    _, edited = tried(store, study), tried(store, study, " Think.")
    async with console(store.path, study, size=(80, 24)) as user:
        await user.types("h", sees="v2")
        assert [each.folder.id for each in user.app.screen.grid.entries] == [run.id, edited.id]
        await user.types("\t", sees="All runs")
        await user.types("f", sees="Doubtful answers")


def saved(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def labels(store, study):
    return [row["label"] for row in probedeck.history(study, store.path)]


def test_entries_are_labelled_by_what_changed_and_keep_their_numbers(store, john_study, cli):
    study = john_study(4)
    tried(store, study)
    second = tried(store, study, " Answer yes or no.")
    tried(store, study, " Answer yes or no.", temperature=0.5)
    tried(store, study, " Answer yes or no.", "lab/b", temperature=0.5)
    study.write_text(study.read_text().replace('gold = "John"', 'gold = "Mary"'))
    last = tried(store, study, " Answer in a word.", "lab/b", temperature=0.5)
    expected = [
        "v1 on lab/a",
        'v2: +"Answer yes or no."',
        "v3: temperature 0.5",
        "v3 on lab/b",
        'v4: +"in a word" −"yes or no", study\'s gold',
    ]
    assert labels(store, study) == labels(store, "john") == expected

    plan_deletion(store, [second.id, last.id]).carry_out(store)
    assert labels(store, study)[:4] == expected[:4]
    tried(store, study, " Be brief.")
    rows = cli.json("runs", "--history", study)
    assert [row["version"] for row in rows] == [1, 2, 3, 3, 4, 5]
    assert [row["version"] for row in rows if row["status"] == "deleted"] == [2, 4]
    assert "You tried 5 versions" in cli("runs", "--history", study).stdout


@journey
async def test_a_version_is_set_against_the_one_that_it_was_edited_from(
    cli, server, john_study, monkeypatch
):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.respond = lambda body: said("Mary" if "Guess" in prompt_of(body) else "John")
    study, store = john_study(4), Store(cli.store)
    async with console(cli.store, study, "openai:a", (80, 24)) as user:
        await user.types(f"e{TRY}", sees="v1: ")
        await user.types(f" Think.{TRY}", sees="v1 → v2")
        await user.types(f" Guess.{TRY}", sees="v2 → v3")
        await user.types(f"{ESC}h", sees="[v3]")
        await user.does("left", "e", sees="Preview")
        await user.types(f" Now{ESC}{ESC}", sees="The draft is kept")
        await user.types(f"e{TRY}", sees="v2 → v4")
        assert user.app.screen.tried.trial.previous.spec.version == 2
        await user.types(f"{ESC}W", sees="v2 → v4")
        await user.types("h", sees='v4: +"Now"')
        await user.types("c", sees="v4 on openai:a − v2 on openai:a")
    expected = ['v2: +"Think."', 'v3: +"Guess."', 'v4: +"Now"']
    assert labels(store, study)[1:] == expected
    plan_deletion(store, [run.id for run in store.runs()]).carry_out(store)
    assert labels(store, study)[1:] == expected


def test_a_draft_file_is_set_against_the_version_that_it_came_from(server, john_study, tmp_path):
    cli, study = CliHere(tmp_path / "store"), john_study(2)
    server.respond = lambda body: said("Mary" if "Guess" in prompt_of(body) else "John")

    def before_and_now(template, text=None):
        (tmp_path / "draft").write_text(text or "")
        flags = ["--template", template, *(["--draft", tmp_path / "draft"] if text else [])]
        (row,) = cli.json("try", study, "--model", "openai:a", "--base-url", server.url, *flags)
        return row["before"]["accuracy"], row["after"]["accuracy"]

    assert before_and_now("plain") == (1, 1)
    assert before_and_now("same", "Guess.") == (1, 0)
    assert before_and_now("plain", "Who?") == (1, 1)  # Not against the other template's draft.
    assert before_and_now("same", "Guess.") == (1, 0)


def write_sets(folder):
    """Six sets of two conditions, in which the gold changes with the set."""
    folder.mkdir(exist_ok=True)
    rows = [
        f"{n}{kind[0]},{n},{kind},The {noun}{'s' * (n % 2)}{rest} ___ old.,{('is', 'are')[n % 2]}"
        for n, noun in enumerate(["key", "road", "box", "nurse", "path", "label"])
        for kind, rest in (("alone", ""), ("beside", " by the doors"))
    ]
    (folder / "verbs.csv").write_text("\n".join(["Item ID,set,Condition,Sentence,Answer", *rows]))


def sets_study(folder):
    write_sets(folder)
    (path := folder / "verbs.toml").write_text(
        'options = ["is", "are"]\ngold = "{{ answer }}"\n[data]\nfile = "verbs.csv"\n'
        'key = ["item_id"]\n[templates]\nplain = "{{ sentence }}"\n'
    )
    return path


def test_what_an_item_is_holds_for_earlier_runs_and_makes_no_version(store, tmp_path):
    def tested(first, second):
        (row,) = (table := compare(Results(first), Results(second))).rows
        return row["clusters"], row["p"], "|item-by:set" in table.signatures[-1]

    study = sets_study(tmp_path / "own")
    first, second = tried(store, study), tried(store, study, "?", shift=1)
    assert tested(second, first)[::2] == (12, False)
    study.write_text('item_by = ["set"]\n' + study.read_text())
    again = tried(store, study, "?")
    assert labels(store, study) == ["v1 on lab/a", 'v2: +"?"', "v2, again"]
    assert tested(second, first)[::2] == tested(again, first)[::2] == (6, True)

    assert probedeck.open_run(first.id, store.path).summary()["signature"].endswith("item-by:set")

    bundle(store, [second, first], tmp_path / "b.zip")
    theirs = unbundle(Store(tmp_path / "theirs"), tmp_path / "b.zip")
    assert tested(*theirs)[:2] == tested(second, first)[:2]
    write_up([Results(first)], tmp_path / "page.html")
    assert "item_by = [" in (tmp_path / "page.html").read_text()

    study.write_text(study.read_text().replace('["set"]', '["new_column"]'))
    assert "what counts as one item" in compare(Results(again), Results(first)).notes[-1]


def test_a_table_tells_versions_by_number_and_saving_one_changes_no_study(store, john_study):
    def table(*runs):
        found = wide(side_by_side(list(map(Results, runs)), by=[]))
        return [row["model"] for row in found.rows], " ".join(found.notes)

    study = john_study(4)
    first, draft = tried(store, study), tried(store, study, "?", temperature=0.5)
    assert table(first, draft)[0] == ["v1 plain", "v2"]
    bench = Workbench(store, load_study(str(study)), Selection(), Settings("lab/a"), None)
    bench.save(replace(bench.saved, prompt="Who?"), "short")
    assert "differ" not in table(first, tried(store, study, model="lab/b"))[1]
    study.write_text(study.read_text().replace('gold = "John"', 'gold = "Mary"'))
    assert "version of the study" in table(first, tried(store, study, model="lab/b"))[1]


def test_namesakes_have_their_own_histories_which_follow_a_copy_or_a_move(tmp_path):
    one, other = (sets_study(tmp_path / name) for name in ("one", "other"))
    store = Store(one.parent / ".probedeck")
    gone = tried(store, one)
    run, _ = tried(store, one, "?"), tried(store, other, "!")
    plan_deletion(store, [gone.id]).carry_out(store)
    assert (len(labels(store, one)), labels(store, other)) == (2, ["v1 on lab/a"])

    bundle(store, [run], tmp_path / "b.zip")
    unbundle(theirs := Store(tmp_path / "theirs"), tmp_path / "b.zip", tmp_path / "out")
    assert labels(theirs, tmp_path / "out/verbs.toml") == ["v2 on lab/a"]

    copy = shutil.copytree(one.parent, tmp_path / "copy")
    assert labels(Store(copy / ".probedeck"), copy / "verbs.toml") == labels(store, one)
    assert (
        len(labels(store, one.rename(one.with_name("moved.toml")).rename(copy / "verbs.toml"))) == 2
    )


@journey
async def test_the_grid_follows_a_first_correction_and_the_chosen_measure(store, john_study):
    study = john_study(3)
    tried(store, study).set_note("first")
    tried(store, study, "?")
    async with console(store.path, study, size=(80, 24)) as user:
        await user.types("h", sees="v1✎ plain")
        await user.sees("67%")
        await user.types("f/verdict=wrong\r1", sees="With 1 answer")
        await user.types(ESC * 2, sees="1 corrected in review")
        assert "100%" in user.screen() and user.screen().count("✗") == 1
        await user.types(" *\t", sees="2 runs by age")
        await user.types("B", sees="Share 2 runs")
        user.app.session.measure = "len(output) + 38"
        await user.types(f"{ESC}{ESC}h", sees=" 42")


def test_what_an_earlier_release_tried_still_counts(store, john_study):
    study = load_study(str(john_study(4)))
    name = digest([study.source.name, "same"])
    plan = plan_study(study, Selection("same", sample=2), Settings("lab/a"))
    finished(store, replace(plan, spec=replace(plan.spec, origin=Origin("try", name))))
    pruned = [{"prompt": "Who?"}, {"prompt": plan.spec.template_text}]
    add_to_past(store, name, Past(pruned, ["an item"]))
    history = History(store, study.name, study.source)
    assert [(entry.number, bool(entry.folder)) for entry in history.entries] == [
        (1, False),
        (2, True),
    ]
    assert history.seen() == {"an item", *(item.id for item in plan.items)}
    tried(store, study.source.name)
    assert [row["version"] for row in probedeck.history("john", store.path)] == [1, 2, 3]


def test_a_note_is_set_anywhere_travels_and_saves_a_try_from_pruning(
    store, john_study, cli, tmp_path
):
    first, second, third = (tried(store, john_study(2), ending) for ending in ("", "!", "?"))
    cli("name", first.id, "--note", "the baseline")
    probedeck.open_run(second.id, store.path).name(note="[bold] too eager")
    assert cli.json("prune", "--days", 0, "--yes") == {"pruned": [third.id]}
    cli("bundle", first.id, second.id, "--output", tmp_path / "b.zip")
    unbundle(other := Store(tmp_path / "other"), tmp_path / "b.zip")
    found = [(row["version"], row["note"]) for row in probedeck.history("john", other.path)]
    assert found == [(1, "the baseline"), (2, "[bold] too eager")]


@pytest.mark.parametrize(("score", "warns"), [(-12.0, True), (-2.0, False), (-1.0, False)])
def test_tries_and_tables_say_when_the_options_hold_no_probability(store, john_study, score, warns):
    plan = fitted(plan_study(load_study(str(john_study(3))), Selection(), Settings("a", "score")))
    reply = {"scores": {"John": score, "Mary": score - 1}, "repeat": 0}
    reading = {"first_reading": {"answer": "John", "rule": "score", "doubtful": False}}
    with (run := create(store, plan)).table("records", writable=True) as records:
        records.insert_multiple(item.to_doc() | reply | reading for item in plan.items)
    found = diagnose(Results(run))
    assert bool(found) == warns
    assert ("the model's probability" in " ".join(report(Results(run)).notes)) == (score == -2)
    if warns:
        assert "only 0.0%" in found.message and found.remedies[0].settings == {"mode": "generate"}


@journey
async def test_fifty_versions_are_read_only_as_they_come_into_view(store, john_study):
    study = john_study(3)
    runs = [tried(store, study, f" Edit{n}", shift=n) for n in range(50)]
    async with console(store.path, study, size=(80, 24)) as user:
        await user.types("h", sees="[v50]")
        await user.sees("← 47 more")
        await user.waits(lambda: user.screen().count(" of 3") == 3)
        assert user.app.screen.grid.columns.keys() == {run.id for run in runs[-3:]}
        await user.types("<<<<<", sees="47 more →")
        await user.types("j\r", sees="record 2")


@pytest.mark.slow
@journey
async def test_from_edits_to_a_table_of_two_versions_on_two_models(
    cli, server, john_study, tmp_path, monkeypatch
):
    def respond(body):
        number, prompt = int(prompt_of(body).split(".")[0]), prompt_of(body)
        return said("John" if number % (4 if "Think" in prompt else 2) else "Mary")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.respond, study = respond, john_study(80)
    async with console(cli.store, study, "openai:a", (80, 24)) as user:
        session = user.app.session
        await user.types(f"e{TRY}", sees="v1: accuracy")
        await user.types(f" Think.{TRY}", sees="v1 → v2")
        await user.types(f"{ESC}w{CLEAR}careful\r", sees="Saved to")
        sent = len(server.requests)
        user.app.screen._change({"temperature": 0.5}, {})
        await user.types("t", sees="v2 → v3")
        assert len(server.requests) == sent + 60  # The version before is not run again.

        await user.types("h", sees="v3: temperature 0.5")
        await user.sees("You tried 3 versions")
        await user.does("left", sees='v2: +"Think."')
        await user.types("Nworks\r", sees="note: works")
        await user.types("c", sees="exact McNemar")
        await user.types(f"w{CLEAR}pair.csv\r", sees="Saved")
        await user.types(f"{ESC}d", sees="records on which 3 columns differ")
        await user.types(f"{ESC} ")
        await user.does("left", "space", "r", sees="[v2] all ite")
        await user.types(" ")
        await user.does("left", "space")
        await user.types("mopenai:b\r", sees="v2 on openai:b")
        await user.waits(lambda: len(re.findall("% of 80 ", user.screen())) == 3)
        await user.types(" ")
        await user.does(*["left", "space"] * 3, sees="4 marked")
        await user.types(f"a\rw{CLEAR}table.csv\r", sees="table.csv.")
        await user.types(f"{ESC}aFig\rw\r", sees="figure.pdf.")
        await user.types(f"{ESC}<e", sees="Preview")
        assert "Think" not in user.screen() and session.settings.temperature == 0

    v1, v2 = (row["id"] for row in cli.json("runs", "--history", study)[:2])
    (expected,), (found,) = cli.json("compare", v2, v1), saved("pair.csv")
    assert 0 < expected["p"] == float(found["p"]) and float(found["pairs"]) == 60
    rows = [row for row in saved("table.csv") if row["items"] == "80"]
    assert [(row["model"], row["template"], row["accuracy"]) for row in rows] == [
        (f"openai:{model}", *own)
        for model in "ab"
        for own in (("plain", "0.5"), ("careful", "0.75"))
    ]
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
@journey
async def test_a_first_day_from_a_csv_to_a_table_and_a_figure(cli, server, tmp_path, monkeypatch):
    def respond(body):
        prompt = prompt_of(body)
        subject = re.findall(r"The (\w+)", prompt)[-1]
        if subject == "key" and "Careful" in prompt and "doors" not in prompt:
            return said("is or are")
        is_misled = "doors" in prompt and body["model"] == "small"
        return said("are" if subject.endswith("s") or is_misled else "is")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.respond = respond
    write_sets(tmp_path)
    async with console(cli.store, model="openai:small", size=(80, 24)) as user:
        await user.types("ssverbs\r", sees="Choose one of")
        await user.types("w\r", sees="Sentence: {{")
        await user.types(TRY, sees="v1: ")
        for number, edit in enumerate([" Now", " think.", " Careful", "!", "!"], 2):
            await user.types(edit + TRY, sees=f"→ v{number}: ")
        await user.types(f"{ESC}+\r{TRY}", sees="→ v7: ")
        await user.types(f"{ESC}s", sees="One item is")
        await user.types(DOWN * 4 + "\r", sees="If several rows are")
        await user.types(f"{DOWN} \r", sees="all that share set")
        await user.types("w", sees="7 versions tried")

        await user.types("h<", sees="[v1] plain")
        await user.types(">", sees="[v7] 3 examp")
        await user.does("left", "f", sees="«is or are»")
        await user.types("2", sees="All checked")
        await user.types(ESC, sees="1 corrected in review")
        await user.types("r", sees="v6, all items")
        await user.types(" mopenai:large\r", sees="v6 on openai:large")
        await user.waits(lambda: all(run["status"] == "done" for run in cli.json("runs")))
        await user.sees("You tried 7 versions")
        await user.types(" ")
        await user.does("left", "space", sees="2 marked")
        await user.types(f"a\rw{CLEAR}table.tex\r", sees="Saved")
        await user.types(f"w{CLEAR}table.csv\r", sees="table.csv")
        await user.types(f"{ESC}aFig\rw\r", sees="figure.pdf.")
        await user.types(f"{ESC}*a\r", sees="openai:small, v1 plain")
        assert "study:" not in user.screen() and "versions-tried" not in user.screen()

    found = {(row["model"], row["condition"]): row["accuracy"] for row in saved("table.csv")}
    assert found == {
        **{("openai:large", level): "1.0" for level in ("alone", "beside", "all")},
        ("openai:small", "alone"): "1.0",
        ("openai:small", "beside"): "0.5",
        ("openai:small", "all"): "0.75",
    }
    latex = Path("table.tex").read_text()
    assert "runs differ" not in latex and latex.count("versions-tried:7") == 2
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
