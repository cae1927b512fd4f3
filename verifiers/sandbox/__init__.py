"""Running model-written code where it can reach nothing."""
