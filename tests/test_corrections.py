"""A correction belongs to the output, in every run of the store."""

import json
import random
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import probedeck
from driving import console, imported, journey
from loopback import said
from probedeck.console.app.screens.history.listing import Listing
from probedeck.engine.analysis.heuristics import bias
from probedeck.engine.analysis.report import report
from probedeck.engine.analysis.side_by_side import side_by_side
from probedeck.engine.analysis.signing import describe_audits
from probedeck.engine.runs import review
from probedeck.engine.runs.corrections import output_key
from probedeck.engine.runs.results import Results
from probedeck.engine.services.deleting import plan_deletion
from probedeck.engine.services.unbundling import unbundle
from probedeck.errors import FileWarning
from probedeck.prompts.selection import parse_where
from probedeck.store import corrections
from probedeck.store.bundle import write_bundle
from probedeck.store.store import Store
from support import john, write_rows

VAGUE = ["Hmm.", "The promiser.", "The other one.", "Who knows."]


def run_of(store, tmp_path, outputs=VAGUE, **fields):
    rows = [john(output, id=f"i{n}", **fields) for n, output in enumerate(outputs)]
    return imported(store, tmp_path, rows)


def answers(run):
    corrections._shared.cache_clear()  # As another process would read it.
    return [row.answer for row in Results(run).rows]


def correct(run, place, answer, note=""):
    results = Results(run)
    review.override(results, [(results.rows[place], answer)], note)


def as_released(run, *actions):
    """Each action is a record's place and its answer, or the number of one to undo."""
    lines = [
        {"time": "2026-01-01", "undo": f"k{each}"}
        if isinstance(each, int)
        else {"key": f"k{n}", "time": "2026-01-01", "note": ""}
        | {"answers": [[f"i{each[0]}", 0, each[1]]]}
        for n, each in enumerate(actions)
    ]
    write_rows(run.table_path("overrides"), lines)
    corrections._shared.cache_clear()


@pytest.mark.parametrize("seed", range(6))
def test_random_work_agrees_with_a_dictionary(store, tmp_path, seed):
    chance, live, done = random.Random(seed), [], []

    def key(row):
        return row.doc["prompt"], row.doc["output"], tuple(row.doc["options"])

    for _ in range(40):
        move = chance.choice(["run", "correct", "correct", "correct", "clear", "undo", "delete"])
        if move == "run" or not live:
            rows = [
                john(chance.choice(VAGUE[:2]), id=n, prompt=chance.choice(["Who?", "Who left?"]))
                | {"options": chance.choice([["John", "Mary"], ["John", "Mary", "Sue"]])}
                | {"gold": chance.choice(["John", "Mary"]), "model": f"m{len(live)}"}
                for n in range(5)
            ]
            live.append(Results(imported(store, tmp_path, rows)))
        rows = chance.sample((results := chance.choice(live)).rows, chance.randint(1, 3))
        if move == "correct":
            answer = chance.choice(["John", "Mary", None])
            review.override(results, [(row, answer) for row in rows])
            done.append({key(row): {"answer": answer} for row in rows})
        elif move == "clear":
            review.clear(results, rows)
            done.append(dict.fromkeys(map(key, rows)))
        elif move == "undo":
            review.undo(results)
            held = [n for n, each in enumerate(done) if each.keys() & map(key, results.rows)]
            done = [each for n, each in enumerate(done) if n not in held[-1:]]
        elif move == "delete":
            plan_deletion(store, [results.folder.id]).carry_out(store)
            live.remove(results)
        if chance.random() < 0.2:
            corrections._shared.cache_clear()
        expected = {output: given for each in done for output, given in each.items()}
        for each in live:
            before, has_changed = [row.answer for row in each.rows], each.refresh()
            wanted = [(expected.get(key(row)) or row.reading)["answer"] for row in each.rows]
            assert [row.answer for row in each.rows] == wanted
            assert has_changed or before == wanted
            assert each.corrected == sum(answer is not None for answer in wanted)


