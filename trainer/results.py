"""What the API returns, which is also what `--json` prints."""

from pydantic import BaseModel

from .gate.evidence import Evidence, Gain


class Turn(BaseModel):
    text: str
    observations: list[str]


class Transcript(BaseModel):
    question: str
    turns: list[Turn]
    status: str
    reason: str


class Accuracy(BaseModel):
    tasks: int
    groups: int
    pass_rate: float
    interval: tuple[float, float]
    pass_at_k: dict[int, float]
    tokens: float
    turns: float
    errors: int
    sources: dict[str, "Accuracy"] = {}
    """The same figures for each source, where several are mixed."""


class HeldOutResult(BaseModel):
    """The run's start against its `latest`, on tasks that chose nothing."""

    before: float
    after: float
    gain: float
    interval: tuple[float, float]
    """95%, of the gain."""
    groups: int

    @classmethod
    def of(cls, gain: Gain) -> "HeldOutResult":
        interval = (gain.low, gain.high)
        return cls(before=gain.before, after=gain.after, gain=gain.gain, interval=interval, groups=gain.groups)


class Alarm(BaseModel):
    """A sign that a stage learnt something other than its tasks."""

    kind: str
    stage: int
    step: int
    sentence: str
    example_step: int | None
    """The last step until then of which failed episodes were kept."""


class LogEntry(BaseModel):
    name: str
    run: int
    parent: str | None
    labels: list[str]
    training: str
    counts: dict[str, float]
    decision: str
    sentence: str
    evidence: Evidence


class RunEntry(BaseModel):
    """One of a lineage's runs."""

    number: int
    baseline: str | None
    """The checkpoint that it began from; None is the lineage's start."""
    accepted: str | None
    """The last of its own that the gate accepted."""
    test: HeldOutResult | None
    notes: list[str]
    """On retries and retired tasks."""


class Log(BaseModel):
    run: str
    model: str
    latest: str | None
    """None while the gate has accepted nothing."""
    checkpoints: list[LogEntry]
    empty_stages: list[str]
    runs: list[RunEntry]


class Summary(Log):
    number: int
    """Of the run that the command named, which the rest is about."""
    test: HeldOutResult
    test_by_source: dict[str, HeldOutResult] = {}
    before: Transcript
    after: Transcript
    seconds: float
    """Of this command, which is less than the run's if it was resumed."""
