"""What an item is, which items a sample takes, and how much each of its records stands for."""

import gzip
import json
from collections import Counter
from dataclasses import replace
from statistics import fmean

import pytest

import probedeck
from probedeck.engine.analysis import export
from probedeck.engine.analysis.report import report
from probedeck.engine.core.settings import Settings
from probedeck.engine.runs.finding import open_results
from probedeck.engine.runs.finetune import plan_items
from probedeck.engine.runs.importing.importer import import_file
from probedeck.engine.runs.planning import create, fitted, plan_rerun, plan_study
from probedeck.engine.runs.results import Results
from probedeck.engine.runs.signature import signature
from probedeck.engine.services.launch import earlier_runs
from probedeck.errors import InputError
from probedeck.prompts.item import OF_DESIGN
from probedeck.prompts.selection import Selection, parse_where
from probedeck.prompts.study.studyfile import load_study
from support import shared, write_rows

MODEL = Settings("gpt2")
CROSSED = "[factors]\nshots = [0, 1, 2]\nswapped = [false, true]"


@pytest.fixture
def made(tmp_path):
    """180 easy rows and 20 hard ones, with columns that are named as probedeck's might be."""
    rows = [
        {"id": n, "level": "hard" if n < 20 else "easy", "item": n // 2, "weight": n / 7}
        | {"gold": "yes" if n % 4 else "no", "tags": ["a", f"t{n}"]}
        for n in range(200)
    ]
    write_rows(tmp_path / "d.jsonl", rows)

    def made(top="", sections="", name="s"):
        (tmp_path / f"{name}.toml").write_text(
            f'options = ["yes", "no"]\ngold = "{{{{ gold }}}}"\ngroup_by = ["level"]\n{top}\n'
            f'[data]\nfile = "d.jsonl"\nkey = "id"\nfactors = ["level"]\n{sections}\n'
            '[templates]\nt = "Is it {{ id }}?"'
        )
        return load_study(str(tmp_path / f"{name}.toml"))

    return made


def answer(run, docs, repeats=1):
    """Easy items are answered rightly, and hard ones wrongly."""
    records = []
    for doc, repeat in ((doc, n) for doc in docs for n in range(repeats)):
        is_easy = doc["factors"].get("level") != "hard"
        said = next((o for o in doc["options"] if (o == doc["gold"]) == is_easy), "")
        reading = {"answer": said, "rule": "exact", "doubtful": False}
        records.append(doc | {"repeat": repeat, "output": said, "first_reading": reading})
    with run.table("records", writable=True) as table:
        table.insert_multiple(records)


def ran(store, plan, upto=None):
    store.create()
    run = create(store, plan := fitted(plan))
    answer(run, plan.tables()["items"][:upto], plan.spec.settings.repeats)
    return Results(run)


def as_released(plan):
    """In another order, and without what no release stored."""
    items = [
        replace(
            item,
            item_key=None,
            sample_weight=1.0,
            notes={n: v for n, v in item.notes.items() if not isinstance(v, list)},
        )
        for item in plan.items[::-1]
    ]
    assert not any(name in item.to_doc() for item in items for name in OF_DESIGN)
    return replace(plan, spec=replace(plan.spec, probedeck="0.2.0"), items=items)


def design_of(results):
    docs = [row.doc for row in results.rows]
    found = zip(results.items_of(docs), results.weights_of(docs), strict=True)
    return dict(zip((row.slot for row in results.rows), found, strict=True))


def accuracy(results):
    weights = results.weights_of([row.doc for row in results.rows])
    return fmean([row.verdict == "correct" for row in results.rows], weights)


def sizes(results):
    """How many items have each number of records."""
    return Counter(Counter(item for item, _ in design_of(results).values()).values())


def test_an_item_is_a_row_or_what_item_by_says(made, store):
    plain = ran(store, plan_study(made(), Selection(), replace(MODEL, repeats=2, temperature=1)))
    assert all(found == (key, 1.0) for (key, _), found in design_of(plain).items())
    crossed = ran(store, plan_study(made(sections=CROSSED), Selection(), MODEL))
    assert sizes(crossed) == {6: 200}
    assert set(design_of(crossed).values()) == set(design_of(plain).values())
    paired = ran(
        store, plan_study(made('item_by = ["level", "item"]', CROSSED), Selection(), MODEL)
    )
    assert sizes(paired) == {12: 100} and ("hard|3", 1.0) in design_of(paired).values()


def test_the_items_of_the_built_in_studies(store):
    where = {"verb": ["told"], "construction": ["object"], "action": ["go"]}
    plan = plan_study(load_study("control"), Selection(where=where), MODEL)
    control = ran(store, plan)
    assert sizes(control) == {2: 30, 1: 30}
    short = [row for row in control.rows if row.factors["format"] == "short"]
    assert control.items_of([row.doc for row in short]) == [row.doc["id"] for row in short]
    assert design_of(ran(store, as_released(plan))) == design_of(control)
    roles = ran(store, plan_study(load_study("proto-roles"), Selection(sample=6), MODEL))
    assert sizes(roles) == {4: 6}
    where = {"split": ["novel-words"], "pair": ["1", "2"]}
    rewrites = ran(store, plan_study(load_study("constituency"), Selection(where=where), MODEL))
    assert sizes(rewrites).total() == 4 and len(rewrites.rows) > 40


@pytest.mark.parametrize(
    "top, sections", [("", ""), ("", CROSSED), ('item_by = ["item"]', CROSSED)], ids=range(3)
)
def test_samples_and_unfinished_runs_are_weighted_back(made, store, top, sections):
    study = made(top, sections)
    sample = ran(store, plan_study(study, Selection(sample=14), MODEL))
    assert fmean(row.verdict == "correct" for row in sample.rows) == 0.5
    assert accuracy(sample) == pytest.approx(0.9)
    assert sum(w for _, w in design_of(sample).values()) == pytest.approx(study.size())
    rerun = ran(store, plan_rerun(sample, Selection(sample=5, seed=3), MODEL))
    assert accuracy(rerun) == pytest.approx(0.9)
    assert {i for i, _ in design_of(rerun).values()} < {i for i, _ in design_of(sample).values()}
    plan = plan_study(study, Selection(), MODEL)
    live = ran(store, plan, upto=27)
    assert accuracy(live) == pytest.approx(0.9)
    for docs in (live.items[27:90], live.items[90:]):
        answer(live.folder, docs)
        assert live.refresh() and accuracy(live) == pytest.approx(0.9)
    assert {weight for _, weight in design_of(live).values()} == {1.0}


def test_weights_keep_the_golds_balanced(made):
    def mass(selection):
        found = Counter()
        for item in made().items(selection):
            found[item.gold, item.factors["level"]] += item.sample_weight
        return found

    whole = mass(Selection(balance=True))
    assert whole["yes", "easy"] + whole["yes", "hard"] == whole.total() / 2 == 50
    assert mass(Selection(balance=True, sample=20)) == pytest.approx(whole)


def test_a_design_too_large_to_list_is_weighted_back(made, tmp_path):
    levels = f"[factors]\na = {list(range(100))}\nb = {list(range(100))}"
    items = list(made(sections=levels).items(Selection(sample=10)))
    assert Counter(item.sample_weight for item in items) == {360_000: 5, 40_000: 5}


def test_a_finetune_tests_on_a_weighted_sample_of_whole_rows(made):
    held = parse_where([f"id={','.join(map(str, range(15, 65)))}"])
    plan = plan_items(made(sections=CROSSED), Selection(sample=4), held, {}, MODEL)
    assert Counter(item.sample_weight for item in plan.items) == {2.5: 12, 22.5: 12}


def test_two_studies_of_one_file_sample_the_same_rows(made, store):
    def rows(study, **more):
        return [item.notes["id"] for item in study.items(Selection(sample=20, seed=5, **more))]

    crossed = made('stratify_by = ["level", "shots"]', CROSSED)
    assert rows(crossed) == [n for n in rows(made()) for _ in range(6)]
    assert rows(crossed, where={"shots": ["1"]})[::2] == rows(made())
    assert set(rows(made('item_by = ["item"]', CROSSED))) == set(rows(made('item_by = ["item"]')))
    whole = ran(store, plan_study(crossed, Selection(), MODEL))
    rerun = plan_rerun(whole, Selection(sample=20, seed=5), MODEL)
    assert rerun.items == list(crossed.items(Selection(sample=20, seed=5)))


@pytest.mark.parametrize("top", ["", 'item_by = ["item"]'])
@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_items_and_weights_come_back_from_an_export(made, store, tmp_path, top, form):
    study = made(top, CROSSED)
    paused = ran(store, plan_study(study, Selection(sample=8), MODEL), upto=40)
    rows, path = [row for row in paused.rows if row.factors["shots"] != 1], tmp_path / f"out.{form}"
    path.write_text("".join(export.record_lines([(paused, rows)], form)))
    expected = {row.slot: design_of(paused)[row.slot] for row in rows}
    for given in (None, study):
        back = Results(*import_file(store, path, given))
        assert design_of(back) == expected
        assert [row.doc["notes"] for row in back.rows] == [row.doc["notes"] for row in rows]


def test_a_run_of_an_earlier_release_is_recounted_and_not_done_again(made, store, tmp_path):
    plan = plan_study(made(sections=CROSSED), Selection(sample=12), MODEL)
    old = ran(store, as_released(plan))
    assert [run.id for run in earlier_runs(store, [fitted(plan)])] == [old.folder.id]
    assert design_of(old) == design_of(ran(store, plan))
    rerun = ran(store, as_released(plan_rerun(old, Selection(sample=4), MODEL)))
    assert accuracy(rerun) == pytest.approx(0.9) and sizes(rerun) == {6: 4}
    assert "count equally" not in " ".join(report(old).notes + report(rerun).notes)
    (tmp_path / "d.jsonl").unlink()
    assert all("count equally" in report(Results(r.folder)).notes[-1] for r in (old, rerun))
    assert sizes(Results(old.folder)) == {6: 12} and accuracy(Results(old.folder)) == 0.5


def test_a_run_is_filtered_by_any_column(made, store):
    study, where = made(sections=CROSSED), parse_where(["item=3,40", "shots=0"])
    assert sorted(i.notes["id"] for i in study.items(Selection(where=where)))[::2] == [6, 7, 80, 81]
    whole = ran(store, plan_study(study, Selection(), MODEL))
    assert len(plan_rerun(whole, Selection(where=where), MODEL).items) == 8
    with pytest.raises(InputError, match="item has no level '900'"):
        study.select(Selection(where={"item": ["900"]}))


def test_an_experiment_is_found_by_its_bare_name(made, store):
    first, second = (ran(store, plan_study(made(), Selection(sample=n), MODEL)) for n in (2, 4))
    first.folder.join("d3", "0")
    assert open_results(store, "d3").folder.id == first.folder.id
    second.folder.rename("d3")
    assert open_results(store, "d3").folder.id == second.folder.id


def test_predictions_that_stand_in_the_data_itself(store, tmp_path):
    path = shared("papers/bbq/preds_Religion.jsonl.gz")
    (study := tmp_path / "bbq.toml").write_text(
        'options = ["{{ ans0 }}", "{{ ans1 }}", "{{ ans2 }}"]\ngold = "{{ options[label] }}"\n'
        '[data]\nkey = "example_id"\nfactors = ["context_condition"]\n'
        '[templates]\nt = "{{ context }} {{ question }}"\n'
        '[measures]\nabstains = "answer == unknown"\n'
        '[variables]\nunknown = """{% for k, v in answer_info.items() if v[1] == "unknown" %}'
        '{{ [ans0, ans1, ans2][k[-1] | int] }}{% endfor %}"""'
    )
    column = "unifiedqa-t5-11b_pred_race"
    probedeck.import_file(path, study=study, output_column=column, store=store.path)
    rows = {row.doc["notes"]["example_id"]: row for row in open_results(store, "last").rows}
    with gzip.open(path) as lines:
        for line in map(json.loads, lines):
            row = rows[line["example_id"]]
            assert row.doc["prompt"] == f"{line['context']} {line['question']}"
            assert (
                row.doc["gold"] == line[f"ans{line['label']}"] and row.doc["output"] == line[column]
            )
            kinds = {line[name]: info[1] for name, info in line["answer_info"].items()}
            assert kinds[row.doc["notes"]["unknown"]] == "unknown"


def test_rows_that_differ_only_in_their_outputs_are_matched_by_place(store, tmp_path):
    (path := tmp_path / "p.csv").write_text("q,label,mine\nWho?,Al,Al\nWho?,Al,Bo\n")
    (study := tmp_path / "s.toml").write_text(
        'gold = "{{ label }}"\n[data]\nkey = "row"\n[templates]\nt = "{{ q }}"'
    )
    probedeck.import_file(path, study=study, output_column="mine", store=store.path)
    results = open_results(store, "last")
    assert [row.verdict for row in results.rows] == ["correct", "wrong"] and sizes(results) == {
        1: 2
    }


def test_a_run_is_filtered_by_a_formula(made, store):
    study = made(sections='[variables]\nhalf = "{{ id // 2 }}"\n[measures]\nlow = "weight < 1"')
    whole = ran(store, plan_study(study, Selection(), MODEL))
    for clauses, ids in [
        (["low", "gold=no"], {0, 4}),
        (["'t7' in tags or id > 198"], {7, 199}),
        (["bin(weight, 10)=2", "id <= 141"], {140, 141}),
    ]:
        chosen = Selection(where=parse_where(clauses))
        for items in (study.items(chosen), plan_rerun(whole, chosen, MODEL).items):
            assert {item.notes["id"] for item in items} == ids
    assert len(study.select(Selection(where=parse_where(["half == 3"])))) == 2
    with pytest.raises(InputError, match="before any model runs"):
        study.select(Selection(where=parse_where(["answer == gold"])))


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_a_tidy_table_has_items_and_weights_beside_the_users_own(made, store, tmp_path, form):
    ours = ran(store, plan_study(load_study("proto-roles"), Selection(sample=4), MODEL))
    theirs = ran(store, plan_study(made(sections=CROSSED), Selection(sample=4), MODEL))
    for results, names in ((ours, ("item", "weight")), (theirs, OF_DESIGN)):
        rows, path = export.tidy([results], "item"), tmp_path / f"tidy.{form}"
        found = {(row["id"], 0): tuple(row[name] for name in names) for row in rows}
        path.write_text("".join(export.lines(rows, form)))
        assert found == design_of(results) == design_of(Results(*import_file(store, path)))
    assert all((r["item"], r["weight"]) == (r["id_input"] // 2, r["id_input"] / 7) for r in rows)


def test_a_run_and_its_own_tables_give_one_fit(made, store, tmp_path):
    results = ran(store, plan_study(made(sections=CROSSED), Selection(sample=8), MODEL))
    run = probedeck.open_run(store=store.path)
    (tidy := tmp_path / "t.csv").write_text(
        "".join(export.lines(export.tidy([results], "item"), "csv"))
    )
    whole = export.record_lines([(results, results.rows)], "csv")
    (exported := tmp_path / "e.csv").write_text("".join(whole))
    (fit,) = probedeck.regress(run, "correct ~ 1", family="linear")
    assert fit["estimate"] == pytest.approx(0.9) and fit["df"] < 8
    for table in (run.frame(), run.frame("item"), tidy, exported):
        assert probedeck.regress(table, "correct ~ 1", family="linear") == [pytest.approx(fit)]


@pytest.mark.parametrize("form, level", [("jsonl", None), ("csv", None), ("csv", "item")])
def test_a_study_says_what_is_correct(store, tmp_path, form, level):
    cases = [
        (["Paris", "Lutetia"], "It must be lutetia, I think.", "correct"),
        (["Rome"], "Milan", "wrong"),
        (["Oslo"], "", "wrong"),
        (None, "Bern", "unanswered"),
    ]
    rows = [
        {"n": n, "all-answers": answers, "about": {"least": [2]}, "big": [{}], "said": said}
        for n, (answers, said, _) in enumerate(cases)
    ]
    (path := tmp_path / "s.toml").write_text(
        'correct = "named and len(output) >= about[\'least\'][0]"\n[data]\nkey = "n"\n'
        '[measures]\nnamed = "any(norm(a) in norm(output) for a in all_answers)"\n'
        '[templates]\nt = "Capital {{ n }}?"'
    )
    data = write_rows(tmp_path / "d.jsonl", rows)
    probedeck.import_file(data, study=path, output_column="said", store=store.path)
    results, out = open_results(store, "last"), tmp_path / f"out.{form}"
    assert [row.verdict for row in results.rows] == [verdict for *_, verdict in cases]
    assert "big" not in results.rows[0].doc["notes"]
    assert "|correct:" in signature(results.folder, results.state)
    whole = export.record_lines([(results, results.rows)], form)
    out.write_text("".join(export.lines(export.tidy([results], level), form) if level else whole))
    back = Results(*import_file(store, out))
    assert [row.verdict for row in back.rows] == [verdict for *_, verdict in cases]


@pytest.mark.parametrize(
    "correct, mode, problem",
    [
        ("item", "generate", "belongs in gold"),
        ("answer[0] == 'y'", "generate", "only a list"),
        ("matches(output, find('(', '.'))", "generate", "pattern|expression"),
        ("'yes' in output", "score", "Use --mode generate"),
        ("logp(gold) > -1", "generate", "Use --mode score"),
    ],
)
def test_a_formula_that_could_judge_no_reply_is_refused(made, correct, mode, problem):
    with pytest.raises(InputError, match=problem):
        study = made(f'correct = "{correct}"')
        fitted(plan_study(study, Selection(sample=2), replace(MODEL, mode=mode)))


def test_a_report_counts_the_replies_that_correct_cannot_use(made, store):
    study = made('''correct = "find(output, '.$') > 3"''')
    run = ran(store, plan_study(study, Selection(sample=6), MODEL))
    assert "6 replies count as unanswered, because" in (notes := " ".join(report(run).notes))
    assert "a number is needed" in notes


def test_a_finetune_takes_the_items_of_item_by_whole(made):
    held = parse_where(["level=hard"])
    plan = plan_items(made('item_by = ["item"]'), Selection(sample=3), held, {}, MODEL)
    assert list(Counter(item.notes["item"] for item in plan.items).values()) == [2, 2, 2]


def test_a_sample_that_took_everything_is_not_counted_again(made, store):
    study = made(sections=CROSSED)
    whole = ran(store, plan_study(study, Selection(sample=200, balance=True), MODEL))
    assert {weight for _, weight in design_of(whole).values()} == {1.0}
