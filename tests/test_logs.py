"""Importing other tools' logs.

The fixture was written by lm-eval 0.4.13, with SmolLM2-135M-Instruct, and by Inspect 0.3.298, with
its mock model, on a few questions of our own. Only tracebacks and the machine's description were
blanked.
"""

import json
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import probedeck
from probedeck.engine.runs import export_format
from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.runs.results import Results
from probedeck.errors import FileWarning, InputError
from probedeck.store.store import Store
from support import ROOT, john, write_rows
from test_limits import damage


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    with zipfile.ZipFile(ROOT / "tests/fixtures/other-tools.zip") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("logs"))
    return lambda pattern: next(folder.glob(pattern))


def imported(store, path):
    (run,) = import_file(store, path)
    results = Results(run)
    rows = {
        (row.doc["id"], row.doc["repeat"]): export_format.exported(results, row)
        for row in results.rows
    }
    return rows, " ".join(results.state.warnings)


def test_a_folder_of_lm_evals_gives_its_own_totals(logs, store):
    with pytest.warns(FileWarning, match="samples_(lastword|rolling).* left out"):
        scored, written = probedeck.import_file(logs("lm-eval"), store=store.path)
    totals = json.loads(logs("lm-eval/*/results*").read_text())["results"]
    ours = {row["factors"]["task"]: row["accuracy"] for row in scored.report("task")}
    assert ours == {task: totals[task]["acc,none"] for task in ours} and len(ours) == 4
    assert written.report()[0]["strict_accuracy"] == totals["written"]["exact_match,last-word"]
    assert {Results(run).label for run in store.runs()} == {"HuggingFaceTB/SmolLM2-135M-Instruct"}


@pytest.mark.parametrize("task", ["quiz_2", "quiz_pmi"])
def test_a_target_is_a_place_or_a_text_even_among_numbers(logs, store, task):
    rows, _ = imported(store, logs(f"lm-eval/*/samples_{task}*"))
    assert [row["gold"] for row in rows.values()] == ["apple", "Paris", "honey and wax", "4"]
    *_, last = rows.values()
    assert last["scores"] == pytest.approx({"2": -3.4662, "4": -3.7633, "1": -3.2690}, abs=1e-4)
    assert last["factors"]["topic"] == "places" and last["prompt"].endswith("dog?\nA:")


def test_the_order_of_keys_does_not_matter(logs, store, tmp_path):
    path = logs("lm-eval/*/samples_quiz_2*")
    turned = [json.loads(line, object_pairs_hook=lambda p: dict(p[::-1])) for line in path.open()]
    rows, _ = imported(store, write_rows(tmp_path / path.name, turned))
    assert [row["correct"] for row in rows.values()] == [True, True, True, False]


def test_written_answers_keep_the_whole_output_and_the_filters_answer(logs, store):
    rows, warnings = imported(store, logs("lm-eval/*/samples_written*"))
    first = rows["written/0", 0]
    assert (len(rows), first["output"], first["answer"]) == (4, " Grapes", "Grapes")
    assert "2 filters" in warnings
    assert "--chat off" in imported(store, logs("lm-eval-chat/*/samples_written*"))[1]


def test_worked_solutions_chat_servers_and_the_older_layout(store, tmp_path):
    messages = [{"role": "system", "content": "Count."}, {"role": "user", "content": "2+2?"}]
    sample = {"doc_id": 0, "target": "2+2=<<2+2=4>>4\n#### 4", "exact_match": 0.0}
    sample["arguments"] = [[[json.dumps(messages)], {"until": []}]]
    sample |= {"resps": [["So it is **4**."]], "filtered_resps": ["[invalid]"]}
    rows, warnings = imported(store, write_rows(tmp_path / "sums.jsonl", [sample]))
    row = rows["sums/0", 0]
    assert (row["system"], row["prompt"], row["gold"], row["correct"]) == (
        "Count.",
        "2+2?",
        "4",
        True,
    )
    assert "lm-eval counted 0 right, and probedeck's reading counts 1" in warnings


