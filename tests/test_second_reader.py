"""A second reader, through the real SDK and a loopback server, and rules fixed for one run."""

import json
import re
from dataclasses import replace

import pytest

import probedeck
from driving import console, journey
from loopback import Server, refused, said
from probedeck.engine.analysis.compare import compare
from probedeck.engine.analysis.export import record_lines
from probedeck.engine.analysis.signing import describe_audits
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs import reextraction, review, secondreader
from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.runs.planning import create, fitted
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.review import audit_order
from probedeck.engine.runs.signature import signature
from probedeck.engine.services.unbundling import unbundle
from probedeck.errors import InputError
from probedeck.prompts.study.rules import Rules
from probedeck.prompts.study.studyfile import load_rules, load_study
from probedeck.store.bundle import write_bundle
from probedeck.store.store import Store
from support import command_line, john, write_rows

OUTPUTS = {
    "sure": "John",
    "blank": " ",
    "settled": "Zero idea.",
    "promiser": "The promiser.",
    "weather": "Lovely weather.",
    "cut": "Mar",
    "odd": "Banana.",
}
REPLIES = {"The promiser.": "John", "Lovely weather.": "UNANSWERED", "Mar": "John", "Banana.": "Eh"}
REPLIES["Zero idea."] = "Mary"
TRIALS = {f"trial{n}": f"Pass{'!' * n}" for n in range(5)}
"""Just enough for a reader to prove itself on."""
OUTPUTS |= TRIALS
REPLIES |= dict.fromkeys(TRIALS.values(), "Mary")


def reply_to(body):
    prompt = body["messages"][0]["content"]
    return said(REPLIES[re.search("<response>\n(.*)\n</response>", prompt)[1]])


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """One engine and one server for the tests that run a reader."""
    server = Server()
    with command_line(tmp_path_factory.mktemp("reader") / "store") as cli:
        yield cli, server
    server.shutdown()
    server.server_close()


def imported(store, path, rows=None, study=None):
    rows = rows or [john(output, id=name, secret="hush") for name, output in OUTPUTS.items()]
    (store.path / "corrections.jsonl").unlink(missing_ok=True)  # The tests share a store.
    (run,) = import_file(store, write_rows(path / "outputs.jsonl", rows), study, False)
    return Results(run)


def settle(results, answer="Mary"):
    review.override(results, [(r, answer) for r in results.rows if r.doc["output"][:4] == "Pass"])


def read(desk, tmp_path, model):
    cli, server = desk
    server.respond, results = reply_to, imported(Store(cli.store), tmp_path)
    server.requests.clear()
    review.override(results, [(results.by_slot["settled", 0], "Mary")])
    settle(results)
    probedeck.open_run("last", cli.store).reextract(reader=model, base_url=server.url)
    return Results(results.folder)


def reader_that_replies(store, results, rows, replies):
    """A reader's finished run, made without an engine."""
    plan = fitted(secondreader.plan_reader(results, rows, Settings("gpt2")))
    reader = Results(create(store, plan))
    with reader.folder.table("records", writable=True) as records:
        for item, reply in zip(plan.items, replies, strict=True):
            reading = reader.extractor.decide(item, {"output": reply}).reading()
            records.insert(item.to_doc() | {"repeat": 0, "output": reply, "first_reading": reading})
    reader.refresh()
    return reader


def decisions(results):
    return {r.slot[0]: (r.answer, r.by_reader, r.reading["doubtful"]) for r in results.rows}


def test_it_reads_only_what_is_unsettled_and_ranks_between_rules_and_people(desk, tmp_path):
    (cli, server), results = desk, read(desk, tmp_path, "openai:first")
    assert len(server.requests) == len(REPLIES) and "hush" not in str(server.requests)
    found = decisions(results)
    assert [name for name in found if found[name][1]] == ["promiser", "weather", "cut"]
    assert (found["promiser"], found["weather"]) == (("John", True, False), (None, True, False))
    assert found["cut"] == ("John", True, True), "the rules read Mary, so doubt remains"
    assert (found["settled"][0], found["odd"][0]) == ("Mary", None)
    report = cli("report", "last", "--format", "markdown").stdout
    assert "3 answers were found" in report and "reader:openai:first@" in report

    review.override(results, [(results.by_slot["promiser", 0], "Mary")], "audit")
    assert results.by_slot["promiser", 0].answer == "Mary"
    assert [row.slot[0] for row in audit_order(results) if not row.by_reader] == ["sure"]
    sample = cli.json("review", "last", "--audit", 9, "--reader")
    assert {row["id"] for row in sample} == {"promiser", "weather"}
    again = cli.json("reextract", "last", "--reader", "openai:first", "--base-url", server.url)
    asked = {json.dumps(body["messages"]) for body in server.requests}
    assert (again["changed"], len(asked)) == (0, len(REPLIES)), "an own server is only retested"
    results.refresh()
    assert describe_audits(results)[0].startswith("Audit of the second reader: 1 of 1")

    assert not reextraction.preview_reextraction(results, Rules(stop=["##"])).opinions
    better = Rules(aliases={"Mary": ["weather"]}, patterns=["weather"])
    plan = reextraction.preview_reextraction(results, better)
    after = {each["id"]: each["after"] for each in plan.changed_answers()}
    assert after == {"promiser": None, "weather": "Mary", "cut": "Mary"} and "dropped" in plan.note
    assert cli.json("reextract", "last", "--no-reader")["changed"] == 2
    results.refresh()
    assert "reader" not in signature(results.folder, results.state) and not describe_audits(results)


