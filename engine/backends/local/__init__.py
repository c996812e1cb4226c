"""Models that run through transformers. Only worker processes import this package."""
