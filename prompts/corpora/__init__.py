"""The published corpora that built-in studies take their items from."""
