"""How a run spends its error rate, and what its sizes can show. All of it is fixed before a candidate is scored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .config import GateConfig
from .evidence import Evidence

_SAVE_ERROR_BELOW_GROUPS = 300
_EARLY_SHARE = 0.04
_SAMPLE_BELOW_GROUPS = 140
_MOST_SAMPLES = 16


@dataclass(frozen=True)
class Plan:
    """For one stage's attempt at the gate."""

    alpha: float
    """For the test of a gain."""
    harm_alpha: float
    """For the test of a loss, and for the probes."""
    samples: int
    last_chance: bool = False
    """The run has saved its error for this attempt."""
    greedy_too: bool = False
    """The gate chose to sample, and the user will be served greedy answers, so those must improve as well."""


def plan_attempt(config: GateConfig, groups: int, stages: int, stage: int, earlier: Sequence[Evidence]) -> Plan:
    """`earlier` is the evidence that the run has recorded, so that a resumed run can spend only what is left.

    A small gate split saves nearly all the error for the last stage. Before it, only a very clear gain is accepted.
    """
    left = config.error_rate - sum(evidence.alpha for evidence in earlier if evidence.gain.measured)
    saving, last = groups < _SAVE_ERROR_BELOW_GROUPS, stage == stages - 1
    alpha = _EARLY_SHARE * config.error_rate / (stages - 1) if saving and not last else left / (stages - stage)
    # A run keeps to one measure. Records that do not name theirs used the setting.
    samples = (earlier[0].samples or config.samples) if earlier else samples_for(config, groups)
    return Plan(alpha, config.alpha(stages), samples, last_chance=saving and last, greedy_too=samples > config.samples)


def last_alpha(config: GateConfig, groups: int, stages: int) -> float:
    """The least that the last stage has for its test of a gain."""
    return config.error_rate - (stages - 1) * plan_attempt(config, groups, stages, 0, ()).alpha


def samples_for(config: GateConfig, groups: int) -> int:
    """Unless the user chose, a few groups get about as many episodes as `max_groups` would."""
    if "samples" in config.model_fields_set or groups >= _SAMPLE_BELOW_GROUPS:
        return config.samples
    return min(math.ceil(config.max_groups / max(groups, 1)), _MOST_SAMPLES)
