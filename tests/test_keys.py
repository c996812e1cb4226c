"""A key means one thing on every screen."""

import importlib
import pkgutil
from collections import Counter

from textual.dom import DOMNode

from probedeck.console import app
from probedeck.console.app.keys import Key
from probedeck.console.app.widgets.dialogs import Confirm


def our_bindings():
    for found in pkgutil.walk_packages(app.__path__, f"{app.__name__}."):
        for owner in vars(importlib.import_module(found.name)).values():
            is_node = isinstance(owner, type) and issubclass(owner, DOMNode)
            if is_node and owner.__module__ == found.name and owner is not Confirm:
                for listed in ("BINDINGS", "WHILE_TYPING"):
                    yield owner, vars(owner).get(listed, [])


def test_no_key_has_two_meanings():
    uses = Counter(key for meaning in Key.__members__.values() for key in meaning.keys)
    assert [key for key, count in uses.items() if count > 1] == []


def test_every_screen_binds_each_key_once_and_by_its_meaning():
    owners = list(our_bindings())
    assert sum(len(bindings) for _, bindings in owners) > 100
    for owner, bindings in owners:
        for binding in bindings:
            assert getattr(binding, "id", None) in Key.__members__, (owner, binding)
            assert set(binding.key.split(",")) <= set(Key[binding.id].keys), (owner, binding)
        assert len({binding.key for binding in bindings}) == len(bindings), owner
