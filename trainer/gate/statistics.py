"""Estimates, intervals and power. Paraphrases are not independent, so every group counts once."""

import math
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from scipy import optimize, stats

from .evidence import Gain
from .sign_flip import ROUNDING, Floats, sign_flip_p_value

Scores = Mapping[str, Mapping[str, float | None]]
"""Each task's mean score from 0 to 1, by group and task id. None is a verifier error."""

_NORMAL_95 = 1.959964
_MEAN_PADDING = (0.0, 0.0, 1.0, 1.0)
_GAIN_PADDING = (-1.0, 1.0)
POWER = 0.8
_CHANGED_SHARE = 0.2
# A sample that misses the worst items also looks less skewed than it is, so skewness has a floor.
_LEAST_PROBE_SKEWNESS = 4
LEAST_GAIN_SKEWNESS = 1.5


def paired_gain(candidate: Scores, incumbent: Scores) -> Gain:
    """How much better `candidate` is, over every task that either side has.

    A missing result takes the value that is worst for the candidate, so it cannot help to prove a gain. The fault is
    ours, so it cannot prove a loss either: for `p_loss` alone, its task is unchanged.
    """
    tasks = {
        group: sorted({*candidate.get(group, ()), *incumbent.get(group, ())}) for group in {*candidate, *incumbent}
    }
    after, group_of_task = _flatten(candidate, tasks)
    before, _ = _flatten(incumbent, tasks)
    worst_after, worst_before = _group_means(after, group_of_task, 0), _group_means(before, group_of_task, 1)
    worst = worst_after - worst_before
    best = _group_means(after, group_of_task, 1) - _group_means(before, group_of_task, 0)
    return Gain(
        groups=len(worst),
        before=_mean(worst_before),
        after=_mean(worst_after),
        gain=_mean(worst),
        low=_padded_interval(worst, _GAIN_PADDING)[0],
        high=_padded_interval(best, _GAIN_PADDING)[1],
        better=int(np.count_nonzero(worst > ROUNDING)),
        worse=int(np.count_nonzero(worst < -ROUNDING)),
        p_gain=max(sign_flip_p_value(worst), _lopsided_p_value(worst)),
        p_loss=sign_flip_p_value(_group_means(before - after, group_of_task, 0)),
        missing=int(np.isnan(after - before).sum()),
    )


def mean_interval(scores: Scores) -> tuple[float, float, float]:
    """The mean and its 95% interval. A missing result adds nothing to the mean, and may be anything in the interval."""
    values, group_of_task = _flatten(scores, {group: sorted(tasks) for group, tasks in scores.items()})
    worst, best = _group_means(values, group_of_task, 0), _group_means(values, group_of_task, 1)
    return _mean(worst), _padded_interval(worst, _MEAN_PADDING)[0], _padded_interval(best, _MEAN_PADDING)[1]


def pass_at_k(n: int, c: int, k: int) -> float:
    """The unbiased estimate that one of `k` attempts passes, when `c` of `n` did."""
    if not (0 <= c <= n and 1 <= k <= n):
        raise ValueError(f"pass@{k} cannot be estimated from {c} passes in {n} attempts.")
    return 1 - math.comb(n - c, k) / math.comb(n, k)


def smallest_gain(groups: int, alpha: float) -> float:
    """The true gain that is proven 80% of the time; infinite when there are too few groups to prove any.

    Assumes that each group passes or fails whole, and that 20% of groups change outcome between two checkpoints
    (for a larger gain, just those that gain).
    """
    changed = np.arange(groups + 1)
    most_wins_by_luck = stats.binom.isf(alpha, changed, 0.5)

    def power_to_spare(gain: float) -> float:
        share = max(_CHANGED_SHARE, gain)
        proven = stats.binom.sf(most_wins_by_luck, changed, (share + gain) / (2 * share))
        return float(stats.binom.pmf(changed, groups, share) @ proven) - POWER

    if power_to_spare(1) < 0:
        return math.inf
    return cast(float, optimize.brentq(power_to_spare, 0, 1, xtol=1e-5))


