"""Users' tables: reading them, and telling what their columns are for."""
