"""The two published studies, as clients of the engine."""
