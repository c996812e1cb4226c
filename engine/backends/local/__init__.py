"""Models that run through transformers. Only worker processes import what needs torch.

`backend` loads a model and answers requests. `tokens` turns each into the exact tokens that the
model gets, and `running` batches them. `loaded` sends them down the plain path (`inference`), or
down a fast one (`fast`) that has been checked against it, and chooses the precision.
"""
