"""A run's checkpoints and decisions."""

from collections import defaultdict
from pathlib import Path

from ..results import Log, LogEntry, RunEntry
from .folder import RunFolder
from .records import Manifest, Retired, SignOff


class RunLog(Log):
    production: str | None
    sign_offs: list[SignOff]
    """Every promotion and rollback, oldest first."""


def read_log(run: str | Path) -> RunLog:
    folder = RunFolder(run)
    manifest, latest = folder.manifest(), folder.latest()
    candidate, production = folder.candidate(), folder.production()
    promotion = production.current()
    labelled = {
        "production": promotion.checkpoint if promotion else None,
        "latest": latest.name if latest else None,
        "candidate": candidate.name if candidate else None,
    }
    entries = [
        LogEntry(
            name=record.name,
            run=record.run,
            parent=record.parent,
            labels=[label for label, holder in labelled.items() if holder == record.name],
            training=record.training,
            counts=record.counts,
            decision=record.evidence.decision,
            sentence=record.evidence.sentence(),
            evidence=record.evidence,
        )
        for record in folder.records()
    ]
    return RunLog(
        run=str(run),
        model=manifest.start.model,
        latest=labelled["latest"],
        production=labelled["production"],
        sign_offs=production.history,
        checkpoints=entries,
        empty_stages=[sentence for each in manifest.runs for sentence in each.empty_stages.values()],
        runs=[_run_entry(each, entries) for each in manifest.runs],
    )


def notes_on(run: Manifest) -> list[str]:
    notes = []
    if run.retry:
        notes.append(f"This is retry {run.retry} on the same gate split, so it has less error to spend.")
    retired: dict[tuple[int, str | None, bool], list[Retired]] = defaultdict(list)
    for entry in run.retired:
        retired[entry.run, entry.split, entry.task is None].append(entry)
    for (number, split, whole), (first, *rest) in retired.items():
        tasks = f"run {number}'s {f'{split} ' if split else ''}tasks"
        which = tasks if whole else f"{len(rest) + 1:,} of {tasks}, such as {first.task}"
        notes.append(f"Retired {which}: {first.reason.rstrip('.')}.")
    return notes


def _run_entry(run: Manifest, entries: list[LogEntry]) -> RunEntry:
    accepted = next((e.name for e in reversed(entries) if (e.run, e.decision) == (run.number, "accepted")), None)
    return RunEntry(number=run.number, baseline=run.baseline, accepted=accepted, test=run.test, notes=notes_on(run))
