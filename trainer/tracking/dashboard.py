"""A run's Weights & Biases dashboard. Nothing here waits for wandb, imports it or lets its failures through."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

from ..lineage.folder import RunFolder
from ..lineage.records import Record
from ..results import Summary, Transcript
from .config import WandbSettings
from .relay import Relay

FINISH_SECONDS = 60
# After an error or a signal, someone is waiting for the exit.
_ABORT_SECONDS = 5


class Dashboard:
    """Enter it once the folder holds a run."""

    def __init__(
        self, settings: WandbSettings, folder: RunFolder, config: dict[str, Any], warn: Callable[[str], None]
    ) -> None:
        self._settings = settings
        self._folder = folder
        self._config = config
        self._warn = warn
        self._relay: Relay | None = None

    def __enter__(self) -> Self:
        if self._settings.project and os.environ.get("WANDB_MODE") != "disabled":
            run = self._folder.path.resolve()
            with self._giving_up_on_failure():
                self._relay = Relay(run / "wandb")
            self._send("start", run=str(run), settings=self._settings.model_dump(), config=self._config)
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            if self._relay:
                with self._giving_up_on_failure():
                    self._relay.finish(error is not None, _ABORT_SECONDS if error else FINISH_SECONDS)
        finally:
            self._close()

    def log(self, row: Mapping[str, object]) -> None:
        """A row of the metrics file."""
        self._send("log", row={key: value for key, value in row.items() if value is not None})

    def checkpoint(self, record: Record) -> None:
        """Once the checkpoint is in the folder."""
        self._send("checkpoint", stage_index=record.stage_index)

    def transcripts(self, step: int, transcripts: Sequence[Transcript]) -> None:
        """Sends as many of the first as the settings allow."""
        if chosen := transcripts[: self._settings.transcripts]:
            self._send("transcripts", step=step, transcripts=[transcript.model_dump() for transcript in chosen])

    def summary(self, summary: Summary) -> None:
        self._send("summary", test=summary.test.model_dump() | {"run": summary.number}, latest=summary.latest)

    def _send(self, method: str, **arguments: object) -> None:
        if self._relay:
            with self._giving_up_on_failure():
                self._relay.send(method, **arguments)

    @contextmanager
    def _giving_up_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._close()
            reason = str(error).rstrip(".")
            self._warn(f"W&B logging stopped: {reason}. Every number is still in {self._folder.metrics_path}.")

    def _close(self) -> None:
        relay, self._relay = self._relay, None
        if relay:
            relay.close()
