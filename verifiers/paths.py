"""Types for settings that name files. A config's loader makes them absolute, from where they were written."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

_SCHEME = re.compile(r"[a-z][a-z0-9+]+:")


@dataclass(frozen=True)
class Anchor:
    is_path: Callable[[str, Path], bool]
    """Of the value as written, and the path that it would be."""

    def resolve(self, value: str, folder: Path) -> str:
        # Unlike pathlib's, these functions leave an unknown `~name` and symbolic links alone.
        path = Path(os.path.abspath(folder / os.path.expanduser(value)))  # noqa: PTH100, PTH111
        return str(path) if value and self.is_path(value, path) else value


def _exists(_: str, path: Path) -> bool:
    return os.path.exists(path) or os.path.exists(path.parent / path.name.partition("@")[0])  # noqa: PTH110


LocalPath = Annotated[str, Anchor(lambda value, path: not _SCHEME.match(value) or _exists(value, path))]
"""A path, unless it starts with a scheme such as `generated:`."""
NameOrPath = Annotated[str, Anchor(_exists)]
"""A path where one exists, and otherwise a name, on the Hub or the PATH."""
FUNCTION = Anchor(lambda value, _: value.rpartition(":")[0].endswith(".py"))
FunctionName = Annotated[str, FUNCTION]
"""`file.py:name` or `module:name`. Other text stays as it is."""
