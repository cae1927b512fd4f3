"""Runs probes of fixed continuations on a candidate, against the original base, whose side is computed once."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel, ValidationError

from ...rollouts.engine import Continuation, Engine
from ...verifiers.base import digest
from ...verifiers.storage import write_atomically
from .evidence import ProbeResult, ProbeStatus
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

    def __init__(self, probes: Sequence[Probe], engine: Engine, cache: Path | None = None) -> None:
        self._engine = engine
        self._probes = probes
        key = digest(_CACHE_VERSION, [probe.key for probe in probes])
        self._cache_file = cache / f"probes-{key}.json" if cache else None
        self._baseline: _Baseline | None = None

    async def judge(self, adapter: "Adapter | None", alpha: float) -> list[ProbeResult]:
        """A result for every probe, with its bound at confidence 1 - `alpha`."""
        baseline = self._baseline = self._baseline or self._read_baseline() or await self._measure_baseline()
        rows = list(zip(self._probes, baseline.continuations, baseline.logprobs, strict=True))
        idle: list[ProbeStatus | None] = [_why_idle(probe, base) for probe, _, base in rows]
        wanted = [[] if status else items for status, items in zip(idle, baseline.continuations, strict=True)]
        logprobs = baseline.logprobs if adapter is None else await self._score(wanted, adapter)
        return [
            _bare(row[0], status) if status else _result(*row, candidate, alpha)
            for row, status, candidate in zip(rows, idle, logprobs, strict=True)
        ]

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
        """One call for all the probes, so that the engine loads the adapter once and shares every prefix it can."""
        flat = [item for items in continuations for item in items]
        totals = map(sum, await self._engine.score(flat, adapter) if flat else ())
        return [list(islice(totals, len(items))) for items in continuations]


def _why_idle(probe: Probe, base: Sequence[float]) -> ProbeStatus | None:
    """The status of a probe on which no candidate need be scored."""
    if not base or not np.isfinite(base).all():
        return "missing"
    return None if probe.informative(np.array(base)) else "uninformative"


def _bare(probe: Probe, status: ProbeStatus) -> ProbeResult:
    return ProbeResult(name=probe.name, unit=probe.unit, tolerance=probe.tolerance, status=status)


def _result(
    probe: Probe, continuations: Sequence[Continuation], base: Sequence[float], candidate: Sequence[float], alpha: float
) -> ProbeResult:
    if len(candidate) != len(continuations):
        return _bare(probe, "missing")
    if not np.isfinite(candidate).all():
        # The base scored the same tokens, so the candidate's weights are at fault.
        return _bare(probe, "failed")
    lengths = np.array([len(item.tokens) for item in continuations], dtype=np.float64)
    found = probe.compare(np.array(base), np.array(candidate), lengths, alpha)
    status = "passed" if found.bound <= probe.tolerance else "failed"
    return ProbeResult(name=probe.name, unit=probe.unit, tolerance=probe.tolerance, status=status, **vars(found))
