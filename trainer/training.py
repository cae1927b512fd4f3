"""Running one stage to its end, saving as it goes and going on from the last save."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from ..rollouts.episode import Episode
from ..verifiers.grader import Grader
from ..verifiers.reward_calls import Position
from .credit.budgets import duals_in
from .evaluation import transcript_of
from .lineage.folder import RunFolder, read_model, write_model
from .lineage.resume import ResumeState
from .stages.grpo import Grpo, GrpoState
from .stages.stage import Metrics, Stage, StageReport, Workbench
from .stages.star import Star, StarState
from .tracking.alarms import Watch, examples_command
from .tracking.dashboard import Dashboard
from .tracking.episodes import EpisodeFile
from .tracking.metrics import MetricsFile, read_rows
from .vetting import Vetting

_TITLES = {"star": "STaR", "grpo": "GRPO"}


async def train(bench: Workbench, folder: RunFolder, dashboard: Dashboard) -> StageReport:
    """Afterwards the learner holds the stage's candidate."""
    config, learner, index, progress = bench.config, bench.learner, bench.stage_index, bench.actor.progress
    run = folder.manifest()
    place_in_run = index - run.first_stage
    kind = config.schedule[place_in_run]
    label = f"{_TITLES[kind]} (stage {index + 1} of {run.stages.stop})"
    metrics = MetricsFile(folder.metrics_path)

    def position() -> Position:
        """In GRPO steps, which are what TRL's schedules count."""
        done = config.schedule[:place_in_run].count("grpo") + (stage.progress if kind == "grpo" else 0)
        return Position(round(done * config.grpo.steps), max(1, config.schedule.count("grpo")) * config.grpo.steps)

    grader = bench.actor.agent.verifier
    vetting = Vetting(grader, progress.say) if config.audit and isinstance(grader, Grader) else None
    bench = replace(bench, actor=replace(bench.actor, position=position, vetting=vetting))

    def save() -> None:
        state = stage.state.model_dump_json()
        ResumeState(index, state, learner.adapter(), learner.optimizer_state(), metrics.rows).save(folder.resume_path)

    saved = ResumeState.load(folder.resume_path)
    if saved is not None and saved.stage_index == index:
        metrics.rewind(saved.metrics_rows)
        learner.load(saved.adapter, saved.optimizer)
        stage = _build_stage(bench, folder, saved.stage_json)
        progress.say(f"Resuming {label} at {stage.progress:.0%}, after step {metrics.rows}.")
    else:
        learner.load(bench.parent)
        stage = _build_stage(bench, folder, None)
        save()
    del saved
    episodes = EpisodeFile(folder.path, config, index, metrics.rows)
    watch = Watch(folder.path, index + 1)
    alarms = watch.read(read_rows(folder.metrics_path))
    saved_at = time.monotonic()
    try:
        with progress.phase(label, stage.progress) as show:
            while stage.progress < 1:
                began = time.monotonic()
                advance = await stage.advance()
                now = time.monotonic()
                place = {"stage": index + 1, "kind": kind, "progress": stage.progress, "seconds": now - began}
                row = metrics.append(place | advance.metrics | _components(advance.episodes))
                episodes.append(row, advance.episodes)
                for alarm in watch.read([row]):
                    alarms.append(alarm)
                    progress.say(f"{alarm.sentence} For examples: {examples_command(alarm, folder.path)}")
                dashboard.log(row)
                if wanted := config.wandb.transcripts:
                    shown = advance.episodes[:: max(1, len(advance.episodes) // wanted)][:wanted]
                    dashboard.transcripts(metrics.rows, [transcript_of(episode) for episode in shown])
                show(stage.progress, _headline(advance.metrics))
                bench.interruption.release()
                if stage.progress == 1 or now - saved_at >= config.hardware.save_seconds:
                    save()
                    saved_at = now
    except asyncio.CancelledError:
        if not bench.interruption.held:
            save()
        raise
    finally:
        await stage.close()
    if kind == "star":
        write_model(folder.traces_path / f"{index + 1:02}.json", stage.state)
    return replace(stage.report(), alarms=alarms)


def _build_stage(bench: Workbench, folder: RunFolder, saved: str | None) -> Stage:
    """A new stage inherits the budgets' multipliers, or the traces, of the run's last stage of its kind."""
    run = folder.manifest()
    if bench.config.schedule[bench.stage_index - run.first_stage] == "grpo":
        if saved:
            return Grpo(bench, GrpoState.model_validate_json(saved))
        counts = {key: value for record in folder.records(run.number) for key, value in record.counts.items()}
        return Grpo(bench, GrpoState(duals=duals_in(counts)))
    if saved:
        return Star(bench, StarState.model_validate_json(saved))
    earlier = (folder.traces_path / f"{number:02}.json" for number in range(bench.stage_index, run.first_stage, -1))
    last = next((read_model(path, StarState) for path in earlier if path.exists()), StarState())
    return Star(bench, StarState(traces=last.traces, grammars=last.grammars, inherited=len(last.traces)))


def _components(episodes: Sequence[Episode]) -> Metrics:
    """The mean of what each reward function returned, and of what it logged."""
    values: dict[str, list[float]] = defaultdict(list)
    for episode in episodes:
        for name, value in episode.rewards.items():
            if value is not None:
                values[f"rewards/{name}"].append(value)
    return {name: fmean(numbers) for name, numbers in values.items()}


def _headline(metrics: Metrics) -> str:
    key = next((key for key in ("reward", "traces", "loss") if metrics.get(key) is not None), None)
    return f"{key} {metrics[key]:.3g}" if key else ""
