"""Keeps flawed tasks out of training. Each is audited when it is first drawn, so the cost follows the training."""

import asyncio
from collections.abc import Callable

from ..verifiers.audit import flaw_of
from ..verifiers.grader import Grader
from ..verifiers.task import Task, Verdict

_MAX_SHOWN = 10


class Vetting:
    def __init__(self, grader: Grader, say: Callable[[str], None]) -> None:
        self._grader = grader
        self._say = say
        self._flaws: dict[str, str | None] = {}
        self._slots = asyncio.Semaphore(16)
        self.left_out: set[str] = set()

    async def exclusion(self, task: Task) -> Verdict | None:
        """What takes the place of a flawed task's verdicts."""
        if task.id not in self._flaws:
            async with self._slots:
                self._flaws[task.id] = await flaw_of(self._grader, task)
        if (flaw := self._flaws[task.id]) is None:
            return None
        if task.id not in self.left_out and len(self.left_out) < _MAX_SHOWN:
            self._say(f"{task.origin} is left out of training, since {flaw}.")
        self.left_out.add(task.id)
        return Verdict(None, f"left out of training, since {flaw}")
