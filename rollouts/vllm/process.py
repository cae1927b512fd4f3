"""A server process that we start: its private socket, its log and its end."""

import asyncio
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from .. import warden
from .errors import VllmError
from .launch import Launch

_POLL_SECONDS = 0.1
_SILENCE_SECONDS = 1800
_STOP_SECONDS = 60
# A socket's path may have 103 bytes, and vLLM names its own sockets in this folder with 36.
_LONGEST_FOLDER = 103 - 37
_TAIL_BYTES, _TAIL_LINES = 1 << 18, 15


class ServerProcess:
    def __init__(self, launch: Launch, log: Path) -> None:
        self.log = log
        self._launch = launch
        self._log_start = 0
        self._running: tuple[subprocess.Popen[bytes], Path] | None = None

    def start(self) -> Path:
        """Gives the socket that the server will listen on."""
        private = _private_folder()
        socket = private / "api"
        command = self._launch.command(socket)
        guard = [sys.executable, "-P", warden.__file__, str(os.getpid()), str(private)]
        try:
            with self.log.open("ab", buffering=0) as log:
                log.write(f"\n$ {shlex.join(command)}\n".encode())
                self._log_start = log.tell()
                # A session of its own keeps Ctrl-C away from it, while the run saves.
                process = subprocess.Popen(
                    [*guard, *command],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=self._launch.environment(private),
                    start_new_session=True,
                )
        except BaseException:
            private.rmdir()
            raise
        self._running = process, private
        return socket

    async def wait_until(self, ready: Callable[[], Awaitable[bool]]) -> None:
        """Downloading and compiling may take any time, so only a log that stops growing counts as a hang."""
        assert self._running
        size, grew_at = 0, time.monotonic()
        while not await ready():
            if (status := self._running[0].poll()) is not None:
                raise VllmError(f"vLLM exited with status {status} while starting.")
            if (now := self.log.stat().st_size) != size:
                size, grew_at = now, time.monotonic()
            elif time.monotonic() - grew_at > _SILENCE_SECONDS:
                raise VllmError(f"vLLM wrote nothing for {_SILENCE_SECONDS // 60} minutes while starting.")
            await asyncio.sleep(_POLL_SECONDS)

    async def stop(self) -> None:
        """Returns when its memory is free."""
        if self._running is None:
            return
        process, private = self._running
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(process.wait, _STOP_SECONDS)
        if process.returncode is None or process.returncode < 0:  # The warden did not finish its work.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            shutil.rmtree(private, ignore_errors=True)
        self._running = None

    def log_tail(self) -> str:
        try:
            with self.log.open("rb") as log:
                log.seek(max(self._log_start, self.log.stat().st_size - _TAIL_BYTES))
                lines = log.read().decode(errors="replace").splitlines()
        except OSError:
            return ""
        # The cause is in a worker's traceback, well above the front end's own.
        causes = [line for line in lines[:-_TAIL_LINES] if "Error: " in line][:1]
        return "\n".join([f"The end of {self.log}:", *(f"{line}\n..." for line in causes), *lines[-_TAIL_LINES:]])


def _private_folder() -> Path:
    """Only its owner can enter it."""
    prefix = "weightloop-"
    fits = len(os.fsencode(tempfile.gettempdir())) + len(f"/{prefix}12345678") <= _LONGEST_FOLDER
    return Path(tempfile.mkdtemp(prefix=prefix, dir=None if fits else "/tmp"))
