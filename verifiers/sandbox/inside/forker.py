"""The warm process that every job is forked from. It handles descriptors and never reads what is behind them."""

# ruff: noqa: PTH120, PTH123, PTH208

import contextlib
import gc
import marshal
import os
import resource
import signal
import socket
import sys
from typing import Any, NoReturn

from . import landlock, roles, seccomp
from .kernel import PR_SET_CHILD_SUBREAPER, PR_SET_DUMPABLE, PR_SET_PDEATHSIG, drop_privileges, prctl

MAX_OPEN_FILES = 256
_COMMON_MODULES = ("bisect", "cmath", "copy", "functools", "heapq", "itertools", "math", "re", "string", "typing")


def serve(channel: socket.socket, scratch: str, settings: dict[str, Any]) -> NoReturn:
    _prepare(scratch, settings)
    _confine(channel)
    gc.collect()
    gc.freeze()
    while True:
        more, descriptors, _, _ = socket.recv_fds(channel, 1, 16)
        if not more:
            os._exit(0)
        if not (pid := os.fork()):
            _become_job(descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        channel.send(b"started %d" % pid)
        if more == b"0":
            _reap(channel)


def _reap(channel: socket.socket) -> None:
    try:
        while True:
            channel.send(b"ended %d %d" % os.wait())
    except ChildProcessError:
        channel.send(b"done")


def _prepare(scratch: str, settings: dict[str, Any]) -> None:
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with open(os.devnull, "r+b") as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(nothing.fileno(), 1)
    sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115  # pyright: ignore
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as first_to_go:
        first_to_go.write("1000")
    sys.path[:] = [*landlock.import_folders(), *(path for path in sys.path if _is_within(path, settings["readable"]))]
    sys.argv[:] = ["answer.py"]
    programs = [f"{folder}/bin" for folder in settings["readable"]] + settings["readable"]
    programs += [os.path.dirname(sys.executable), "/usr/local/bin", "/usr/bin", "/bin"]
    os.environ.clear()
    os.environ.update(HOME=scratch, TMPDIR=scratch, PATH=":".join(programs), LANG="C.UTF-8", PYTHONHASHSEED="0")
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    os.chdir(scratch)
    os.umask(0o022)
    for module in _COMMON_MODULES:
        __import__(module)
    _limit(resource.RLIMIT_DATA, settings["memory"])
    _limit(resource.RLIMIT_FSIZE, settings["disk"])
    _limit(resource.RLIMIT_NOFILE, MAX_OPEN_FILES)
    _limit(resource.RLIMIT_CORE, 0)


def _is_within(path: str, folders: list[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)


def _confine(channel: socket.socket) -> None:
    """Applies what the kernel offers, and tells the supervisor what it does not."""
    drop_privileges()
    os.listdir(os.path.dirname(os.__file__))  # a root that could read this only by privilege would fail every answer
    missing = b""
    if not landlock.version():
        missing = b"the kernel has no Landlock"
        prctl(PR_SET_DUMPABLE, 0)  # in its place, this keeps the tests' memory from the answer
    try:
        listener = seccomp.ask_supervisor()
        socket.send_fds(channel, [b"listener"], [listener])
        os.close(listener)
    except OSError as error:
        missing = missing or f"seccomp's notifications are not available ({error.strerror})".encode()
    try:
        seccomp.refuse_the_rest()
    except OSError as error:
        missing = missing or f"seccomp is not available ({error.strerror})".encode()
    channel.send(b"ready " + missing)


def _become_job(descriptors: list[int]) -> NoReturn:
    order, faults, stdin, stdout, stderr, *others = descriptors
    try:
        try:
            part = marshal.loads(os.pread(order, os.fstat(order).st_size, 0))
            os.setpgid(0, 0)
            prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            _limit(resource.RLIMIT_CPU, int(part["seconds"]) + 3)  # in case the supervisor is kept waiting
            if part["landlock"]:
                landlock.enter(others.pop())
            for target, source in enumerate((stdin, stdout, stderr)):
                os.dup2(source, target)
        except BaseException as error:
            os.write(faults, f"a job could not be confined: {error!r}".encode())
            raise
        first = 3
        for kept in (*sorted(others), 1 << 16):
            os.closerange(first, kept)
            first = kept + 1
        os._exit(roles.play(part, others))
    finally:
        os._exit(1)


def _limit(kind: int, value: int) -> None:
    ceiling = resource.getrlimit(kind)[1]
    value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
    resource.setrlimit(kind, (value, value))
