class TrainingError(Exception):
    """The run cannot go on soundly. What it had saved is whole."""