@pytest.mark.parametrize("form", ["eval", "json"])
def test_inspects_choices_are_read_afresh_beside_its_verdicts(logs, store, form):
    rows, warnings = imported(store, logs(f"inspect/*quiz*.{form}"))
    assert (
        len(rows) == 6 and "Inspect counted 2 right, and probedeck's reading counts 4" in warnings
    )
    rescued = rows["2", 1]
    assert (rescued["output"], rescued["answer"], rescued["gold"]) == (
        "It is Paris.",
        *["Paris"] * 2,
    )
    assert rescued["factors"] == {"topic": "places", "logged": "wrong"}
    assert (rows["3", 0]["answer"], rescued["model"]) == ("oil", "mockllm/model")


def test_a_letter_means_what_it_meant_in_a_shuffled_prompt(logs, store):
    rows, warnings = imported(store, logs("inspect/*shuffled*"))
    assert "C) Paris" in rows["2", 0]["prompt"] and rows["2", 0]["output"] == "I pick C."
    assert all(row["correct"] for row in rows.values()) and "shuffled" in warnings


def test_inspects_thinking_turns_cuts_and_errors(logs, store):
    rows = {key: row for (key, _), row in imported(store, logs("inspect/*written*"))[0].items()}
    assert (rows["sum"]["thinking"], rows["sum"]["output"]) == ("Two and two.", "4")
    assert rows["turns"]["finish"] == "length" and rows["turns"]["system"] == "Be brief."
    assert rows["turns"]["prompt"].endswith("assistant: Rome\n\nuser: Capital of France?")
    assert rows["several"]["correct"] and "ran out" in rows["fails"]["error"]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("lm-eval/*/results*", "--log_samples"), ("lm-eval/*/*rolling*", "neither choices nor")],
)
def test_what_holds_no_outputs_is_refused(logs, store, pattern, message):
    with pytest.raises(InputError, match=message):
        import_file(store, logs(pattern))


