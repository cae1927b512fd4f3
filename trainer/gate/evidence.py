"""What the gate found, as it is stored with a checkpoint and shown to people."""

import math
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, field_validator

Decision = Literal["accepted", "rejected", "inconclusive"]
ProbeStatus = Literal["passed", "failed", "missing", "uninformative"]
ProbeUnit = Literal["probability", "nats a token"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Gain(_Record):
    """Candidate against incumbent. Scores run from 0 to 1, and every group counts once."""

    groups: int
    before: float
    after: float
    gain: float
    low: float
    high: float
    """With `low`, the 95% interval of the gain."""
    better: int
    worse: int
    """With `better`, how many groups changed each way."""
    p_gain: float
    p_loss: float
    """With `p_gain`, the one-sided p-values."""
    missing: int = 0
    """Tasks without a result on either side. They count against the gain."""

    @property
    def measured(self) -> bool:
        """A candidate that fails a probe is never scored on the gate split, and the figures here mean nothing."""
        return self.groups > 0

    @property
    def rose(self) -> bool:
        """Which is less than proof. Changes that cancel may leave a trace of rounding."""
        return self.gain > 1e-9

    def describe(self, score: str = "score") -> str:
        if not self.measured:
            return "the gain was not measured"
        errors = f"; {_count(self.missing, 'task')} without a result counted against it" if self.missing else ""
        return (
            f"the {score} went from {self.before:.1%} to {self.after:.1%} on {_count(self.groups, 'group')} "
            f"({100 * self.gain:+.1f} points, 95% interval {100 * self.low:+.1f} to {100 * self.high:+.1f}{errors})"
        )


class ProbeResult(_Record):
    """Candidate against the original base, or against the probe's own earlier checkpoint.

    A figure is None when it could not be measured.
    """

    name: str
    unit: ProbeUnit
    base: float | None = None
    candidate: float | None = None
    drop: float | None = None
    """Positive is worse, whichever way the score runs."""
    bound: float | None = None
    """The one-sided upper confidence bound on the drop."""
    tolerance: float
    status: ProbeStatus

    @field_validator("base", "candidate", "drop", "bound")
    @classmethod
    def _finite_or_none(cls, value: float | None) -> float | None:
        return value if value is not None and math.isfinite(value) else None

    @property
    def passed(self) -> bool:
        """A status alone is no pass: the bound must be there to back it."""
        return self.status == "passed" and self.bound is not None and self.bound <= self.tolerance

    @property
    def clears(self) -> bool:
        """It does not stand in the way of acceptance."""
        return self.passed or self.status == "uninformative"

    def describe(self) -> str:
        if self.status == "uninformative":
            return f"the {self.name} probe is uninformative, as the base cannot do it"
        if self.drop is None or self.bound is None:
            return f"the {self.name} probe has no {'finite ' if self.status == 'failed' else ''}result"
        scale, digits, unit = (100, 1, "points") if self.unit == "probability" else (1, 3, self.unit)
        drop, bound, tolerance = (f"{scale * value:.{digits}f}" for value in (self.drop, self.bound, self.tolerance))
        return f"the {self.name} probe lost {drop} {unit} (up to {bound}, against a tolerance of {tolerance})"


class Attempt(_Record):
    """The probes' results on a candidate with some share of its stage's change."""

    scale: float
    probes: list[ProbeResult]

    @property
    def failed(self) -> list[str]:
        return [probe.name for probe in self.probes if probe.status == "failed"]


class Evidence(_Record):
    decision: Decision
    harmful: bool
    """Training must not go on from this candidate."""
    gain: Gain
    probes: list[ProbeResult]
    alpha: float
    """This attempt's share of the run's error rate, for the gain."""
    harm_alpha: float | None = None
    """Its share for a loss and for the probes; None is `alpha`."""
    samples: int | None = None
    """Attempts at each task; None is the config's `gate.samples`."""
    greedy: Gain | None = None
    """On the same tasks, when the gate chose to sample and nothing else stood in the way of acceptance."""
    scale: float = 1.0
    """The share of the stage's change that these weights keep. Less than 1 means that they were repaired."""
    attempts: list[Attempt] = []
    """When a repair was tried: every scale, in order, from the candidate as it was trained."""
    retry: int = 0
    """How many earlier runs had failed to beat the incumbent on most of this gate split."""

    def sentence(self) -> str:
        """The decision and its reason, with the figures."""
        gain = self.gain.describe("sampled score" if (self.samples or 1) > 1 else "score")
        reason = f"{gain}{self._gain_verdict()}{self._probe_verdict()}"
        retry = f" This was retry {self.retry} on its gate split." if self.retry else ""
        return f"{self.decision.capitalize()}: {reason}.{self._greedy_verdict()}{self._repair()}{retry}"

    def _gain_verdict(self) -> str:
        if not self.gain.measured:
            return ""
        sampled = f" over {self.samples} samples a task" if (self.samples or 1) > 1 else ""
        if self.gain.p_gain <= self.alpha:
            return f"{sampled}, a proven gain ({_p_value(self.gain.p_gain)})"
        if self.gain.p_loss <= (self.harm_alpha or self.alpha):
            return f"{sampled}, a proven loss ({_p_value(self.gain.p_loss)})"
        return f"{sampled}, which proves no gain ({_p_value(self.gain.p_gain)}, needs {self.alpha:.2g} or less)"

    def _probe_verdict(self) -> str:
        problems = [probe.describe() for probe in self.probes if not probe.clears]
        if problems or not self.probes:
            link = "as" if not self.gain.measured else "but" if self.gain.p_gain <= self.alpha else "and"
            return f", {link} {' and '.join(problems) or 'no probe was run'}"
        if self.decision != "accepted":
            return ""
        passed = [probe.name for probe in self.probes if probe.passed]
        clauses = [f"{_listed(passed)} stayed within tolerance"] if passed else []
        if idle := [probe.name for probe in self.probes if not probe.passed]:
            clauses.append(f"{_listed(idle)} {'is' if len(idle) == 1 else 'are'} uninformative for this base")
        return f", and {'; '.join(clauses)}"

    def _greedy_verdict(self) -> str:
        if (greedy := self.greedy) is None:
            return ""
        change = f"greedy answers, which are what is served, went from {greedy.before:.1%} to {greedy.after:.1%}"
        if greedy.p_loss <= (self.harm_alpha or self.alpha):
            return f" But {change}, a proven loss ({_p_value(greedy.p_loss)})."
        if not greedy.rose:
            return f" But {change}, and they must rise too."
        proof = "a proven gain too" if greedy.p_gain <= self.alpha else "a rise that is not itself proven"
        return f" Its {change}, {proof} ({_p_value(greedy.p_gain)})."

    def _repair(self) -> str:
        if not self.attempts:
            return ""
        if self.scale == 1:
            return f" Scaling the stage's change back as far as {self.attempts[-1].scale:.0%} did not repair it."
        cure = f"scaled back to {self.scale:.0%}" if self.scale else "undone"
        return f" As trained it failed on {_listed(self.attempts[0].failed)}, so the stage's change was {cure}."


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _p_value(p: float) -> str:
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"
