"""The hint that STaR gives for a task that every attempt failed."""

import re

from ..verifiers.task import Task

WRITTEN_KINDS = ("python", "command", "json", "judge")
"""Where the answer is itself the work, as a program or an essay is."""

_PLACEHOLDER = re.compile(r"\{(reference|solution)\}")


def hint_for(task: Task, template: str) -> str | None:
    """`{solution}` is the task's worked solution, or its reference. None where the task has nothing to fill in."""
    values = {"reference": task.reference, "solution": str(task.columns.get("solution") or task.reference)}
    if not all(values[name] for name in _PLACEHOLDER.findall(template)):
        return None
    return _PLACEHOLDER.sub(lambda match: values[match[1]], template)
