"""A run's checkpoints and decisions."""

from pathlib import Path

from ..results import Log, LogEntry
from .folder import RunFolder


def read_log(run: str | Path) -> Log:
    folder = RunFolder(run)
    manifest, latest = folder.manifest(), folder.latest()
    labelled = {"latest": latest, "candidate": folder.candidate()}
    entries = [
        LogEntry(
            name=record.name,
            parent=record.parent,
            labels=[label for label, holder in labelled.items() if holder and holder.name == record.name],
            training=record.training,
            counts=record.counts,
            decision=record.evidence.decision,
            sentence=record.evidence.sentence(),
            evidence=record.evidence,
        )
        for record in folder.records()
    ]
    return Log(
        run=str(run),
        model=manifest.start.model,
        latest=latest.name if latest else None,
        checkpoints=entries,
        empty_stages=list(manifest.empty_stages.values()),
    )
