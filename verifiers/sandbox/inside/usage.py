"""What the processes of a job use between them, read from /proc."""

# ruff: noqa: PTH116, PTH123, PTH208

import contextlib
import os

from . import scratch

MAX_TASKS = 128
"""Processes and threads at one time."""
TOO_MANY_TASKS = f"it started more than {MAX_TASKS} processes and threads"

_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_SECONDS_A_START = 0.0005


def _read(path: str) -> bytes:
    """Empty once the process has gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _listing(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except (FileNotFoundError, ProcessLookupError):
        return []


def descendants(root: int) -> dict[int, list[int]]:
    """Each process below the root, parents first, with its threads. Orphans go to the forker, so none can hide."""
    found, queue = {}, [root]
    for pid in queue:
        found[pid] = [int(thread) for thread in _listing(f"/proc/{pid}/task")]
        for thread in found[pid]:
            queue += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
    del found[root]
    return found


def _stat(path: str) -> list[bytes]:
    return _read(f"{path}/stat").rpartition(b")")[2].split() or [b"X", *[b"0"] * 14]


def _ticks(pid: int) -> tuple[int, int]:
    """Processor time of its own, and of the children that it has waited for."""
    user, system, childrens_user, childrens_system = map(int, _stat(f"/proc/{pid}")[11:15])
    return user + system, childrens_user + childrens_system


def _memory(task: str) -> int:
    fields = dict(line.split(b":", 1) for line in _read(f"{task}/status").split(b"\n") if b":" in line)
    names = (b"RssAnon", b"RssShmem", b"VmSwap", b"VmPTE") if b"RssAnon" in fields else (b"VmRSS",)
    return sum(int(fields.get(name, b"0").split()[0]) for name in names) << 10


class Meter:
    def __init__(self, forker: int, folder: str, seconds: float, memory: int, disk: int) -> None:
        self._forker, self._folder = forker, folder
        self._seconds, self._memory, self._disk = seconds, memory, disk
        self._earlier = _ticks(forker)[1]
        self._seen: dict[int, int] = {}
        self._asleep = 0.0
        self._closed_to_us: set[str] = set()
        self._forker_is_open = os.access(f"/proc/{forker}/fd", os.R_OK)
        self.starts = 0

    def exceeded(self, elapsed: float) -> str | None:
        """The limit that the job has passed, if any."""
        processes = descendants(self._forker)
        states = {
            pid: {task: _stat(task)[0] for task in (f"/proc/{pid}/task/{thread}" for thread in threads)}
            for pid, threads in processes.items()
        }
        if sum(map(len, processes.values())) > MAX_TASKS:
            return TOO_MANY_TASKS
        if self._processor_seconds(list(processes)) > self._seconds:
            return f"it used more than {self._seconds:g} s of processor time"
        # A task that waits for a processor is in state R, so a busy machine adds nothing here. State D is mostly a
        # slow disk, but a parent can stay in it after `vfork`.
        present = {state for tasks in states.values() for state in tasks.values()}
        if present and b"R" not in present:
            self._asleep += elapsed / 10 if b"D" in present else elapsed
        if self._asleep > (patience := max(2, 3 * self._seconds)):
            return f"it slept or waited for more than {patience:g} s"
        living = ([task for task, state in tasks.items() if state not in b"ZX"] for tasks in states.values())
        one_each = [tasks[0] for tasks in living if tasks]
        if sum(map(_memory, one_each)) > self._memory:
            return f"it used more than {self._memory >> 20} MiB of memory"
        if scratch.size(self._folder, self._disk) + self._deleted_but_held(one_each) > self._disk:
            return f"it wrote more than {self._disk >> 20} MiB of files"
        return None

    def _processor_seconds(self, processes: list[int]) -> float:
        total = _ticks(self._forker)[1] - self._earlier
        for pid in processes:
            own, childrens = _ticks(pid)
            total += own + childrens
            self._seen[pid] = max(own, self._seen.get(pid, 0))
        # The kernel forgets the time of a child that nobody waits for, so two more measures stand beside its own.
        return max(max(total, sum(self._seen.values())) / _TICKS_A_SECOND, self.starts * _SECONDS_A_START)

    def _deleted_but_held(self, tasks: list[str]) -> int:
        sizes, closed_to_us = {}, set()
        for task in tasks:
            try:
                for descriptor in _listing(f"{task}/fd"):
                    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                        if not (file := os.stat(f"{task}/fd/{descriptor}")).st_nlink:
                            sizes[file.st_ino] = file.st_blocks * 512
            except PermissionError:
                closed_to_us.add(task)
        for task in tasks:
            for line in _read(f"{task}/maps").split(b"\n"):
                if line.endswith(b"(deleted)") and os.fsencode(self._folder) in line:
                    sizes.setdefault(int(line.split()[4]), self._disk)  # its size cannot be learnt
        # A process is closed to us for a moment as it ends. One that stays so is hiding.
        hiding = self._forker_is_open and closed_to_us & self._closed_to_us
        self._closed_to_us = closed_to_us
        return self._disk + 1 if hiding else sum(sizes.values())
