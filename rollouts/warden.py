"""Runs a server, and ends it with all its descendants when it exits, when told to, or when our parent dies.

A program of its own, because a process that gets SIGKILL can clean nothing up:
    warden.py PARENT_PID PRIVATE_FOLDER COMMAND...
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 5
_PR_SET_CHILD_SUBREAPER = 36


def guard(parent: int, command: list[str]) -> int:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    if sys.platform == "linux":  # Workers whose parent dies become our children, so none is overlooked.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    server = subprocess.Popen(command)
    try:
        while server.poll() is None and os.getppid() == parent and not stop.is_set():
            with suppress(subprocess.TimeoutExpired):
                server.wait(_POLL_SECONDS)
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(_GRACE_SECONDS)
        status = server.returncode
    finally:
        _kill_descendants()
    if status is None:
        return 128 + signal.SIGKILL
    return status if status >= 0 else 128 - status


def _kill_descendants() -> None:
    # Python's resource tracker ignores SIGTERM, and removes the workers' shared memory once they are gone.
    ending = signal.SIGTERM
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(ending)
        psutil.wait_procs(descendants, timeout=_GRACE_SECONDS)
        ending = signal.SIGKILL


if __name__ == "__main__":
    try:
        sys.exit(guard(int(sys.argv[1]), sys.argv[3:]))
    finally:
        shutil.rmtree(sys.argv[2], ignore_errors=True)
