"""Finding what a user means by CHECKPOINT."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ...rollouts.policy import ADAPTER_CONFIG, Policy, model_hash, read_adapter_config
from ...verifiers.base import InputError
from .folder import RunFolder, read_model, write_model
from .records import TRAINED_ON, Record, TrainedOn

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
    model_hash: str | None = None

    @classmethod
    def of(cls, policy: Policy, folder: Path | None) -> "Checkpoint":
        return cls(policy.model, policy.revision, folder, policy.adapter_version, policy.model_hash)

    def trained_on(self) -> frozenset[str]:
        """The ids of the tasks and groups that it may have learnt from. Another trainer's adapter names none."""
        if self.folder is None or not (self.folder / TRAINED_ON).exists():
            return frozenset()
        return frozenset(read_model(self.folder / TRAINED_ON, TrainedOn).ids)

    def require_base(self, model: str) -> None:
        """A folder is known by its contents, so it may have moved, and must not have changed."""
        if self.model_hash is None:
            same = model == self.model or (Path(model).exists() and Path(model).resolve() == Path(self.model).resolve())
        else:
            same = self.model_hash == model_hash(model)
        if not same:
            now = "which has changed or gone since" if model == self.model else f"not on {model}"
            raise InputError(f"The checkpoint was made on the model {self.model}, {now}.")

    def load_adapter(self) -> "Adapter | None":
        from ...rollouts.model.adapter import Adapter

        if self.folder is None:
            return None
        adapter = Adapter.load(self.folder)
        if self.version not in (None, adapter.version):
            raise InputError(f"The adapter in {self.folder} was changed after it was gated. Restore it from a copy.")
        return adapter


def save_checkpoint(folder: Path, adapter: "Adapter", trained_on: frozenset[str]) -> None:
    write_model(folder / TRAINED_ON, TrainedOn(ids=sorted(trained_on)))
    adapter.save(folder)


def checkpoint_in(run: RunFolder, record: Record | None) -> Checkpoint:
    policy = record.policy if record else run.manifest().start
    return Checkpoint.of(policy, run.adapter_folder(record))


def find_checkpoint(name: str) -> Checkpoint:
    """A run folder (its `latest`), `RUN@name`, a PEFT adapter folder, or a model's name or folder."""
    path = Path(name)
    folder, _, label = name.rpartition("@")
    if RunFolder(path).exists:
        return _in_run(RunFolder(path), "latest")
    if folder and RunFolder(folder).exists:
        return _in_run(RunFolder(folder), label)
    if (path / "record.json").is_file():
        return Checkpoint.of(read_model(path / "record.json", Record).policy, path)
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