def test_what_makes_two_outputs_the_same():
    doc = john("B", id="a")
    alike = [{"gold": "Mary"}, {"id": "b"}, {"earlier": []}, {"thinking": "so"}, {"cached": True}]
    assert {output_key(doc | each, "char") for each in alike} == {output_key(doc, "sum")}
    listed = doc | {"prompt": "A. Mary B. John", "options": ["A", "B"]}
    assert output_key(listed | {"id": "b", "gold": "B"}, "sum") == output_key(listed, "sum")
    # Stores hold these keys, so a change to them needs an upgrade.
    assert output_key(doc, "sum") == "35c7ad86-16934614eb5a064f81f7d9e62ed07b40"
    unlike = [
        *({}, {"output": "B "}, {"prompt": "Who?"}, {"options": ["Mary", "John"]}),
        *({"system": "Be brief."}, {"prefill": "Not"}, {"kind": "text"}),
        {"earlier": [{"role": "user", "content": "Hello"}]},
        {"details": {"labels": ["B", "A"]}},
        *({"output": "", "thinking": each} for each in "AB"),
        *({"prompt": "", "id": each} for each in "ab"),
        *({"prompt": "", "gold": each} for each in ("Mary", None)),
        *({"prompt": "Which?", "options": ["A", "B"], "id": each} for each in "ab"),
        *({"scores": {"John": -1.0, "Mary": each}} for each in (-2.0, -3.0)),
    ]
    keys = [output_key(doc | each, "sum") for each in unlike]
    assert len({*keys, output_key(doc | unlike[-1], "char")}) == len(unlike) + 1


def test_every_table_and_the_list_of_runs_count_them(store, tmp_path):
    one, other = (run_of(store, tmp_path, model=name) for name in "ab")
    listing = Listing(store, [])
    assert [entry.figures.value for entry in listing.entries(True)] == [None, None]
    ours, theirs = (probedeck.open_run(run.id, store.path) for run in (one, other))
    ours.override("i0", "john", "seen")
    ours.override("i1", "Mary")
    assert [entry.figures.value for entry in listing.entries(True)] == [0.5, 0.5]
    assert theirs.report()[0]["overridden"] == 2 and theirs.compare(ours)[0]["overridden"] == 4
    assert theirs.report(where="answer=John", measure="len(output)")[0]["overridden"] == 1
    assert sorted(each for group in theirs.review() for each in group["ids"]) == ["i2", "i3"]
    for table in report(Results(other), ()), side_by_side([Results(one), Results(other)], []):
        for form in ("markdown", "csv", "latex"):
            assert "Review corrected 2 of the run's 4 answers" in table.render(form)
            assert "corrected:2" in table.render(form)
    part = report(Results(other), (), parse_where(["answer=John"]))
    assert "2 of the run's 4 answers, 1 of them in this table" in " ".join(part.notes)
    said = parse_where(["answer=John"])
    for table in side_by_side([Results(other)], [], said), bias(Results(other), said):
        assert "2 of the run's 4 answers, 1 of them" in " ".join(table.notes)
    assert [theirs.summary()["signature"]] == part.signatures
    theirs.undo()
    assert answers(one) == ["John", None, None, None]
    theirs.undo("i0")
    assert answers(one) == [None] * 4


