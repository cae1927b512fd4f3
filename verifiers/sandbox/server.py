"""One warm interpreter that runs confined jobs, one at a time."""

import contextlib
import functools
import json
import marshal
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from ..base import InputError
from ..text import excerpt
from .config import SandboxConfig
from .results import SandboxError

SILENCE_SECONDS = 120
"""A server at work writes a blank line every second."""

_CURE = (
    "Use Linux 5.13 or later with Landlock on, or set `sandbox.command` to a wrapper of your own that confines the "
    "command added to it, such as bubblewrap (see docs/sandbox.md)."
)

# The interpreter may have no weightloop, and a wrapper may hide our files, so the source comes on standard input.
_BOOT = """
import sys
sys.path[:] = filter(None, sys.path)
if sys.version_info < (3, 10):
    sys.exit("it is older than Python 3.10")
import marshal
from importlib.machinery import ModuleSpec
sources, settings = marshal.load(sys.stdin.buffer)
class Finder:
    def find_spec(self, name, path=None, target=None):
        package, _, module = name.partition(".")
        return ModuleSpec(name, self, is_package=not module) if package == "_sandbox" else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        name = module.__name__.partition(".")[2] or "__init__"
        exec(compile(sources[name], "<sandbox " + name + ">", "exec"), vars(module))
sys.meta_path.insert(0, Finder())
from _sandbox.start import start
start(settings)
"""


@functools.cache
def inside_sources() -> dict[str, str]:
    return {path.stem: path.read_text("utf-8") for path in (Path(__file__).parent / "inside").glob("*.py")}


class Server:
    def __init__(self, config: SandboxConfig) -> None:
        if sys.platform != "linux" and not config.command:
            raise InputError(f"Model-written code cannot be confined on {sys.platform}, so it is not run. {_CURE}")
        for path in config.readable:
            if not Path(path).exists():
                raise InputError(f"sandbox.readable: {path} does not exist. Correct it or remove it.")
        command = _command(config)
        # A fixed hash seed makes the order of sets, and so scores, repeat.
        environment = {"PYTHONHASHSEED": "0"}
        needed = ("LD_LIBRARY_PATH", "PATH") if config.command else ("LD_LIBRARY_PATH",)
        environment |= {name: os.environ[name] for name in needed if name in os.environ}
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                env=environment,
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            self._errors.close()
            raise SandboxError(f"the sandbox could not start: {error}") from error
        settings = {
            "memory": config.memory_mb << 20,
            "disk": config.disk_mb << 20,
            "readable": [str(Path(path).absolute()) for path in config.readable],
            "temporary": None if config.command else tempfile.gettempdir(),
        }
        try:
            missing = self.exchange((inside_sources(), settings))["missing"]
        except SandboxError as error:
            key = "sandbox.command" if config.command else "sandbox.python"
            raise InputError(f"Code cannot run with {command[0]}: {error}. Check `{key}`.") from None
        if missing and not config.command:
            self.close()
            raise InputError(f"Model-written code cannot be confined here, so it is not run: {missing}. {_CURE}")
        self.reusable: bool = not missing
        """Under a wrapper alone, a job could leave something behind for the next."""

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def exchange(self, request: Any) -> dict[str, Any]:
        """Closes the server if it fails."""
        message = marshal.dumps(request, 4)
        try:
            self._send(message)
            return self._receive()
        except (OSError, ValueError) as error:
            self._errors.seek(0)
            said = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            self.close()
            raise SandboxError(f"the sandbox failed ({excerpt(said or str(error), 300)})") from None
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        assert self._process.stdin and self._process.stdout
        # A fork of this process may hold the pipe open, so closing it is not enough.
        with contextlib.suppress(OSError, ValueError), self._process.stdin:
            self._send(marshal.dumps(None))
        self._process.stdout.close()
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._errors.close()

    def _send(self, message: bytes) -> None:
        assert self._process.stdin
        self._process.stdin.write(message)
        self._process.stdin.flush()

    def _receive(self) -> dict[str, Any]:
        assert self._process.stdout
        replies, line = select.poll(), bytearray()
        replies.register(self._process.stdout, select.POLLIN)
        while not line.endswith(b"}\n"):
            if not replies.poll(SILENCE_SECONDS * 1000):
                raise TimeoutError(f"it was silent for {SILENCE_SECONDS} s")
            if not (chunk := os.read(self._process.stdout.fileno(), 1 << 16)):
                raise ConnectionError("its process ended")
            line += chunk
        return json.loads(line)


def _command(config: SandboxConfig) -> list[str]:
    python, flags = config.python or sys.executable, ["-s", "-B", "-X", "utf8", "-c", _BOOT]
    if config.command:
        wrapper, *arguments = shlex.split(config.command)
        return [_program(wrapper, "sandbox.command"), *arguments, python, *flags]
    return [_program(python, "sandbox.python"), *flags]


def _program(name: str, key: str) -> str:
    if not (path := shutil.which(name)):
        raise InputError(f"{key}: {name} is not a program on this machine. Install it, or give its full path.")
    return str(Path(path).absolute())
