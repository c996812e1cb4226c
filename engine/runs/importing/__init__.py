"""Outputs that were made elsewhere, as runs like any other."""
