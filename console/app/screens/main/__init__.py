"""The main screen, and the choice of what to run."""
