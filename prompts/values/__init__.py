"""What a cell or a piece of text means: a number, yes or no, a list, or nothing."""