def test_its_decisions_survive_exports_and_bundles(desk, tmp_path, store):
    results = read(desk, tmp_path, "openai:second")
    write_bundle([results.folder], tmp_path / "runs.zip")
    copies = unbundle(store, tmp_path / "runs.zip")
    for name in ("a.jsonl", "a.csv"):
        (tmp_path / name).write_text("".join(record_lines([(results, results.rows)], name[2:])))
        copies += import_file(store, tmp_path / name, None, False)
    for copy in map(Results, copies):
        assert decisions(copy) == decisions(results) and copy.reader == results.reader
        assert not reextraction.preview_reextraction(copy, Rules()).changes
    plain = imported(store, tmp_path)
    assert any("rules differ (reader)" in note for note in compare(results, plain).notes)


def test_it_is_priced_and_an_unfinished_reading_changes_nothing(desk, tmp_path):
    cli, server = desk
    rows = [john(output, id=name) for name, output in ({"new": "The promiser."} | TRIALS).items()]
    results = imported(Store(cli.store), tmp_path, rows)
    command = ("reextract", "last", "--reader", "openai:gpt-4o-mini", "--base-url", server.url)
    server.requests.clear()
    review.override(results, [(results.rows[1], "Mary")])
    assert "of these 6 you have corrected 1" in cli.refuses(*command, "--yes")
    settle(results)
    assert "Estimated cost" in cli(*command, "--dry-run").stderr
    assert "--yes" in cli.refuses(*command) and not server.requests
    server.respond = lambda body: refused(401, "no such key")
    assert "No decision has changed" in cli.refuses(*command, "--yes", status=1)
    assert Results(results.folder).reader is None
    server.respond = reply_to
    assert cli.json(*command, "--yes")["changes"][0]["after"] == "John"
    assert "--reader" in cli.refuses("reextract", "last", "--budget", 1)
    before = len(Store(cli.store).runs())
    cli("delete", "last", "--yes")
    assert len(Store(cli.store).runs()) == before - 2, "the reader's one run goes too"


def test_what_it_is_shown_does_not_depend_on_the_gold(store, tmp_path):
    rows = [
        john("Hm.", id="1", options=["John", "Unanswered"]),
        john("Hm.", id="2", options=["Unanswered", "John"], gold="Unanswered"),
    ]
    results = imported(store, tmp_path, rows)
    one, other = secondreader.plan_reader(results, results.rows, Settings("gpt2")).items
    assert replace(one, id="") == replace(other, id="") and one.gold is None
    assert one.options == ["John", "Unanswered", "UNANSWERED_"]


@pytest.mark.parametrize(
    ("row", "reply", "expected"),
    [
        (john("Hm.", options=["Yes", "No"], gold="No"), "No answer.", [None]),
        (john("Hm.", options=["Yes", "No"], gold="No"), "No", ["No"]),
        (john("Hm.", options=["None", "All"], gold="All"), "None", ["None"]),
        (john("A dozen?", options=None, gold="12", kind="number"), "12", ["12"]),
        (john("Hm.", options=None, gold="12", kind="number"), "UNANSWERED", [None]),
        (john("Maybe Oslo.", options=None, gold="Bern"), "Oslo", ["Oslo"]),
        (john("Maybe Oslo.", options=None, gold="Bern"), "Bern", []),
    ],
)
def test_how_its_reply_is_read(store, tmp_path, row, reply, expected):
    results = imported(store, tmp_path, [row])
    results.rows[0].doc["kind"] = row.get("kind") or results.rows[0].item.kind
    reader = reader_that_replies(store, results, results.rows, [reply])
    opinions = secondreader.opinions_of(results.rows, reader)
    assert [opinion["answer"] for opinion in opinions.values()] == expected


@pytest.mark.parametrize(
    ("reviewed", "is_used"),
    [
        ({}, True),
        ({"trial0": "John"}, False),  # 4 to 0 may be chance.
        ({"settled": "Mary", "cut": "Mary"}, False),  # So may 6 to 1.
        ({"settled": "Mary", "promiser": "John", "cut": "Mary"}, True),
        # Clearly better, but right on only half.
        (
            {"settled": "John", "weather": "John", "odd": "John", "promiser": "Mary", "cut": None},
            False,
        ),
    ],
)
def test_it_decides_only_if_it_beats_the_rules_on_what_was_reviewed(
    store, tmp_path, reviewed, is_used
):
    settle(results := imported(store, tmp_path))
    plan = reextraction.preview_reextraction(results, Rules())
    rows = secondreader.rows_to_read(results, plan)
    reader = reader_that_replies(store, results, rows, [REPLIES[r.doc["output"]] for r in rows])
    for answers in ({}, reviewed):  # It passes, and is tested again.
        review.override(results, [(results.by_slot[name, 0], a) for name, a in answers.items()])
        judged = secondreader.with_opinions(results, plan, rows, reader)
        reextraction.apply_reextraction(results, judged)
    assert (results.reader is not None, any(r.by_reader for r in rows)) == (is_used, is_used)


