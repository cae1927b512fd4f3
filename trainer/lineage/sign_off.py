"""Moving `production`: a person promotes a checkpoint, or takes the last promotion back."""

import getpass
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel

from ...verifiers.base import InputError
from ..gate.evidence import Evidence
from .checkpoints import Checkpoint, find_run, labelled
from .folder import ADAPTER_FILES, RunFolder, file_hashes, write_model
from .records import RECORD, Production, Record, SignOff

# Not the trainer's lock, which is held for as long as it trains.
_LOCK = ".production.lock"
_LOCK_SECONDS = 60


class SignedOff(BaseModel):
    run: str
    production: str
    changed: bool
    """False when the checkpoint was in production already."""
    sign_off: SignOff
    evidence: Evidence | None
    """None for the run's start, which was never gated."""


def promote(checkpoint: str | Path, *, reason: str | None = None, by: str | None = None) -> SignedOff:
    """Put `RUN` (its `latest`) or `RUN@name` in production."""
    if (found := find_run(str(checkpoint))) is None:
        raise InputError(f"{checkpoint} is not in a run. Write RUN or RUN@NAME, where RUN is a folder with a run.json.")
    run, label = found
    chosen = labelled(run, "latest" if label is None else label)
    _require_fit(chosen, _said(reason))
    files = file_hashes(chosen.folder, [*ADAPTER_FILES, RECORD]) if chosen.folder else {}
    chosen.load_adapter()
    _require_base(run, chosen)
    with _locked(run) as production:
        if earlier := next((move for move in production.history if move.checkpoint == chosen.name), None):
            replace(chosen, files=earlier.files).require_same_files()
        if (current := production.current()) and current.checkpoint == chosen.name:
            return _result(run, chosen, current, changed=False)
        return _move(run, production, "promote", replace(chosen, files=files), reason, by)


def rollback(run: str | Path, *, reason: str | None = None, by: str | None = None) -> SignedOff:
    """Put back what was in production before the last promotion that still stands."""
    folder = RunFolder(run)
    folder.manifest()
    with _locked(folder) as production:
        standing = production.standing()
        if not standing:
            raise InputError(f"Nothing has been promoted in {run}, so there is nothing to roll back.")
        if len(standing) == 1:
            raise InputError(
                f"Nothing was in production before {standing[0].checkpoint}. Promote another checkpoint, "
                f"or go back to the untrained agent with: weightloop promote {run}@start --reason TEXT"
            )
        earlier = replace(labelled(folder, standing[-2].checkpoint), files=standing[-2].files)
        earlier.require_same_files()
        _require_base(folder, earlier)
        return _move(folder, production, "rollback", earlier, reason, by)


def _require_fit(checkpoint: Checkpoint, reason: str | None) -> None:
    evidence = _evidence(checkpoint)
    if evidence is None:
        if not reason:
            raise InputError("The run's start has no evidence. To promote it, say why with --reason.")
        return
    findings = f"{checkpoint.name}: {evidence.sentence()}"
    if evidence.decision == "rejected" or evidence.harmful:
        raise InputError(f"{findings}\nA rejected checkpoint cannot be promoted.")
    if evidence.decision == "accepted":
        return
    if not evidence.probes or not all(probe.clears for probe in evidence.probes):
        raise InputError(f"{findings}\nIts probes do not show it to be harmless, so it cannot be promoted.")
    if not reason:
        raise InputError(f"{findings}\nIt did no harm, and its gain is unproven. To promote it, say why with --reason.")


def _require_base(run: RunFolder, checkpoint: Checkpoint) -> None:
    start = run.manifest().start
    if (checkpoint.revision, checkpoint.model_hash) != (start.revision, start.model_hash):
        raise InputError(
            f"{checkpoint.name} was made on another revision of the base model "
            f"({checkpoint.revision or checkpoint.model_hash}) than its run ({start.revision or start.model_hash})."
        )
    # A run may be signed off on a machine that lacks the model. Whatever loads the model checks it then.
    if Path(checkpoint.model).exists():
        checkpoint.require_base(checkpoint.model)


@contextmanager
def _locked(run: RunFolder) -> Iterator[Production]:
    try:
        lock = FileLock(run.path / _LOCK).acquire(timeout=_LOCK_SECONDS)
    except Timeout:
        raise InputError(f"Another promote or rollback has been at work in {run.path} for a minute.") from None
    with lock:
        yield run.production()


def _move(
    run: RunFolder,
    production: Production,
    action: Literal["promote", "rollback"],
    checkpoint: Checkpoint,
    reason: str | None,
    by: str | None,
) -> SignedOff:
    current = production.current()
    move = SignOff(
        action=action,
        checkpoint=checkpoint.name,
        previous=current.checkpoint if current else None,
        by=_said(by) or _user(),
        at=datetime.now(UTC),
        reason=_said(reason),
        files=dict(checkpoint.files),
    )
    write_model(run.production_path, Production(history=[*production.history, move]))
    return _result(run, checkpoint, move, changed=True)


def _result(run: RunFolder, checkpoint: Checkpoint, move: SignOff, changed: bool) -> SignedOff:
    evidence = _evidence(checkpoint)
    return SignedOff(run=str(run.path), production=move.checkpoint, changed=changed, sign_off=move, evidence=evidence)


def _evidence(checkpoint: Checkpoint) -> Evidence | None:
    return checkpoint.record.evidence if isinstance(checkpoint.record, Record) else None


def _said(text: str | None) -> str | None:
    return (text or "").strip() or None


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        raise InputError("The system has no name for you. Say who signs off with --by.") from None
