"""Runs the probes on a candidate, against the original base, whose side is computed once."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel, ValidationError

from ...rollouts.chat import ChatFormat
from ...rollouts.engine import Continuation, Engine
from ...verifiers.base import digest
from ...verifiers.storage import write_atomically
from .choice import ChoiceProbe
from .config import GateConfig
from .drift import DriftProbe
from .evidence import ProbeResult
from .probe import Probe

if TYPE_CHECKING:
    from ...rollouts.model.adapter import Adapter

_CACHE_VERSION = 1


class _Baseline(BaseModel):
    """For each probe, its continuations and the base's total log-prob of each."""

    version: int
    continuations: list[list[Continuation]]
    logprobs: list[list[float]]


class Probes:
    """`cache` is a folder for one base model's answers and scores. Another base or revision needs another folder."""

    def __init__(self, config: GateConfig, chat: ChatFormat, engine: Engine, cache: Path | None = None) -> None:
        self._engine = engine
        self._probes: list[Probe] = [
            DriftProbe(chat, engine.context_length, config.drift_tolerance),
            ChoiceProbe(chat, engine.context_length, config.choice_tolerance),
        ]
        key = digest(_CACHE_VERSION, [probe.key for probe in self._probes])
        self._cache_file = cache / f"probes-{key}.json" if cache else None
        self._baseline: _Baseline | None = None

    async def judge(self, adapter: "Adapter | None", alpha: float) -> list[ProbeResult]:
        """A result for every probe, with its bound at confidence 1 - `alpha`."""
        baseline = self._baseline = self._baseline or self._read_baseline() or await self._measure_baseline()
        logprobs = baseline.logprobs if adapter is None else await self._score(baseline.continuations, adapter)
        rows = zip(self._probes, baseline.continuations, baseline.logprobs, logprobs, strict=True)
        return [_result(*row, alpha) for row in rows]

    def _read_baseline(self) -> _Baseline | None:
        if self._cache_file:
            with suppress(FileNotFoundError, ValidationError):  # A damaged cache is only computed again.
                return _Baseline.model_validate_json(self._cache_file.read_bytes())
        return None

    async def _measure_baseline(self) -> _Baseline:
        continuations = [await probe.continuations(self._engine) for probe in self._probes]
        logprobs = await self._score(continuations, None)
        baseline = _Baseline(version=_CACHE_VERSION, continuations=continuations, logprobs=logprobs)
        if self._cache_file:
            write_atomically(self._cache_file, baseline.model_dump_json().encode())
        return baseline

    async def _score(self, continuations: list[list[Continuation]], adapter: "Adapter | None") -> list[list[float]]:
        """One call for all the probes, so that the engine shares every prefix it can."""
        totals = map(sum, await self._engine.score([item for items in continuations for item in items], adapter))
        return [list(islice(totals, len(items))) for items in continuations]


def _result(
    probe: Probe, continuations: Sequence[Continuation], base: Sequence[float], candidate: Sequence[float], alpha: float
) -> ProbeResult:
    unmeasured = ProbeResult(name=probe.name, unit=probe.unit, tolerance=probe.tolerance, status="missing")
    if not continuations or len(candidate) != len(continuations) or not np.isfinite(base).all():
        return unmeasured
    if not np.isfinite(candidate).all():
        # The base scored the same tokens, so the candidate's weights are at fault.
        return unmeasured.model_copy(update={"status": "failed"})
    lengths = np.array([len(item.tokens) for item in continuations], dtype=np.float64)
    found = probe.compare(np.array(base), np.array(candidate), lengths, alpha)
    within_tolerance = "passed" if found.bound <= probe.tolerance else "failed"
    return ProbeResult(
        name=probe.name,
        unit=probe.unit,
        base=found.base,
        candidate=found.candidate,
        drop=found.drop,
        bound=found.bound,
        tolerance=probe.tolerance,
        status=within_tolerance if found.informative else "uninformative",
    )
