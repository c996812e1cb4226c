"""Models: local ones through transformers, and those behind an API."""
