"""Measures: ways to read numbers off a run's records. Statistics see only their observations."""
