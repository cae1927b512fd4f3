"""One attempt at the gate: the probes, any repairs, and then a single look at the gate split."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from .decision import decide
from .evidence import Attempt, Evidence, Gain, ProbeResult
from .plan import Plan
from .statistics import Scores, paired_gain

if TYPE_CHECKING:
    from ...rollouts.model.adapter import Adapter

REPAIR_SCALES = (0.7, 0.5, 0.3)
CANDIDATE_SHARE = 0.7
"""Of an attempt's error for the probes. Its repairs share the rest."""


class Judge(Protocol):
    async def judge(self, adapter: "Adapter | None", alpha: float) -> list[ProbeResult]:
        """Each bound is at confidence 1 - `alpha`."""
        ...


@dataclass(frozen=True)
class Repair:
    scaled: "Callable[[float], Adapter]"
    """The candidate with only this share of its stage's change."""
    parent_is_unproven: bool


@dataclass(frozen=True)
class Gate:
    judges: Sequence[Judge]
    """The cheapest first."""
    score: "Callable[[Adapter | None, int], Awaitable[Scores]]"
    """On the gate split, with so many samples a task."""
    vetoes: Sequence[Judge] = ()
    """Probes that hold tasks of the gate split. They see only the chosen weights, and so can refuse but not choose."""

    async def attempt(
        self, candidate: "Adapter", incumbent: "Adapter | None", plan: Plan, repair: Repair | None = None
    ) -> "tuple[Adapter, Evidence]":
        """The weights that the evidence is about: the candidate's, or those of the repair that cleared the probes.

        The probes alone choose the repair, and they hold none of the gate split. So the gain is tested once, and
        repairs cost it none of its `alpha`.
        """
        adapter, scale = candidate, 1.0
        probes = await self._probe(candidate, plan.harm_alpha * (CANDIDATE_SHARE if repair else 1))
        attempts = [Attempt(scale=scale, probes=probes)]
        if repair and attempts[0].failed:
            # Saved error would be lost with the last stage, so it goes to the harmless weights that this began from.
            scales = (*REPAIR_SCALES, 0.0) if plan.last_chance and repair.parent_is_unproven else REPAIR_SCALES
            for smaller in scales:
                repaired = repair.scaled(smaller)
                results = await self._probe(repaired, plan.harm_alpha * (1 - CANDIDATE_SHARE) / len(scales))
                attempts.append(Attempt(scale=smaller, probes=results))
                if not attempts[-1].failed:
                    adapter, scale, probes = repaired, smaller, results
                    break
        for veto in self.vetoes:
            if not _failed(probes):
                probes = [*probes, *await veto.judge(adapter, plan.harm_alpha)]
        gain = paired_gain({}, {}) if _failed(probes) else await self._gain(adapter, incumbent, plan.samples)
        evidence = decide(gain, probes, plan.alpha, plan.harm_alpha)
        if plan.greedy_too and evidence.decision == "accepted":
            # Training can make a model surer of its answers without making one of them right. This can only refuse.
            evidence = decide(gain, probes, plan.alpha, plan.harm_alpha, await self._gain(adapter, incumbent, 1))
        history = {"samples": plan.samples, "scale": scale, "attempts": attempts if len(attempts) > 1 else []}
        return adapter, evidence.model_copy(update=history)

    async def _gain(self, adapter: "Adapter", incumbent: "Adapter | None", samples: int) -> Gain:
        before = await self.score(incumbent, samples)
        return paired_gain(await self.score(adapter, samples), before)

    async def _probe(self, adapter: "Adapter", alpha: float) -> list[ProbeResult]:
        results: list[ProbeResult] = []
        for judge in self.judges:
            results += await judge.judge(adapter, alpha)
            if _failed(results):
                break
        return results


def _failed(results: Sequence[ProbeResult]) -> bool:
    return any(result.status == "failed" for result in results)
