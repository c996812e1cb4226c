"""The history: a grid of items by versions and models, and the list of all runs."""
