"""Models behind an HTTP API: OpenAI, AI21 and servers that are compatible with them."""
