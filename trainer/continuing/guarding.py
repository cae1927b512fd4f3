"""Holding a run to the earlier ones: their gate splits probe its candidates, and their training tasks are rehearsed."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from ...rollouts.agent import Agent
from ...verifiers.base import InputError, derive_seed, digest
from ...verifiers.splits import fingerprint
from ..actor import Actor
from ..config import Config
from ..credit.samples import imitation_sample
from ..data import count_groups
from ..gate.judging import Judge
from ..gate.outlook import smallest_tolerance
from ..gating import Gating
from ..learner.sample import Sample
from ..lineage.folder import read_model, write_model
from ..stages.star import Trace
from .suites import Suite

_TOLERANCE = 0.05
# The share of tasks that change outcome in a candidate that has all but stood still.
_LEAST_CHURN = 0.02


class _Traces(BaseModel):
    traces: list[Trace]


def suite_probes(
    suites: Sequence[Suite], config: Config, actor: Actor, gating: Gating
) -> tuple[list[Judge], list[Judge]]:
    """Those that may choose a repair, and those that may only refuse, because they hold tasks of the gate split."""
    judges: list[Judge] = []
    vetoes: list[Judge] = []
    for suite in (suite for suite in suites if suite.gate):
        groups, against = count_groups(suite.gate), suite.checkpoint
        tolerance = config.gate.earlier_tolerance or _default_tolerance(groups, config.alpha)
        actor.progress.say(
            f"Run {suite.run}'s {groups:,} gate groups may fall {100 * tolerance:g} points below {against.name}. "
            f"An unharmed candidate can expect to meet {100 * smallest_tolerance(groups, config.alpha):.0f} or more."
        )
        agent = _agent(suite, actor)
        probe = gating.task_probe(suite.name, suite.gate, agent, suite.grading, tolerance, against.load_adapter())
        (vetoes if suite.shares_gate else judges).append(probe)
    return judges, vetoes


async def earlier_answers(suites: Sequence[Suite], config: Config, actor: Actor, cache: Path) -> list[list[Sample]]:
    """For each earlier run, what its accepted checkpoint answers and the verifier passes today."""
    if not config.rehearsal:
        return []
    runs = [await _answers(suite, config, actor, cache) for suite in suites if suite.train]
    return [[Sample(t.tokens, t.positions, [1.0] * len(t.positions)) for t in traces] for traces in runs if traces]


async def _answers(suite: Suite, config: Config, actor: Actor, cache: Path) -> list[Trace]:
    path = cache / f"rehearsal-{digest(fingerprint(suite.train), suite.grading, suite.checkpoint.version)}.json"
    with suppress(InputError):  # A missing or damaged file is only computed again.
        return read_model(path, _Traces).traces
    seed, label = derive_seed(config.seed, "rehearsal"), f"Answering run {suite.run}'s tasks, to rehearse them"
    own = Actor(_agent(suite, actor), actor.progress)
    traces = []
    for episode in await own.attempt(suite.train, suite.checkpoint.load_adapter(), 1, 0, seed, label=label):
        sample = imitation_sample(episode, episode.tokens[: episode.prompt_length])
        if episode.verdict.status == "passed" and sample.positions:
            tokens, positions = list(sample.tokens), list(sample.positions)
            traces.append(Trace(task=episode.task.id, hinted=False, tokens=tokens, positions=positions))
    write_model(path, _Traces(traces=traces))
    return traces


def _agent(suite: Suite, actor: Actor) -> Agent:
    return Agent(suite.config.agent, actor.chat, actor.engine, suite.grader, suite.toolbox)


def _default_tolerance(groups: int, alpha: float) -> float:
    """A finished run's gate split cannot grow, and one that nothing can pass would end the lineage."""
    return min(max(_TOLERANCE, math.ceil(100 * smallest_tolerance(groups, alpha, _LEAST_CHURN)) / 100), 1.0)
