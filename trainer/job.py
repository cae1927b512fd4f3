"""Which run of which lineage an `evolve` command means. All of it is checked before any of it is written."""

from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, field

from ..rollouts.policy import Policy, model_hash
from ..rollouts.tools.toolbox import Toolbox, open_toolbox
from ..verifiers.audit import Audit
from ..verifiers.base import InputError
from ..verifiers.grader import Grader
from .config import Config
from .continuing.beginning import begin, next_run
from .continuing.kept_tasks import keep, kept_of, past_of, read_kept
from .continuing.suites import Suite, open_suites
from .data import Data, divide, usable_tasks
from .grading import build_grader, require_sound
from .lineage.checkpoints import Checkpoint, checkpoint_in, save_checkpoint
from .lineage.folder import RunFolder, write_model
from .lineage.log import notes_on
from .lineage.opening import open_run, same_run, source_hashes
from .lineage.records import KeptTasks, Manifest
from .preflight import resumed_start, start_adapter, start_of

# Tasks, and seconds.
_QUICK_AUDIT = (32, 5.0)


@dataclass
class Job:
    config: Config
    """With the error rate that the run may spend."""
    folder: RunFolder
    start: Checkpoint
    """Of the lineage."""
    toolbox: Toolbox
    grader: Grader
    data: Data
    fingerprints: dict[str, str]
    audits: list[Audit]
    kept: dict[int, KeptTasks]
    run: Manifest | None
    """None for a lineage that is yet to begin."""
    suites: list[Suite] = field(default_factory=list)

    def commit(self, revision: str | None, say: Callable[[str], None]) -> Manifest:
        """Put the run in the folder, or whatever of it a kill left out."""
        config, folder, run = self.config, self.folder, self.run
        if run is None or run.number == 1:
            run = self._commit_first(revision)
        else:
            start_adapter(checkpoint_in(folder, folder.baseline(run)), config)
            if run.number > folder.manifest().number:
                begin(folder, run, self.data, self.kept)
            elif run.number == folder.manifest().number and run != folder.manifest():
                write_model(folder.manifest_path, run)
            say("\n".join([f"Run {run.number} trains on from {run.baseline or 'the start'}.", *notes_on(run)]))
        if not folder.tasks_path(run.number).exists():
            keep(folder, run.number, kept_of(self.data.splits))
        return folder.run(run.number)

    def _commit_first(self, revision: str | None) -> Manifest:
        config, adapter = self.config, start_adapter(self.start, self.config)
        policy = Policy(
            model=config.model,
            revision=revision,
            model_hash=model_hash(config.model),
            adapter_version=adapter.version if adapter else None,
            agent=config.agent,
        )
        open_run(self.folder, config, self.fingerprints, policy)
        if adapter is not None:
            save_checkpoint(self.folder.start_path, adapter, self.start.trained_on())
        return self.folder.run(1)


async def prepare(stack: AsyncExitStack, config: Config, folder: RunFolder, continuing: bool) -> Job:
    """`stack` holds the folder's lock, the tools and the verifiers."""
    if existed := folder.exists:
        stack.enter_context(folder.locked())
    elif continuing:
        raise InputError(f"{folder.path} holds no run to continue. Name one with --out, or leave out --continue.")
    has_past = continuing or (existed and folder.manifest().number > 1)
    start = resumed_start(config, folder, has_past) if existed else start_of(config)
    toolbox = await stack.enter_async_context(open_toolbox(config.agent, config.sandbox))
    grader = stack.enter_context(closing(build_grader(config, toolbox)))
    tasks, unusable = await usable_tasks(config, grader)
    kept = read_kept(folder, tasks) if has_past else {}
    data = divide(config, tasks, unusable, start.trained_on(), past_of(folder, kept) if has_past else None)
    data.require(*data.splits)
    fingerprints = data.fingerprints() | source_hashes(config)
    run = same_run(folder, config, fingerprints, continuing)
    audits = [] if run else await require_sound(config, grader, data.splits["train"], *_QUICK_AUDIT)
    if not existed:
        stack.enter_context(folder.locked())  # Only now, so that bad input leaves no folder.
        run = same_run(folder, config, fingerprints, continuing)
    elif run is None:
        run = next_run(folder, config, data, fingerprints, kept)
    job = Job(config, folder, start, toolbox, grader, data, fingerprints, audits, kept, run)
    if run and run.number > 1 and folder.stages_left(run):
        job.config = config.model_copy(update={"gate": config.gate.for_retry(run.retry)})
        job.suites, run.retired = await open_suites(stack, folder, run, kept, config, data)
    return job
