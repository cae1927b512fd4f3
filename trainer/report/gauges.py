"""Gains and probes as positions along a track, in percent."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..gate.evidence import Gain, ProbeResult

# A probe's track runs between these multiples of its tolerance, so that all the limits line up.
_LEAST, _MOST = -0.5, 1.5


@dataclass(frozen=True)
class Gauge:
    zero: float
    point: float
    low: float
    high: float
    limit: float | None = None
    off_scale: bool = False


def gain_gauge(gain: Gain, beside: Iterable[Gain]) -> Gauge:
    """On one scale with the gains `beside` it."""
    ends = [0.0, *(end for each in (gain, *beside) for end in (each.low, each.gain, each.high))]
    margin = max(0.06 * (max(ends) - min(ends)), 0.005)
    least, most = min(ends) - margin, max(ends) + margin
    zero, point, low, high = (_place(value, least, most) for value in (0, gain.gain, gain.low, gain.high))
    return Gauge(zero, point, low, high)


def probe_gauge(probe: ProbeResult) -> Gauge | None:
    """From the drop to its upper bound."""
    if probe.drop is None or probe.bound is None or probe.status == "uninformative":
        return None
    least, most = _LEAST * probe.tolerance, _MOST * probe.tolerance
    zero, drop, bound, limit = (_place(value, least, most) for value in (0, probe.drop, probe.bound, probe.tolerance))
    return Gauge(zero, drop, drop, bound, limit, off_scale=probe.bound > most)


def _place(value: float, least: float, most: float) -> float:
    return round(100 * (min(max(value, least), most) - least) / (most - least), 1)
