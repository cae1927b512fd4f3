"""A task, and the verdict on an answer to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Message = dict[str, Any]


@dataclass(frozen=True)
class Task:
    id: str
    """Made from the content, so it survives reordering and combining files."""
    group: str
    """Paraphrases share a group. A group stays in one split, and counts once in statistics."""
    messages: list[Message]
    reference: str
    """What the verifier compares with. The policy sees it only as a STaR hint. Empty where there is none."""
    columns: Mapping[str, Any] = field(default_factory=dict)
    """The row's other columns. `database`, where present, is an absolute path or a URL."""
    origin: str = ""
    """File and line, for messages."""
    source: str = ""
    """The name of its source, where several are mixed."""
    kind: str | None = None
    """The kind of verifier that its layout implies, for a config that names none."""
    row: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The row as it was read, for reward functions written for other trainers."""
    ties: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """Hashes of what else puts it in its group, such as its gold query. They outlast the group's name."""


@dataclass(frozen=True)
class Verdict:
    score: float | None
    """From 0 to 1, or None when the fault was ours. An error is never a zero."""
    reason: str

    @property
    def status(self) -> Literal["passed", "failed", "error"]:
        if self.score is None:
            return "error"
        return "passed" if self.score >= 1 else "failed"
