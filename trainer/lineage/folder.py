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
from .records import CONTINUED_FORMAT, FORMAT_VERSION, RECORD, Manifest, Production, Record

Stored = TypeVar("Stored", bound=BaseModel)
ADAPTER_FILES = (ADAPTER_CONFIG, ADAPTER_WEIGHTS)
START = "start"
_LOCK = ".lock"


def write_model(path: Path, model: BaseModel) -> None:
    write_atomically(path, json.dumps(model.model_dump(mode="json"), indent=1).encode())


def read_model(path: Path, kind: type[Stored]) -> Stored:
    try:
        values = json.loads(path.read_bytes())
        known = (FORMAT_VERSION, CONTINUED_FORMAT) if kind is Manifest else (FORMAT_VERSION,)
        if isinstance(values, dict) and values.get("format", FORMAT_VERSION) not in known:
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
        self.databases_path = self.path / "tasks" / "databases"
        self.start_path = self.path / START
        self.production_path = self.path / "production.json"
        self._checkpoints = self.path / "checkpoints"

    @property
    def exists(self) -> bool:
        return self.manifest_path.is_file()

    def tasks_path(self, run: int) -> Path:
        return self.path / "tasks" / f"{run:02}.json"

    def cache_of(self, run: int) -> Path:
        """Each run has its own, since the same weights score differently under another agent, verifier or database."""
        return self.cache_path if run == 1 else self.cache_path / f"run-{run:02}"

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

    def run(self, number: int | None) -> Manifest:
        """For None, the newest."""
        runs = self.manifest().runs
        if number is not None and not 1 <= number <= len(runs):
            raise InputError(f"{self.path} has no run {number}. Its newest is run {len(runs)}.")
        return runs[(number or 0) - 1]

    def records(self, run: int | None = None) -> list[Record]:
        """Oldest first, of one run or of all."""
        records = sorted(map(self.record, self.names()), key=lambda record: record.stage_index)
        return [record for record in records if run in (None, record.run)]

    def stages_left(self, run: Manifest) -> list[int]:
        done = {record.stage_index for record in self.records()} | set(run.empty_stages)
        return [index for index in run.stages if index not in done]

    def names(self) -> list[str]:
        """Of the checkpoints, without reading any."""
        names = (folder.name for folder in self._checkpoints.glob("[!.]*") if folder.is_dir())
        return sorted(names, key=lambda name: (name.find("-"), name))  # 100 comes after 99.

    def record(self, name: str) -> Record:
        return read_model(self._checkpoints / name / RECORD, Record)

    def production(self) -> Production:
        return read_model(self.production_path, Production) if self.production_path.exists() else Production()

    def latest(self) -> Record | None:
        """The newest checkpoint that the gate accepted."""
        return self.accepted(None)

    def accepted(self, run: int | None) -> Record | None:
        return next((r for r in reversed(self.records(run)) if r.evidence.decision == "accepted"), None)

    def baseline(self, run: Manifest) -> Record | None:
        return self.record(run.baseline) if run.baseline else None

    def candidate(self) -> Record | None:
        """The newest checkpoint, whatever its decision."""
        return next(reversed(self.records()), None)

    def parent(self) -> Record | None:
        """Where training goes on from: harm returns to the last accepted weights, and a run keeps unproven gains."""
        candidate = next(reversed(self.records(self.manifest().number)), None)
        return candidate if candidate and not candidate.evidence.harmful else self.latest()

    def adapter_folder(self, record: Record | None) -> Path | None:
        """For None, that of the lineage's start, which is itself None for a base model."""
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
