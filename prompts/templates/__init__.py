"""Jinja templates, rendered in a sandbox."""
