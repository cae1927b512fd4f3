"""Putting a checkpoint to use: serving it, asking it, and exporting it."""
