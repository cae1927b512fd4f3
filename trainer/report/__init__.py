"""Showing what happened in a run, from its folder alone. Nothing here imports torch."""
