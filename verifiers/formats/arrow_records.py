"""Arrow's rows as Python's. Importing this loads pyarrow."""

import pyarrow as pa

from .limits import Record


def arrow_records(table: pa.Table | pa.RecordBatch) -> list[Record]:
    """A 32-bit float is read as it was written: widened, 1234.56 would be 1234.56005859375, which no answer equals."""
    for index, column in enumerate(table.schema):
        if pa.types.is_float32(column.type):
            table = table.set_column(index, column.name, table.column(index).cast(pa.string()).cast(pa.float64()))
    return table.to_pylist()
