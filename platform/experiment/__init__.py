"""Experiment files: their schema, and how one is read, extended, overridden and compared."""
