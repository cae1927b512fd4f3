"""The run's metrics file: one JSON object a line, numbered by `step`."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...verifiers.base import InputError


def read_rows(path: Path) -> Iterator[dict[str, Any]]:
    """The whole lines of a file that a run may be adding to, or was killed over. The file is not changed."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return
            try:
                row = json.loads(line)
            except ValueError:
                row = None
            if not isinstance(row, dict) or not isinstance(row.get("step"), int):
                raise InputError(f"Line {number} of {path} is damaged. Delete that line to read the rest.")
            yield row


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        path.touch()
        self.rewind(None)

    def rewind(self, rows: int | None) -> None:
        """Forget a half-written line, and the steps after `rows`, which a resumed run is about to take again."""
        kept = self._path.read_bytes().split(b"\n")[:-1][:rows]
        os.truncate(self._path, sum(map(len, kept)) + len(kept))
        self.rows = len(kept)

    def append(self, values: Mapping[str, object]) -> dict[str, Any]:
        """Returns the row as written."""
        row = {"step": self.rows + 1} | {key: value for key, value in values.items() if value is not None}
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        self.rows += 1
        return row
