"""Model backends, the background process, extraction and statistics."""
