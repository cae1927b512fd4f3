"""The hint that STaR gives for a task that every attempt failed."""

import re

from ..verifiers.task import Task

_PLACEHOLDER = re.compile(r"\{(reference|solution)\}")


def hint_for(task: Task, template: str) -> str:
    """`{solution}` is the task's worked solution, or its reference where it has none."""
    values = {"reference": task.reference, "solution": str(task.columns.get("solution") or task.reference)}
    return _PLACEHOLDER.sub(lambda match: values[match[1]], template)
