"""What the API returns, which is also what `--json` prints."""

from typing import Literal

from pydantic import BaseModel

from .gate.evidence import Evidence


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


class HeldOutResult(BaseModel):
    """The run's start against its `latest`, on tasks that chose nothing."""

    before: float
    after: float
    gain: float
    interval: tuple[float, float]
    """95%, of the gain."""
    groups: int


class LogEntry(BaseModel):
    name: str
    parent: str | None
    labels: list[str]
    training: str
    counts: dict[str, float]
    decision: str
    sentence: str
    evidence: Evidence


class Log(BaseModel):
    run: str
    model: str
    latest: str | None
    """None while the gate has accepted nothing."""
    checkpoints: list[LogEntry]
    empty_stages: list[str]


class Summary(Log):
    test: HeldOutResult
    before: Transcript
    after: Transcript
    seconds: float
    """Of this command, which is less than the run's if it was resumed."""


class SplitSize(BaseModel):
    tasks: int
    groups: int


class GpuPlan(BaseModel):
    gpu: str
    job: str
    needed_gb: float
    """An estimate."""
    memory_gb: float
    fits: bool


class SelfTest(BaseModel):
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str


class Diagnosis(BaseModel):
    ok: bool
    tests: list[SelfTest]


class Check(BaseModel):
    model: str
    revision: str | None
    device: str
    precision: str
    splits: dict[str, SplitSize]
    unusable: list[str]
    not_held_out: int
    """Tasks that the checkpoint to start from was trained on, and that so stay in the train split."""
    longest_prompt: int
    too_long: int
    """Tasks whose prompt alone fills the model's context; their episodes fail."""
    stages: list[str]
    smallest_gain: float | None
    """None when the gate split is too small to prove any."""
    engine: str
    lag: int
    gpus: list[GpuPlan]
    launch: str | None = None
    self_test: str | None = None

    def describe(self) -> str:
        sizes = ", ".join(f"{size.tasks:,} {name}" for name, size in self.splits.items())
        sampler = "the embedded engine" if self.engine == "embedded" else f"vLLM with a lag of {self.lag}"
        gate = f"With {self.splits['gate'].groups:,} groups the gate"
        lines = [
            f"{self.model} on {self.device} in {self.precision}, sampled by {sampler}.",
            f"Tasks: {sizes}. The longest prompt has {self.longest_prompt:,} tokens.",
            f"{gate} can expect to prove a gain of {100 * self.smallest_gain:.0f} points or more."
            if self.smallest_gain is not None
            else f"{gate} cannot prove any gain. Add tasks, or raise tasks.gate_share.",
        ]
        for plan in self.gpus:
            verdict = "should fit" if plan.fits else "is unlikely to fit"
            lines.append(
                f"GPU {plan.gpu}: {plan.job}; about {plan.needed_gb:g} of {plan.memory_gb:g} GB, which {verdict}."
            )
        if self.unusable:
            lines.append(f"{len(self.unusable):,} tasks cannot be graded and are left out; `check` lists them.")
        if self.not_held_out:
            lines.append(f"{self.not_held_out:,} tasks are not held out, since `start` was trained on them.")
        if self.too_long:
            lines.append(f"{self.too_long:,} prompts fill the model's context, and their episodes will fail.")
        return "\n".join(lines)
