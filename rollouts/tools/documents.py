"""The documents that `search` looks through: the user's files, or a task's own column."""

import functools
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...verifiers.base import InputError
from ...verifiers.records import read_records
from ...verifiers.task import Task

logger = logging.getLogger(__name__)

MAX_BYTES = 256 << 20
_TEXT_SUFFIXES = (".md", ".markdown", ".mdx", ".rst", ".txt")
_UNREAD_SUFFIXES = (".pdf", ".doc", ".docx", ".odt", ".rtf", ".html", ".htm")
_RUN_MARKER = "run.json"


class Document(NamedTuple):
    title: str
    text: str


def read_documents(place: str) -> list[Document]:
    path = Path(place)
    if not path.exists():
        raise InputError(f"agent.documents: {path} does not exist. A path in a config is relative to that config.")
    if _is_in_a_run(path):
        raise InputError(f"agent.documents: {path} is in a run folder, which holds answers. Keep documents elsewhere.")
    found = list(_files(path))
    if unread := [file for file in found if file.suffix.lower() in _UNREAD_SUFFIXES]:
        logger.warning("Not searched until saved as text or Markdown: %s, of %d such files.", unread[0], len(unread))
    files = [file for file in found if _is_read(file, path)]
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise InputError(f"agent.documents: {path} holds over {MAX_BYTES >> 20} MiB. Use a part, or your own tool.")
    documents = [document for file in files for document in _read(file, path) if document.text.strip()]
    if not documents:
        raise InputError(
            f"agent.documents: {path} has no text to search. Name a folder of {', '.join(_TEXT_SUFFIXES)} files, "
            "one such file, or one table with the columns `title` and `text`."
        )
    return documents


def own_documents(task: Task, place: str) -> tuple[Document, ...]:
    documents = task.columns.get("documents")
    if not (documents and isinstance(documents, list | tuple)):
        raise InputError(
            f"{place}: the search tool needs documents. Set agent.documents, "
            "or give the task a `documents` column that lists objects with a `title` and a `text`."
        )
    return tuple(_document(item, place) for item in documents)


@functools.lru_cache(maxsize=256)
def would_index(place: str, file: str) -> bool:
    path = Path(place)
    return Path(file).is_file() and any(found.samefile(file) for found in _files(path) if _is_read(found, path))


def _files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for folder, inner, names in os.walk(path):
        inner[:] = sorted(name for name in inner if name[0] != "." and not Path(folder, name, _RUN_MARKER).exists())
        files = (Path(folder, name) for name in sorted(names) if name[0] != ".")
        yield from (file for file in files if file.is_file() and not (file.is_symlink() and _is_in_a_run(file)))


def _is_read(file: Path, named: Path) -> bool:
    """A table is read only when it is named, since one in a folder may hold tasks and their answers."""
    return file.suffix.lower() in _TEXT_SUFFIXES or (file == named and file.suffix.lower() not in _UNREAD_SUFFIXES)


def _is_in_a_run(path: Path) -> bool:
    return any((folder / _RUN_MARKER).is_file() for folder in (path.resolve(), *path.resolve().parents))


def _read(file: Path, named: Path) -> list[Document]:
    if file.suffix.lower() not in _TEXT_SUFFIXES:
        return [_document(record, origin) for origin, record in read_records(str(file), Document._fields, ()).rows]
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{file}: this is not UTF-8 text. Save the file in UTF-8.")
    return [Document(file.stem if file == named else file.relative_to(named).with_suffix("").as_posix(), text)]


def _document(item: Any, place: str) -> Document:
    if isinstance(item, str):
        return Document("", item)
    values = {str(key).strip().lower(): value for key, value in item.items()} if isinstance(item, dict) else {}
    if "text" not in values or isinstance(values["text"], list | dict):
        raise InputError(f"{place}: a document needs a `text` that is one piece of text, and may have a `title`.")
    return Document(*("" if (value := values.get(key)) is None else str(value) for key in Document._fields))
