"""Finding what a user means by CHECKPOINT."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from ...rollouts.policy import ADAPTER_CONFIG, EXPORT_RECORD, Policy, model_hash
from ...verifiers.base import InputError
from .folder import START, RunFolder, file_hashes, read_model, write_model
from .records import RECORD, TRAINED_ON, ExportRecord, Manifest, Record, TrainedOn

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
    files: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The hashes that files in `folder` must have."""
    record: Record | Manifest | ExportRecord | None = field(default=None, compare=False)
    """What weightloop stored with it. A run's start has the run's manifest."""

    @classmethod
    def of(cls, record: Record | Manifest, folder: Path | None) -> "Checkpoint":
        policy: Policy = record.policy if isinstance(record, Record) else record.start
        files = record.files if isinstance(record, Record) else {}
        return cls(policy.model, policy.revision, folder, policy.adapter_version, policy.model_hash, files, record)

    @property
    def name(self) -> str:
        if self.record is None:
            return (self.folder or Path(self.model)).resolve().name
        return START if isinstance(self.record, Manifest) else self.record.name

    def trained_on(self) -> frozenset[str]:
        """The ids of the tasks and groups that it may have learnt from. Another trainer's adapter names none."""
        path = (self.folder or Path(self.model)) / TRAINED_ON  # A merged export has the list too.
        return frozenset(read_model(path, TrainedOn).ids if path.exists() else ())

    def require_base(self, model: str) -> None:
        """A folder is known by its contents, so it may have moved, and must not have changed."""
        if self.model_hash is None:
            same = model == self.model or (Path(model).exists() and Path(model).resolve() == Path(self.model).resolve())
        else:
            same = self.model_hash == model_hash(model)
        if not same:
            now = "which has changed or gone since" if model == self.model else f"not on {model}"
            raise InputError(f"The checkpoint was made on the model {self.model}, {now}.")

    def require_same_files(self) -> None:
        found = file_hashes(self.folder, self.files) if self.folder else {}
        if changed := [name for name, expected in self.files.items() if found.get(name) != expected]:
            raise self._changed(changed[0])

    def load_adapter(self) -> "Adapter | None":
        from ...rollouts.model.adapter import Adapter

        if self.folder is None:
            return None
        adapter = Adapter.load(self.folder)
        if self.version not in (None, adapter.version):
            raise self._changed("its weights or their scale")
        self.require_same_files()
        # Not every record has hashes of files, and peft and vLLM go by the config, not by the weights' shapes.
        if isinstance(self.record, Record) and not _config_fits(adapter):
            raise self._changed(ADAPTER_CONFIG)
        return adapter

    def _changed(self, part: str) -> InputError:
        return InputError(
            f"The adapter in {self.folder} was changed after it was gated ({part}). Restore it from a copy."
        )


def _config_fits(adapter: "Adapter") -> bool:
    targets = adapter.config.get("target_modules")
    endings = tuple(f".{target}" for target in targets) if isinstance(targets, list) else ""
    return not adapter.config.get("rank_pattern") and all(
        len(change.down) == adapter.config.get("r") and f".{name}".endswith(endings)
        for name, change in adapter.changes().items()
    )


def save_checkpoint(folder: Path, adapter: "Adapter", trained_on: frozenset[str]) -> None:
    write_model(folder / TRAINED_ON, TrainedOn(ids=sorted(trained_on)))
    adapter.save(folder)


def checkpoint_in(run: RunFolder, record: Record | None) -> Checkpoint:
    return Checkpoint.of(record or run.run(1), run.adapter_folder(record))


def find_run(name: str) -> tuple[RunFolder, str | None] | None:
    """The run in `RUN` or `RUN@label`, and the label."""
    folder, _, label = name.rpartition("@")
    if RunFolder(name).exists:
        return RunFolder(name), None
    return (RunFolder(folder), label) if folder and RunFolder(folder).exists else None


def find_checkpoint(name: str) -> Checkpoint:
    """A run folder (its `latest`), `RUN@name`, an export, a PEFT adapter folder, or a model's name or folder."""
    path = Path(name)
    if found := find_run(name):
        run, label = found
        return labelled(run, "latest" if label is None else label)
    if (path / RECORD).is_file():
        return Checkpoint.of(read_model(path / RECORD, Record), path)
    if (path / EXPORT_RECORD).is_file():
        export = read_model(path / EXPORT_RECORD, ExportRecord)
        if export.merged:
            return Checkpoint(name, model_hash=export.model_hash, record=export)
        version, files = export.adapter_version, export.files
        return Checkpoint(_peft_adapter(path).model, export.revision, path, version, export.model_hash, files, export)
    return _peft_adapter(path) if (path / ADAPTER_CONFIG).is_file() else Checkpoint(name)


class _PeftBase(BaseModel):
    """What the config of every kind of adapter has."""

    base_model_name_or_path: str | None = None
    revision: str | None = None


def _peft_adapter(path: Path) -> Checkpoint:
    config = read_model(path / ADAPTER_CONFIG, _PeftBase)
    if not config.base_model_name_or_path:
        raise InputError(f"{path / ADAPTER_CONFIG} names no base model. Set its base_model_name_or_path.")
    return Checkpoint(config.base_model_name_or_path, config.revision, path)


def labelled(run: RunFolder, label: str) -> Checkpoint:
    """A checkpoint that is asked for by name is found even if another one's record is damaged."""
    if label == "production" and (promotion := run.production().current()):
        return replace(labelled(run, promotion.checkpoint), files=promotion.files)
    if label == START or label in run.names():
        return checkpoint_in(run, None if label == START else run.record(label))
    moving = {key: record for key, record in (("latest", run.latest()), ("candidate", run.candidate())) if record}
    if label in moving:
        return checkpoint_in(run, moving[label])
    problems = {"latest": "that the gate accepted", "production": "in production: `weightloop promote` puts one there"}
    known = [START, *run.names(), *moving, *(["production"] if run.production().history else [])]
    raise InputError(
        f"{run.path} has no checkpoint {problems.get(label, f'`{label}`')}. "
        f"Write {run.path}@NAME, with one of: {', '.join(known)}."
    )
