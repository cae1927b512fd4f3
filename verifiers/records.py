"""Turns a file or a named data set into rows, each with the place where it starts."""

import gzip
import io
import re
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

from .base import InputError
from .formats import limits
from .formats.csv_rows import csv_rows
from .formats.json_rows import json_rows
from .formats.limits import Record

HUB = "hf:"
_GENERATED = "generated:quickstart"
_CHUNK = 1 << 24
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_OTHER_FILES = {
    (
        b"PK\x03\x04",
        b"\xd0\xcf\x11\xe0",
    ): "an Excel workbook or a ZIP archive. Save the sheet as CSV UTF-8, or unzip it",
    (b"\xff\xfe", b"\xfe\xff"): "UTF-16 text. Save it as UTF-8 (in Excel, as CSV UTF-8)",
    (b"SQLite format 3\0",): "a SQLite database, not a task file. `weightloop init` on it says what is needed",
}


@dataclass(frozen=True)
class Records:
    rows: Iterator[tuple[str, Record]]
    """Each with its origin, as `file:line`."""
    format: Literal["json", "csv", "arrow"]
    folder: Path
    """What paths in the rows are relative to."""


def read_records(source: str, columns: Collection[str], answer_columns: Collection[str]) -> Records:
    """Names are in lower case. `columns` tell a table's header from a title above it."""
    if source.startswith(HUB):
        from .formats.hub_rows import hub_rows

        return Records(hub_rows(source), "arrow", Path())
    if source == _GENERATED:
        from .quickstart import quickstart_tasks

        source = str(quickstart_tasks())
    path = Path(source).expanduser()
    data = _read_bytes(path)
    if data.startswith(b"PAR1"):
        from .formats.parquet_rows import parquet_rows

        return Records(parquet_rows(path, data), "arrow", path.parent)
    text = _decode(path, data)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(text):
        return Records(json_rows(path, text), "json", path.parent)
    return Records(csv_rows(path, text, columns, answer_columns), "csv", path.parent)


def _read_bytes(path: Path) -> bytes:
    try:
        limits.require_size(path, path.stat().st_size)
        with path.open("rb") as file:
            data = b"".join(_chunks(path, file))
    except OSError as error:
        cure = f"Give the path of a task file, or name a data set as {HUB}OWNER/NAME/SPLIT."
        raise InputError(f"{path}: {error.strerror}. {cure}") from None
    return _unpacked(path, data) if data.startswith(b"\x1f\x8b") else data


def _chunks(path: Path, file: BinaryIO | gzip.GzipFile, packed: int | None = None) -> Iterator[bytes]:
    size = 0
    while chunk := file.read(_CHUNK):
        size += len(chunk)
        limits.require_size(path, size, packed)
        yield chunk


def _unpacked(path: Path, data: bytes) -> bytes:
    try:
        return b"".join(_chunks(path, gzip.GzipFile(fileobj=io.BytesIO(data)), len(data)))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the gzip file is damaged ({error}). Download or compress it again.") from None


def _decode(path: Path, data: bytes) -> str:
    for signatures, description in _OTHER_FILES.items():
        if data.startswith(signatures):
            raise InputError(f"{path}: this is {description}.")
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text. Save it as UTF-8 (in Excel, as CSV UTF-8).") from None
