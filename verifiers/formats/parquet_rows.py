"""Parquet. Importing this loads pyarrow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..base import InputError
from ..text import excerpt
from . import limits
from .arrow_records import arrow_records
from .limits import Record

_BATCH_ROWS = 4096


def parquet_rows(path: Path, data: bytes) -> Iterator[tuple[str, Record]]:
    """Origins count rows, from 1."""
    try:
        batches = _batches(path, pq.ParquetFile(pa.BufferReader(data)))[::-1]
        name, number = str(path), 0
        while batches:
            for record in arrow_records(batches.pop()):
                number += 1
                yield f"{name}:{number}", record
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = excerpt(str(error), 200)
        raise InputError(f"{path}: the Parquet file cannot be read ({cause}). Download or write it again.") from None


def _batches(path: Path, file: pq.ParquetFile) -> list[pa.RecordBatch]:
    metadata, schema = file.metadata, file.schema_arrow
    limits.require_rows(path, metadata.num_rows)
    limits.require_shallow(path, pa.struct(schema), _nested_types)
    if len(set(schema.names)) < len(schema.names):
        raise InputError(f"{path}: two columns have the same name. Keep one.")
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    limits.require_size(path, sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks))
    # A value that is stored once can be in every row, so the true size shows only in reading.
    largest = max((group.total_byte_size for group in groups), default=0)
    rows = max(1, min(_BATCH_ROWS, limits.MAX_BYTES // (largest + 1)))
    batches, size = [], 0
    for batch in file.iter_batches(batch_size=rows, use_threads=False):
        size += batch.nbytes
        limits.require_size(path, size)
        batches.append(batch)
    return batches


def _nested_types(kind: Any) -> Iterator[Any]:
    return (part for index in range(kind.num_fields) if (part := kind.field(index).type).num_fields)
