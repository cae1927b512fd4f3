"""Making sure that the sampler holds the weights that the learner thinks it does."""

from collections.abc import Sequence

from ..rollouts.episode import Episode
from ..rollouts.model.adapter import Adapter
from .credit.samples import policy_sample
from .learner.gap import gap_limit, measure_gap, require_small_gap
from .learner.interface import Learning
from .learner.sample import Sample

# Enough tokens that rounding on a few cannot lift the mean, and few enough to cost little.
_TOKENS = 200
_MAX_EPISODES = 16


def confirm_sampler(
    learner: Learning, episodes: Sequence[Episode], adapter: Adapter | None, temperature: float, limit: float | None
) -> float:
    gap = sampler_gap(learner, episodes, adapter, temperature)
    require_small_gap(gap, gap_limit(learner.dtype, limit))
    return gap


def sampler_gap(learner: Learning, episodes: Sequence[Episode], adapter: Adapter | None, temperature: float) -> float:
    """Score a few episodes under the adapter that they were sampled from."""
    sampled = [episode for episode in episodes if episode.generated_tokens]
    samples: list[Sample] = []
    for episode in sampled[:: max(1, len(sampled) // _MAX_EPISODES)][:_MAX_EPISODES]:
        if sum(len(sample.positions) for sample in samples) < _TOKENS:
            samples.append(policy_sample(episode, [0.0] * len(episode.steps)))
    scores = learner.logprobs(samples, adapter, temperature) if samples else []
    return measure_gap(scores, (sample.sampler_logprobs or () for sample in samples))
