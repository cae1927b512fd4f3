"""What a run folder stores as JSON."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from ...rollouts.policy import Policy
from ..gate.evidence import Evidence

FORMAT_VERSION = 1
TRAINED_ON = "trained_on.json"


class Manifest(BaseModel):
    """`run.json`: what the run was started with."""

    format: int = FORMAT_VERSION
    config: dict[str, Any]
    data: dict[str, str]
    """A hash of each split's tasks and databases."""
    start: Policy
    """What the first candidate has to beat."""
    empty_stages: dict[int, str] = {}
    """Stages that found nothing to learn from, and so left no candidate."""


class TrainedOn(BaseModel):
    """Beside an adapter: the tasks and groups that may never again count as held out for it."""

    format: int = FORMAT_VERSION
    ids: list[str]


class Record(BaseModel):
    """`record.json`, beside a checkpoint's adapter."""

    format: int = FORMAT_VERSION
    name: str
    stage_index: int
    parent: str | None
    """The checkpoint that this was trained from; None is the run's start."""
    incumbent: str | None
    """The checkpoint that this was compared with."""
    created: datetime
    policy: Policy
    config: dict[str, Any]
    data: dict[str, str]
    training: str
    counts: dict[str, float]
    evidence: Evidence