def upper_bound(totals: Floats, sizes: Floats, alpha: float) -> float:
    """A one-sided bound on `sum(totals) / sum(sizes)`, from two or more independent items.

    Damage tends to fall on a few items, and then Student's bound alone is too low.
    """
    count = len(totals)
    ratio = float(totals.sum() / sizes.sum())
    residuals = (totals - ratio * sizes) / sizes.mean()
    spread = float(residuals.std(ddof=1))
    if spread < ROUNDING:
        return ratio
    skewness = max(float(np.mean((residuals / spread) ** 3)), _LEAST_PROBE_SKEWNESS)
    return ratio + skewed_quantile(alpha, count, skewness) * spread / math.sqrt(count)


def skewed_quantile(alpha: float, count: int, skewness: float) -> float:
    """Student's, with Johnson's (1978) term for skewness."""
    quantile = float(stats.t.isf(alpha, count - 1))
    return quantile + skewness * (2 * quantile**2 + 1) / (6 * math.sqrt(count))


def score_bound(drops: Floats, alpha: float) -> float:
    """A one-sided bound on the mean drop of scores that may jump from 1 to 0.

    One more group that was lost whole is added, since a few groups that all stayed the same do not show that none fall.
    """
    return upper_bound(np.append(drops, 1.0), np.ones(len(drops) + 1), alpha)


def group_drops(candidate: Scores, earlier: Scores, missing: float) -> Floats:
    """How far each of `earlier`'s groups fell, where a task without both results fell by `missing`."""
    tasks = {group: sorted(tasks) for group, tasks in earlier.items()}
    before, group_of_task = _flatten(earlier, tasks)
    return _group_means(before - _flatten(candidate, tasks)[0], group_of_task, missing)


def _lopsided_p_value(gains: Floats) -> float:
    """Many small gains that a few large losses cancel fool the sign-flip test too often. This one allows for them.

    Where every change has the same size, the sign-flip test is exact for the mean, and this has nothing to add.
    """
    sizes = np.abs(gains[np.abs(gains) > ROUNDING])
    if gains.sum() <= 0 or not len(sizes) or np.ptp(sizes) < ROUNDING:
        return 0.0
    root, standard = math.sqrt(len(gains)), (gains - gains.mean()) / gains.std(ddof=1)
    observed = float(gains.mean() / gains.std(ddof=1)) * root
    term = max(-float(np.mean(standard**3)), LEAST_GAIN_SKEWNESS) / (6 * root)
    # The inverse of `skewed_quantile`.
    quantile = (math.sqrt(max(1 + 8 * term * (observed - term), 0)) - 1) / (4 * term)
    return float(stats.t.sf(quantile, len(gains) - 1))


def _flatten(scores: Scores, tasks: Mapping[str, Sequence[str]]) -> tuple[Floats, list[int]]:
    """Each task's score, NaN where there is none, and the number of its group. An empty group is one missing task."""
    values: list[float | None] = []
    group_of_task: list[int] = []
    for number, group in enumerate(sorted(tasks)):
        row = [scores.get(group, {}).get(task) for task in tasks[group]] or [None]
        values += row
        group_of_task += [number] * len(row)
    flat = np.array(values, dtype=np.float64)
    flat[~np.isfinite(flat)] = np.nan
    if np.any((flat < -ROUNDING) | (flat > 1 + ROUNDING)):
        raise ValueError("Scores must lie between 0 and 1.")
    return flat, group_of_task


def _group_means(values: Floats, group_of_task: list[int], missing: float) -> Floats:
    groups = np.array(group_of_task, dtype=np.int64)
    return np.bincount(groups, np.nan_to_num(values, nan=missing)) / np.bincount(groups).astype(np.float64)


def _mean(values: Floats) -> float:
    return float(values.mean()) if len(values) else 0.0


def _padded_interval(values: Floats, extremes: Sequence[float]) -> tuple[float, float]:
    """A normal interval after adding a few extreme groups, which keeps it honest when all groups agree.

    On pass-or-fail scores this is Agresti and Coull's interval for a mean, and Bonett and Price's for a difference.
    """
    if not len(values):
        return min(extremes), max(extremes)
    padded = np.concatenate((values, extremes))
    margin = _NORMAL_95 * float(padded.std()) / math.sqrt(len(padded))
    return max(_mean(padded) - margin, min(extremes)), min(_mean(padded) + margin, max(extremes))
