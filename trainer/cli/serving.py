"""The commands that put a checkpoint to use."""
