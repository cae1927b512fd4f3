"""An episode as text for a terminal."""

from ..tracking.episodes import StoredEpisode
from ..tracking.text import clipped, printable

_CHARACTERS = 600
_LABEL = 10


def describe(episode: StoredEpisode, full: bool) -> str:
    """Only the heading starts at the margin, and only labels after it, so no text can pass for either."""
    place = (
        f"stage {episode.stage}, step {episode.step}"
        if episode.split == "train"
        else f"{episode.split} split, {episode.checkpoint}"
    )
    source = f" ({' '.join(episode.source.split())})" if episode.source else ""
    attempt = f", attempt {episode.attempt} of {episode.attempts}" if episode.attempts > 1 else ""
    parts = [("question", episode.question)]
    for turn in episode.turns:
        parts += [("agent", turn.text), *(("tool", observation) for observation in turn.observations)]
    parts += [("verdict", episode.reason), ("reward", _components(episode))]
    lines = [f"{episode.status.upper()}  {place}, task {episode.task}{source}{attempt}"]
    for label, text in parts:
        shown = text.strip("\n") if full or label == "reward" else clipped(text.strip("\n"), _CHARACTERS)
        lines.append(f"  {label:<{_LABEL}}" + shown.replace("\n", "\n  " + " " * _LABEL))
    return printable("\n".join(lines))


def _components(episode: StoredEpisode) -> str:
    parts = ["no score" if episode.score is None else f"score {episode.score:.4g}"]
    if episode.step_reward is not None:
        by_turn = " ".join(f"{score:g}" for score in episode.step_scores or ())
        parts.append(f"steps {episode.step_reward:+.4g} (turns scored {by_turn})")
    if episode.token_charge is not None:
        parts.append(f"token charge {-episode.token_charge:z.4g}")
    if episode.shaping:
        parts.append(f"shaping {episode.shaping:+.4g}")
    parts += [f"{name} {'none' if value is None else format(value, '.4g')}" for name, value in episode.rewards.items()]
    mean = " on average" if episode.split != "train" and episode.attempts > 1 else ""
    ending = f", {episode.ending.replace('_', ' ')}" if episode.ending else ""
    return f"{', '.join(parts)}; {episode.tokens:,.0f} tokens{mean}{ending}"
