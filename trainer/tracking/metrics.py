"""The run's metrics file: one JSON object a line."""

import json
import os
from collections.abc import Mapping
from pathlib import Path


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        path.touch()

    @property
    def size(self) -> int:
        return self._path.stat().st_size

    def rewind(self, size: int) -> None:
        """Forget the steps after a save, which a resumed run is about to take again."""
        os.truncate(self._path, min(size, self.size))

    def append(self, row: Mapping[str, object]) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({key: value for key, value in row.items() if value is not None}) + "\n")
