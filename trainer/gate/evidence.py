"""What the gate found, as it is stored with a checkpoint and shown to people."""

import math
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
    """With `p_gain`, the one-sided p-values of the sign-flip test."""
    missing: int = 0
    """Tasks without a result on either side. They count against the gain."""

    def describe(self) -> str:
        errors = f"; {_count(self.missing, 'task')} without a result counted against it" if self.missing else ""
        return (
            f"the score went from {self.before:.1%} to {self.after:.1%} on {_count(self.groups, 'group')} "
            f"({100 * self.gain:+.1f} points, 95% interval {100 * self.low:+.1f} to {100 * self.high:+.1f}{errors})"
        )


class ProbeResult(_Record):
    """Candidate against the original base. A figure is None when it could not be measured."""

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

    def describe(self) -> str:
        if self.status == "uninformative":
            return f"the {self.name} probe is uninformative, as the base is not above chance on it"
        if self.drop is None or self.bound is None:
            return f"the {self.name} probe has no {'finite ' if self.status == 'failed' else ''}result"
        scale, digits, unit = (100, 1, "points") if self.unit == "probability" else (1, 3, self.unit)
        drop, bound, tolerance = (f"{scale * value:.{digits}f}" for value in (self.drop, self.bound, self.tolerance))
        return f"the {self.name} probe lost {drop} {unit} (up to {bound}, against a tolerance of {tolerance})"


class Evidence(_Record):
    decision: Decision
    harmful: bool
    """Training must not go on from this candidate."""
    gain: Gain
    probes: list[ProbeResult]
    alpha: float
    """This attempt's share of the run's error rate."""

    def sentence(self) -> str:
        """The decision and its reason, with the figures."""
        return f"{self.decision.capitalize()}: {self.gain.describe()}, {self._gain_verdict()}{self._probe_verdict()}."

    def _gain_verdict(self) -> str:
        if self.gain.p_gain <= self.alpha:
            return f"a proven gain ({_p_value(self.gain.p_gain)})"
        if self.gain.p_loss <= self.alpha:
            return f"a proven loss ({_p_value(self.gain.p_loss)})"
        return f"which proves no gain ({_p_value(self.gain.p_gain)}, needs {self.alpha:.2g} or less)"

    def _probe_verdict(self) -> str:
        gained = self.gain.p_gain <= self.alpha
        problems = [probe.describe() for probe in self.probes if not probe.passed and probe.status != "uninformative"]
        if problems or not self.probes:
            return f", {'but' if gained else 'and'} {' and '.join(problems) or 'no probe was run'}"
        if self.decision != "accepted":
            return ""
        passed = " and ".join(probe.name for probe in self.probes if probe.passed)
        clauses = [f"{passed} stayed within tolerance"] if passed else []
        clauses += [probe.describe() for probe in self.probes if not probe.passed]
        return f", and {'; '.join(clauses)}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _p_value(p: float) -> str:
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"
