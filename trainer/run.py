"""The main loop: pick a parent, run a stage, gate its candidate, record the decision."""

import time
from datetime import UTC, datetime
from functools import cached_property

from accelerate import Accelerator

from ..rollouts.embedded.weights import version_of
from ..rollouts.model.adapter import Adapter
from ..verifiers.base import derive_seed
from .actor import Actor
from .base_model import BaseModelInfo
from .config import Config
from .data import Data
from .evaluation import Evaluation, evaluate_policy
from .gate.decision import decide
from .gate.evidence import Evidence
from .gate.probes import Probes
from .gate.statistics import paired_gain
from .learner.learner import Learner
from .lineage.checkpoints import checkpoint_in
from .lineage.folder import RunFolder, read_model, write_model
from .lineage.log import read_log
from .lineage.records import Record
from .lineage.resume import ResumeState
from .results import HeldOutResult, Summary
from .stages.grpo import Grpo, GrpoState
from .stages.rehearsal import load_rehearsal
from .stages.stage import Metrics, Stage, Workbench
from .stages.star import Star, StarState
from .tracking.metrics import MetricsFile

_TITLES = {"star": "STaR", "grpo": "GRPO"}


class Run:
    def __init__(self, config: Config, data: Data, base: BaseModelInfo, actor: Actor, folder: RunFolder) -> None:
        self._config = config
        self._data = data
        self._base = base
        self._actor = actor
        self._folder = folder
        self._progress = actor.progress
        self._metrics = MetricsFile(folder.metrics_path)
        self._probes = Probes(config.gate, actor.chat, actor.engine, folder.cache_path)

    @cached_property
    def _learner(self) -> Learner:
        config = self._config
        seed = derive_seed(config.seed, "lora")
        return Learner(self._base.source, config.lora, Accelerator(), seed, config.hardware.pack_tokens)

    async def finish(self, started: float) -> Summary:
        """Run every stage that has not been run, and report on the test split."""
        done = {record.stage_index for record in self._folder.records()} | set(self._folder.manifest().empty_stages)
        for index in range(len(self._config.schedule)):
            if index not in done:
                await self._run_stage(index)
        self._folder.resume_path.unlink(missing_ok=True)
        return await self._summarize(started)

    async def _run_stage(self, index: int) -> None:
        folder, kind = self._folder, self._config.schedule[index]
        parent = folder.parent()
        stage = await self._train(index, self._adapter_of(parent))
        report = stage.report()
        self._progress.say(report.sentence)
        manifest = folder.manifest()
        if not report.updates:
            manifest.empty_stages[index] = f"{report.sentence} It left no candidate."
            write_model(folder.manifest_path, manifest)
            return
        name, candidate, incumbent = f"{index + 1:02}-{kind}", self._learner.adapter(), folder.latest()
        evidence = await self._gate(name, candidate, incumbent)
        record = Record(
            name=name,
            stage_index=index,
            parent=parent.name if parent else None,
            incumbent=incumbent.name if incumbent else None,
            created=datetime.now(UTC),
            policy=manifest.start.model_copy(update={"adapter_version": candidate.version}),
            config=self._config.model_dump(mode="json"),
            data=manifest.data,
            training=report.sentence,
            counts=report.counts,
            evidence=evidence,
        )
        folder.add(record, candidate.save)
        self._progress.say(f"{name}: {evidence.sentence()}")

    async def _train(self, index: int, parent: Adapter | None) -> Stage:
        config, learner, kind = self._config, self._learner, self._config.schedule[index]
        label = f"{_TITLES[kind]} (stage {index + 1} of {len(config.schedule)})"
        saved = ResumeState.load(self._folder.resume_path)
        if saved is not None and saved.stage_index == index:
            self._metrics.rewind(saved.metrics_size)
            learner.load(saved.adapter, saved.optimizer)
        else:
            saved = None
            learner.load(parent)
        rehearsal = await load_rehearsal(config, self._actor, self._folder.cache_path)
        bench = Workbench(config, self._data.splits["train"], self._actor, learner, rehearsal, parent, index)
        stage = self._build_stage(bench, saved.stage_json if saved else None)
        if saved:
            self._progress.say(f"Resuming {label} at {stage.progress:.0%}.")
        else:
            self._save(index, stage)
        saved_at = time.monotonic()
        with self._progress.phase(label, stage.progress) as show:
            while stage.progress < 1:
                began = time.monotonic()
                metrics = await stage.advance()
                now = time.monotonic()
                row = {"stage": index + 1, "kind": kind, "progress": stage.progress, "seconds": now - began}
                self._metrics.append(row | metrics)
                show(stage.progress, _headline(metrics))
                if stage.progress == 1 or now - saved_at >= config.hardware.save_seconds:
                    self._save(index, stage)
                    saved_at = now
        if kind == "star":
            write_model(self._folder.traces_path / f"{index + 1:02}.json", stage.state)
        return stage

    def _build_stage(self, bench: Workbench, saved: str | None) -> Stage:
        if self._config.schedule[bench.stage_index] == "grpo":
            if saved:
                return Grpo(bench, GrpoState.model_validate_json(saved))
            parent = self._folder.parent()
            earlier = [r.counts for r in self._folder.records() if parent and "multiplier" in r.counts]
            return Grpo(bench, GrpoState(multiplier=earlier[-1]["multiplier"] if earlier else 0.0))
        if saved:
            return Star(bench, StarState.model_validate_json(saved))
        rounds = sorted(self._folder.traces_path.glob("[0-9]*.json"), key=lambda path: int(path.stem))
        traces = read_model(rounds[-1], StarState).traces if rounds else []
        return Star(bench, StarState(traces=traces, inherited=len(traces)))

    def _save(self, index: int, stage: Stage) -> None:
        learner = self._learner
        state = stage.state.model_dump_json()
        ResumeState(index, state, learner.adapter(), learner.optimizer_state(), self._metrics.size).save(
            self._folder.resume_path
        )

    def _adapter_of(self, record: Record | None) -> Adapter | None:
        return checkpoint_in(self._folder, record).load_adapter()

    async def _gate(self, name: str, candidate: Adapter, incumbent: Record | None) -> Evidence:
        before = await self._evaluate("gate", self._adapter_of(incumbent), incumbent.name if incumbent else "the start")
        after = await self._evaluate("gate", candidate, name)
        with self._progress.phase(f"Probing {name} for forgetting"):
            probes = await self._probes.judge(candidate, self._config.alpha)
        return decide(paired_gain(after.scores(), before.scores()), probes, self._config.alpha)

    async def _evaluate(self, split: str, adapter: Adapter | None, name: str) -> Evaluation:
        path = self._folder.cache_path / f"{split}-{version_of(adapter)}.json"
        if not path.exists():
            config, label = self._config, f"Scoring {name} on the {split} split"
            seed = derive_seed(config.seed, split)
            tasks = self._data.splits[split]
            write_model(path, await evaluate_policy(self._actor, tasks, adapter, config.gate.samples, seed, label))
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


def _headline(metrics: Metrics) -> str:
    key = next((key for key in ("reward", "traces", "loss") if metrics.get(key) is not None), None)
    return f"{key} {metrics[key]:.3g}" if key else ""
