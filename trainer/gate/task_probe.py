"""A probe whose tasks are attempted and verified, as the gate split's are."""

from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

from .evidence import ProbeResult
from .probe import MIN_ITEMS
from .statistics import Scores, group_drops, score_bound

if TYPE_CHECKING:
    from ...rollouts.model.adapter import Adapter
    from ..held_out import HeldOut


@dataclass(frozen=True)
class TaskProbe:
    name: str
    held_out: "HeldOut"
    """The tasks, with their agent and verifier. None may be in the gate split, since probes choose the repair."""
    tolerance: float
    samples: int = 1
    against: "Adapter | None" = None
    """What candidates are compared with; None is the base."""

    async def judge(self, adapter: "Adapter | None", alpha: float) -> list[ProbeResult]:
        bare = ProbeResult(name=self.name, unit="probability", tolerance=self.tolerance, status="missing")
        earlier = await self._scores(self.against, "the baseline")
        if len(earlier) < MIN_ITEMS:
            return [bare]
        if _mean(earlier, missing=1) <= self.tolerance:
            return [bare.model_copy(update={"status": "uninformative"})]
        scores = await self._scores(adapter, "the candidate")
        # A task without a result cannot help a pass. The fault is ours, so it cannot prove harm either.
        worst, unchanged = (group_drops(scores, earlier, missing) for missing in (1, 0))
        bound = score_bound(worst, alpha)
        if bound <= self.tolerance:
            status = "passed"
        elif score_bound(unchanged, alpha) > self.tolerance:
            status = "failed"
        else:
            return [bare]
        figures = {"base": _mean(earlier, 1), "candidate": _mean(scores, 0), "drop": fmean(worst), "bound": bound}
        return [bare.model_copy(update={"status": status, **figures})]

    async def _scores(self, adapter: "Adapter | None", who: str) -> Scores:
        return (await self.held_out.evaluate(adapter, self.samples, f"Probing {who} with {self.name}")).scores()


def _mean(scores: Scores, missing: float) -> float:
    return fmean(fmean(missing if score is None else score for score in tasks.values()) for tasks in scores.values())
