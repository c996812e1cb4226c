"""The Python API: the commands' own functions, for scripts and notebooks."""
