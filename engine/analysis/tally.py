"""Old names, until the commands import the new ones."""
# ruff: noqa: F401

from probedeck.engine.analysis.groups import key_of, natural_order
