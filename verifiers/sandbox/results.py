"""What comes back from the sandbox."""

import signal
from dataclasses import dataclass


class SandboxError(RuntimeError):
    """The sandbox itself failed, so nothing is known of the code that it was given."""


@dataclass(frozen=True)
class Run:
    status: int
    """The exit status, or minus the number of the signal that ended it."""
    stdout: str
    stderr: str
    stopped: str | None
    """The limit that ended it, as a phrase such as "it used more than 5 s of processor time"."""
    changed: tuple[str, ...] = ()
    """The files given to a command that it altered or removed."""

    @property
    def ok(self) -> bool:
        return self.status == 0 and self.stopped is None

    @property
    def ending(self) -> str:
        if self.stopped:
            return f"was stopped: {self.stopped}"
        if self.status < 0:
            return f"was ended by a signal ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}"


@dataclass(frozen=True)
class Outcome:
    """Of tests that were run against code."""

    passed: bool
    reason: str
