"""The screen that makes a study from a table, and edits any study."""
