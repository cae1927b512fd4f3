"""From a YAML file or a preset, with `key=value` overrides, to a `Config`."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from .. import configs
from ..verifiers.base import InputError
from ..verifiers.paths import Anchor
from .config import Config

_PRESETS = Path(configs.__file__).parent
_MAX_BYTES = 1 << 20
_MAX_EXTENDS = 8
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
    values = _without_nulls(_anchored(values, Config, Path.cwd()))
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
    values = _anchored(values, Config, path.parent)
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
    is_text = field is not None and _options(field.annotation) - {type(None)} == {str} and text != "null"
    values[name] = text if is_text else _parse(text, f"`{override}`")


def _options(annotation: Any) -> set[Any]:
    """The plain types that a setting may have."""
    if get_origin(annotation) is Annotated:
        return _options(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return set().union(*map(_options, get_args(annotation)))
    return {annotation}


def _is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def _fields(sections: Iterable[str | int]) -> dict[str, Any]:
    kinds: set[Any] = {Config}
    for section in sections:
        if isinstance(section, int):
            inner = [get_args(kind)[0] for kind in kinds if get_origin(kind) is list]
        else:
            inner = [k.model_fields[section].annotation for k in kinds if _is_section(k) and section in k.model_fields]
        kinds = set().union(*map(_options, inner))
    return next((kind.model_fields for kind in kinds if _is_section(kind)), {})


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


def _anchored(value: Any, kind: Any, folder: Path) -> Any:
    """`value`, with every path in it made absolute."""
    origin, parts = get_origin(kind), get_args(kind)
    if isinstance(kind, Anchor):
        return kind.resolve(value, folder) if isinstance(value, str) else value
    if origin in (Annotated, Union, UnionType):
        for part in parts:
            value = _anchored(value, part, folder)
    elif origin is list and isinstance(value, list):
        return [_anchored(item, parts[0], folder) for item in value]
    elif _is_section(kind) and isinstance(value, dict):
        kinds = {name: field.rebuild_annotation() for name, field in kind.model_fields.items()}
        return {key: _anchored(item, kinds.get(key), folder) for key, item in value.items()}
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
    return f"`{key}`: {problem['msg'].removeprefix('Value error, ')}."
