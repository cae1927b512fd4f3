class TrainingError(Exception):
    """The run cannot go on soundly. What it had saved is whole."""


class Stopped(Exception):
    """A signal stopped the run, after it had saved."""

    def __init__(self, signal: int) -> None:
        super().__init__("Stopped and saved. The same command resumes the run.")
        self.signal = signal
