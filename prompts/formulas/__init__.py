"""The formula language. Python's parser reads a formula, and nothing runs it: each piece that is
allowed becomes a `Node`, which only the functions listed in `functions.py` act on."""
