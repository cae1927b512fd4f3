"""A self-test, on the user's own hardware, of the parts that differ most from one machine to another."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import torch

from ...rollouts.chat import ChatFormat
from ...rollouts.engine import Continuation, Engine, Request
from ...rollouts.model.adapter import Adapter
from ...rollouts.model.loading import default_pack_tokens
from ...verifiers.base import InputError
from ..base_model import inspect_model
from ..config import Config
from ..errors import TrainingError
from ..findings import Diagnosis, SelfTest
from ..learner.gap import gap_limit, measure_gap
from ..learner.interface import Learning
from ..learner.launch import Ranks, local_world_size, world_size
from ..learner.sample import Sample
from ..tracking.progress import Progress
from .confinement import check_confinement
from .plan import actual_placement, say_if_ranks_are_missing

_PROMPTS = ("Describe a quiet harbour.", "Explain how bread rises.", "List uses for a rope.", "Tell a short story.")
_TOKENS = 32
_TEMPERATURE = 0.8  # At 1, a server that reports untempered log-probs would go unnoticed.
_MAX_STEPS, _RATE = 12, 1e-3

Finding = tuple[bool, str]


@dataclass
class _Bench:
    chat: ChatFormat
    engine: Engine
    learner: Learning
    gap_limit: float

    async def sample(self, adapter: Adapter | None, temperature: float = _TEMPERATURE) -> list[Sample]:
        async def one(seed: int, text: str) -> Sample:
            prompt = self.chat.encode_prompt([{"role": "user", "content": text}])
            with self.engine.session() as generate:
                said = await generate(Request(prompt, _TOKENS, adapter, seed, temperature, frozenset()))
            tokens = [*prompt, *said.tokens]
            return Sample(tokens, range(len(prompt), len(tokens)), [1.0] * len(said.tokens), said.logprobs)

        return await asyncio.gather(*(one(seed, text) for seed, text in enumerate(_PROMPTS)))

    async def gap(self, samples: list[Sample], adapter: Adapter | None, temperature: float = _TEMPERATURE) -> float:
        async with self.engine.paused():
            scores = self.learner.logprobs(samples, adapter, temperature)
        return measure_gap(scores, (sample.sampler_logprobs or () for sample in samples))

    async def logprob_gap(self) -> Finding:
        gap, limit = await self.gap(await self.sample(None), None), self.gap_limit
        return gap <= limit, f"the gap between sampler and learner is {gap:.2g}; a run stops above {limit}"

    async def collectives(self) -> Finding:
        """Only one sample has a weight, so the gradient is the same whichever rank that sample is dealt to."""
        samples = await self.sample(None)
        errors = []
        async with self.engine.paused():
            for chosen in samples:
                alone = self.learner.step([_imitated(chosen)], 0.0).gradient_norm
                among = self.learner.step([_imitated(s, float(s is chosen)) for s in samples], 0.0).gradient_norm
                errors.append(abs(among * len(samples) / alone - 1))
        return max(errors) < 0.1, f"gradients change by {max(errors):.1%} at most when dealt to {world_size()} ranks"

    async def adapter_sync(self) -> Finding:
        """Train away from the base's own answers until the adapter is unmistakable, then sample from it."""
        limit = self.gap_limit
        before, adapter = await self.sample(None), None
        for _ in range(_MAX_STEPS):
            async with self.engine.paused():
                self.learner.step([_imitated(sample, -1.0) for sample in before], _RATE)
                adapter = self.learner.adapter()
            if await self.gap(before, adapter) > 5 * limit:
                break
        samples = await self.sample(adapter)
        right, wrong = await self.gap(samples, adapter), await self.gap(samples, None)
        return right <= limit < wrong, f"a new adapter's samples are {right:.2g} from it, and {wrong:.2g} from the base"

    async def scoring(self) -> Finding:
        """Scoring many texts at once takes another path through the engine than sampling does."""
        adapter, samples = self.learner.adapter(), await self.sample(None)
        texts = [Continuation(s.tokens[: s.positions[0]], s.tokens[s.positions[0] :]) for s in samples]
        scores = await self.engine.score(texts, adapter)
        scored = [replace(sample, sampler_logprobs=values) for sample, values in zip(samples, scores, strict=True)]
        gap = await self.gap(scored, adapter, 1.0)
        return gap <= self.gap_limit, f"the engine's scores are {gap:.2g} from the learner's"

    async def full_step(self, tokens: int) -> Finding:
        """A whole micro-batch on every rank, and then the engine must still have room."""
        length = min(256, tokens, self.engine.context_length)
        rows = range(tokens // length * world_size())
        samples = [
            Sample(Random(row).choices(range(100), k=length), range(1, length), [1.0] * (length - 1)) for row in rows
        ]
        async with self.engine.paused():
            norm = self.learner.step(samples, 0.0).gradient_norm
        await self.sample(None)
        memory = f", in {torch.cuda.max_memory_reserved() / 1e9:.1f} GB" if torch.cuda.is_available() else ""
        return norm > 0, f"{tokens:,} tokens a rank were trained on{memory}"

    async def sleep_and_wake(self) -> Finding:
        """Measuring a gap puts the engine to sleep, with the adapter loaded."""
        adapter = self.learner.adapter()
        before = await self.gap(await self.sample(adapter), adapter)
        after = await self.gap(await self.sample(adapter), adapter)
        return max(before, after) <= self.gap_limit, f"an adapter's gap is {before:.2g} before and {after:.2g} after"


def _imitated(sample: Sample, weight: float = 1.0) -> Sample:
    return Sample(sample.tokens, sample.positions, [weight] * len(sample.positions))


async def diagnose(config: Config, ranks: Ranks, progress: Progress) -> Diagnosis:
    tests: list[SelfTest] = []

    async def run(name: str, test: Callable[[], Awaitable[Finding]], skip: str | None = None) -> None:
        if skip:
            tests.append(SelfTest(name=name, status="skipped", detail=skip))
            return
        with progress.phase(f"Testing: {name}"):
            try:
                passed, detail = await test()
            except (OSError, RuntimeError, InputError, TrainingError, FloatingPointError) as error:
                passed, detail = False, str(error)
        tests.append(SelfTest(name=name, status="passed" if passed else "failed", detail=detail))

    hardware = config.hardware
    say_if_ranks_are_missing(hardware, progress)
    base = inspect_model(config.model, config.revision, hardware.precision, ranks.device)
    placement, _ = actual_placement(hardware, local_world_size())
    with tempfile.TemporaryDirectory() as scratch:
        await run("sandbox", lambda: check_confinement(config, Path(scratch)))
        async with base.open_engine(config, placement, Path(scratch), config.lora.rank) as engine:
            learner = ranks.learner(base.source, config.lora, 0, hardware.pack_tokens)
            bench = _Bench(base.chat, engine, learner, gap_limit(learner.dtype, hardware.max_sampler_gap))
            await run(f"log-prob gap in {base.precision}", bench.logprob_gap)
            await run("collectives", bench.collectives, skip="there is one rank" if world_size() == 1 else None)
            await run("adapter sync", bench.adapter_sync)
            await run("scoring", bench.scoring)
            pack_tokens = max(2, hardware.pack_tokens or default_pack_tokens(ranks.device))
            await run("full-size step", lambda: bench.full_step(pack_tokens))
            sleeps = placement.engine == "vllm" and placement.shared
            await run("sleep and wake", bench.sleep_and_wake, skip=None if sleeps else "no vLLM shares a GPU here")
    return Diagnosis(ok=all(test.status != "failed" for test in tests), tests=tests)
