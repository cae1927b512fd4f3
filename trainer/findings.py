"""What `check` and `doctor` find."""

from typing import Literal

from pydantic import BaseModel

from ..verifiers.audit import Audit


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
    audits: list[Audit] = []
    overlap: list[str] = []
    """Held-out tasks that look like a task of another split."""
    not_held_out: int
    """Tasks that the checkpoint to start from was trained on, and that so stay in the train split."""
    longest_prompt: int
    too_long: int
    """Tasks whose prompt alone fills the model's context; their episodes fail."""
    stages: list[str]
    smallest_gain: float | None
    """None when the gate split is too small to prove any."""
    smallest_drop: float | None
    """On the gate split."""
    max_groups: int
    """Held-out tasks past so many groups of a split are not used."""
    gate_samples: int
    """Attempts at each gate task."""
    probes: list[str]
    """What each of `gate.probes` can show."""
    engine: str
    lag: int
    gpus: list[GpuPlan]
    launch: str | None = None
    self_test: str | None = None

    def describe(self) -> str:
        sizes = ", ".join(f"{size.tasks:,} {name}" for name, size in self.splits.items())
        sampler = "the embedded engine" if self.engine == "embedded" else f"vLLM with a lag of {self.lag}"
        lines = [
            f"{self.model} on {self.device} in {self.precision}, sampled by {sampler}.",
            f"Tasks: {sizes}. The longest prompt has {self.longest_prompt:,} tokens.{self._cap()}",
            self._outlook(),
            *self.probes,
        ]
        for plan in self.gpus:
            verdict = "should fit" if plan.fits else "is unlikely to fit"
            lines.append(
                f"GPU {plan.gpu}: {plan.job}; about {plan.needed_gb:g} of {plan.memory_gb:g} GB, which {verdict}."
            )
        lines += [audit.describe() for audit in self.audits]
        if self.overlap:
            lines.append(f"{len(self.overlap):,} held-out tasks repeat another split's. Give each pair one `group`.")
        if self.unusable:
            lines.append(f"{len(self.unusable):,} tasks are left out, such as {self.unusable[0].rstrip('.')}.")
        if self.not_held_out:
            lines.append(f"{self.not_held_out:,} tasks are not held out, since an earlier checkpoint learnt from them.")
        if self.too_long:
            lines.append(f"{self.too_long:,} prompts fill the model's context, and their episodes will fail.")
        return "\n".join(lines)

    def _cap(self) -> str:
        full = [name for name in ("gate", "test") if self.splits[name].groups == self.max_groups]
        if not full:
            return ""
        splits = f"{' and '.join(full)} {'splits stop' if len(full) > 1 else 'split stops'}"
        return f" The {splits} at gate.max_groups ({self.max_groups:,}); any further held-out tasks are unused."

    def _outlook(self) -> str:
        samples, kind = (f" and {self.gate_samples} samples a task", "sampled ") if self.gate_samples > 1 else ("", "")
        gate = f"With {self.splits['gate'].groups:,} groups{samples} the gate"
        if self.smallest_gain is None:
            return f"{gate} cannot prove any gain. Add tasks, or raise tasks.gate_share."
        drop = "but no drop" if self.smallest_drop is None else f"and a drop of {100 * self.smallest_drop:.0f}"
        return f"{gate} can expect to prove a {kind}gain of {100 * self.smallest_gain:.0f} points or more, {drop}."
