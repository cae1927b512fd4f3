"""Starting a run folder, or making sure that the one being resumed is the same run."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...rollouts.policy import Policy
from ...verifiers.base import InputError
from ..config import Config
from .folder import RunFolder, write_model
from .records import Manifest

# A run may move to other hardware and its files to other folders; hashes of their contents are compared instead.
_FREE_TO_CHANGE = ("hardware.", "wandb.", "tasks.path.", "tasks.databases.", "start.", "model.")


def open_run(folder: RunFolder, config: Config, data: dict[str, str], start: Policy) -> None:
    if not folder.exists:
        write_model(folder.manifest_path, Manifest(config=config.model_dump(mode="json"), data=data, start=start))


def require_same_run(folder: RunFolder, config: Config, data: dict[str, str]) -> None:
    manifest = folder.manifest()
    # Validating fills in settings that were added since the run began.
    before = dict(_flatten(Config.model_validate(manifest.config).model_dump(mode="json")))
    now = dict(_flatten(config.model_dump(mode="json")))
    changes = [
        f"{key} was {before.get(key)!r} and is now {now.get(key)!r}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key) and not f"{key}.".startswith(_FREE_TO_CHANGE)
    ]
    if data != manifest.data:
        changes.append("the tasks or their databases have changed")
    if changes:
        raise different_run(folder, "; ".join(changes))


def different_run(folder: RunFolder, change: str) -> InputError:
    keep = f" (start={folder.path} there keeps the accepted weights)" if folder.latest() else ""
    return InputError(f"{folder.path} holds a different run: {change}. Undo that to resume, or name a new --out{keep}.")


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
