"""The main screen, and what it opens.

Whatever the first frame does not need is imported when its key is pressed.
"""
