import json
import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tinydb import Query

from probedeck.errors import InputError, StoreError
from probedeck.store import appendonly
from probedeck.store.appendonly import AppendDB
from probedeck.store.run import RunState
from probedeck.store.store import Store
from support import john, until, write_rows

WRITER = """
import sys, pathlib
from probedeck.store.appendonly import AppendDB
for n in range(int(sys.argv[2])):
    with AppendDB(pathlib.Path(sys.argv[1]), writable=True) as db:
        db.insert({"n": n, "pad": "x" * 3000})
    print(n, flush=True)
"""
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def writer(path, count):
    return subprocess.Popen(
        [sys.executable, "-c", WRITER, path, str(count)], stdout=subprocess.PIPE
    )


@given(st.lists(st.dictionaries(st.text(), VALUES, max_size=3), max_size=6), st.floats(0, 1))
def test_a_file_cut_anywhere_keeps_its_whole_lines_and_takes_more(tmp_path_factory, docs, share):
    path = tmp_path_factory.mktemp("cut") / "db.jsonl"
    with AppendDB(path, writable=True) as db:
        db.insert_multiple(docs)
    left = path.read_bytes()[: int(share * path.stat().st_size)]
    path.write_bytes(left)
    kept = docs[: left.count(b"\n")]
    assert AppendDB(path).all() == kept
    with AppendDB(path, writable=True) as db:
        assert db.insert({"new": 1}) == len(kept) + 1
    assert AppendDB(path).all() == [*kept, {"new": 1}]
    if torn := left.rpartition(b"\n")[2]:
        assert path.with_suffix(".torn").read_bytes() == torn + b"\n"


def test_queries_see_what_another_handle_appends(tmp_path):
    reader = AppendDB(tmp_path / "db")
    told = Query().factors.verb == "told"
    assert reader.search(told) == []
    with AppendDB(tmp_path / "db", writable=True) as db:
        db.insert_multiple([{"factors": {"verb": "asked"}}, {"factors": {"verb": "told"}}])
    assert [doc.doc_id for doc in reader.search(told)] == [2]


def test_documents_are_never_changed(tmp_path):
    with AppendDB(tmp_path / "db", writable=True) as db:
        db.insert({"n": 1})
        with pytest.raises(StoreError, match="never changed"):
            db.update({"n": 2})
        with pytest.raises(StoreError, match="JSON"):
            db.insert_multiple([{"n": 3}, {"n": {1, 2}}])
        assert db.all() == [{"n": 1}]


def test_two_processes_insert_200_each(tmp_path):
    processes = [writer(tmp_path / "db", 200) for _ in range(2)]
    assert [process.communicate() and process.returncode for process in processes] == [0, 0]
    assert sorted(doc["n"] for doc in AppendDB(tmp_path / "db")) == sorted([*range(200)] * 2)


def test_a_second_writer_is_told_that_the_file_is_in_use(tmp_path, monkeypatch):
    monkeypatch.setattr(appendonly, "LOCK_PATIENCE_SECONDS", 0)
    with AppendDB(tmp_path / "db", writable=True), pytest.raises(StoreError, match="in use"):
        AppendDB(tmp_path / "db", writable=True)


def test_a_killed_writer_loses_nothing_that_it_acknowledged(tmp_path):
    process = writer(tmp_path / "db", 10**6)
    until(lambda: len(AppendDB(tmp_path / "db")) > 20)
    process.send_signal(signal.SIGKILL)
    acknowledged = len(process.communicate()[0].split())
    stored = [doc["n"] for doc in AppendDB(tmp_path / "db")]
    assert stored == list(range(len(stored))) and len(stored) >= acknowledged


def test_damage_is_named_and_left_alone(tmp_path):
    path = tmp_path / "db"
    path.write_bytes(damaged := b'{"n":1}\n{"n":\x00\n{"n":3}\n')
    with AppendDB(path, writable=True) as db, pytest.raises(StoreError, match="damaged at line 2"):
        db.insert({"n": 4})
    assert path.read_bytes() == damaged


def test_a_run_whose_records_were_cut_is_not_done(cli, tmp_path):
    (run,) = cli.json("import", write_rows(tmp_path / "a.jsonl", [john(id=n) for n in range(10)]))
    path = cli.folder(run).table_path("records")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 9])
    (run,) = cli.json("runs")
    assert (run["status"], run["completed"]) == ("interrupted", 5)
    assert "records.jsonl" in run["reason"]


def test_a_newer_format_is_refused(store):
    store.create()
    (store.path / "store.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(StoreError, match="Upgrade probedeck"):
        Store(store.path)


def test_no_id_reads_as_a_number(store):
    assert all(store.add_run({}, RunState(), {}).id[0].isalpha() for _ in range(20))


def test_finding_runs(store):
    first = store.add_run({}, RunState(), {}, "abc00001")
    second = store.add_run({}, RunState(), {}, "abc00002")
    first.rename("pilot")
    assert [store.find(name).id for name in ("abc00001", "pilot")] == [first.id, first.id]
    third = store.add_run({}, RunState(), {}, "def00003")
    second.rename("def0")
    assert store.find("def0").id == second.id and store.find("def00").id == third.id
    for name, message in (("abc", "Several"), ("zzz", "No run"), ("", "No run")):
        with pytest.raises(InputError, match=message):
            store.find(name)


def test_an_unwritable_store(cli, tmp_path, tiny_gpt):
    (tmp_path / "file").write_text("")
    cli.store = tmp_path / "file" / "store"
    assert "--store DIR" in cli.refuses(
        "run", "control", "--sample", 1, "--model", tiny_gpt, status=1
    )
