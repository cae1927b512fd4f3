"""Turning samples into a changed adapter. It knows nothing of tasks or stages."""
