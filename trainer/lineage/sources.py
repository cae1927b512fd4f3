"""The files that a config names, known by their contents, so that they may move but not change."""

import ast
import hashlib
import importlib.util
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...rollouts.policy import model_hash
from ...verifiers.base import digest
from ...verifiers.paths import FUNCTION, Anchor
from ...verifiers.user_code import source_file
from ..config_file import map_paths

_NOT_CONTENT = {"__pycache__", ".git", ".pytest_cache", ".DS_Store", ".lock"}


def named_files(values: dict[str, Any]) -> dict[str, Path]:
    """By the key that names each. For `module:name`, it is the module's file."""
    files = {}

    def note(key: str, anchor: Anchor, value: str) -> str:
        if anchor is FUNCTION and ":" in value:
            files[key] = source_file(value) or _module_file(value.rpartition(":")[0])
        elif Path(value).is_absolute():
            files[key] = Path(value)
        return value

    map_paths(values, note)
    return {key: file for key, file in files.items() if file}


def without_places(values: dict[str, Any]) -> dict[str, Any]:
    def strip(_: str, anchor: Anchor, value: str) -> str:
        if anchor is FUNCTION and source_file(value):
            return f"a file's {value.rpartition(':')[2]}"
        return "a path" if Path(value).is_absolute() else value

    return map_paths(values, strip)


def content_hash(path: Path) -> str:
    if (path / "config.json").is_file() and any(path.glob("*.safetensors")):
        return digest(model_hash(str(path)))
    if path.is_dir():
        return digest({str(file.relative_to(path)): _file_hash(file) for file in _files_in(path)})
    return digest(sorted(map(_file_hash, _with_neighbours(path) if path.suffix == ".py" else [path])))


def _module_file(module: str) -> Path | None:
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(module)
        return Path(spec.origin) if spec and spec.origin else None


def _file_hash(path: Path) -> str:
    if not path.is_file():
        return "none"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        is_run = {"run.json", ".lock"} <= set(files)
        folders[:] = [] if is_run else set(folders) - _NOT_CONTENT
        yield from (Path(parent, name) for name in files if not is_run and name not in _NOT_CONTENT)


def _with_neighbours(script: Path) -> set[Path]:
    """The script, and the modules in its folder that it imports, directly or not."""
    found, waiting = set(), [script]
    while waiting:
        if (file := waiting.pop()) not in found and file.is_file():
            found.add(file)
            for folder, parts in _imports(file, script.parent):
                places = [folder.joinpath(*parts[:length]) for length in range(1, len(parts) + 1)]
                waiting += [each for place in places for each in (Path(f"{place}.py"), place / "__init__.py")]
    return found


def _imports(file: Path, root: Path) -> Iterator[tuple[Path, list[str]]]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((root, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level <= len(file.parents):
                folder = file.parents[node.level - 1] if node.level else root
                yield from ((folder, f"{node.module or ''}.{alias.name}".strip(".").split(".")) for alias in node.names)
