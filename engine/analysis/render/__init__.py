"""Tables and charts, and the files that they are saved as."""
