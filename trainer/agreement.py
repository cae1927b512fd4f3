"""Making sure that the sampler holds the weights that the learner thinks it does."""

from collections.abc import Sequence
from statistics import fmean

from ..rollouts.episode import Episode
from ..rollouts.model.adapter import Adapter
from .credit.samples import policy_sample
from .learner.gap import require_small_gap
from .learner.interface import Learning

_EPISODES = 6


def confirm_sampler(
    learner: Learning, episodes: Sequence[Episode], adapter: Adapter | None, temperature: float
) -> float:
    """Score a few episodes under the adapter that they were sampled from, and return the gap in nats a token."""
    sampled = [episode for episode in episodes if episode.generated_tokens]
    chosen = sampled[:: max(1, len(sampled) // _EPISODES)][:_EPISODES]
    samples = [policy_sample(episode, [0.0] * len(episode.steps)) for episode in chosen]
    scores = learner.logprobs(samples, adapter, temperature) if samples else []
    gaps = [
        abs(ours - theirs)
        for sample, logprobs in zip(samples, scores, strict=True)
        for ours, theirs in zip(logprobs, sample.sampler_logprobs or (), strict=True)
    ]
    gap = fmean(gaps) if gaps else 0.0
    require_small_gap(gap, learner.dtype)
    return gap