def test_writers_at_once_lose_nothing(store, tmp_path):
    runs = [run_of(store, tmp_path) for _ in VAGUE]
    live = Results(runs[0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(correct, runs, range(4), ["Mary"] * 4))
    assert answers(runs[0]) == ["Mary"] * 4
    assert live.refresh() and live.edits and not live.refresh()


def test_released_runs_keep_their_own_and_share_the_rest(store, tmp_path):
    old, new, third = (run_of(store, tmp_path) for _ in range(3))
    as_released(old, (0, "John"), (1, "John"), (1, "Mary"), (3, "John"), 3)
    as_released(new, (0, "Mary"), (2, "John"))
    frozen = Store(shutil.copytree(store.path, tmp_path / "frozen"))
    (frozen.path / "store.json").chmod(0o444)
    for each in frozen, store:
        assert answers(each.find(third.id)) == ["Mary", "Mary", "John", None]
        assert answers(each.find(old.id)) == ["John", "Mary", "John", None]
    assert not (frozen.path / corrections.TABLE).exists()
    assert "a different correction for 1 of" in " ".join(report(Results(old), ()).notes)
    assert review.undo(Results(old)) == 1 and answers(new) == ["Mary", "John", "John", None]
    correct(third, 0, None)
    assert answers(old)[0] is None and answers(new)[0] is None and not Results(old).disputed


def test_deleting_a_released_run_unread_loses_nothing(store, tmp_path):
    old, other = run_of(store, tmp_path), run_of(store, tmp_path)
    as_released(old, (0, "John"))
    plan_deletion(store, [old.id]).carry_out(store)
    assert answers(other)[0] == "John"


def test_a_bundle_carries_only_its_own_and_a_clash_is_told(store, tmp_path):
    sent, twin = run_of(store, tmp_path), run_of(store, tmp_path)
    kept = run_of(store, tmp_path, [*VAGUE, "Private."])
    correct(kept, 4, "Mary", "confidential")
    correct(kept, 0, "Mary")
    correct(kept, 1, "John")
    write_bundle([sent, twin], path := tmp_path / "b.zip", review.carried)
    with zipfile.ZipFile(path) as archive:
        text = b"".join(map(archive.read, archive.namelist())).decode()
    assert not any(secret in text for secret in ("Private", "confidential", kept.id))
    mine = run_of(receiver := Store(tmp_path / "receiver"), tmp_path)
    correct(mine, 0, "John")
    with pytest.warns(FileWarning, match="a different correction for 1 of"):
        came, its_twin = unbundle(receiver, path)
    assert answers(came)[:2] == ["Mary", "John"] and answers(mine)[:2] == ["John", "John"]
    review.undo(Results(came))
    assert [answers(run)[1] for run in (came, its_twin, mine)] == [None] * 3


def test_a_bundle_that_comes_back_brings_the_co_authors_corrections(store, tmp_path):
    write_bundle([mine := run_of(store, tmp_path)], tmp_path / "out.zip", review.carried)
    (theirs,) = unbundle(Store(tmp_path / "theirs"), tmp_path / "out.zip")
    for run, place, answer in ((mine, 0, "John"), (theirs, 0, "Mary"), (theirs, 1, "Mary")):
        correct(run, place, answer)
    (rules := tmp_path / "rules.toml").write_text('[extraction]\nstop = ["END"]')
    probedeck.Run(theirs).reextract(str(rules))
    write_bundle([theirs], tmp_path / "back.zip", review.carried)
    with pytest.warns(FileWarning) as heard:
        unbundle(store, tmp_path / "back.zip", tmp_path / "study")
    told = " ".join(str(each.message) for each in heard)
    assert all(each in told for each in ("taken 1 new", "with 1 of your", "newer extraction"))
    assert answers(mine) == ["John", "Mary", None, None]
    review.undo(Results(mine))
    with pytest.warns(FileWarning):
        unbundle(store, tmp_path / "back.zip", tmp_path / "study")
    assert answers(mine) == ["John", None, None, None]


def test_an_audit_counts_only_what_was_drawn_in_its_own_run(store, tmp_path):
    one, other = (run_of(store, tmp_path, ["John", "John", "Mary"]) for _ in range(2))
    correct(one, 0, "John", "audit")
    correct(other, 2, "John")
    assert "0 of 1 sampled" in describe_audits(Results(one))[0]
    assert not describe_audits(Results(other))
    assert "audit" not in json.dumps(review.carried(other))
    correct(other, 1, "Mary")
    assert "1 of 1 sampled" in describe_audits(Results(one))[0]


@journey
async def test_a_review_is_blind_and_shows_its_progress_and_its_outcome(store, tmp_path):
    outputs = ["John", "Hmm.", "The promiser.", "Who knows."]
    other, run = run_of(store, tmp_path, outputs), run_of(store, tmp_path, outputs)
    async with console(store.path, size=(80, 24)) as user:
        await user.sees("4/4")
        await user.types("f", sees="0 of 3 checked")
        await user.types("\r2", sees="read as Mary (corrected)")
        assert not any(word in user.screen() for word in ("gold", "wrong", "✗"))
        await user.types("\x1b", sees="1 of 3 checked")
        correct(other, 2, "John")
        await user.sees("2 of 3 checked")
        assert "accuracy" not in user.screen()
        outcome = "accuracy went from 100.0% (25.0% answered) to 66.7%"
        await user.types("jj ", sees=outcome)
        await user.types("A", sees="0 of 1 checked")
        await user.types("\x1b", sees="With 2 answers corrected")
    assert answers(run) == answers(other) == ["John", "Mary", "John", None]


@journey
async def test_a_reviewed_try_has_its_new_figure_and_so_has_the_full_run(
    cli, server, john_study, monkeypatch
):
    server.respond = lambda body: said("The promiser.")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    async with console(cli.store, john_study(3), "openai:m", (80, 24)) as user:
        await user.types("e\x14", sees="0 of 3 records have an answer")
        await user.types("\x1bf", sees="0 of 3 checked")
        await user.types("1", sees="All checked")
        await user.types("\x1b", sees="v1: accuracy 100% (3 of 3")
    cli("run", john_study(4), "--model", "openai:m", "--base-url", server.url)
    assert cli.json("report", "last")[0]["correct"] == 3
