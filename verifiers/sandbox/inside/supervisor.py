"""The process that takes jobs from weightloop, starts them through the forker, and holds them to their limits."""

# ruff: noqa: PTH106, PTH110

import contextlib
import json
import marshal
import os
import select
import signal
import socket
import sys
import time
from typing import Any

from . import landlock, scratch
from .kernel import PR_SET_CHILD_SUBREAPER, PR_SET_DUMPABLE, prctl
from .referee import Referee
from .usage import Meter, descendants

MAX_OUTPUT_BYTES = 8 << 20
TICK_SECONDS = 0.02
_KILLING_SECONDS = 60


def supervise(forker: int, channel: socket.socket, folder: str, settings: dict[str, Any]) -> None:
    try:
        prctl(PR_SET_CHILD_SUBREAPER, 1)
        prctl(PR_SET_DUMPABLE, 0)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("it was told to end"))
        if not os.path.exists(f"/proc/{forker}/task/{forker}/children"):
            sys.exit("it needs a /proc that lists each process's children")
        message, listeners, _, _ = socket.recv_fds(channel, 1024, 1)
        message = channel.recv(1024) if listeners else message
        if not message:
            sys.exit(1)
        supervisor = Supervisor(forker, channel, listeners[0] if listeners else None, folder, settings)
        _reply({"missing": message.removeprefix(b"ready ").decode()})
        with contextlib.suppress(EOFError):
            while job := marshal.load(sys.stdin.buffer):
                _reply(supervisor.run(job))
    finally:
        deadline = time.monotonic() + _KILLING_SECONDS
        with contextlib.suppress(ChildProcessError):
            while time.monotonic() < deadline:
                _kill_below(os.getpid())
                os.wait()
        scratch.empty(folder)
        os.rmdir(folder)


def _reply(message: dict[str, Any] | None) -> None:
    """None is a sign of life."""
    print(json.dumps(message) if message else "", flush=True)


def _kill_below(pid: int) -> None:
    for process in descendants(pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)


def _in_memory(content: bytes) -> int:
    descriptor = os.memfd_create("job")
    written = 0
    while written < len(content):
        written += os.pwrite(descriptor, content[written:], written)
    return descriptor


class Supervisor:
    def __init__(
        self, forker: int, channel: socket.socket, listener: int | None, folder: str, settings: dict[str, Any]
    ) -> None:
        self._forker, self._channel, self._listener = forker, channel, listener
        self._folder, self._settings = folder, settings
        self._rulesets: dict[bool, int] = {}
        if landlock.version():
            readable = [*landlock.interpreter_files(), *settings["readable"]]
            self._rulesets[False] = landlock.ruleset(folder, readable)
            self._rulesets[True] = landlock.ruleset(folder, [*readable, *landlock.system_programs()])

    def run(self, job: dict[str, Any]) -> dict[str, Any]:
        scratch.fill(self._folder, job["files"])
        pipes = {name: os.pipe() for name in ("fault", "stdout", "stderr", "report")}
        self._start(job, {name: ends[1] for name, ends in pipes.items()})
        outputs = {ends[0]: bytearray() for ends in pipes.values()}
        status, stopped = self._watch(job, outputs)
        reply = {"status": status, "stopped": stopped, "changed": scratch.changed(self._folder, job["files"])}
        scratch.empty(self._folder)
        for name, (descriptor, _) in pipes.items():
            while chunk := os.read(descriptor, 1 << 16):
                outputs[descriptor] += chunk
            os.close(descriptor)
            reply[name] = outputs[descriptor][:MAX_OUTPUT_BYTES].decode(errors="replace")
        return reply

    def _start(self, job: dict[str, Any], ends: dict[str, int]) -> None:
        stdin = _in_memory(job["stdin"])
        spent = [stdin, *ends.values()]
        extras = [[ends["report"]] if job["parts"][0]["role"] == "calls" else []]
        if len(job["parts"]) == 2:
            requests, replies = os.pipe(), os.pipe()
            extras = [[replies[0], requests[1], ends["report"]], [requests[0], replies[1]]]
            spent += [*requests, *replies]
        for part, extra in zip(job["parts"], extras, strict=True):
            rules = [self._rulesets[part["role"] == "command"]] if self._rulesets else []
            spent.append(_in_memory(marshal.dumps({**part, "seconds": job["seconds"], "landlock": bool(rules)})))
            descriptors = [spent[-1], ends["fault"], stdin, ends["stdout"], ends["stderr"], *extra, *rules]
            socket.send_fds(self._channel, [b"0" if part is job["parts"][-1] else b"1"], descriptors)
        for descriptor in spent:
            os.close(descriptor)

    def _watch(self, job: dict[str, Any], outputs: dict[int, bytearray]) -> tuple[int, str | None]:
        """Returns once no process of the job is left, with the first one's status and any limit that it passed."""
        meter = Meter(self._forker, self._folder, job["seconds"], self._settings["memory"], self._settings["disk"])
        referee = Referee(self._forker, self._folder, meter)
        events, channel = select.poll(), self._channel.fileno()
        for descriptor in (0, channel, *outputs, *filter(None, [self._listener])):
            events.register(descriptor, select.POLLIN)
        first = status = stopped = None
        ticked = spoke = running = time.monotonic()
        while True:
            ready = dict(events.poll(TICK_SECONDS * 1000))
            if 0 in ready:
                sys.exit("weightloop has gone")
            if channel in ready:
                word, *numbers = self._channel.recv(64).split() or sys.exit("the forker has gone")
                if word == b"done":
                    assert status is not None
                    return status, stopped
                if word == b"started" and first is None:
                    first = int(numbers[0])
                    referee.tests = first if len(job["parts"]) == 2 else None
                elif word == b"ended" and int(numbers[0]) == first and status is None:
                    status = os.waitstatus_to_exitcode(int(numbers[1]))
            elif self._listener and ready.get(self._listener, 0) & select.POLLIN:
                stopped = referee.rule(self._listener, over=status is not None or bool(stopped)) or stopped
            for descriptor in ready.keys() & outputs.keys():
                if not (chunk := os.read(descriptor, 1 << 16)):
                    events.unregister(descriptor)
                outputs[descriptor] += chunk
                if sum(map(len, outputs.values())) > MAX_OUTPUT_BYTES:
                    stopped = stopped or f"it printed more than {MAX_OUTPUT_BYTES >> 20} MiB"
            now = time.monotonic()
            if status is not None or stopped:
                if stopped or meter.starts or referee.tests or not self._listener:
                    _kill_below(self._forker)
                if now - running > _KILLING_SECONDS:
                    sys.exit("a job's processes would not end")
            elif now - ticked >= TICK_SECONDS:
                # A long gap means that the whole machine was held up, which is not the job's doing.
                stopped = meter.exceeded(min(now - ticked, 2 * TICK_SECONDS))
                ticked = running = time.monotonic()
            if now - spoke > 1:
                _reply(None)
                spoke = now
