"""How a vLLM server fails."""


class VllmError(OSError):
    """A server cannot be started or used, and trying again will not help."""


class Refused(VllmError):
    """A server answered with an error status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Interrupted(VllmError):
    """A request got no usable answer, and may get one if it is sent again."""
