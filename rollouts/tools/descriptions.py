"""A tool in words, for a model whose chat template cannot show one."""

import json
from typing import Any

from .tool import Tool

_MAX_DEPTH = 3


def describe_tool(tool: Tool, fence: str) -> str:
    summary = tool.description or f"Use {tool.name}."
    lines = [f"{summary} To do so, write {describe_body(tool)} in a ```{fence} block."]
    if tool.name == "sql":  # Checkpoints were trained on this line alone.
        return lines[0]
    for name, field in _fields(tool.parameters).items():
        optional = "" if name in (tool.parameters.get("required") or ()) else " (optional)"
        if note := optional + (f": {field['description']}" if field.get("description") else ""):
            lines.append(f"- {name}{note}")
    return "\n".join(lines)


def describe_body(tool: Tool) -> str:
    if parameter := only_text_parameter(tool):
        field = _fields(tool.parameters)[parameter]
        return f"the {parameter}" + (f" (one of {', '.join(map(str, field['enum']))})" if "enum" in field else "")
    if not _fields(tool.parameters):
        return "nothing"
    return f"a JSON object {_shape(tool.parameters, tool.parameters.get('$defs', {}), 0)}"


def only_text_parameter(tool: Tool) -> str | None:
    fields = _fields(tool.parameters)
    return next(iter(fields)) if [field.get("type") for field in fields.values()] == ["string"] else None


def _fields(schema: dict[str, Any]) -> dict[str, dict[str, Any]]:
    # A schema may also be `true` or `false`.
    return {name: field if isinstance(field, dict) else {} for name, field in (schema.get("properties") or {}).items()}


def _shape(schema: Any, definitions: dict[str, Any], depth: int) -> str:
    def inner(part: Any) -> str:
        return _shape(part, definitions, depth + 1)

    if isinstance(schema, dict) and "$ref" in schema:
        schema = definitions.get(str(schema["$ref"]).rpartition("/")[2])
    match schema:
        case {"enum": list(values)}:
            return " or ".join(json.dumps(value, ensure_ascii=False) for value in values)
        case {"anyOf": list(options)} | {"oneOf": list(options)} if depth <= _MAX_DEPTH:
            return " or ".join(map(inner, options))
        case {"properties": dict(fields)} if depth <= _MAX_DEPTH:
            return "{" + ", ".join(f'"{name}": {inner(field)}' for name, field in fields.items()) + "}"
        case {"items": dict(item)} if item and depth <= _MAX_DEPTH:
            return f"[{inner(item)}, ...]"
        case {"type": list(kinds)}:
            return " or ".join(map(str, kinds))
        case {"type": str(kind)}:
            return kind
    return "value"
