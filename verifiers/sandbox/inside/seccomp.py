"""Seccomp filters for all that Landlock leaves open. A call that is not named here is refused."""

import ctypes
import errno
import fcntl
import os
import signal
import struct
import termios

from . import landlock
from .kernel import PR_SET_PDEATHSIG, syscall
from .syscalls import AUDIT_ARCHITECTURES, HARMLESS, JUDGED, numbers

STARTS = ("clone", "fork", "vfork")
SIGNALS = ("kill", "tkill", "tgkill")
FILE_CHANGES = ("chmod", "fchmod", "fchmodat", "utimensat")
"""The supervisor rules on each call of these three kinds."""

ALLOW, ASK, KILL, ERROR = 0x7FFF0000, 0x7FC00000, 0x80000000, 0x00050000
_REFUSE = ERROR | errno.EPERM
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_FIRST_RECENT_CALL = 424
_NAMESPACES, _THREAD, _SHARED_FILES = 0x7E020080, 0x10000, 0x400
_SHARED, _ANONYMOUS = 0x1, 0x20
_F_SETOWN_EX, _PR_SET_NAME, _PR_GET_NAME, _PR_CAPBSET_READ = 15, 15, 16, 23

Program = list[tuple[int, int, int, int]]


def ask_supervisor() -> int:
    """Installs the filter that pauses calls for a ruling, and returns the descriptor that they are heard on."""
    rules = {name: _always(ASK) for name in (*STARTS, *SIGNALS, *FILE_CHANGES)}
    rules["rt_sigaction"] = _by_argument(0, [signal.SIGCHLD], ASK, ALLOW)
    return _install(_program(rules, _always(ALLOW), os.uname().machine), flags=8)


def refuse_the_rest() -> None:
    _install(refusals(os.uname().machine, landlock.version()), flags=0)


def refusals(machine: str, landlock_version: int) -> Program:
    rules = {name: _always(ALLOW) for name in (*numbers(HARMLESS, machine), *STARTS, *SIGNALS, *FILE_CHANGES)}
    # Before its third version, Landlock lets any file be truncated, by name or by opening it for reading.
    sly_opens = [os.O_RDONLY | os.O_TRUNC, os.O_ACCMODE, os.O_ACCMODE | os.O_TRUNC]
    questions = [termios.TCGETS, termios.FIONREAD, termios.FIONBIO, termios.FIOCLEX, termios.FIONCLEX]
    reaching_out = [fcntl.F_SETOWN, _F_SETOWN_EX, fcntl.F_SETLEASE, fcntl.F_NOTIFY, fcntl.F_SETPIPE_SZ]
    rules |= {
        "open": _by_argument(1, sly_opens, _REFUSE, ALLOW, mask=os.O_ACCMODE | os.O_TRUNC),
        "openat": _by_argument(2, sly_opens, _REFUSE, ALLOW, mask=os.O_ACCMODE | os.O_TRUNC),
        "truncate": _always(ALLOW if landlock_version >= 3 else _REFUSE),
        "ioctl": _by_argument(1, questions, ALLOW, ERROR | errno.ENOTTY),
        "fcntl": _by_argument(1, reaching_out, _REFUSE, ALLOW),
        # Stream and packet pairs only: a datagram socket can send to any address.
        "socketpair": _by_argument(1, [1, 5], ALLOW, _REFUSE, mask=0xF),
        "clone": _by_argument(
            0, [0, _SHARED_FILES, _THREAD | _SHARED_FILES], ALLOW, _REFUSE, mask=_NAMESPACES | _THREAD | _SHARED_FILES
        ),
        # Shared memory can outlast the mappings that it is counted by.
        "mmap": _by_argument(3, [_SHARED | _ANONYMOUS], _REFUSE, ALLOW, mask=_SHARED | _ANONYMOUS),
        "madvise": _by_argument(2, [0], ALLOW, _REFUSE, mask=0xFFFFFFE0),
        "prlimit64": _by_argument(0, [0], ALLOW, _REFUSE),
        "prctl": _by_argument(0, [PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_GET_NAME, _PR_CAPBSET_READ], ALLOW, _REFUSE),
    }
    unsupported = [name for name in numbers(JUDGED, machine) if name.endswith(("xattr", "fallocate"))]
    rules |= {name: _always(ERROR | errno.EOPNOTSUPP) for name in unsupported}
    # Libraries fall back to an older call, which the rules above can inspect, when a recent one seems absent.
    otherwise = [(_IF_AT_LEAST, 0, 1, _FIRST_RECENT_CALL), *_always(ERROR | errno.ENOSYS), *_always(_REFUSE)]
    return _program(rules, otherwise, machine)


def _always(action: int) -> Program:
    return [(_RETURN, 0, 0, action)]


def _by_argument(index: int, values: list[int], action: int, otherwise: int, mask: int = 0xFFFFFFFF) -> Program:
    checks = [(_IF_EQUAL, len(values) - place, 0, value) for place, value in enumerate(values)]
    return [(_LOAD, 0, 0, 16 + 8 * index), (_AND, 0, 0, mask), *checks, *_always(otherwise), *_always(action)]


def _program(rules: dict[str, Program], otherwise: Program, machine: str) -> Program:
    if machine not in AUDIT_ARCHITECTURES or struct.calcsize("P") != 8:
        raise OSError(errno.ENOSYS, f"there is no filter for {machine}")
    known = numbers(HARMLESS + JUDGED, machine)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, AUDIT_ARCHITECTURES[machine]), *_always(KILL), (_LOAD, 0, 0, 0)]
    for name, rule in rules.items():
        if name in known:
            program += [(_IF_EQUAL, 0, len(rule), known[name]), *rule]
    return program + otherwise


def _install(program: Program, flags: int) -> int:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return syscall(numbers(JUDGED, os.uname().machine)["seccomp"], 1, flags, header)
