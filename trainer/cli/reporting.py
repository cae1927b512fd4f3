"""The commands that show what happened in a run."""
