"""The drift probe: how much less likely a candidate finds the base's own answers to general prompts."""

from ...rollouts.chat import ChatFormat
from ...rollouts.engine import Continuation, Engine
from ...verifiers.base import digest
from .probe import MIN_ITEMS, Comparison, Probe
from .prompts import answer_requests, read_items, sample_answers
from .sign_flip import Floats
from .statistics import upper_bound


class DriftProbe(Probe):
    """The answers are sampled at temperature 1, so the rise estimates the KL divergence from the base."""

    name = "drift"
    unit = "nats a token"

    def __init__(self, chat: ChatFormat, context_length: int, tolerance: float) -> None:
        self.tolerance = tolerance
        self._requests = answer_requests(chat, context_length, read_items("drift_prompts.txt"), seed=0)

    @property
    def key(self) -> str:
        return digest([(item.prompt, item.max_tokens, item.seed, sorted(item.stop_ids)) for item in self._requests])

    async def continuations(self, engine: Engine) -> list[Continuation]:
        return await sample_answers(engine, self._requests) if len(self._requests) >= MIN_ITEMS else []

    def compare(self, base: Floats, candidate: Floats, lengths: Floats, alpha: float) -> Comparison:
        before, after = (float(-logprobs.sum() / lengths.sum()) for logprobs in (base, candidate))
        return Comparison(before, after, after - before, upper_bound(base - candidate, lengths, alpha))
