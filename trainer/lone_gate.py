"""The gate alone, on an adapter from any trainer. It checks its cheap inputs first, and only then imports torch."""

import tempfile
from pathlib import Path

from ..verifiers.base import InputError
from .config import Config
from .data import Data
from .event_loop import run_job
from .gate.evidence import Evidence
from .gate.plan import plan_attempt
from .lineage.checkpoints import Checkpoint, find_checkpoint
from .tracking.progress import Progress
from .trial import open_trial


def judge(
    candidate: str | Path, config: Config, *, against: str | Path | None = None, progress: bool = True
) -> Evidence:
    """One attempt with the whole of `gate.error_rate`, against `against` or else the base model. Nothing is changed."""
    checkpoints = [find_checkpoint(str(name)) for name in (candidate, against) if name is not None]
    if checkpoints[0].folder is None:
        raise InputError(f"{candidate} holds no adapter. Name a PEFT adapter's folder, a run folder or RUN@name.")
    revisions = {checkpoint.revision for checkpoint in checkpoints} - {None}
    if len(revisions) > 1:
        raise InputError(f"{candidate} and {against} were made on different revisions of their base model.")
    return run_job(_judge(checkpoints, config, Progress(progress)))


async def _judge(checkpoints: list[Checkpoint], config: Config, progress: Progress) -> Evidence:
    from .gate.probe_files import open_probe_files

    # The run's own tasks are not known yet, but a bad file should fail before the weights load.
    async with open_probe_files(config, Data({}, [], frozenset(), 0), config.gate.error_rate):
        pass
    async with (
        open_trial(checkpoints, config, "gate", progress) as trial,
        open_probe_files(config, trial.data, config.gate.error_rate) as files,
    ):
        from .gating import Gating

        for file in files:
            progress.say(file.description)
        if not checkpoints[0].trained_on():
            progress.say("The adapter does not list its training tasks. A gain counts only if it never saw the gate's.")
        candidate, incumbent = [*trial.adapters, None][:2]
        assert candidate is not None
        with tempfile.TemporaryDirectory() as cache:
            gating = Gating(config, trial.data, trial.actor, trial.actor.engine, Path(cache))
            plan = plan_attempt(config.gate, gating.groups, stages=1, stage=0, earlier=())
            return (await gating.attempt(gating.judges(files), candidate, incumbent, plan))[1]
