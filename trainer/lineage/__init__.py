"""A run folder: its checkpoints, their evidence, and the state that a killed run resumes from."""
