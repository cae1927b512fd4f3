"""The gate's settings."""

from pydantic import Field

from ...verifiers.base import Settings


class GateConfig(Settings):
    error_rate: float = Field(default=0.05, gt=0, lt=0.5)
    """The chance that a whole run accepts a candidate that is no better. Its declared attempts share it equally."""
    samples: int = Field(default=1, ge=1)
    """Attempts at each gate task. 1 is greedy; more are sampled, which helps when there are few tasks."""
    max_groups: int = Field(default=400, ge=1)
    """The most task groups that a candidate is scored on."""
    drift_tolerance: float = Field(default=0.15, gt=0)
    """How much less likely the base's own general answers may become, in nats a token."""
    choice_tolerance: float = Field(default=0.05, gt=0, le=1)
    """How far the probability of the right choice may fall below the base's."""

    def alpha(self, stages: int) -> float:
        """Each stage ends in one attempt at the gate, and the run's error rate is divided among them."""
        return self.error_rate / stages
