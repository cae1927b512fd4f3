"""PostgreSQL's values as numbers, text and bytes, such that equal values of different types are equal."""

import json
import math
import re
from decimal import Decimal

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap
from psycopg.types.string import TextLoader

from .results import comparable

_DECODED = {"bool", "bytea", "float4", "float8", "int2", "int4", "int8", "json", "jsonb", "numeric"}
_MIDNIGHT_AND_ZONE = re.compile(r"(?: 00:00:00)?(?:(?<=:\d\d)[-+][\d:]+)?\Z")


class _Timestamp(TextLoader):
    """In the session's time zone. Midnight is the date itself, since `date_trunc` gives a timestamp."""

    def load(self, data: Buffer) -> str:
        return _MIDNIGHT_AND_ZONE.sub("", str(super().load(data)))


class _Padded(TextLoader):
    def load(self, data: Buffer) -> str:
        return str(super().load(data)).rstrip(" ")


def adapters() -> AdaptersMap:
    """Other types stay as the server writes them: Python's dates, for one, cannot hold `infinity`."""
    loaders = {"timestamp": _Timestamp, "timestamptz": _Timestamp, "bpchar": _Padded}
    chosen = AdaptersMap(psycopg.adapters)
    for kind in chosen.types:
        if kind.name not in _DECODED:
            chosen.register_loader(kind.oid, loaders.get(kind.name, TextLoader))
    return chosen


def plain(value: object) -> object:
    """An array or a JSON document becomes JSON text, with its keys sorted."""
    if isinstance(value, bool | list | dict):
        value = json.dumps(_within_json(value), sort_keys=True, ensure_ascii=False, default=bytes.hex)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON can spell half a character, which no tokenizer takes
    if isinstance(value, Decimal | float) and math.isnan(value):
        return "NaN"  # as a number, it would not equal itself
    if isinstance(value, Decimal) and value.is_finite() and math.isinf(value):
        return str(value)
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    return value


def _within_json(value: object) -> object:
    if isinstance(value, list):
        return [_within_json(item) for item in value]
    if isinstance(value, dict):
        return {key: _within_json(item) for key, item in value.items()}
    number = comparable(plain(value)) if isinstance(value, Decimal | float) else value
    return int(number) if isinstance(number, float) and number.is_integer() else number
