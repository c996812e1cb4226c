"""The background supervisor, its workers, and the client that talks to it."""
