"""What a run folder stores as JSON."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from ...rollouts.policy import Policy
from ..gate.evidence import Evidence
from ..results import Alarm, HeldOutResult

FORMAT_VERSION = 1
CONTINUED_FORMAT = 2
"""Of the `run.json` of a lineage with several runs, which a reader of format 1 would take for one."""
RECORD = "record.json"
TRAINED_ON = "trained_on.json"


class Retired(BaseModel):
    """What an earlier run no longer guards."""

    run: int
    split: str | None = None
    """None for all its tasks."""
    task: str | None = None
    """None for the whole split."""
    reason: str
    lasting: bool = False
    """Otherwise each later run looks again."""


class Manifest(BaseModel):
    """`run.json`: what the newest run was started with. Stages are numbered through the whole lineage."""

    format: int = FORMAT_VERSION
    config: dict[str, Any]
    data: dict[str, str]
    """A hash of each split's tasks and databases."""
    start: Policy
    """What the lineage's first candidate has to beat."""
    empty_stages: dict[int, str] = {}
    """Stages that found nothing to learn from, and so left no candidate."""
    number: int = 1
    first_stage: int = 0
    baseline: str | None = None
    """The checkpoint that was `latest` when the run began."""
    retry: int = 0
    """How many runs had failed to beat it on most of this gate split."""
    retired: list[Retired] = []
    test: HeldOutResult | None = None
    given_up: bool = False
    earlier: list["Manifest"] = []

    @property
    def runs(self) -> list["Manifest"]:
        return [*self.earlier, self]

    @property
    def stages(self) -> range:
        return range(self.first_stage, self.first_stage + len(self.config["stages"]) * self.config["rounds"])


class KeptTasks(BaseModel):
    """`tasks/NN.json`: what later runs need of a run's tasks. Database URLs are without their secrets."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: int = FORMAT_VERSION
    identities: dict[str, list[str]]
    """Of every task in each split."""
    gate: list[dict[str, Any]]
    train: list[dict[str, Any]]
    """A sample."""
    copies: dict[str, str] = {}
    """The name of the lineage's copy of a database, by its path."""
    lost: list[str] = []
    """Gate tasks that were gone before they could be kept."""


class TrainedOn(BaseModel):
    """Beside an adapter: the tasks and groups that may never again count as held out for it."""

    format: int = FORMAT_VERSION
    ids: list[str]


class Record(BaseModel):
    """`record.json`, beside a checkpoint's adapter."""

    format: int = FORMAT_VERSION
    name: str
    run: int = 1
    stage_index: int
    parent: str | None
    """The checkpoint that this was trained from; None is the lineage's start."""
    incumbent: str | None
    """The checkpoint that this was compared with."""
    created: datetime
    policy: Policy
    config: dict[str, Any]
    data: dict[str, str]
    training: str
    counts: dict[str, float]
    alarms: list[Alarm] = []
    evidence: Evidence
    files: dict[str, str] = {}
    """The SHA-256 of the adapter's files."""


class SignOff(BaseModel):
    """One move of `production`."""

    action: Literal["promote", "rollback"]
    checkpoint: str
    """What is in production from now on."""
    previous: str | None
    by: str
    at: datetime
    reason: str | None
    files: dict[str, str]
    """The SHA-256 of the checkpoint's files, as they were signed off."""


class Production(BaseModel):
    """`production.json`. Its history is only ever added to."""

    format: int = FORMAT_VERSION
    history: list[SignOff] = []

    def standing(self) -> list[SignOff]:
        """The promotions that have not been rolled back. The last is in production."""
        promotions: list[SignOff] = []
        for move in self.history:
            promotions = [*promotions, move] if move.action == "promote" else promotions[:-1]
        return promotions

    def current(self) -> SignOff | None:
        return next(reversed(self.standing()), None)


class ExportRecord(BaseModel):
    """`weightloop.json`, in an export. Its paths are relative to that folder."""

    format: int = FORMAT_VERSION
    name: str
    merged: bool
    base: str
    """A Hub name, or the last part of a folder's path."""
    revision: str | None
    model_hash: str | None
    """Of the merged model, or of an adapter's base if that is a folder."""
    adapter_version: str | None
    files: dict[str, str]
    precision: str
    agent: dict[str, Any]
    tools: list[dict[str, Any]]
    """As an OpenAI client sends them."""
    generated_tasks: str | None
    """Where the run's tasks and database are weightloop's own, and so can be made again."""
    training: str | None
    evidence: Evidence | None
    sign_off: SignOff | None
