"""From a YAML file or a preset, with `key=value` overrides, to a `Config`."""

import difflib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from .. import configs
from ..verifiers.base import InputError
from .config import Config

_PRESETS = Path(configs.__file__).parent
_MAX_BYTES = 1 << 20
_MAX_EXTENDS = 8
_PATH_KEYS = (("tasks", "path"), ("tasks", "databases"))
# These may also be names on the Hub, so they count as paths only where they exist.
_NAME_OR_PATH_KEYS = ("model", "start")
GENERATED = "generated:"


class _Loader(yaml.SafeLoader):
    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node | None:
        """A few lines of aliases can stand for gigabytes, and `extends` does their honest job."""
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="aliases (*name) are not supported", problem_mark=self.get_mark())
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML would let the second of two equal keys silently replace the first, whole section and all."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def preset_names() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.yaml"))


def load_config(source: str | Path, overrides: Iterable[str] = ()) -> Config:
    """Paths in a file are relative to that file, and paths in overrides to the working directory."""
    values = _read(str(source), Path(), depth=0)
    for override in overrides:
        _apply(values, override)
    _anchor_paths(values, Path.cwd())
    values = _without_nulls(values)
    for section in ("tasks", "verifier"):
        values.setdefault(section, {})  # So that the message names the key that is missing.
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise InputError("\n".join(f"{source}: {_explain(problem)}" for problem in error.errors())) from None


def _read(source: str, folder: Path, depth: int) -> dict[str, Any]:
    path = folder / source
    if not path.is_file():
        if source not in preset_names():
            raise InputError(f"{source} is neither a file nor a preset ({', '.join(preset_names())}).")
        path = _PRESETS / f"{source}.yaml"
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over 1 MiB, which is too large for a config. Is it a task file?")
    values = _parse(path.read_bytes(), source)
    if not isinstance(values, dict):
        raise InputError(f"{source} must hold `key: value` lines, such as `model: NAME`.")
    _anchor_paths(values, path.parent)
    if (parent := values.pop("extends", None)) is None:
        return values
    if depth == _MAX_EXTENDS:
        raise InputError(f"{source}: `extends` goes more than {_MAX_EXTENDS} files deep. Does a file extend itself?")
    return _merged(_read(str(parent), path.parent, depth + 1), values)


def _merged(parent: Any, child: Any) -> Any:
    if not (isinstance(parent, dict) and isinstance(child, dict)):
        return child
    return parent | {key: _merged(parent.get(key), value) for key, value in child.items()}


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{origin} cannot be read as YAML: {error}") from None


def _apply(values: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not (key and equals):
        raise InputError(f"`{override}` is not an override. Write key=value, such as seed=1 or grpo.steps=10.")
    *sections, name = key.split(".")
    for section in sections:
        if values.get(section) is None:
            values[section] = {}
        values = values[section]
        if not isinstance(values, dict):
            raise InputError(f"In `{override}`, `{section}` is a single value, not a section.")
    field = _fields(sections).get(name)
    # Prompts and paths stay as typed, although they may hold YAML's colons, braces and hashes.
    is_text = field is not None and field.annotation in (str, str | None) and text != "null"
    values[name] = text if is_text else _parse(text, f"`{override}`")


def _fields(sections: Iterable[str | int]) -> dict[str, Any]:
    fields = Config.model_fields
    for section in sections:
        kind = fields[section].annotation if section in fields else None
        fields = kind.model_fields if isinstance(kind, type) and issubclass(kind, BaseModel) else {}
    return fields


def _absolute(folder: Path, value: str) -> Path:
    """Unlike pathlib's, these functions leave an unknown `~name` and symbolic links alone."""
    return Path(os.path.abspath(folder / os.path.expanduser(value)))  # noqa: PTH100, PTH111


def _without_nulls(values: Any, sections: tuple[str, ...] = ()) -> Any:
    """An empty section or a null means the default, except where null is itself a choice."""
    fields = _fields(sections)
    if not (fields and isinstance(values, dict)):
        return values
    return {
        key: _without_nulls(value, (*sections, key))
        for key, value in values.items()
        if value is not None or key not in fields or type(None) in get_args(fields[key].annotation)
    }


def _anchor_paths(values: dict[str, Any], folder: Path) -> None:
    for section, key in _PATH_KEYS:
        value = values[section].get(key) if isinstance(values.get(section), dict) else None
        if isinstance(value, str) and not value.startswith(GENERATED):
            values[section][key] = str(_absolute(folder, value))
    for key in _NAME_OR_PATH_KEYS:
        if isinstance(value := values.get(key), str) and value:
            path = _absolute(folder, value)
            if path.exists() or path.with_name(path.name.partition("@")[0] or ".").exists():
                values[key] = str(path)


def _explain(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        return f"`{key}` is missing. Add it to the config, or give it as {key}=VALUE."
    if problem["type"] == "extra_forbidden":
        known = list(_fields(problem["loc"][:-1]))
        close = difflib.get_close_matches(str(problem["loc"][-1]), known, n=1)
        return f"`{key}` is not a setting. " + (
            f"Did you mean `{close[0]}`?" if close else f"Known: {', '.join(known)}."
        )
    if problem["type"] == "model_type":
        first = next(iter(_fields(problem["loc"])), "KEY")
        return f"`{key}` is a section. Give its keys, as in {key}.{first}=VALUE."
    if problem["type"] == "list_type":
        return f"`{key}` is a list. Put it in square brackets, as in '{key}=[a, b]'."
    return f"`{key}`: {problem['msg'].removeprefix('Value error, ')}."
