"""The review of doubtful decisions."""
