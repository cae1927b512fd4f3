"""The files of a run. A checkpoint appears whole, with its decision, in one rename, and all else derives from that."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel

from ...rollouts.policy import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from ...verifiers.base import InputError
from ...verifiers.storage import write_atomically
from .records import FORMAT_VERSION, RECORD, Manifest, Production, Record

Stored = TypeVar("Stored", bound=BaseModel)
ADAPTER_FILES = (ADAPTER_CONFIG, ADAPTER_WEIGHTS)
START = "start"
_LOCK = ".lock"


def write_model(path: Path, model: BaseModel) -> None:
    write_atomically(path, json.dumps(model.model_dump(mode="json"), indent=1).encode())


def read_model(path: Path, kind: type[Stored]) -> Stored:
    try:
        values = json.loads(path.read_bytes())
        if isinstance(values, dict) and values.get("format", FORMAT_VERSION) != FORMAT_VERSION:
            raise InputError(f"{path} has format {values['format']}, which needs a newer weightloop.")
        return kind.model_validate(values)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def file_hashes(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """A file that is not there is left out."""
    hashes = {}
    for name in names:
        if (folder / name).is_file():
            with (folder / name).open("rb") as file:
                hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.manifest_path = self.path / "run.json"
        self.metrics_path = self.path / "metrics.jsonl"
        self.resume_path = self.path / "resume.pt"
        self.traces_path = self.path / "traces"
        self.cache_path = self.path / "cache"
        self.start_path = self.path / START
        self.production_path = self.path / "production.json"
        self._checkpoints = self.path / "checkpoints"

    @property
    def exists(self) -> bool:
        return self.manifest_path.is_file()

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self.path.is_file() or (not self.exists and any(not f.name.startswith(".") for f in self.path.glob("*"))):
            raise InputError(f"{self.path} is in use for something other than a run. Name a new folder with --out.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another trainer is at work in {self.path}. Wait for it, or use another --out.") from None
        with lock:
            yield

    def manifest(self) -> Manifest:
        if not self.exists:
            raise InputError(f"{self.path} is not a run folder: it has no run.json.")
        return read_model(self.manifest_path, Manifest)

    def records(self) -> list[Record]:
        """Oldest first."""
        return sorted(map(self.record, self.names()), key=lambda record: record.stage_index)

    def names(self) -> list[str]:
        """Of the checkpoints, without reading any."""
        return sorted(folder.name for folder in self._checkpoints.glob("[!.]*") if folder.is_dir())

    def record(self, name: str) -> Record:
        return read_model(self._checkpoints / name / RECORD, Record)

    def production(self) -> Production:
        return read_model(self.production_path, Production) if self.production_path.exists() else Production()

    def latest(self) -> Record | None:
        """The newest checkpoint that the gate accepted."""
        return next((r for r in reversed(self.records()) if r.evidence.decision == "accepted"), None)

    def candidate(self) -> Record | None:
        """The newest checkpoint, whatever its decision."""
        return next(reversed(self.records()), None)

    def parent(self) -> Record | None:
        """Where training goes on from: harm returns to the last accepted weights, and an unproven gain is kept."""
        candidate = self.candidate()
        return candidate if candidate and not candidate.evidence.harmful else self.latest()

    def adapter_folder(self, record: Record | None) -> Path | None:
        """For None, that of the run's start, which is itself None for a base model."""
        if record is not None:
            return self._checkpoints / record.name
        return self.start_path if self.manifest().start.adapter_version else None

    def add(self, record: Record, save_adapter: Callable[[Path], None]) -> None:
        partial = self._checkpoints / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        save_adapter(partial)
        write_model(partial / RECORD, record.model_copy(update={"files": file_hashes(partial, ADAPTER_FILES)}))
        for file in partial.iterdir():
            file.chmod(file.stat().st_mode & ~0o222)
        partial.rename(self._checkpoints / record.name)
