"""The jobs that the command line offers. Each checks its cheap inputs first, and only then imports torch."""

import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing
from pathlib import Path

from ..rollouts.agent import Agent
from ..rollouts.tools.toolbox import open_toolbox
from ..verifiers.base import InputError, derive_seed
from ..verifiers.overlap import overlaps
from ..verifiers.sandbox.exposure import require_unreadable
from .config import Config
from .config_file import without_passwords
from .data import load_data
from .event_loop import run_job
from .findings import Check, Diagnosis
from .grading import build_grader, require_sound
from .interruption import Interruption
from .job import prepare
from .learner.launch import Ranks, lead_ranks, local_world_size, rank, serve_commands
from .lineage.checkpoints import Checkpoint, find_checkpoint
from .lineage.folder import RunFolder
from .preflight import report, start_adapter, start_of
from .results import Accuracy, Summary
from .tracking.progress import Progress
from .trial import open_trial

# Tasks, and seconds.
_FULL_AUDIT = (1000, 15.0)


def evolve(config: Config, out: str | Path, *, continue_: bool = False, progress: bool = True) -> Summary | None:
    """Train, gate and record in the run folder `out`, resuming the run that it holds.

    With `continue_`, a config that differs begins the lineage's next run, from its `latest`.
    Under a launcher every rank calls this, and those but the first get None.
    """
    if rank():
        return serve_commands()
    with lead_ranks() as ranks:
        interruption = Interruption()
        job = _evolve(config, RunFolder(out), continue_, ranks, Progress(progress), interruption)
        return run_job(job, interruption)


def doctor(config: Config, *, progress: bool = True) -> Diagnosis | None:
    """Try the config's model, engine and ranks on this hardware. It is launched as `evolve` would be."""
    if rank():
        return serve_commands()
    with lead_ranks() as ranks:
        from .hardware.doctor import diagnose

        return run_job(diagnose(config, ranks, Progress(progress)))


def evaluate(
    checkpoint: str | Path, config: Config, *, split: str = "test", samples: int = 1, progress: bool = True
) -> Accuracy:
    """The checkpoint's model and adapter, acting as the config's agent on one split of the config's tasks."""
    if split not in ("train", "gate", "test") or samples < 1:
        raise InputError("The split must be train, gate or test, and samples at least 1.")
    return run_job(_evaluate(find_checkpoint(str(checkpoint)), config, split, samples, Progress(progress)))


def check(config: Config, arguments: Sequence[str] = ("CONFIG",)) -> Check:
    """All that can be known before training, without loading weights. `arguments` go into the launch command."""
    return run_job(_check(config, list(arguments)))


async def _evolve(
    config: Config, folder: RunFolder, continuing: bool, ranks: Ranks, progress: Progress, interruption: Interruption
) -> Summary:
    started = time.monotonic()
    require_unreadable(folder.path.resolve(), config.sandbox, "run folder")
    async with AsyncExitStack() as stack:
        job = await prepare(stack, config, folder, continuing)
        config, data, toolbox = job.config, job.data, job.toolbox

        from .actor import Actor
        from .base_model import inspect_model
        from .hardware.plan import actual_placement, say_if_ranks_are_missing
        from .run import Run
        from .tracking.dashboard import Dashboard

        base = inspect_model(config.model, job.start.revision, config.hardware.precision, ranks.device)
        placement, gpu_memory = actual_placement(config.hardware, local_world_size())
        progress.say((await report(config, data, toolbox, base, placement, gpu_memory, job.audits)).describe())
        say_if_ranks_are_missing(config.hardware, progress)
        manifest = job.commit(base.source.revision, progress.say)

        stack.enter_context(interruption.listening())
        settings = config.model_dump(mode="json") if manifest == folder.manifest() else folder.manifest().config
        dashboard = stack.enter_context(Dashboard(config.wandb, folder, settings, progress.say))
        with progress.phase("Starting the engine"):
            engine = await stack.enter_async_context(base.open_engine(config, placement, folder.path, config.lora.rank))
        run = Run(
            config,
            data,
            Actor(Agent(config.agent, base.chat, engine, job.grader, toolbox), progress),
            lambda: ranks.learner(
                base.source, config.lora, derive_seed(config.seed, "lora"), config.hardware.pack_tokens
            ),
            folder,
            manifest,
            job.suites,
            folder.cache_of(manifest.number) / base.precision,  # Scores at two precisions must not be paired.
            dashboard,
            placement.lag,
            interruption,
        )
        return await run.finish(started)


async def _evaluate(checkpoint: Checkpoint, config: Config, split: str, samples: int, progress: Progress) -> Accuracy:
    async with open_trial([checkpoint], config, split, progress) as trial:
        from .evaluation import attempt_held_out, evaluation_of

        seed, label = derive_seed(config.seed, split), f"Scoring on the {split} split"
        episodes = await attempt_held_out(
            trial.actor, trial.data.splits[split], trial.adapters[0], samples, seed, label
        )
        return evaluation_of(episodes, samples).accuracy()


async def _check(config: Config, arguments: list[str]) -> Check:
    start = start_of(config)
    async with AsyncExitStack() as stack:
        toolbox = await stack.enter_async_context(open_toolbox(config.agent, config.sandbox))
        grader = stack.enter_context(closing(build_grader(config, toolbox)))
        data = await load_data(config, grader, start.trained_on())
        data.require(*data.splits)
        audits = await require_sound(config, grader, data.tasks, *_FULL_AUDIT)

        from .base_model import inspect_model
        from .hardware.plan import default_device, launch_command, planned_placement

        start_adapter(start, config)
        base = inspect_model(config.model, start.revision, config.hardware.precision, default_device())
        found = await report(config, data, toolbox, base, *planned_placement(config.hardware), audits)
    arguments = [without_passwords(argument, config) for argument in arguments]
    launch, self_test = (launch_command(config.hardware, [command, *arguments]) for command in ("evolve", "doctor"))
    return found.model_copy(update={"launch": launch, "self_test": self_test, "overlap": overlaps(data.splits)})
