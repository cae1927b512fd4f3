"""Episodes as the learner's samples. Only tokens that the policy sampled carry a weight."""

import re
from collections import defaultdict
from collections.abc import Sequence

from ...rollouts.episode import Episode
from ..hints import WRITTEN_KINDS
from ..learner.sample import Sample
from .advantages import step_advantages
from .budgets import Budget
from .rewards import rewards_of

_CITES_HINT = re.compile(r"\bhint|\b(given|provided|correct) (answer|query|solution)\b", re.IGNORECASE)
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_LIST_MARKER = re.compile(r"^\W*\d+[.)]\s|\bstep \d+", re.IGNORECASE | re.MULTILINE)
_LEAST_WORK = 60  # Characters before an answer that has no number.


def policy_samples(episodes: Sequence[Episode], step_reward: float, budgets: Sequence[Budget]) -> list[list[Sample]]:
    """The samples of each task whose attempts differ in reward; the others have nothing to teach."""
    groups: dict[str, list[Episode]] = defaultdict(list)
    for episode in episodes:
        if episode.verdict.score is not None:
            groups[episode.task.id].append(episode)
    teaching = []
    for group in groups.values():
        advantages = step_advantages(rewards_of(group, step_reward, budgets))
        if any(map(any, advantages)):
            pairs = zip(group, advantages, strict=True)
            teaching.append([policy_sample(episode, values) for episode, values in pairs if episode.generated_tokens])
    return teaching


def policy_sample(episode: Episode, advantages: Sequence[float]) -> Sample:
    trained = [
        (position, advantage, logprob)
        for step, advantage in zip(episode.steps, advantages, strict=True)
        for position in range(step.start, step.end)
        if (logprob := episode.logprobs[position]) is not None
    ]
    positions, weights, logprobs = zip(*trained, strict=True)
    return Sample(episode.tokens, positions, weights, logprobs, spans=episode.spans)


def imitation_sample(episode: Episode, prompt: Sequence[int]) -> Sample:
    """The episode as if it had followed `prompt`, which is how a hint is removed."""
    shift = len(prompt) - episode.prompt_length
    positions = [position + shift for position in episode.sampled_positions]
    spans = [span.moved(shift) for span in episode.spans]
    return Sample([*prompt, *episode.tokens[episode.prompt_length :]], positions, [1.0] * len(positions), spans=spans)


def shows_its_work(episode: Episode, has_tools: bool) -> bool:
    """Whether a hinted success would still make sense with the hint removed."""
    text = "\n".join(step.text for step in episode.steps)
    if any(cited[0].casefold() not in episode.task.reference.casefold() for cited in _CITES_HINT.finditer(text)):
        return False
    if episode.task.kind in WRITTEN_KINDS:
        return True
    if has_tools:
        return any(call.ok for call in episode.calls)
    if "database" in episode.task.columns:
        return True  # The query is the work.
    # The answer must be worked out, not announced first.
    if given := _numbers(episode.task.reference):
        written = _numbers(_LIST_MARKER.sub("", text))
        return bool(written) and written[0] not in given
    stated = re.search(rf"(?<!\w){re.escape(episode.task.reference)}(?!\w)", text) if episode.task.reference else None
    return (stated.start() if stated else len(text)) >= _LEAST_WORK


def _numbers(text: str) -> list[float]:
    return [float(number.replace(",", "")) for number in _NUMBER.findall(text)]
