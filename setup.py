"""Stops a build that would silently leave out the four linked packages."""

from pathlib import Path

from setuptools import setup

for name in ("console", "engine", "prompts", "store"):
    if not (Path(__file__).parent / "src" / "probedeck" / name / "__init__.py").is_file():
        raise SystemExit(
            f"src/probedeck/{name} should be a symbolic link to ../../{name}. "
            "Clone again with `git clone -c core.symlinks=true`, on a file system that has links."
        )

setup()
