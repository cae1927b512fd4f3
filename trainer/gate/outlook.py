"""What the gate can show with a run's sizes, known before training."""

import math

import numpy as np
from pydantic import BaseModel
from scipy import stats

from .config import GateConfig
from .judging import CANDIDATE_SHARE
from .plan import last_alpha, samples_for
from .statistics import LEAST_GAIN_SKEWNESS, POWER, score_bound, skewed_quantile, smallest_gain

# Between two checkpoints of the quick start: how a task's gain varies over tasks, and over samples of one task.
_BETWEEN_TASKS = 0.05
_WITHIN_TASK = 0.18
# The share of a probe's tasks whose outcome changes, either way, under training that does them no harm.
_HARMLESS_CHURN = 0.1


class Outlook(BaseModel):
    """Each figure is a true change that is proven 80% of the time; None when the groups are too few for any."""

    samples: int
    smallest_gain: float | None
    """For the last stage."""
    smallest_drop: float | None
    """On the gate split."""


def outlook(config: GateConfig, groups: int, stages: int) -> Outlook:
    samples = samples_for(config, groups)
    gain, drop = (
        _smallest_change(groups, samples, alpha) for alpha in (last_alpha(config, groups, stages), config.alpha(stages))
    )
    return Outlook(samples=samples, smallest_gain=gain, smallest_drop=drop)


def smallest_tolerance(groups: int, alpha: float, churn: float = _HARMLESS_CHURN) -> float:
    """That an unharmed candidate meets 80% of the time on a probe of tasks. `alpha` is a stage's share."""
    changed = round(groups * churn / 2)
    drops = np.repeat([1.0, -1.0, 0.0], [changed, changed, groups - 2 * changed])
    return score_bound(drops, alpha * CANDIDATE_SHARE) + float(stats.norm.ppf(POWER)) * math.sqrt(churn / groups)


def _smallest_change(groups: int, samples: int, alpha: float) -> float | None:
    change = smallest_gain(groups, alpha)
    if samples > 1 and math.isfinite(change):
        error = math.sqrt((_BETWEEN_TASKS + _WITHIN_TASK / samples) / groups)
        errors = skewed_quantile(alpha, groups, LEAST_GAIN_SKEWNESS) + float(stats.t.ppf(POWER, groups - 1))
        change = min(errors * error, 1.0)
    return change if math.isfinite(change) else None
