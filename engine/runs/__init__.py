"""Runs: planning them, and reading, correcting and exchanging their records."""
