"""Runs, records, overrides and the response cache, as append-only TinyDB databases."""
