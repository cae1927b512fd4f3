"""Takes out of the user's shaping whatever would pay an episode for repeating itself or for giving up."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from ...rollouts.episode import Episode


@dataclass(frozen=True)
class _Effort:
    score: float | None
    failed: bool
    tokens: int
    distinct_calls: int
    repeats: int
    """Calls that an earlier one matches in name, arguments and result."""
    blank: bool

    @classmethod
    def of(cls, episode: Episode) -> "_Effort":
        calls = [(call.name, json.dumps(call.arguments, sort_keys=True), call.observation) for call in episode.calls]
        distinct, verdict = len(set(calls)), episode.verdict
        failed, blank = verdict.status == "failed", episode.answer == ""
        return cls(verdict.score, failed, episode.generated_tokens, distinct, len(calls) - distinct, blank)

    def shorter_failure_than(self, other: "_Effort") -> bool:
        return self.failed and self.score == other.score and self.tokens < other.tokens

    def may_not_beat(self, other: "_Effort") -> bool:
        gave_up = self.failed and (self.distinct_calls < other.distinct_calls or self.blank > other.blank)
        return self.score == other.score and (gave_up or self.repeats > other.repeats)


def fair_shaping(group: Sequence[Episode]) -> list[float]:
    """Of the attempts at one task. A value is only ever lowered, and only to that of an attempt with the same score."""
    if not any(episode.shaping or episode.penalty for episode in group):
        return [0.0] * len(group)
    efforts = [_Effort.of(episode) for episode in group]
    values = []
    for episode, own in zip(group, efforts, strict=True):
        escaped = [peer.penalty for peer, other in zip(group, efforts, strict=True) if own.shorter_failure_than(other)]
        values.append(episode.shaping + min([episode.penalty, *escaped]) - episode.penalty)
    ceilings = [[index for index, other in enumerate(efforts) if own.may_not_beat(other)] for own in efforts]
    while True:  # A ceiling may itself be lowered.
        lowered = [min(values[index] for index in (own, *above)) for own, above in enumerate(ceilings)]
        if lowered == values:
            return values
        values = lowered
