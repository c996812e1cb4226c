"""The Textual app and the command line: the only code that draws or prints."""
