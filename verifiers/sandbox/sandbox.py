"""The sandbox as its callers see it."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import Any, Self, TypeVar

from ..base import InputError
from .config import SandboxConfig
from .literal import judge_literals
from .results import Outcome, Run, SandboxError
from .server import Server
from .suite import Suite, plan_suite

MAX_SERVERS = 16

Result = TypeVar("Result")
Files = Mapping[str, str | bytes]


class Sandbox:
    """Runs code that nobody has checked. One sandbox serves any number of threads and event loops."""

    def __init__(self, config: SandboxConfig = SandboxConfig()) -> None:  # noqa: B008
        self._config = config
        self._pool = _Pool()

    def require(self) -> None:
        """Raises InputError, with the cure, where code cannot be confined."""
        self.run_python_sync("")

    async def run_python(self, code: str, stdin: str = "", seconds: float = 5.0) -> Run:
        return await self._off_loop(lambda: self.run_python_sync(code, stdin, seconds))

    def run_python_sync(self, code: str, stdin: str = "", seconds: float = 5.0) -> Run:
        """Runs code as a script, for up to `seconds` of processor time."""
        return _run(self._submit([{"role": "script", "code": code}], seconds, stdin=stdin))

    async def run_tests(self, code: str, tests: str | Sequence[str] | Suite, seconds: float = 5.0) -> Outcome:
        return await self._off_loop(lambda: self.run_tests_sync(code, tests, seconds))

    def run_tests_sync(self, code: str, tests: str | Sequence[str] | Suite, seconds: float = 5.0) -> Outcome:
        """Runs statements that use what the code defines, in a process that the code can neither read nor bend."""
        suite = tests if isinstance(tests, Suite) else plan_suite(tests)
        if suite.literals:
            calls = [(test.function, test.arguments) for test in suite.literals]
            reply = self._submit([{"role": "calls", "code": code, "calls": calls}], seconds)
            if outcome := judge_literals(suite.literals, suite.tests, _run(reply), reply["report"]):
                return outcome
        reply = self._submit(
            [{"role": "tests", **vars(suite), "literals": None}, {"role": "answer", "code": code}], seconds
        )
        return _outcome(_run(reply), reply["report"])

    async def run_command(self, command: str, files: Files | None = None, seconds: float = 5.0) -> Run:
        return await self._off_loop(lambda: self.run_command_sync(command, files, seconds))

    def run_command_sync(self, command: str, files: Files | None = None, seconds: float = 5.0) -> Run:
        """Runs a shell line, with the system's programs, in a folder that holds `files`."""
        contents = {inner_path(name): _encoded(content) for name, content in (files or {}).items()}
        return _run(self._submit([{"role": "command", "command": command}], seconds, files=contents))

    def close(self) -> None:
        """Ends the idle processes. A later call starts new ones."""
        _close_all(self._pool.idle, self._pool.owner)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _own_pool(self) -> "_Pool":
        if self._pool.owner != os.getpid():
            self._pool = _Pool()
        return self._pool

    async def _off_loop(self, work: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self._own_pool().threads.submit(work))

    def _submit(
        self, parts: list[dict[str, Any]], seconds: float, stdin: str = "", files: Mapping[str, bytes] | None = None
    ) -> dict[str, Any]:
        if not 0 < seconds <= 86_400:
            raise InputError(f"`seconds` is {seconds}; give a time above 0 and within a day.")
        pool = self._own_pool()
        with pool.places:
            server = pool.take() or Server(self._config)
            job = {"parts": parts, "seconds": float(seconds), "stdin": _encoded(stdin), "files": files or {}}
            reply = server.exchange(job)
            if server.reusable:
                pool.idle.append(server)
            else:
                server.close()
        if reply["fault"]:
            raise SandboxError(f"the sandbox failed ({reply['fault']})")
        return reply


class _Pool:
    def __init__(self) -> None:
        size = min(MAX_SERVERS, os.cpu_count() or 1)
        self.owner = os.getpid()
        self.idle: list[Server] = []
        self.places = threading.Semaphore(size)
        self.threads = ThreadPoolExecutor(size, thread_name_prefix="sandbox")
        weakref.finalize(self, _close_all, self.idle, self.owner)

    def take(self) -> Server | None:
        while server := _pop(self.idle):
            if server.alive:
                return server
            server.close()
        return None


def _pop(servers: list[Server]) -> Server | None:
    try:
        return servers.pop()
    except IndexError:
        return None


def _close_all(servers: list[Server], owner: int) -> None:
    while owner == os.getpid() and (server := _pop(servers)):
        server.close()


def inner_path(name: str) -> str:
    """The name in its plain form, if it stays inside a folder."""
    path = PurePosixPath(name)
    if path.is_absolute() or not path.parts or ".." in path.parts or "\0" in name:
        raise InputError(f"the file name “{name}” is not a path inside the command's folder")
    return str(path)


def _encoded(content: str | bytes) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content


def _run(reply: dict[str, Any]) -> Run:
    return Run(reply["status"], reply["stdout"], reply["stderr"], reply["stopped"], tuple(reply["changed"]))


def _outcome(run: Run, report: str) -> Outcome:
    """Only the tests' process can write the report: a line as each step begins, then one for the verdict."""
    *_, before, last = ["", "", *report.split("\n")[:-1]]
    word, _, detail = last.partition(" ")
    if word == "unfit":
        raise InputError(f"the tests cannot run: {detail}")
    if word == "passed":
        return Outcome(True, "all the tests passed")
    if word == "failed" and not run.stopped:
        return Outcome(False, f"{before}: {detail}")
    return Outcome(False, f"{(before if word == 'failed' else last) or 'the answer'} {run.ending}")
