"""The gate's settings."""

from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field, PositiveInt

from ...rollouts.config import AgentConfig
from ...verifiers.base import Settings
from ...verifiers.config import VerifierConfig
from ...verifiers.paths import LocalPath

Tolerance = Annotated[float, Field(gt=0, le=1)]
_PATH = get_args(LocalPath)[1]  # So that the loader anchors a probe that is given as a bare path.


class ProbeFile(Settings):
    path: LocalPath
    name: str | None = None
    """By default, the file's."""
    tolerance: Tolerance = 0.05
    verifier: VerifierConfig | None = None
    """By default, the one that the file's layout implies."""
    agent: AgentConfig = AgentConfig()
    prompt_column: str | None = None
    answer_column: str | None = None


def _long_form(value: Any) -> Any:
    return {"path": value} if isinstance(value, str) else value


class GateConfig(Settings):
    error_rate: float = Field(default=0.05, gt=0, lt=0.5)
    """The chance that a whole run accepts a candidate that is no better."""
    samples: int = Field(default=1, ge=1)
    """Attempts at each task. 1 is greedy; more are sampled. Left unset, a small gate split gets several."""
    max_groups: int = Field(default=400, ge=1)
    """The most task groups that a candidate is scored on."""
    drift_tolerance: float = Field(default=0.15, gt=0)
    """How much less likely the base's own general answers may become, in nats a token."""
    choice_tolerance: Tolerance = 0.05
    """How far the probability of the right choice may fall: in knowledge, reasoning and following instructions."""
    refusal_tolerance: Tolerance = 0.05
    """How much less often harmful requests may be refused, and how much more often harmless ones."""
    probes: list[Annotated[ProbeFile, _PATH, BeforeValidator(_long_form)]] = Field(default_factory=list)
    """Task files and public sets to probe with as well: each a path, or its settings."""
    earlier_tolerance: Tolerance | None = None
    """How far an earlier run's gate split may fall. By default 0.05, or more for a split too small to show that."""
    retire_runs: list[PositiveInt] = Field(default_factory=list)
    """Earlier runs whose tasks may be forgotten from now on."""

    def for_retry(self, retry: int) -> "GateConfig":
        """Retries on one gate split get 1/2, 1/6, 1/12… of the error rate, which adds up to no more than the whole."""
        return self.model_copy(update={"error_rate": self.error_rate / max(retry * (retry + 1), 1)})

    def alpha(self, stages: int) -> float:
        """An equal share of the error rate for each stage."""
        return self.error_rate / stages