def test_copies_of_one_output_are_one_test(store, tmp_path):
    settle(results := imported(store, tmp_path, [john("Pass", id=n) for n in range(9)]))
    with pytest.raises(InputError, match="you have corrected 1"):
        secondreader.rows_to_read(results, reextraction.preview_reextraction(results, Rules()))


def test_no_answer_can_be_said_where_an_option_is_called_none(cli, tmp_path):
    imported(Store(cli.store), tmp_path, [john("All", id="1", options=["None", "All"], gold="All")])
    as_option = cli("override", "last", 1, "none", "--json")
    assert json.loads(as_option.stdout)["after"] == "None" and "--no-answer" in as_option.stderr
    assert cli.json("override", "last", 1, "--no-answer")["after"] is None


def test_a_fixed_rule_is_kept_said_and_passed_on(cli, tmp_path, john_study):
    store, path = Store(cli.store), john_study()
    path.write_text(f"{path.read_text()}[extraction]\nstop = ['##']  # Ours.\n")
    rows = [john("Johnny", n=0)]
    other, stubborn, fixed = (imported(store, tmp_path, rows, load_study(str(path))) for _ in "abc")
    order = [name for name in Rules().order if name != "cut-off"]
    rules = replace(fixed.extractor.rules, aliases={"John": ["Johnny"]}, order=order)
    reextraction.apply_reextraction(fixed, reextraction.preview_fix(fixed, rules))
    reextraction.apply_reextraction(stubborn, reextraction.preview_fix(stubborn, Rules()))
    assert any("rules differ (order, aliases)" in note for note in compare(fixed, other).notes)
    for _ in range(2):
        kept = reextraction.preview_present(fixed)
        assert not kept.changes and "--share" in kept.note
        reextraction.apply_reextraction(fixed, kept)

    original = path.read_text()
    path.write_text(original.replace("##", "%%"))
    assert "replace those that were fixed" in reextraction.preview_present(fixed).note
    with pytest.raises(InputError, match="would be lost"):
        reextraction.preview_sharing(store, fixed)
    path.write_text(original)
    shared = cli.json("reextract", fixed.folder.id, "--share")
    assert shared["runs"] == {fixed.folder.id: 0, other.folder.id: 1}
    assert shared["left_out"] == [stubborn.folder.id]
    assert fixed.own(load_rules(str(path))) == rules and "match" not in path.read_text()
    assert path.read_text().startswith(original)
    assert Results(other.folder).rows[0].answer == "John" and not Results(fixed.folder).rules_fixed


@journey
async def test_in_the_review_a_reader_reads_and_a_fixed_rule_goes_to_the_study(
    desk, tmp_path, john_study
):
    (cli, server), path = desk, john_study(7)
    outputs = ("The promiser.", "Banana.", *TRIALS.values())
    server.respond, rows = reply_to, [john(output, n=n) for n, output in enumerate(outputs)]
    results = imported(Store(cli.store), tmp_path, rows, load_study(str(path)))
    settle(results)
    async with console(cli.store, size=(80, 24)) as user:
        await user.sees("7/7")
        await user.types("fm", sees="7 doubtful outputs")
        await user.types(f"openai:third\r{server.url}\r", sees="1 answer would change")
        await user.types("yAA", sees="of the second reader's answers")
        await user.sees("Read by openai:third, which replied: John")
        await user.types(" ", sees="Audit of the second reader: 0 of 1")
        await user.types("\x1b", sees="†John")
        await user.types("fR", sees="[extraction]")
        area = user.app.screen.query_one("TextArea")
        area.text = '[extraction]\naliases = { Mary = ["Banana"], John = ["promiser"] }'
        await user.types("\t", sees="tested against the old rules")
        await user.types("y", sees="Give these rules to the study")
        await user.types("y", sees="now has these rules")
    assert [row.answer for row in Results(results.folder).rows] == ["John", *["Mary"] * 6]
    assert load_rules(str(path)).aliases == {"Mary": ["Banana"], "John": ["promiser"]}


def test_a_local_model_reads_records_whatever_their_ids(desk, tmp_path, tiny_gpt):
    cli, _ = desk
    settle(imported(Store(cli.store), tmp_path))
    cli("reextract", "last", "--reader", tiny_gpt)
    states = [run.saved_state() for run in Store(cli.store).runs()]
    assert any(each.completed for each in states if each.model.get("name") == tiny_gpt)
