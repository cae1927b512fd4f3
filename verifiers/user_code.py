"""Finds the function or class that a config names as `file.py:name` or `module:name`."""

import functools
import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from .base import InputError, digest


def load_object(name: str) -> Any:
    """Runs the user's file, unconfined, once for each version of its text."""
    place, _, attribute = name.rpartition(":")
    if not (place and attribute):
        raise InputError(f"`{name}` names no function. Write file.py:name.")
    file = source_file(name)
    if file and not file.is_file():
        raise InputError(f"{file} does not exist. A path in a config is relative to that config.")
    try:
        module = _run_file(file, file.read_bytes()) if file else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == place]
        line = f":{frames[-1].lineno}" if frames else ""
        raise InputError(f"{place}{line} failed as it was imported: {type(error).__name__}: {error}") from error
    if not callable(getattr(module, attribute, None)):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise InputError(f"{place} has no function `{attribute}`. It has: {', '.join(own) or 'none'}.")
    return getattr(module, attribute)


def source_file(name: str) -> Path | None:
    """None for `module:name`."""
    place = name.rpartition(":")[0]
    return Path(place) if place.endswith(".py") else None


@functools.cache
def _run_file(file: Path, text: bytes) -> ModuleType:
    module = ModuleType(f"{file.stem}_{digest(str(file))}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # Dataclasses and pydantic look their module up.
    if (folder := str(file.absolute().parent)) not in sys.path:
        sys.path.append(folder)  # Last, so that its neighbours can be imported and shadow nothing.
    exec(compile(text, str(file), "exec", dont_inherit=True), vars(module))
    return module
