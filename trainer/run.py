"""The main loop: pick a parent, run a stage, gate its candidate, record the decision."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from ..rollouts.embedded.weights import version_of
from ..rollouts.model.adapter import Adapter
from ..verifiers.base import derive_seed
from .actor import Actor
from .agreement import confirm_sampler
from .config import Config
from .data import Data
from .evaluation import Evaluation, attempt_held_out, evaluation_of
from .gate.decision import decide
from .gate.evidence import Evidence
from .gate.probes import Probes
from .gate.statistics import paired_gain
from .interruption import Interruption
from .learner.interface import Learning
from .learner_scoring import LearnerScoring
from .lineage.checkpoints import checkpoint_in, save_checkpoint
from .lineage.folder import RunFolder, read_model, write_model
from .lineage.log import read_log
from .lineage.records import Record
from .results import HeldOutResult, Summary
from .stages.rehearsal import load_rehearsal
from .stages.stage import Workbench
from .tracking.dashboard import Dashboard
from .tracking.metrics import MetricsFile
from .training import train


class Run:
    def __init__(
        self,
        config: Config,
        data: Data,
        actor: Actor,
        build_learner: Callable[[], Learning],
        folder: RunFolder,
        cache_path: Path,
        dashboard: Dashboard,
        lag: int,
        interruption: Interruption,
    ) -> None:
        self._config = config
        self._data = data
        self._actor = actor
        self._learner = cache(build_learner)  # A finished run needs none.
        self._folder = folder
        self._cache = cache_path
        self._dashboard = dashboard
        self._lag = lag
        self._interruption = interruption
        self._progress = actor.progress
        self._probes = Probes(config.gate, actor.chat, LearnerScoring(actor.engine, self._learner), self._cache)

    async def finish(self, started: float) -> Summary:
        """Run every stage that has not been run, and report on the test split."""
        done = {record.stage_index for record in self._folder.records()} | set(self._folder.manifest().empty_stages)
        for index in range(len(self._config.schedule)):
            if index not in done:
                await self._run_stage(index)
        self._folder.resume_path.unlink(missing_ok=True)
        summary = await self._summarize(started)
        self._dashboard.summary(summary)
        return summary

    async def _run_stage(self, index: int) -> None:
        config, folder, kind = self._config, self._folder, self._config.schedule[index]
        parent = folder.parent()
        bench = Workbench(
            config,
            self._data.splits["train"],
            self._actor,
            self._learner(),
            await load_rehearsal(config, self._actor, self._cache),
            self._adapter_of(parent),
            index,
            self._lag,
            self._interruption,
        )
        report = await train(bench, folder, self._dashboard)
        self._progress.say(report.sentence)
        manifest = folder.manifest()
        if not report.updates:
            manifest.empty_stages[index] = f"{report.sentence} It left no candidate."
            write_model(folder.manifest_path, manifest)
            return
        name, candidate, incumbent = f"{index + 1:02}-{kind}", bench.learner.adapter(), folder.latest()
        evidence = await self._gate(name, candidate, incumbent)
        record = Record(
            name=name,
            stage_index=index,
            parent=parent.name if parent else None,
            incumbent=incumbent.name if incumbent else None,
            created=datetime.now(UTC),
            policy=manifest.start.model_copy(update={"model": config.model, "adapter_version": candidate.version}),
            config=self._config.model_dump(mode="json"),
            data=manifest.data,
            training=report.sentence,
            counts=report.counts,
            evidence=evidence,
        )
        folder.add(record, lambda path: save_checkpoint(path, candidate, self._data.trained_on))
        self._dashboard.checkpoint(record)
        self._progress.say(f"{name}: {evidence.sentence()}")

    def _adapter_of(self, record: Record | None) -> Adapter | None:
        return checkpoint_in(self._folder, record).load_adapter()

    async def _gate(self, name: str, candidate: Adapter, incumbent: Record | None) -> Evidence:
        before = await self._evaluate("gate", self._adapter_of(incumbent), incumbent.name if incumbent else "the start")
        with self._progress.phase(f"Probing {name} for forgetting"):
            probes = await self._probes.judge(candidate, self._config.alpha)
        after = await self._evaluate("gate", candidate, name)
        self._dashboard.transcripts(MetricsFile(self._folder.metrics_path).rows, [r.transcript for r in after.results])
        return decide(paired_gain(after.scores(), before.scores()), probes, self._config.alpha)

    async def _evaluate(self, split: str, adapter: Adapter | None, name: str) -> Evaluation:
        path = self._cache / f"{split}-{version_of(adapter)}.json"
        if not path.exists():
            config, label = self._config, f"Scoring {name} on the {split} split"
            seed = derive_seed(config.seed, split)
            tasks = self._data.splits[split]
            episodes = await attempt_held_out(self._actor, tasks, adapter, config.gate.samples, seed, label)
            # Evidence is only as good as the sampler's copy of the weights.
            async with self._actor.engine.paused():
                confirm_sampler(self._learner(), episodes, adapter, 1.0, config.hardware.max_sampler_gap)
            write_model(path, evaluation_of(episodes, config.gate.samples))
        return read_model(path, Evaluation)

    async def _summarize(self, started: float) -> Summary:
        latest = self._folder.latest()
        before = await self._evaluate("test", self._adapter_of(None), "the start")
        after = await self._evaluate("test", self._adapter_of(latest), latest.name) if latest else before
        gain = paired_gain(after.scores(), before.scores())
        pairs = [(old.transcript, new.transcript) for old, new in zip(before.results, after.results, strict=True)]
        shown = next((pair for pair in pairs if pair[0].status != "passed" and pair[1].status == "passed"), pairs[0])
        return Summary(
            **dict(read_log(self._folder.path)),
            test=HeldOutResult(
                before=gain.before, after=gain.after, gain=gain.gain, interval=(gain.low, gain.high), groups=gain.groups
            ),
            before=shown[0],
            after=shown[1],
            seconds=time.monotonic() - started,
        )
