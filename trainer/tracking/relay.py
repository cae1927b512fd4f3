"""The line to the process that runs the wandb client, which can fail or hang without taking training with it."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from queue import Full, Queue
from typing import IO

from ...rollouts import warden

_MAX_BACKLOG = 10_000
# The user's say over who they are, where the server is and how the run is filed. The other variables would turn on
# capture, or join the client to another process's run.
_HONOURED_VARIABLES = {
    "WANDB_API_KEY",
    "WANDB_BASE_URL",
    "WANDB_CONFIG_DIR",
    "WANDB_CREDENTIALS_FILE",
    "WANDB_ENTITY",
    "WANDB_HTTP_TIMEOUT",
    "WANDB_IDENTITY_TOKEN_FILE",
    "WANDB_INIT_TIMEOUT",
    "WANDB_JOB_TYPE",
    "WANDB_MODE",
    "WANDB_NOTES",
    "WANDB_RUN_GROUP",
    "WANDB_TAGS",
}


class RelayError(Exception):
    """The client has failed, or cannot keep up."""


class Relay:
    """Calls the methods of a `Publisher` in order, and waits for none of them."""

    def __init__(self, home: Path) -> None:
        home.mkdir(exist_ok=True)
        private = tempfile.mkdtemp(prefix="weightloop-")  # The warden removes it.
        python = [sys.executable, "-P"]
        self._process = subprocess.Popen(
            [*python, warden.__file__, str(os.getpid()), private, *python, "-m", f"{__package__}.publisher"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=home,  # wandb reads config-defaults.yaml and its settings from the working directory.
            env=_environment(home, private),
            start_new_session=True,  # No terminal to prompt on, and Ctrl-C is ours alone.
        )
        self._backlog: Queue[bytes | None] = Queue(_MAX_BACKLOG)
        threading.Thread(target=self._feed, args=[self._process.stdin], daemon=True).start()

    def send(self, method: str, **arguments: object) -> None:
        if self._process.poll() is not None:
            raise RelayError(self._reason())
        try:
            self._backlog.put_nowait(json.dumps([method, arguments]).encode() + b"\n")
        except Full:
            raise RelayError("the client has stopped responding") from None

    def finish(self, failed: bool, seconds: float) -> None:
        self.send("finish", exit_code=int(failed))
        try:
            status = self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise RelayError(f"the client did not finish within {seconds:g} s") from None
        if status:
            raise RelayError(self._reason())

    def close(self) -> None:
        """Does not wait: the warden ends whatever is left within seconds."""
        self._process.terminate()
        with suppress(Full):
            self._backlog.put_nowait(None)
        threading.Thread(target=self._process.wait, daemon=True).start()
        assert self._process.stdout
        self._process.stdout.close()

    def _feed(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            while line := self._backlog.get():
                pipe.write(line)
                pipe.flush()

    def _reason(self) -> str:
        assert self._process.stdout
        os.set_blocking(self._process.stdout.fileno(), False)
        said = (self._process.stdout.read() or b"").decode(errors="replace")
        reason = " ".join(_without_secrets(said).split())[:300]
        return reason or f"the client exited with status {self._process.returncode}"


def _environment(home: Path, private: str) -> dict[str, str]:
    kept = {
        key: value for key, value in os.environ.items() if key in _HONOURED_VARIABLES or not key.startswith("WANDB_")
    }
    kept.pop("KUBERNETES_SERVICE_HOST", None)  # With it, wandb asks the cluster for the pod's image.
    return kept | {
        "TMPDIR": private,
        "WANDB_DIR": str(home.parent),
        "WANDB_CACHE_DIR": str(home / "cache"),
        "WANDB_DATA_DIR": str(home / "data"),
        "WANDB_ERROR_REPORTING": "false",
    }


def _without_secrets(text: str) -> str:
    if key := os.environ.get("WANDB_API_KEY", "").strip():
        text = text.replace(key, "***")
    return re.sub(r"(?<=://)[^/\s]*@", "***@", text)
