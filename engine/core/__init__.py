"""The types that every part of the engine shares."""
