"""Finding what a user means by CHECKPOINT."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ...rollouts.policy import ADAPTER_CONFIG, read_adapter_config
from ...verifiers.base import InputError
from .folder import RunFolder, read_model
from .records import Record

if TYPE_CHECKING:
    from ...rollouts.model.adapter import Adapter


@dataclass(frozen=True)
class Checkpoint:
    model: str
    revision: str | None = None
    folder: Path | None = None
    """Of its adapter; None for a bare model."""
    version: str | None = None
    """The hash that its record gives the adapter."""

    def load_adapter(self) -> "Adapter | None":
        from ...rollouts.model.adapter import Adapter

        if self.folder is None:
            return None
        adapter = Adapter.load(self.folder)
        if self.version not in (None, adapter.version):
            raise InputError(f"The adapter in {self.folder} was changed after it was gated. Restore it from a copy.")
        return adapter


def checkpoint_in(run: RunFolder, record: Record | None) -> Checkpoint:
    policy = record.policy if record else run.manifest().start
    return Checkpoint(policy.model, policy.revision, run.adapter_folder(record), policy.adapter_version)


def find_checkpoint(name: str) -> Checkpoint:
    """A run folder (its `latest`), `RUN@name`, a PEFT adapter folder, or a model's name or folder."""
    path = Path(name)
    folder, _, label = name.rpartition("@")
    if RunFolder(path).exists:
        return _in_run(RunFolder(path), "latest")
    if folder and RunFolder(folder).exists:
        return _in_run(RunFolder(folder), label)
    if (path / "record.json").is_file():
        policy = read_model(path / "record.json", Record).policy
        return Checkpoint(policy.model, policy.revision, path, policy.adapter_version)
    if (path / ADAPTER_CONFIG).is_file():
        config = read_adapter_config(path)
        if not config.get("base_model_name_or_path"):
            raise InputError(f"{path / ADAPTER_CONFIG} names no base model. Set its base_model_name_or_path.")
        return Checkpoint(config["base_model_name_or_path"], config.get("revision"), path)
    return Checkpoint(name)


def _in_run(run: RunFolder, label: str) -> Checkpoint:
    named = {"start": None} | {record.name: record for record in run.records()}
    named |= {key: record for key, record in (("latest", run.latest()), ("candidate", run.candidate())) if record}
    if label not in named:
        problem = "has no checkpoint that the gate accepted" if label == "latest" else f"has no checkpoint `{label}`"
        raise InputError(f"{run.path} {problem}. Write {run.path}@NAME, with one of: {', '.join(named)}.")
    return checkpoint_in(run, named[label])
