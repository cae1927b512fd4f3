"""What a verifier is, and the one that a config asks for."""

from typing import Protocol

from .base import InputError
from .config import VerifierConfig
from .judge import Complete, Judge
from .sandbox.config import SandboxConfig
from .task import Task, Verdict


class Verifier(Protocol):
    """Holds nothing that is tied to an event loop, so it works across `asyncio.run` calls and threads.

    Where a right answer is not simply the task's reference, it also has `async model_answer(task)`, for the audit.
    """

    async def __call__(self, task: Task, answer: str) -> Verdict:
        """Grades what follows any thinking. A task with an objection gets an error, never a zero."""
        ...

    async def objection(self, task: Task) -> str | None:
        """Why no answer to this task can be graded, or None when it is usable."""
        ...

    def close(self) -> None:
        """Ends idle worker processes."""
        ...


def build_verifier(
    config: VerifierConfig, sandbox: SandboxConfig | None = None, complete: Complete | None = None
) -> Verifier:
    """`complete` is the model of a judge that has no URL. Each kind imports its libraries only when it is used."""
    match config.kind:
        case "math":
            from .math import MathVerifier

            return MathVerifier(config)
        case "sql":
            from .sql import SqlVerifier

            return SqlVerifier(config)
        case "python":
            from .python import PythonVerifier

            return PythonVerifier(config, sandbox or SandboxConfig())
        case "command":
            from .command import CommandVerifier

            return CommandVerifier(config, sandbox or SandboxConfig())
        case "text":
            from .text_match import TextVerifier

            return TextVerifier(config)
        case "choice":
            from .choice import ChoiceVerifier

            return ChoiceVerifier(config)
        case "json":
            from .json_match import JsonVerifier

            return JsonVerifier(config)
        case "judge" if config.url:
            from .judge_client import RemoteModel

            model = RemoteModel(config)
            return Judge(config, model, model.close)
        case "judge":
            if complete is None:
                raise InputError("A judge needs a `url`, or a function that completes text with a local model.")
            return Judge(config, complete)
