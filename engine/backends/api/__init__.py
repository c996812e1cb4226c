"""Models behind an HTTP API: OpenAI, AI21 and servers that are compatible with them.

`backend` runs items concurrently. `generating` and `scoring` make one item's requests, `calling`
adapts each until the server accepts it, and `transport` sends it through the provider's SDK.
"""
