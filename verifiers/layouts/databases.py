"""Finds the database that a row names."""

import os
import re
from pathlib import Path

from ..databases.address import is_url, without_secrets
from ..tasks_config import SourceConfig
from ..text import excerpt
from .row import Row

_Found = tuple[str, str]
"""An absolute path or URL, and a name for it that holds no secret and survives moving the files."""


class Databases:
    def __init__(self, source: SourceConfig, folder: Path) -> None:
        self._folder = _absolute(folder)
        self._spider = _absolute(Path(source.databases or self._folder / "database").expanduser())
        self._found: dict[tuple[str, bool], _Found] = {}
        self._default = source.database

    def place(self, row: Row) -> None:
        path_key = row.find("database")
        key = path_key or row.find("db_id")
        written = row.take_text(key).strip() if key else ""
        if not (written or self._default):
            return
        place = (written, path_key is None)
        if place not in self._found:
            find = self._beside_file if path_key else self._in_spider
            self._found[place] = find(row, written) if written else self._by_default(row)
        if written and not path_key:
            row.columns["db_id"] = written
        row.columns["database"], row.database_name = self._found[place]

    def _by_default(self, row: Row) -> _Found:
        assert self._default
        if is_url(self._default):
            return self._default, without_secrets(self._default)
        path = _existing(row, Path(), self._default, "Correct tasks.database.")
        return str(path), path.name

    def _beside_file(self, row: Row, written: str) -> _Found:
        if is_url(written):
            return written, without_secrets(written)
        path = _existing(row, self._folder, written, "Give a SQLite file, relative to the task file, or a URL.")
        inside = path.is_relative_to(self._folder)
        return str(path), str(path.relative_to(self._folder)) if inside else os.path.normpath(written)

    def _in_spider(self, row: Row, name: str) -> _Found:
        cure = "Set tasks.databases to Spider's `database` folder."
        return str(_existing(row, self._spider, f"{name}/{name}.sqlite", cure)), name


def _existing(row: Row, folder: Path, written: str, cure: str) -> Path:
    path = _absolute(folder / os.path.expanduser(written))  # noqa: PTH111  (Path's raises on an unknown user)
    if not os.path.isfile(path):  # noqa: PTH113  (Path's raises on a name that is too long)
        # A mistyped URL or a connection string may hold a password.
        place = "that address" if re.search(r":.*@|password", written, re.IGNORECASE) else excerpt(str(path), 300)
        raise row.error(f"there is no database at {place}. {cure}")
    return path


def _absolute(path: Path) -> Path:
    """Links are not followed, so that a linked task file finds the databases beside the link."""
    return Path(os.path.normpath(path.absolute()))
