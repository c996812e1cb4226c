"""What `doctor --exercise` runs."""
