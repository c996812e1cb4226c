"""Regressions: formulas as R writes them, their fits, and their tables."""
