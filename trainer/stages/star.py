"""STaR: sample, keep what the verifier passes, retry failures with a hint, and fine-tune without it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from math import ceil

from pydantic import BaseModel

from ...rollouts.constraints.grammar import Span
from ...rollouts.episode import Episode
from ...verifiers.task import Task
from ..agreement import confirm_sampler
from ..credit.samples import imitation_sample, shows_its_work
from ..learner.sample import Sample
from .mixing import mixed_in_rotation, source_metrics
from .stage import Advance, StageReport, Workbench, decayed

# Of a pass's time, for the progress bar alone.
_SAMPLING_SHARE = 0.5


class Trace(BaseModel):
    task: str
    hinted: bool
    tokens: list[int]
    positions: list[int]
    spans: list[tuple[int, int, int]] = []
    """Where a constraint starts and ends, and its index in the state's `grammars`."""


class StarState(BaseModel):
    traces: list[Trace] = []
    """Earlier rounds' first."""
    grammars: list[str] = []
    inherited: int = 0
    passes: int = 0
    batches: list[list[int]] = []
    """This pass's, as indices of traces; empty until it has sampled."""
    batches_done: int = 0
    updates: int = 0


class Star:
    def __init__(self, bench: Workbench, state: StarState) -> None:
        self._bench = bench
        self._settings = bench.config.star
        self.state = state

    @property
    def progress(self) -> float:
        state = self.state
        within = (
            _SAMPLING_SHARE + (1 - _SAMPLING_SHARE) * state.batches_done / len(state.batches) if state.batches else 0
        )
        return (state.passes + within) / self._settings.passes

    async def advance(self) -> Advance:
        state = self.state
        advance = await self._train() if state.batches else await self._collect()
        if state.batches_done == len(state.batches):
            state.passes, state.batches, state.batches_done = state.passes + 1, [], 0
        return advance

    async def close(self) -> None:
        """STaR trains on all that it has sampled before it samples again."""

    def report(self) -> StageReport:
        traces = self.state.traces[self.state.inherited :]
        hinted = sum(trace.hinted for trace in traces)
        sentence = f"STaR kept {len(traces)} traces, of which {hinted} needed a hint."
        return StageReport(self.state.updates, {"own_traces": len(traces) - hinted, "hinted_traces": hinted}, sentence)

    async def _collect(self) -> Advance:
        bench, settings, state = self._bench, self._settings, self.state
        tasks = self._tasks_of_pass()
        adapter = bench.learner.adapter() if state.updates else bench.parent

        async def attempt(tasks: Sequence[Task], hint: str | None) -> list[Episode]:
            seed = bench.seed("star", state.passes, hint is not None)
            label = "Retrying with a hint" if hint else "Attempting tasks"
            return await bench.actor.attempt(
                tasks, adapter, settings.samples, settings.temperature, seed, label=label, hint=hint
            )

        attempts = await attempt(tasks, None)
        own = [episode for episode in attempts if episode.verdict.status == "passed"]
        solved = {episode.task.id for episode in own}
        unsolved = [task for task in tasks if task.id not in solved and task.reference]  # A hint needs a reference.
        retries = await attempt(unsolved, settings.hint) if settings.hint else []
        has_tools = bench.config.agent.has_tools
        hinted = [e for e in retries if e.verdict.status == "passed" and shows_its_work(e, has_tools)]
        limit = bench.config.hardware.max_sampler_gap
        gap = await bench.on_learner(
            lambda: confirm_sampler(bench.learner, attempts, adapter, settings.temperature, limit)
        )
        earlier = len(state.traces)
        state.traces += self._traces(own, hinted=False) + self._traces(hinted, hinted=True)
        state.batches = self._batches(earlier)
        metrics = {
            "solved": len(solved) / len(tasks),
            "solved_with_hint": len({episode.task.id for episode in hinted}) / len(tasks),
            "traces": len(state.traces) - earlier,
            "sampler_gap": gap,
        }
        return Advance(metrics | source_metrics("solved", ((task, task.id in solved) for task in tasks)), attempts)

    def _tasks_of_pass(self) -> list[Task]:
        """Passes go round one shuffle, so that every task of a source is tried before any is tried again."""
        bench = self._bench
        tasks, weights = bench.random("order").sample(bench.tasks, len(bench.tasks)), bench.config.tasks.weights
        return mixed_in_rotation(tasks, weights, self._settings.tasks, self.state.passes, partial(bench.random, "mix"))

    def _traces(self, episodes: Sequence[Episode], hinted: bool) -> list[Trace]:
        """The shortest distinct ones: a longer trace to the same answer mostly holds detours."""
        agent = self._bench.actor.agent
        kept: dict[str, list[Trace]] = defaultdict(list)
        for episode in sorted(episodes, key=lambda episode: len(episode.tokens)):
            sample = imitation_sample(episode, agent.prompt_tokens(episode.task))
            trace = Trace(
                task=episode.task.id,
                hinted=hinted,
                tokens=list(sample.tokens),
                positions=list(sample.positions),
                spans=[self._stored(span) for span in sample.spans],
            )
            if len(kept[trace.task]) < self._settings.traces_per_task and trace not in kept[trace.task]:
                kept[trace.task].append(trace)
        return [trace for traces in kept.values() for trace in traces]

    def _stored(self, span: Span) -> tuple[int, int, int]:
        grammars = self.state.grammars
        if span.grammar.text not in grammars:
            grammars.append(span.grammar.text)
        return span.start, span.end, grammars.index(span.grammar.text)

    def _sample(self, trace: Trace) -> Sample:
        chat, grammars = self._bench.actor.chat, self.state.grammars
        spans = [Span(start, end, chat.vocabulary.grammar(grammars[index])) for start, end, index in trace.spans]
        return Sample(trace.tokens, trace.positions, [1.0] * len(trace.positions), spans=spans)

    def _batches(self, earlier: int) -> list[list[int]]:
        """The new traces, and at most as many earlier ones, so that a pass costs the same however long the run."""
        traces, random = self.state.traces, self._bench.random("batches", self.state.passes)
        new = range(earlier, len(traces))
        fresh = {tuple(traces[index].tokens) for index in new}
        older = list(
            {tuple(traces[i].tokens): i for i in range(earlier) if tuple(traces[i].tokens) not in fresh}.values()
        )
        mix = [*new, *random.sample(older, min(len(older), len(new)))]
        count = ceil(len(mix) / self._settings.batch_size)
        batches = []
        for _ in range(self._settings.epochs):
            random.shuffle(mix)
            batches += [mix[first::count] for first in range(count)]
        return batches

    async def _train(self) -> Advance:
        state = self.state
        traces = [state.traces[index] for index in state.batches[state.batches_done]]
        samples = [self._sample(trace) for trace in traces]
        rate = decayed(self._settings.learning_rate, state.batches_done / len(state.batches))
        bench = self._bench
        update = await bench.on_learner(lambda: bench.learner.step(bench.with_rehearsal(samples, state.updates), rate))
        state.batches_done += 1
        state.updates += 1
        return Advance(asdict(update) | {"learning_rate": rate})
