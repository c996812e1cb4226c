"""Models that run through transformers. Only worker processes import what needs torch."""