@settings(max_examples=60)
@given(data=st.data())
def test_a_damaged_log_is_refused_whole_or_opens(logs, tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("damaged")
    if data.draw(st.booleans()):
        task = data.draw(st.sampled_from(["quiz_2", "written", "cloze"]))
        lines = logs(f"lm-eval/*/samples_{task}*").read_text().splitlines()
        damage(data.draw(st.sampled_from(documents := list(map(json.loads, lines)))), data)
    else:
        documents = [json.loads(logs("inspect/*written*").read_text())]
        sample = data.draw(st.sampled_from(documents[0]["samples"]))
        damage(sample, data)
    store = Store(folder / "store")
    with suppress(InputError):
        (run,) = probedeck.import_file(write_rows(folder / "log", documents), store=store.path)
        assert run.report()[0]["items"] > 0
        return
    assert not store.runs()


def scored_sample(number, target, scores, **verdict):
    requests = [["How many?", f" {option}"] for option in scores]
    responses = [[score, False] for score in scores.values()]
    sample = {"doc_id": number, "target": target, "arguments": requests, "resps": responses}
    return sample | {"filtered_resps": responses} | verdict


def written_sample(number, target, output, **more):
    sample = {"doc_id": number, "target": target, "arguments": [[f"Task {number}", {}]]}
    return sample | {"resps": [[output]], "filtered_resps": [output]} | more


def test_a_task_with_only_acc_norm_keeps_its_golds_and_verdicts(store, tmp_path):
    samples = [
        scored_sample(0, "1", {"1": -1.0, "0": -2.0}, acc_norm=1.0),
        scored_sample(1, "0", {"1": -2.0, "0": -1.0}, acc_norm=1.0),
        scored_sample(2, "1", {"1": -1.0, "100": -2.0}, acc_norm=0.0),
    ]
    rows, warnings = imported(store, write_rows(tmp_path / "t.jsonl", samples))
    assert [row["gold"] for row in rows.values()] == ["1", "0", "1"]
    assert [row["correct"] for row in rows.values()] == [True, True, False] and not warnings
    either = [scored_sample(0, "1", {"1": -2.0, "0": -2.0, "2": -1.0}, acc=0.0)]
    assert "or their texts" in imported(store, write_rows(tmp_path / "u.jsonl", either))[1]


def test_a_placeholder_or_a_list_as_text_is_not_a_number(store, tmp_path):
    samples = [written_sample(n, "0", "A poem.", prompt_level_strict_acc=n < 1) for n in range(2)]
    rows, _ = imported(store, write_rows(tmp_path / "t.jsonl", samples))
    assert [row["correct"] for row in rows.values()] == [True, False]
    samples = [written_sample(0, "[1, 2]", "2", doc={"sorted": "[1, 2]"}, f1=0.5)]
    rows, warnings = imported(store, write_rows(tmp_path / "u.jsonl", samples))
    assert (rows["u/0", 0]["gold"], rows["u/0", 0]["correct"]) == ("[1, 2]", False)
    assert "did not mark 1 output right" in warnings


def test_checkpoints_of_one_model_keep_their_names(store, tmp_path):
    totals = {"results": {}, "model_name": "org/m", "config": {"model_revision": "step8"}}
    write_rows(tmp_path / "results_2026-01-01T00-00-00.json", [totals])
    path = tmp_path / "samples_t_2026-01-01T00-00-00.jsonl"
    rows, _ = imported(store, write_rows(path, [written_sample(0, "a", "a", em=1)]))
    assert rows["t/0", 0]["model"] == "org/m@step8"


def test_several_right_choices_all_count(store, tmp_path):
    scores = {"two": -1.0, "a pair": -2.0, "six": -3.0}
    samples = [scored_sample(0, "[1, 0]", scores, acc=1.0)]
    rows, _ = imported(store, write_rows(tmp_path / "t.jsonl", samples))
    assert (rows["t/0", 0]["gold"], rows["t/0", 0]["correct"]) == ("a pair", True)


def under_two_filters():
    """As releases up to 0.4.6 log them: all the rows under one filter, then under the next."""
    answers = ["Lima", "Oslo", "Rome", "Bern"]
    return [
        written_sample(n, gold, f"So: {gold}", exact_match=float(n < right))
        | {"filtered_resps": [gold if n < right else "[invalid]"]}
        for right in (1, 4)
        for n, gold in enumerate(answers)
    ]


def test_filters_are_not_pooled_where_the_log_does_not_name_them(store, tmp_path):
    path = write_rows(tmp_path / "samples_t_2024-08-01T10-00-00.1.jsonl", under_two_filters())
    (run,) = probedeck.import_file(path, store=store.path)
    assert (run.report()[0]["items"], run.report()[0]["strict_accuracy"]) == (4, 0.25)
    assert "2 filters" in run.summary()["warnings"][0]


def test_the_oldest_layout_names_its_model_and_task(store, tmp_path):
    """One list of rows in a file that is named for the model's arguments, beside results.json."""
    for model in ("org__a", "b"):
        (folder := tmp_path / "out" / model).mkdir(parents=True)
        totals = {"results": {}, "versions": {}, "configs": {"cities": {}, "big_cities": {}}}
        write_rows(folder / "results.json", [totals | {"git_hash": "1"}])
        name = f"pretrained__{model},dtype__auto_big_cities.jsonl"
        (folder / name).write_text(json.dumps(under_two_filters(), indent=2))
    runs = list(map(Results, import_file(store, tmp_path / "out")))
    assert [run.label for run in runs] == ["b", "org/a"]
    assert [[row.doc["id"] for row in run.rows] for run in runs] == [
        [f"big_cities/{n}" for n in range(4)]
    ] * 2


def test_a_folders_files_are_imported_or_named(store, tmp_path):
    (folder := tmp_path / "out" / "older").mkdir(parents=True)
    write_rows(folder / "a.jsonl", [john()])
    for name in ("mine_2026-01-01T00-00-00.json", "yours.jsonl", "log.txt"):
        write_rows(folder.parent / name, [john(), john("Mary", prompt="Who?")])
    write_rows(folder.parent / "logs.json", [{"a.eval": {"status": "success"}}])
    with pytest.warns(FileWarning) as caught:
        runs = import_file(store, folder.parent)
    assert [Results(run).label for run in runs] == ["mine_2026-01-01T00-00-00", "yours"]
    notes = " ".join(str(each.message) for each in caught)
    assert "log.txt, older/a.jsonl" in notes and "logs.json only lists" in notes


@pytest.mark.parametrize("share", [0.43, 0.999])
def test_partial_credit_is_refused_as_that(store, tmp_path, share):
    samples = [scored_sample(0, "0", {"a": -1.0, "b": -2.0}, acc=share)]
    with pytest.raises(InputError, match=f"partial credit .an acc of {share}"):
        import_file(store, write_rows(tmp_path / "t.jsonl", samples))


def inspect_log(path, scores, target="yes", **header):
    """From each question's scores. Every output is `no`."""
    output = {"choices": [{"message": {"content": "no"}}]}
    same = {"epoch": 1, "target": target, "messages": [], "output": output}
    samples = [
        same | {"id": n, "input": asked, "scores": {k: {"value": v} for k, v in own.items()}}
        for n, (asked, own) in enumerate(scores.items(), 1)
    ]
    log = {"eval": {"task": "t", "model": "m"} | header, "plan": {}, "samples": samples}
    return write_rows(path, [log | {"status": "success"}])


@pytest.mark.parametrize(
    "scores", [{"a": {"rating": 1}, "b": {"rating": 5}}, {"a": {"y": "C"}, "b": {"x": 0, "y": 1}}]
)
def test_neither_a_rating_nor_another_scorer_makes_an_output_right(store, tmp_path, scores):
    rows, warnings = imported(store, inspect_log(tmp_path / "log.json", scores))
    assert [row["correct"] for row in rows.values()] == [
        False,
        False,
    ] and "did not mark" in warnings


def test_shuffled_samples_pair_by_their_questions(store, tmp_path):
    header = {"dataset": {"shuffled": True, "sample_ids": [1, 2]}}
    header["config"] = {"epochs_reducer": ["pass_at_2"]}
    asked = []
    for order in ("ab", "ba"):
        path = inspect_log(tmp_path / "log.json", {q: {"x": "I"} for q in order}, **header)
        rows, warnings = imported(store, path)
        asked.append({key: row["prompt"] for key, row in rows.items()})
    assert asked[0] == asked[1] and len(asked[0]) == 2 and "pass_at_2" in warnings


@pytest.mark.parametrize(("target", "values"), [("", "CIC"), ([], [True, "no", 1.0])])
def test_samples_without_a_target_keep_their_verdicts(store, tmp_path, target, values):
    scores = {f"Question {n}": {"judge": value} for n, value in enumerate(values)}
    rows, warnings = imported(store, inspect_log(tmp_path / "log.json", scores, target))
    assert [row["correct"] for row in rows.values()] == [True, False, True] and not warnings


def test_a_log_without_samples_is_named_and_the_folder_goes_on(store, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    inspect_log(folder / "whole.json", {"a": {"x": "C"}})
    header = json.loads(inspect_log(folder / "empty.json", {}).read_text())
    with zipfile.ZipFile(folder / "begun.eval", "w") as archive:
        archive.writestr("_journal/start.json", json.dumps({"eval": header["eval"], "plan": {}}))
    with pytest.warns(FileWarning, match="(begun.eval|empty.json) has no samples") as caught:
        (run,) = import_file(store, folder)
    assert (run.state().items, len(caught)) == (1, 2)
