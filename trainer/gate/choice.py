"""Probes whose score is the probability of the right reply among a few. Small models cannot choose by letter."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from ...rollouts.chat import ChatFormat
from ...rollouts.engine import Continuation
from ...rollouts.model.packing import shared_length
from .probe import ProbabilityProbe, Replies
from .sign_flip import ROUNDING, Floats

# Fixed, so that whether the base can do the probe does not depend on how many attempts a run declares.
_ABOVE_CHANCE_ALPHA = 0.001


class ChoiceProbe(ProbabilityProbe):
    """The first reply to each question is the right one."""

    def _probabilities(self, first: Floats, together: Floats) -> Floats:
        return np.exp(first - together)

    def informative(self, base: Floats) -> bool:
        lead = self.scores(base) - self._item_means(1 / self._sizes)
        margin = stats.t.isf(_ABOVE_CHANCE_ALPHA, len(lead) - 1) * lead.std(ddof=1) / np.sqrt(len(lead))
        return bool(lead.mean() > margin + ROUNDING)


def encode_choices(chat: ChatFormat, prompt: Sequence[int], texts: Sequence[str]) -> Replies:
    """What the replies all start with cannot tell them apart, so it is not scored."""
    wholes = [np.array([*prompt, *chat.encode_text(text)]) for text in texts]
    shared = min(shared_length(wholes[0], tokens[:-1]) for tokens in wholes)
    return [Continuation(tokens[:shared].tolist(), tokens[shared:].tolist()) for tokens in wholes]
