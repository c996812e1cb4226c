"""Finding and loading a model: its files, its precision, its adapters and its devices."""
