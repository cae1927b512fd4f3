"""The process in which JSON Schemas are checked, since a pattern or a recursive schema can go on for ever."""

import functools
import json
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from jsonschema_specifications import REGISTRY
from referencing import Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from .base import InputError
from .json_text import read_json
from .text import excerpt
from .worker_loop import serve


def misfit(schema: str, text: str | None) -> str | None:
    """Where and how the value breaks the schema. With no value, only the schema is checked."""
    try:
        validator = _validator(schema)
        error = None if text is None else best_match(validator.iter_errors(read_json(text)))
    except MemoryError:
        return "checking it needs too much memory"
    except RecursionError:  # values are not deep enough to cause it
        raise InputError("the schema is nested too deeply, or refers to itself without end") from None
    except Unresolvable as error:
        raise InputError(f"the schema's $ref “{error.ref}” is not within it. Nothing is fetched: copy it in.") from None
    if error is None:
        return None
    place = error.json_path.encode(errors="replace").decode()  # a key can spell half a character
    return f"at {excerpt(place)}, {excerpt(error.message, 200)}"


@functools.lru_cache(maxsize=256)
def _validator(text: str) -> Any:
    try:
        schema = json.loads(text)
        is_dated = isinstance(schema, dict) and isinstance(schema.get("$schema"), str)
        draft = validators.validator_for(schema, Draft202012Validator) if is_dated else Draft202012Validator
        draft.check_schema(schema)
    except SchemaError as error:
        raise InputError(f"the schema is not valid: at {error.json_path}, {excerpt(error.message, 200)}") from None
    except ValueError as error:
        raise InputError(f"the schema is not JSON: {error}") from None
    resource = specification_with(draft.META_SCHEMA["$schema"]).create_resource(schema)
    _resolve_all(resource, REGISTRY.resolver_with_root(resource))
    # Given a registry, jsonschema looks nowhere else.
    exact = validators.extend(draft, {"multipleOf": _multiple_of})
    return exact(schema, registry=REGISTRY, format_checker=draft.FORMAT_CHECKER)


def _resolve_all(resource: Resource[Any], resolver: Any) -> None:
    """So that a broken reference is found before any answer leads to it."""
    if isinstance(resource.contents, dict) and isinstance(reference := resource.contents.get("$ref"), str):
        resolver.lookup(reference)
    for part in resource.subresources():
        _resolve_all(part, resolver.in_subresource(part))


def _multiple_of(validator: Any, step: float, value: Any, _schema: Any) -> Iterator[ValidationError]:
    """In decimal: as floats, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(Decimal(repr(value))) % Fraction(Decimal(repr(step))):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


if __name__ == "__main__":
    serve(misfit)
