"""A self-test, on the user's own hardware, of the parts that differ most from one machine to another."""

import asyncio
import sqlite3
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from ...rollouts.chat import ChatFormat
from ...rollouts.engine import Engine, Request
from ...rollouts.model.adapter import Adapter
from ...verifiers.base import InputError
from ...verifiers.sqlite import QueryError, run_query
from ..base_model import inspect_model
from ..config import Config
from ..errors import TrainingError
from ..learner.gap import gap_limit
from ..learner.interface import Learning
from ..learner.launch import Ranks, local_world_size, world_size
from ..learner.sample import Sample
from ..results import Diagnosis, SelfTest
from ..tracking.progress import Progress
from .plan import actual_placement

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

    async def gap(self, samples: list[Sample], adapter: Adapter | None) -> float:
        async with self.engine.paused():
            scores = self.learner.logprobs(samples, adapter, _TEMPERATURE)
        pairs = (zip(ours, s.sampler_logprobs or (), strict=True) for ours, s in zip(scores, samples, strict=True))
        return fmean(abs(ours - theirs) for pair in pairs for ours, theirs in pair)

    async def logprob_gap(self) -> Finding:
        gap, limit = await self.gap(await self.sample(None), None), self.gap_limit
        return gap <= limit, f"sampler and learner differ by {gap:.2g} nats a token; a run stops above {limit}"

    async def collectives(self) -> Finding:
        """A mean over copies is the same however ranks divide them, unless a rank's share is lost or counted twice."""
        samples = [_imitated(sample) for sample in await self.sample(None)]
        async with self.engine.paused():
            self.learner.load(None)
            alone = self.learner.step(samples[:1], 0.0).gradient_norm
            cancelling = [_imitated(sample, weight) for sample in samples[1:] for weight in (1.0, -1.0)]
            spread = self.learner.step([samples[0], *cancelling], 0.0).gradient_norm * (1 + len(cancelling))
        error = abs(spread / alone - 1)
        return (
            error < 0.1,
            f"the gradient on {world_size()} rank(s) changes by {error:.1%} when work is spread over them",
        )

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

    async def sleep_and_wake(self) -> Finding:
        before = await self.sample(None)
        gaps = [await self.gap(before, None), await self.gap(await self.sample(None), None)]
        return max(gaps) <= self.gap_limit, f"the gap is {gaps[0]:.2g} before and {gaps[1]:.2g} after"


def _imitated(sample: Sample, weight: float = 1.0) -> Sample:
    return Sample(sample.tokens, sample.positions, [weight] * len(sample.positions))


async def _sandbox(folder: Path) -> Finding:
    database, outside = folder / "doctor.sqlite", folder / "outside.sqlite"
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (1);")
    attempts = {
        "a write": "DELETE FROM t",
        "another file": "ATTACH '{}' AS outside".format(str(outside).replace("'", "''")),
        "an endless query": "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT COUNT(*) FROM r",
    }
    for name, sql in attempts.items():
        try:
            await run_query(str(database), sql, 0.5)
        except QueryError:
            continue
        return False, f"{name} was allowed"
    rows = (await run_query(str(database), "SELECT x FROM t", 5)).rows
    return len(rows) == 1 and not outside.exists(), f"SQL reads, and is refused {', '.join(attempts)}"


async def diagnose(config: Config, ranks: Ranks, progress: Progress) -> Diagnosis:
    tests: list[SelfTest] = []

    async def run(name: str, test: Callable[[], Awaitable[Finding]]) -> None:
        with progress.phase(f"Testing: {name}"):
            try:
                passed, detail = await test()
            except (OSError, RuntimeError, InputError, TrainingError, FloatingPointError) as error:
                passed, detail = False, str(error)
        tests.append(SelfTest(name=name, status="passed" if passed else "failed", detail=detail))

    base = inspect_model(config.model, config.revision, config.hardware.precision, ranks.device)
    placement, _ = actual_placement(config.hardware, local_world_size())
    with tempfile.TemporaryDirectory() as scratch:
        await run("sandbox", lambda: _sandbox(Path(scratch)))
        async with base.open_engine(config, placement, Path(scratch), config.lora.rank) as engine:
            learner = ranks.learner(base.source, config.lora, seed=0, pack_tokens=1)
            bench = _Bench(base.chat, engine, learner, gap_limit(learner.dtype, config.hardware.max_sampler_gap))
            await run(f"log-prob gap in {str(base.source.dtype).removeprefix('torch.')}", bench.logprob_gap)
            await run("collectives", bench.collectives)
            await run("adapter sync", bench.adapter_sync)
            if placement.engine == "vllm" and placement.shared:
                await run("sleep and wake", bench.sleep_and_wake)
            else:
                tests.append(SelfTest(name="sleep and wake", status="skipped", detail="no vLLM shares a GPU here"))
    return Diagnosis(ok=all(test.status != "failed" for test in tests), tests=tests)
