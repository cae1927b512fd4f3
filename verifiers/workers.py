"""A pool of killable processes for work that a model's answer can make endless.

Workers are fresh interpreters, not `multiprocessing` children: those either copy the parent, torch and all, or
import its main script again.
"""

import asyncio
import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

MAX_WORKERS = 8


class DeadlineError(Exception):
    """The call used up its processor time."""


class WorkerError(Exception):
    """A worker died for a reason other than its deadline. The fault is ours or the machine's."""


class WorkerPool:
    """Calls the function that `module` hands to `worker_loop.serve`. Workers start when first needed."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._idle: list[subprocess.Popen[bytes]] = []
        # Threads rather than asyncio's subprocesses, which belong to one event loop.
        self._threads = ThreadPoolExecutor(min(MAX_WORKERS, os.cpu_count() or 1), thread_name_prefix=module)
        atexit.register(self.close)

    async def call(self, *arguments: object, seconds: float) -> Any:
        """The function's result. What it raises is raised here."""
        return await asyncio.wrap_future(self._threads.submit(self._exchange, arguments, seconds))

    def call_blocking(self, *arguments: object, seconds: float) -> Any:
        return self._exchange(arguments, seconds)

    def close(self) -> None:
        """Ends the idle workers. A later call starts new ones."""
        while worker := self._take_idle():
            _end(worker)

    def _exchange(self, arguments: tuple[object, ...], seconds: float) -> Any:
        worker = self._take_idle() or self._start()
        assert worker.stdin and worker.stdout
        try:
            pickle.dump((arguments, seconds), worker.stdin)
            worker.stdin.flush()
            result = pickle.load(worker.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = _end(worker)
            if status == -signal.SIGPROF:
                raise DeadlineError(f"it ran for more than {seconds:g} s") from None
            raise WorkerError(f"the worker {self._module} ended with status {status}") from None
        self._idle.append(worker)
        if isinstance(result, Exception):
            raise result
        return result

    def _take_idle(self) -> subprocess.Popen[bytes] | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _start(self) -> subprocess.Popen[bytes]:
        # -P keeps the user's files from shadowing imports. A session of its own keeps Ctrl-C for the parent.
        command = [sys.executable, "-P", "-m", self._module]
        try:
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        except OSError as error:
            raise WorkerError(f"the worker {self._module} could not start: {error}") from error


def _end(worker: subprocess.Popen[bytes]) -> int:
    with contextlib.suppress(BrokenPipeError), worker:
        worker.kill()
    return worker.wait()
