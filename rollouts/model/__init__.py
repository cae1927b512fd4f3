"""Running a transformers model fast, shared by the embedded engine and the learner."""
