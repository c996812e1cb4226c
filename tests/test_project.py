"""The import rules, the package, and stores and bundles that travel."""

import json
import shutil
import subprocess
import sys
import zipfile

from loopback import refused
from support import ROOT, Cli, john, write_rows

PACKAGES = ("console", "engine", "prompts", "store")


def test_only_workers_load_anything_heavy():
    workers_only = ("local", "transport.py", "exchange.py")
    modules = [
        "probedeck." + ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for package in PACKAGES
        for path in (ROOT / package).rglob("*.py")
        if not set(path.parts) & set(workers_only)
    ]
    script = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {
        "torch",
        "transformers",
        "statsmodels",
        "openai",
        "ai21",
        "pandas",
        "matplotlib",
        "nltk",
        "ray",
    } & set(loaded)


def build(source, out):
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", out, source]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_wheel_runs_the_study_beside_a_users_own_engine_py(tmp_path, tiny_gpt, cli, monkeypatch):
    source = tmp_path / "my-clone 1.x"
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build")
    )
    assert (built := build(source, tmp_path)).returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        packed = set(wheel.namelist())
    own = (
        path
        for package in PACKAGES
        for path in (ROOT / package).rglob("*.*")
        if path.suffix != ".pyc"
    )
    assert {f"probedeck/{path.relative_to(ROOT)}" for path in own} <= packed
    for name in ("engine", "prompts"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    monkeypatch.chdir(tmp_path)
    cli.environment["PYTHONPATH"] = "site"
    assert cli.json("run", "control", "--model", tiny_gpt, "--sample", 3)["completed"] == 3

    (source / "src/probedeck/engine").unlink()
    (source / "src/probedeck/engine").write_text("../../engine")
    failed = build(source, tmp_path)
    assert failed.returncode and "symbolic link" in failed.stdout + failed.stderr


def test_a_store_of_format_1_opens_whole(tmp_path):
    with zipfile.ZipFile(ROOT / "tests/fixtures/store-format-1.zip") as archive:
        archive.extractall(tmp_path)
    cli, expected = Cli(tmp_path / "store"), json.loads((tmp_path / "expected.json").read_text())
    assert [run["id"] for run in cli.json("runs")] == list(expected)
    for run, rows in expected.items():
        for found, row in zip(cli.lines("export", run), rows, strict=True):
            assert {key: found[key] for key in row} == row


def test_runs_are_named_bundled_and_deleted(cli, tmp_path):
    (run,) = cli.json("import", write_rows(tmp_path / "a.jsonl", [john(id="a"), john("?", id="b")]))
    cli("name", "last", "pilot")
    cli("override", "pilot", "b", "Mary")
    cli("bundle", "pilot", "--output", tmp_path / "runs.zip")
    colleague = Cli(tmp_path / "other")
    colleague("unbundle", tmp_path / "runs.zip")
    assert colleague("report", "pilot").stdout == cli("report", "pilot").stdout
    assert "already" in colleague.refuses("unbundle", tmp_path / "runs.zip")
    assert "--yes" in cli.refuses("delete", "pilot")
    assert cli.json("delete", "pilot", "--yes") == {"deleted": run["id"]} and cli.json("runs") == []


def test_a_strangers_bundle_neither_escapes_nor_resumes(cli, tmp_path, server, john_study):
    server.script = [refused(401, "no")]
    cli("run", john_study(), "--model", "openai:m", "--base-url", server.url, status=1)
    cli("bundle", "last", "--output", tmp_path / "runs.zip")
    colleague = Cli(tmp_path / "other")
    with (
        zipfile.ZipFile(tmp_path / "runs.zip") as good,
        zipfile.ZipFile(tmp_path / "bad.zip", "w") as bad,
    ):
        manifest = json.loads(good.read("probedeck-bundle.json"))
        manifest["runs"].append(manifest["runs"][0] | {"id": "../../escaped"})
        for name in good.namelist():
            bad.writestr(name, json.dumps(manifest) if name.endswith(".json") else good.read(name))
    assert "not a whole" in colleague.refuses("unbundle", tmp_path / "bad.zip")
    assert colleague.json("runs") == [] and not (tmp_path / "escaped").exists()
    colleague("unbundle", tmp_path / "runs.zip")
    assert "came from a bundle" in colleague.refuses("resume", "last") and len(server.requests) == 1


def test_the_doctor_finds_a_damaged_run_and_shows_no_key(cli, tmp_path):
    (run,) = cli.json("import", write_rows(tmp_path / "a.jsonl", [john()]))
    cli.folder(run).table_path("records").write_text("oops\n")
    cli.environment["OPENAI_API_KEY"] = "sk-secret-secret"
    checks = cli.json("doctor", status=1)
    assert [check["name"] for check in checks if check["status"] == "problem"] == ["store"]
    assert "secret" not in json.dumps(checks)
