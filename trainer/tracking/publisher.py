"""The program that runs the wandb client. Each line of its input is a call, and its output is why it failed."""

import json
import os
import secrets
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from pydantic import BaseModel

from ..lineage.folder import RunFolder, read_model, write_model
from ..lineage.records import Record
from ..results import Transcript
from .config import WandbSettings
from .tables import Row, decision_row, transcript_row

if TYPE_CHECKING:
    import wandb

_NO_CAPTURE: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "host": "",
    "label_disable": True,
    "sagemaker_disable": True,
    "save_code": False,
    "silent": True,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


class Ledger(BaseModel):
    """What a resumed run needs to continue the same W&B run."""

    id: str
    delivered: list[str] = []
    """Checkpoints, as ENTITY/PROJECT/NAME. Any other is logged when the run resumes."""


class Publisher:
    def __init__(self, run: str, settings: dict[str, Any], config: dict[str, Any]) -> None:
        import wandb  # Here, so that a broken installation is reported like any other failure.

        self._wandb = wandb
        self._folder = RunFolder(run)
        self._settings = WandbSettings.model_validate(settings)
        self._ledger_path = self._folder.path / "wandb" / "ledger.json"
        if not self._ledger_path.exists():
            write_model(self._ledger_path, Ledger(id=secrets.token_hex(6)))
        self._ledger = read_model(self._ledger_path, Ledger)
        self._pending: dict[str, wandb.Artifact] = {}
        self._run = wandb.init(
            project=self._settings.project,
            entity=self._settings.entity,
            name=self._settings.name or self._folder.path.name,
            id=self._ledger.id,
            resume="allow",
            config=config,
            mode="offline" if self._settings.offline else None,
            settings=wandb.Settings(**_NO_CAPTURE),
        )
        # wandb discards rows behind its own step, so ours, which goes back at a resume, is a metric and the x axis.
        self._run.define_metric("step")
        self._run.define_metric("*", step_metric="step")
        self._publish_lineage(self._folder.records())

    def log(self, row: dict[str, Any]) -> None:
        kind = row.pop("kind")
        self._run.log({key if key in ("step", "stage") else f"{kind}/{key}": value for key, value in row.items()})

    def checkpoint(self, stage_index: int) -> None:
        self._publish_lineage([record for record in self._folder.records() if record.stage_index <= stage_index])

    def transcripts(self, step: int, transcripts: list[dict[str, Any]]) -> None:
        rows = [transcript_row(step, Transcript.model_validate(transcript)) for transcript in transcripts]
        self._run.log({"step": step, "transcripts": self._table(rows)})

    def summary(self, test: dict[str, Any], latest: str | None) -> None:
        test["low"], test["high"] = test.pop("interval")
        self._run.summary.update({f"test/{key}": value for key, value in test.items()} | {"latest": latest})

    def finish(self, exit_code: int) -> None:
        if not self._run.offline:
            for artifact in self._pending.values():
                artifact.wait()  # Only this raises when an upload has failed.
        self._run.finish(exit_code)
        self._wandb.teardown(exit_code)
        self._ledger.delivered += self._pending
        write_model(self._ledger_path, self._ledger)

    def _publish_lineage(self, records: Sequence[Record]) -> None:
        published = len(self._pending)
        for record in records:
            address = f"{self._settings.entity or ''}/{self._settings.project}/{record.name}"
            if address not in self._pending and address not in self._ledger.delivered:
                aliases = [record.name, record.evidence.decision]
                self._pending[address] = self._run.log_artifact(self._artifact(record), aliases=aliases)
        if len(self._pending) > published:
            self._run.log({"gate/decisions": self._table([decision_row(record) for record in records])})

    def _artifact(self, record: Record) -> "wandb.Artifact":
        collection = f"checkpoints-{self._ledger.id}"
        # `use_artifact` fails offline, and links an artifact to a run, so it could not say which is whose parent.
        metadata = {
            "checkpoint": record.name,
            "parent": record.parent and f"{collection}:{record.parent}",
            "decision": record.evidence.decision,
            "model": record.policy.model,
            "adapter_version": record.policy.adapter_version,
        }
        artifact = self._wandb.Artifact(collection, "model", description=record.evidence.sentence(), metadata=metadata)
        folder = self._folder.adapter_folder(record)
        assert folder
        for file in sorted(folder.iterdir()) if self._settings.upload_adapters else [folder / "record.json"]:
            artifact.add_file(str(file), policy="immutable", skip_cache=True)  # Checkpoints never change: no copies.
        return artifact

    def _table(self, rows: Sequence[Row]) -> "wandb.Table":
        columns: list[Any] = list(dict.fromkeys(key for row in rows for key in row))
        return self._wandb.Table(columns=columns, data=[[row.get(key) for key in columns] for row in rows])


def _calls(lines: Iterable[bytes]) -> Iterator[tuple[str, dict[str, Any]]]:
    for line in lines:
        if line.endswith(b"\n"):  # A killed trainer may leave half a line.
            yield json.loads(line)
    yield "finish", {"exit_code": 1}


def _serve(lines: Iterable[bytes]) -> None:
    calls = _calls(lines)
    method, arguments = next(calls)
    if method != "start":
        return
    with FileLock("publisher.lock"):  # That of a killed trainer may still be finishing.
        publisher = Publisher(**arguments)
        for method, arguments in calls:
            getattr(publisher, method)(**arguments)
            if method == "finish":
                return


def main() -> None:
    # The end of the input is what stops us, so that what was sent is recorded. The warden allows a few seconds.
    signal.signal(signal.SIGTERM, lambda *_: None)
    # wandb and its helper get neither pipe, so no prompt eats a call and no chatter passes for a reason.
    lines, reasons, null = os.fdopen(os.dup(0), "rb"), os.dup(1), os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    try:
        _serve(lines)
    except BaseException as error:  # W&B's stop button arrives as a KeyboardInterrupt.
        os.write(reasons, f"{type(error).__name__}: {error}"[:4000].encode(errors="replace"))
        with suppress(Exception):
            sys.modules["wandb"].teardown(1)
        os._exit(1)


if __name__ == "__main__":
    main()
