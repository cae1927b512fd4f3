"""From a YAML file or a preset, with `key=value` overrides, to a `Config`."""

import difflib
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from .. import configs
from ..verifiers.base import InputError
from ..verifiers.databases.address import is_url, without_secrets
from ..verifiers.paths import Anchor
from .config import Config

_PRESETS = Path(configs.__file__).parent
_MAX_BYTES = 1 << 20
_MAX_EXTENDS = 8

Section = TypeVar("Section", bound=BaseModel)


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
    values = _without_nulls(_anchored(values, Path.cwd()))
    values.setdefault("tasks", {})  # So that the message names the key that is missing.
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise InputError("\n".join(f"{source}: {_explain(problem)}" for problem in error.errors())) from None


def settings_from_options(kind: type[Section], options: dict[str, Any]) -> Section:
    """One section, from the options of a command that takes no config."""
    try:
        return kind.model_validate(_anchored(options, Path.cwd(), kind))
    except ValidationError as error:
        problem = error.errors()[0]
        option = "".join(f"--{name}: ".replace("_", "-") for name in problem["loc"][:1])
        cause = "it does not apply to this verifier" if problem["type"] == "extra_forbidden" else problem["msg"]
        raise InputError(f"{option}{cause.removeprefix('Value error, ')}.") from None


def without_passwords(override: str, config: Config) -> str:
    """As it may be printed."""
    key, equals, value = override.partition("=")
    if is_url(value):
        return key + equals + without_secrets(value)
    for source in (config.tasks, *config.tasks.sources):
        if source.database:
            override = override.replace(source.database, without_secrets(source.database))
    return override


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
    values = _anchored(values, path.parent)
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


def _apply(values: Any, override: str) -> None:
    key, equals, text = override.partition("=")
    if not (key and equals):
        raise InputError(f"`{override}` is not an override. Write key=value, such as seed=1 or grpo.steps=10.")
    parts: list[Any] = [int(part) if part.isdecimal() else part for part in key.split(".")]
    *sections, name = parts
    for section, inner in pairwise(parts):
        if isinstance(values, dict) and values.get(section) is None:
            values[section] = {}
        values = values[section]
        if isinstance(values, list) or isinstance(inner, int):
            if not (isinstance(values, list) and isinstance(inner, int) and inner < len(values)):
                raise InputError(f"In `{key}`, `{section}` has no item `{inner}`. A list's items count from 0.")
        elif not isinstance(values, dict):
            raise InputError(f"In `{key}`, `{section}` is a single value, not a section.")
    field = _fields(sections).get(name)
    # Prompts and paths stay as typed, although they may hold YAML's colons, braces and hashes.
    is_text = field is not None and _options(field.annotation) - {type(None)} == {str} and text != "null"
    values[name] = text if is_text else _parse(text, f"The override of `{key}`")


def _options(annotation: Any) -> set[Any]:
    """The plain types that a setting may have."""
    if get_origin(annotation) is Annotated:
        return _options(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return set().union(*map(_options, get_args(annotation)))
    return {annotation}


def _is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def _fields(sections: Iterable[str | int]) -> dict[Any, Any]:
    kinds: set[Any] = {Config}
    for section in sections:
        if isinstance(section, int):
            inner = [get_args(kind)[0] for kind in kinds if get_origin(kind) is list]
        else:
            inner = [k.model_fields[section].annotation for k in kinds if _is_section(k) and section in k.model_fields]
        kinds = set().union(*map(_options, inner))
    return next((kind.model_fields for kind in kinds if _is_section(kind)), {})


def _without_nulls(values: Any, sections: tuple[str | int, ...] = ()) -> Any:
    """An empty section or a null means the default, except where null is itself a choice."""
    if isinstance(values, list):
        return [_without_nulls(item, (*sections, index)) for index, item in enumerate(values)]
    fields = _fields(sections)
    if not (fields and isinstance(values, dict)):
        return values
    return {
        key: _without_nulls(value, (*sections, key))
        for key, value in values.items()
        if value is not None or key not in fields or type(None) in get_args(fields[key].annotation)
    }


def _anchored(values: dict[str, Any], folder: Path, kind: type[BaseModel] = Config) -> dict[str, Any]:
    return map_paths(values, lambda _, anchor, value: anchor.resolve(value, folder), kind)


def map_paths(value: Any, change: Callable[[str, Anchor, str], str], kind: Any = Config, key: str = "") -> Any:
    """A config's values, with `change(key, anchor, text)` in place of each that may name a file."""
    origin, parts = get_origin(kind), get_args(kind)
    if isinstance(kind, Anchor):
        return change(key.removeprefix("."), kind, value) if isinstance(value, str) else value
    if origin in (Annotated, Union, UnionType):
        for part in parts:
            value = map_paths(value, change, part, key)
    elif origin is list and isinstance(value, list):
        return [map_paths(item, change, parts[0], f"{key}.{index}") for index, item in enumerate(value)]
    elif _is_section(kind) and isinstance(value, dict):
        kinds = {name: field.rebuild_annotation() for name, field in kind.model_fields.items()}
        return {name: map_paths(item, change, kinds.get(name), f"{key}.{name}") for name, item in value.items()}
    return value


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
    return f"`{key or 'the config'}`: {problem['msg'].removeprefix('Value error, ')}."
