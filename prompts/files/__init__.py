"""A user's files, whatever they hold: finding them, their text, and bounds on their size."""
