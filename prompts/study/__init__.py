"""A study: its file, its design, and the items that it makes."""
