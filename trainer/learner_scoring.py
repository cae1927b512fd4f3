"""An engine whose scores come from the learner."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager

from ..rollouts.engine import Continuation, Engine, Generate
from ..rollouts.model.adapter import Adapter
from .learner.interface import Learning
from .learner.sample import Sample


class LearnerScoring:
    """The probes' texts share long prefixes, which the learner computes once and vLLM once for each text."""

    def __init__(self, engine: Engine, learner: Callable[[], Learning]) -> None:
        self._engine = engine
        self._learner = learner

    @property
    def context_length(self) -> int:
        return self._engine.context_length

    def session(self) -> AbstractContextManager[Generate]:
        return self._engine.session()

    def paused(self) -> AbstractAsyncContextManager[None]:
        return self._engine.paused()

    async def score(self, continuations: Sequence[Continuation], adapter: Adapter | None) -> list[list[float]]:
        samples = [Sample(item.whole, item.positions, ()) for item in continuations]
        async with self.paused():
            return self._learner().logprobs(samples, adapter, 1.0)
