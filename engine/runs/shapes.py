"""Old names, until the commands import the new ones."""
# ruff: noqa: F401

from probedeck.engine.runs.review import group_by_shape
