"""Rulings on the calls that a filter cannot judge alone: new processes, signals, and changes of mode or time."""

# ruff: noqa: PTH101, PTH110, PTH115, PTH118, PTH123, PTH208

import contextlib
import ctypes
import errno
import fcntl
import os
import stat
import struct
import time

from .seccomp import SIGNALS, STARTS
from .syscalls import AUDIT_ARCHITECTURES, HARMLESS, JUDGED, numbers
from .usage import MAX_TASKS, TOO_MANY_TASKS, Meter, descendants

_RECEIVE, _SEND, _CARRY_ON = 0xC0502100, 0xC0182101, 1
_CURRENT_FOLDER, _NO_FOLLOW = -100, 0x100
_NOW, _OMIT = (1 << 30) - 1, (1 << 30) - 2
_BOTH_NOW = struct.pack("4q", 0, _NOW, 0, _NOW)
_MACHINE = os.uname().machine
_NUMBERS = numbers(HARMLESS + JUDGED, _MACHINE) if _MACHINE in AUDIT_ARCHITECTURES else {}
_NAMES = {number: name for name, number in _NUMBERS.items()}
_RESTART = 0x10000000


class Referee:
    def __init__(self, forker: int, folder: str, meter: Meter) -> None:
        self._forker, self._folder, self._meter = forker, folder, meter
        self._tasks_at_most = 2
        self.tests: int | None = None
        """The process that runs the tests, which the answer may not signal."""

    def rule(self, listener: int, over: bool) -> str | None:
        """Answers one paused call. Returns the limit that it would have passed, if any."""
        notice = bytearray(80)
        try:
            fcntl.ioctl(listener, _RECEIVE, notice)
        except OSError:  # the caller was killed or interrupted
            return None
        key, caller, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", notice)
        name, error, flags, limit = _NAMES[number], 0, _CARRY_ON, None
        if caller == self._forker:
            pass
        elif over:
            error = errno.EPERM
        elif name in STARTS:
            if not self._has_room():
                error, limit = errno.EAGAIN, TOO_MANY_TASKS
        elif name == "rt_sigaction":
            _restart_after_handler(caller, arguments[1])
        elif name in SIGNALS:
            error = self._judge_signal(caller, _signed(arguments[0]))
        else:
            error, flags = self._change_file(caller, name, arguments), 0
        with contextlib.suppress(OSError):
            fcntl.ioctl(listener, _SEND, struct.pack("QqiI", key, 0, -error, 0 if error else flags))
        return limit

    def _has_room(self) -> bool:
        """The kernel's own limit on processes spares root, and counts all of a user's."""
        self._meter.starts += 1
        if self._tasks_at_most >= MAX_TASKS:
            self._tasks_at_most = sum(map(len, descendants(self._forker).values()))
        self._tasks_at_most += 1
        return self._tasks_at_most <= MAX_TASKS

    def _judge_signal(self, caller: int, target: int) -> int:
        own = {thread for threads in descendants(self._forker).values() for thread in threads}
        if self.tests is not None:
            testing = {self.tests, *descendants(self.tests)}
            with contextlib.suppress(OSError):
                testing |= set(map(int, os.listdir(f"/proc/{self.tests}/task")))
            own = own if caller in testing else own - testing
        try:
            # A group is the job's own when its leader is.
            leader = abs(target) or os.getpgid(caller)
        except ProcessLookupError:
            return errno.ESRCH
        if leader in own:
            return 0
        return errno.EPERM if os.path.exists(f"/proc/{leader}") else errno.ESRCH

    def _change_file(self, caller: int, name: str, arguments: list[int]) -> int:
        """Landlock does not cover these. We make the change ourselves, so the path cannot be swapped once checked."""
        if name == "chmod":
            arguments = [_CURRENT_FOLDER, *arguments]
        elif name == "fchmod":
            arguments = [arguments[0], 0, arguments[1]]
        base, path, value = _signed(arguments[0]), arguments[1], arguments[2]
        try:
            start = f"/proc/{caller}/" + ("cwd" if base == _CURRENT_FOLDER else f"fd/{base}")
            target = os.path.join(start, os.fsdecode(_peek(caller, path, 4096).partition(b"\0")[0])) if path else start
            target = target.replace("/proc/self/", f"/proc/{caller}/", 1)
            no_follow = name == "utimensat" and path and arguments[3] & _NO_FOLLOW
            descriptor = os.open(target, os.O_PATH | (os.O_NOFOLLOW if no_follow else 0))
            try:
                pinned, file = f"/proc/self/fd/{descriptor}", os.fstat(descriptor)
                if not os.readlink(pinned).startswith(f"{self._folder}/"):
                    return errno.EPERM
                if name != "utimensat":
                    os.chmod(pinned, value & 0o777 | (0o700 if stat.S_ISDIR(file.st_mode) else 0o400))
                elif not stat.S_ISLNK(file.st_mode):
                    os.utime(pinned, ns=_times(_peek(caller, value, 32) if value else _BOTH_NOW, file))
            finally:
                os.close(descriptor)
        except OSError as error:
            return error.errno or errno.EPERM
        except (OverflowError, struct.error):
            return errno.EINVAL
        return 0


def _signed(argument: int) -> int:
    return ctypes.c_int(argument).value


def _peek(caller: int, address: int, length: int) -> bytes:
    with open(f"/proc/{caller}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), length, address)


def _restart_after_handler(caller: int, action: int) -> None:
    """A child's end would interrupt a fork that waits for its ruling, and dash gives up on a fork that fails."""
    with contextlib.suppress(OSError, OverflowError, struct.error):
        handler, flags = struct.unpack("QQ", _peek(caller, action, 16))
        if handler > 1:  # neither the default nor ignored
            with open(f"/proc/{caller}/mem", "r+b", buffering=0) as memory:
                os.pwrite(memory.fileno(), struct.pack("Q", flags | _RESTART), action + 8)


def _times(raw: bytes, file: os.stat_result) -> tuple[int, int]:
    def one(seconds: int, nanoseconds: int, before: int) -> int:
        return {_NOW: time.time_ns(), _OMIT: before}.get(nanoseconds, seconds * 10**9 + nanoseconds)

    fields = struct.unpack("4q", raw)
    return one(fields[0], fields[1], file.st_atime_ns), one(fields[2], fields[3], file.st_mtime_ns)
