"""The multiple-choice probe: the probability of a sentence's right ending among four."""

import numpy as np
from scipy.special import softmax

from ...rollouts.chat import ChatFormat
from ...rollouts.engine import Continuation, Engine
from ...verifiers.base import digest
from .probe import MIN_ITEMS, Comparison, Probe
from .prompts import encode_question, read_items
from .sign_flip import ROUNDING, Floats
from .statistics import upper_bound

_PROMPT = "Tell me something that is true."
_CHOICES = 4
# Fixed, so that whether the base can do the probe does not depend on how many attempts a run declares.
_ABOVE_CHANCE_ALPHA = 0.001


class ChoiceProbe(Probe):
    """Every sentence is a reply to one prompt, which is computed once; small models cannot choose by letter."""

    name = "multiple choice"
    unit = "probability"

    def __init__(self, chat: ChatFormat, context_length: int, tolerance: float) -> None:
        self.tolerance = tolerance
        self._endings: list[Continuation] = []
        prompt = encode_question(chat, _PROMPT)
        for line in read_items("choices.txt"):
            opening, *endings = line.split(" | ")
            # Whole sentences are encoded, since an ending alone may split into other tokens.
            sentences = [[*prompt, *chat.encode_text(f"{opening} {ending}")] for ending in endings]
            if max(map(len, sentences)) <= context_length:
                shared = _shared_length(sentences)
                self._endings += [Continuation(tokens[:shared], tokens[shared:]) for tokens in sentences]

    @property
    def key(self) -> str:
        return digest([(ending.context, ending.tokens) for ending in self._endings])

    async def continuations(self, engine: Engine) -> list[Continuation]:
        return self._endings if len(self._endings) >= MIN_ITEMS * _CHOICES else []

    def compare(self, base: Floats, candidate: Floats, lengths: Floats, alpha: float) -> Comparison:
        before, after = (softmax(logprobs.reshape(-1, _CHOICES), axis=1)[:, 0] for logprobs in (base, candidate))
        each_once = np.ones(len(before))
        return Comparison(
            base=float(before.mean()),
            candidate=float(after.mean()),
            drop=float((before - after).mean()),
            bound=upper_bound(before - after, each_once, alpha),
            informative=upper_bound(1 / _CHOICES - before, each_once, _ABOVE_CHANCE_ALPHA) < -ROUNDING,
        )


def _shared_length(sentences: list[list[int]]) -> int:
    """How many tokens all the sentences start with, leaving each at least one to score."""
    most = min(map(len, sentences)) - 1
    return next((index for index in range(most) if len({tokens[index] for tokens in sentences}) > 1), most)
