"""What a user does with the engine: launch runs, try drafts, check the machine."""
