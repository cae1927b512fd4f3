"""What a verifier is, and the one that a config asks for."""

from typing import Protocol

from .config import VerifierConfig
from .math import MathVerifier
from .sql import SqlVerifier
from .task import Task, Verdict


class Verifier(Protocol):
    """Holds nothing that is tied to an event loop, so it works across `asyncio.run` calls and threads."""

    async def __call__(self, task: Task, answer: str) -> Verdict:
        """Grades what follows any thinking. A task with an objection gets an error, never a zero."""
        ...

    async def objection(self, task: Task) -> str | None:
        """Why no answer to this task can be graded, or None when it is usable."""
        ...

    def close(self) -> None:
        """Ends idle worker processes."""
        ...


def build_verifier(config: VerifierConfig) -> Verifier:
    match config.kind:
        case "sql":
            return SqlVerifier(config)
        case "math":
            return MathVerifier(config)
