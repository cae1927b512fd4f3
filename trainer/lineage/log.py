"""A run's checkpoints and decisions."""

from pathlib import Path

from ..results import Log, LogEntry
from .folder import RunFolder
from .records import SignOff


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
        empty_stages=list(manifest.empty_stages.values()),
    )
