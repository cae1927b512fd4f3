"""Beginning a lineage's next run, which one rename of `run.json` does."""

from collections.abc import Mapping

from ...verifiers.base import InputError
from ..config import Config
from ..data import Data, count_groups, identities
from ..lineage.folder import RunFolder, write_model
from ..lineage.opening import changes_since
from ..lineage.records import CONTINUED_FORMAT, KeptTasks, Manifest
from ..results import HeldOutResult
from .kept_tasks import keep, kept_of


def next_run(
    folder: RunFolder, config: Config, data: Data, fingerprints: dict[str, str], kept: Mapping[int, KeptTasks]
) -> Manifest:
    """Nothing is written yet."""
    last, latest = folder.manifest(), folder.latest()
    if folder.resume_path.exists():
        changes = "; ".join(changes_since(last, config, fingerprints))
        raise InputError(
            f"Run {last.number} in {folder.path} is unfinished, and this would be another: {changes}. "
            f"Finish it with its own command first. Or delete {folder.resume_path}, "
            "which gives up the stage in progress and keeps every checkpoint."
        )
    if config.revision not in (None, last.start.revision, *(run.config["revision"] for run in last.runs)):
        raise InputError(f"{folder.path} is on revision {last.start.revision}. Remove `revision` from the config.")
    return Manifest(
        format=CONTINUED_FORMAT,
        config=config.model_dump(mode="json"),
        data=fingerprints,
        start=last.start,
        number=last.number + 1,
        first_stage=max([last.stages.stop, *(record.stage_index + 1 for record in folder.records())]),
        baseline=latest.name if latest else None,
        retry=_retries(folder, data, kept),
    )


def begin(folder: RunFolder, run: Manifest, data: Data, kept: Mapping[int, KeptTasks]) -> None:
    for number, tasks in kept.items():
        if not folder.tasks_path(number).exists():
            keep(folder, number, tasks)
    keep(folder, run.number, kept_of(data.splits))
    last = folder.manifest()
    write_model(folder.manifest_path, run.model_copy(update={"earlier": [*last.earlier, _closed(folder, last)]}))


def _closed(folder: RunFolder, run: Manifest) -> Manifest:
    from ..report.comparison import compare_on_test

    left = folder.stages_left(run)
    test = run.test
    if test is None and not left and (scored := compare_on_test(folder, folder.accepted(run.number), run.number)):
        test = HeldOutResult.of(scored.overall.gain)
    unrun = {index: f"Run {run.number} was given up before stage {index + 1} had ended." for index in left}
    closed = {"earlier": [], "test": test, "given_up": bool(left), "empty_stages": run.empty_stages | unrun}
    return run.model_copy(update=closed)


def _retries(folder: RunFolder, data: Data, kept: Mapping[int, KeptTasks]) -> int:
    """How many runs have already failed to beat this incumbent on most of this gate split."""
    latest, tasks = folder.latest(), data.splits["gate"]
    failed = {record.run for record in folder.records() if latest is None or record.stage_index > latest.stage_index}
    gates = (set(kept[run].identities["gate"]) for run in failed)
    shared = (count_groups([task for task in tasks if not gate.isdisjoint(identities(task))]) for gate in gates)
    return sum(2 * groups > count_groups(tasks) for groups in shared)
