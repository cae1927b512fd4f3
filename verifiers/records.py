"""Turns a file or a named data set into rows, each with the place where it starts."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .base import InputError
from .databases.address import is_url, without_secrets
from .formats import limits
from .formats.csv_rows import csv_rows
from .formats.json_rows import json_rows
from .formats.limits import Record
from .tasks_config import HUB

_GENERATED = "generated:quickstart"
_SQLITE = b"SQLite format 3\0"
_CHUNK = 1 << 18
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_OTHER_FILES = {
    (
        b"PK\x03\x04",
        b"\xd0\xcf\x11\xe0",
    ): "an Excel workbook or a ZIP archive. Save the sheet as CSV UTF-8, or unzip it",
    (b"\xff\xfe", b"\xfe\xff"): "UTF-16 text. Save it as UTF-8 (in Excel, as CSV UTF-8)",
    (_SQLITE,): "a SQLite database, not a task file. `weightloop init` on it says what is needed",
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
    if is_url(source):
        raise InputError(f"{without_secrets(source)} is a URL. Give the path of a task file on this machine.")
    path = Path(os.path.expanduser(source))  # noqa: PTH111  (Path's raises on an unknown user)
    data = _read_bytes(path)
    if data.startswith(b"PAR1"):
        from .formats.parquet_rows import parquet_rows

        return Records(parquet_rows(path, data), "arrow", path.parent)
    text = _decode(path, data)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(text):
        return Records(json_rows(path, text), "json", path.parent)
    return Records(csv_rows(path, text, columns, answer_columns), "csv", path.parent)


def is_named(source: str) -> bool:
    """Whether it is a name, and not a path."""
    return source.startswith(HUB) or source == _GENERATED


def is_sqlite(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE
    return False


def _read_bytes(path: Path) -> bytes:
    try:
        limits.require_size(path, path.stat().st_size)
        with path.open("rb") as file:
            data = file.read(limits.MAX_BYTES + 1)  # A pipe has no size until it is read.
    except OSError as error:
        cure = f"Give the path of a task file, or name a data set as {HUB}OWNER/NAME/SPLIT."
        raise InputError(f"{path}: {error.strerror}. {cure}") from None
    limits.require_size(path, len(data))
    return _unpacked(path, data) if data.startswith(b"\x1f\x8b") else data


def _unpacked(path: Path, data: bytes) -> bytes:
    """Measures first, keeping nothing, so that a bomb takes no memory."""
    packed = io.BytesIO(data)
    try:
        with gzip.GzipFile(fileobj=packed) as file:
            while file.read(_CHUNK):
                limits.require_size(path, file.tell(), packed.tell())
            file.seek(0)
            return file.read()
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
