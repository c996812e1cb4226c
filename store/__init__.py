"""Runs, records, corrections and the response cache, as append-only TinyDB databases."""
