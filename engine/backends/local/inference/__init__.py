"""Scoring and writing through a model's ordinary interface, which suits any model."""
