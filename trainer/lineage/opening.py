"""Starting a run folder, or making sure that the one being resumed is the same run."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ...rollouts.policy import Policy
from ...verifiers.base import InputError
from ..config import Config
from .folder import RunFolder, write_model
from .records import Manifest
from .sources import content_hash, named_files, without_places

# A run may move to other hardware and its files to other folders; hashes of their contents are compared instead.
_FREE_TO_CHANGE = re.compile(r"(hardware|wandb|sandbox|start|model|tasks(\.sources\.\d+)?\.(path|databases?))(\.|$)")
_FILE = "file:"


def source_hashes(config: Config) -> dict[str, str]:
    """Of the code and files that reward and act, to store beside the hashes of the splits."""
    files = named_files(config.model_dump(mode="json"))
    return {_FILE + key: content_hash(path) for key, path in files.items() if not _FREE_TO_CHANGE.match(key)}


def open_run(folder: RunFolder, config: Config, data: dict[str, str], start: Policy) -> None:
    if not folder.exists:
        write_model(folder.manifest_path, Manifest(config=config.model_dump(mode="json"), data=data, start=start))


def same_run(folder: RunFolder, config: Config, data: dict[str, str], continuing: bool) -> Manifest | None:
    """The run that the command has already begun, so that no command trains twice. None if it begins one."""
    if not folder.exists:
        return None
    newest = folder.manifest()
    for run in reversed(newest.runs):
        if not run.given_up and not changes_since(run, config, data):
            return run
    if continuing:
        return None
    raise different_run(folder, "; ".join(changes_since(newest, config, data)))


def changes_since(manifest: Manifest, config: Config, data: dict[str, str]) -> list[str]:
    # Validating fills in settings that were added since the run began.
    before, now = (_settings(each) for each in (Config.model_validate(manifest.config), config))
    changes = [
        f"{key} was {before.get(key)!r} and is now {now.get(key)!r}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key) and not _FREE_TO_CHANGE.match(key)
    ]
    changed = sorted(key for key in data.keys() | manifest.data.keys() if data.get(key) != manifest.data.get(key))
    files = named_files(config.model_dump(mode="json"))
    changes += [f"{file} ({key}) or what it uses has changed" for key, file in files.items() if _FILE + key in changed]
    if not all(key.startswith(_FILE) for key in changed):
        changes.append("the tasks or their databases have changed")
    return changes


def different_run(folder: RunFolder, change: str) -> InputError:
    cure = "Undo that to resume, add --continue to train on from its latest, or name a new --out."
    return InputError(f"{folder.path} holds a different run: {change}. {cure}")


def _settings(config: Config) -> dict[str, Any]:
    return dict(_flatten(without_places(config.model_dump(mode="json"))))


def _flatten(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, list) and all(isinstance(item, Mapping) for item in value):
            value = dict(enumerate(value))
        # Among constraints a key counts even where its value is null or empty, so they are compared whole.
        if isinstance(value, Mapping) and key != "constraints":
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
