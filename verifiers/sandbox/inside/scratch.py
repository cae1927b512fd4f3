"""The one folder that a job may write to."""

# ruff: noqa: PTH101, PTH103, PTH104, PTH106, PTH108, PTH113, PTH120, PTH123, PTH208

import os
import stat

_LEAST_BYTES_A_FILE = 16 << 10
"""So that the limit on size is one on the number of files as well."""


def fill(folder: str, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        path = f"{folder}/{name}"
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(content)
        os.chmod(path, 0o755 if content.startswith((b"#!", b"\x7fELF")) else 0o644)


def changed(folder: str, files: dict[str, bytes]) -> list[str]:
    return [name for name, content in files.items() if not _holds(f"{folder}/{name}", content)]


def _holds(path: str, content: bytes) -> bool:
    try:
        if os.path.realpath(path) != path or not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return file.read(len(content) + 1) == content
    except (OSError, RecursionError):
        return False


def size(folder: str, limit: int) -> int:
    """Stops counting past the limit. A folder that cannot be looked into is past it."""
    total, queue = 0, [folder]
    while queue and total <= limit:
        try:
            with os.scandir(queue.pop()) as entries:
                for entry in entries:
                    total += max(_bytes(entry), _LEAST_BYTES_A_FILE)
                    if entry.is_dir(follow_symlinks=False):
                        queue.append(entry.path)
                    if total > limit:
                        break
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return limit + 1
    return total


def _bytes(entry: "os.DirEntry[str]") -> int:
    try:
        return entry.stat(follow_symlinks=False).st_blocks * 512
    except FileNotFoundError:
        return 0


def empty(folder: str) -> None:
    """Moves what is nested up to the top, since `rmtree` fails on folders that are very deep or locked."""
    while names := os.listdir(folder):
        for path in (f"{folder}/{name}" for name in names):
            if not _unlock(path):
                os.unlink(path)
                continue
            for inner in (f"{path}/{name}" for name in os.listdir(path)):
                if _unlock(inner):
                    os.rename(inner, f"{folder}/{os.urandom(8).hex()}")
                else:
                    os.unlink(inner)
            os.rmdir(path)


def _unlock(path: str) -> bool:
    """Whether it is a folder."""
    if is_folder := stat.S_ISDIR(os.lstat(path).st_mode):
        os.chmod(path, 0o700)
    return is_folder
