"""The main loop: pick a parent, run a stage, gate its candidate, record the decision."""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

from ..rollouts.episode import Episode
from ..rollouts.model.adapter import Adapter
from .actor import Actor
from .agreement import confirm_sampler
from .config import Config
from .continuing.guarding import earlier_answers, suite_probes
from .continuing.suites import Suite
from .data import Data
from .evaluation import Evaluation, held_out_result, results_by_source
from .gate.judging import Judge, Repair
from .gate.plan import Plan, plan_attempt
from .gate.probe_files import open_probe_files
from .gate.repair import scale_back
from .gating import Gating
from .interruption import Interruption
from .learner.interface import Learning
from .learner_scoring import LearnerScoring
from .lineage.checkpoints import checkpoint_in, save_checkpoint
from .lineage.folder import RunFolder, write_model
from .lineage.log import read_log
from .lineage.records import Manifest, Record
from .results import Summary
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
        manifest: Manifest,
        suites: Sequence[Suite],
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
        self._manifest = manifest
        self._suites = suites
        self._cache = cache_path
        self._dashboard = dashboard
        self._lag = lag
        self._interruption = interruption
        self._progress = actor.progress
        scoring = LearnerScoring(actor.engine, self._learner)
        self._gating = Gating(config, data, actor, scoring, cache_path, self._confirm_sampler)

    async def finish(self, started: float) -> Summary:
        """Run every stage that has not been run, and report on the test split."""
        folder = self._folder
        if left := folder.stages_left(self._manifest):
            async with open_probe_files(self._config, self._data, self._config.alpha) as files:
                earlier, vetoes = suite_probes(self._suites, self._config, self._actor, self._gating)
                judges = [*self._gating.judges(files), *earlier]
                for index in left:
                    await self._run_stage(index, judges, vetoes)
        baseline = folder.baseline(self._manifest)
        before, after = await self._test(baseline), await self._test(folder.accepted(self._manifest.number) or baseline)
        test, newest = held_out_result(before, after), folder.manifest()
        is_newest = newest.number == self._manifest.number
        if is_newest:
            if newest.test != test:
                write_model(folder.manifest_path, newest.model_copy(update={"test": test}))
            folder.resume_path.unlink(missing_ok=True)  # Last, since the next run waits for this.
        summary = self._summarize(before, after, started)
        if is_newest:
            self._dashboard.summary(summary)
        return summary

    async def _run_stage(self, index: int, judges: Sequence[Judge], vetoes: Sequence[Judge]) -> None:
        config, folder, run = self._config, self._folder, self._manifest
        kind = config.schedule[index - run.first_stage]
        parent, incumbent, plan = folder.parent(), folder.latest(), self._plan(index)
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
            await earlier_answers(self._suites, config, self._actor, self._cache),
        )
        report = await train(bench, folder, self._dashboard)
        self._progress.say(report.sentence)
        manifest = folder.manifest()
        unproven = parent != incumbent
        # An empty last stage hands the error that was saved for it to the weights that it began from.
        if not report.updates and not (plan.last_chance and unproven):
            manifest.empty_stages[index] = f"{report.sentence} It left no candidate."
            write_model(folder.manifest_path, manifest)
            return
        name, trained = f"{index + 1:02}-{kind}", bench.learner.adapter()
        repair = Repair(partial(scale_back, trained, bench.parent), unproven)
        held = self._adapter_of(incumbent)
        candidate, evidence = await self._gating.attempt(judges, trained, held, plan, repair, vetoes)
        evidence = evidence.model_copy(update={"retry": run.retry})
        policy = {"model": config.model, "adapter_version": candidate.version, "agent": config.agent}
        if evidence.gain.measured:
            scored = await self._gating.gate_split.evaluate(candidate, plan.samples, f"Scoring {name}")
            self._dashboard.transcripts(MetricsFile(folder.metrics_path).rows, [r.transcript for r in scored.results])
        record = Record(
            name=name,
            run=run.number,
            stage_index=index,
            parent=parent.name if parent else None,
            incumbent=incumbent.name if incumbent else None,
            created=datetime.now(UTC),
            policy=manifest.start.model_copy(update=policy),
            config=config.model_dump(mode="json"),
            data=manifest.data,
            training=report.sentence,
            counts=report.counts,
            alarms=list(report.alarms),
            evidence=evidence,
        )
        folder.add(record, lambda path: save_checkpoint(path, candidate, self._data.trained_on))
        self._dashboard.checkpoint(record)
        self._progress.say(f"{name}: {evidence.sentence()}")

    def _adapter_of(self, record: Record | None) -> Adapter | None:
        return checkpoint_in(self._folder, record).load_adapter()

    def _plan(self, index: int) -> Plan:
        run = self._manifest
        earlier = [record.evidence for record in self._folder.records(run.number)]
        return plan_attempt(self._config.gate, self._gating.groups, len(run.stages), index - run.first_stage, earlier)

    async def _confirm_sampler(self, episodes: Sequence[Episode], adapter: Adapter | None) -> None:
        """Evidence is only as good as the sampler's copy of the weights."""
        async with self._actor.engine.paused():
            confirm_sampler(self._learner(), episodes, adapter, 1.0, self._config.hardware.max_sampler_gap)

    async def _test(self, record: Record | None) -> Evaluation:
        label = f"Scoring {record.name if record else 'the start'} on the test split"
        return await self._gating.test_split.evaluate(self._adapter_of(record), self._config.gate.samples, label)

    def _summarize(self, before: Evaluation, after: Evaluation, started: float) -> Summary:
        pairs = [(old.transcript, new.transcript) for old, new in zip(before.results, after.results, strict=True)]
        shown = next((pair for pair in pairs if pair[0].status != "passed" and pair[1].status == "passed"), pairs[0])
        return Summary(
            **dict(read_log(self._folder.path)),
            number=self._manifest.number,
            test=held_out_result(before, after),
            test_by_source=results_by_source(before, after),
            before=shown[0],
            after=shown[1],
            seconds=time.monotonic() - started,
        )
