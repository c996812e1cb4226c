"""The fast paths, which compute what prompts and options share only once."""
