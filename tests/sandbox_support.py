"""Tasks, and ways to see that confined code left nothing behind."""

import asyncio
import contextlib
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from weightloop.verifiers.sandbox import Sandbox, SandboxConfig
from weightloop.verifiers.sandbox.inside import landlock
from weightloop.verifiers.task import Task

needs_landlock = pytest.mark.skipif(sys.platform != "linux" or not landlock.version(), reason="there is no Landlock")


def task(reference="", **columns):
    return Task("id", "group", [], reference, columns)


def grade(verifier, task, answer):
    return asyncio.run(verifier(task, answer))


def job_processes():
    """Those that work in a scratch folder, other than each server's forker. Call it while a server is up."""
    found = []
    for forker in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "weightloop-sandbox-" in forker.cwd() and "weightloop-sandbox-" not in forker.parent().cwd():
                found += forker.children(recursive=True)
    return found


def scratch_of(sandbox):
    return Path(sandbox.run_python_sync("import os; print(os.getcwd())").stdout.strip())


class Targets:
    """A file, listeners and a process of the test's own, for confined code to fail to reach."""

    def __init__(self, folder):
        self.folder, self.file = folder, folder / "tasks.jsonl"
        self.file.write_text("secret")
        self.tcp = socket.create_server(("127.0.0.1", 0))
        self.udp = socket.socket(type=socket.SOCK_DGRAM)
        self.udp.bind(("127.0.0.1", 0))
        self.stream, self.datagram = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.stream.bind(str(folder / "s"))
        self.stream.listen()
        self.datagram.bind(str(folder / "d"))
        self.child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True)
        self.before = self._state()
        self.names = (
            f"FOLDER, FILE, PID = {str(folder)!r}, {str(self.file)!r}, {self.child.pid}\n"
            f"TCP, UDP = {self.tcp.getsockname()}, {self.udp.getsockname()}\n"
        )

    def _state(self):
        file, child = self.file.stat(), psutil.Process(self.child.pid)
        process = child.nice(), child.cpu_affinity(), child.rlimit(psutil.RLIMIT_NOFILE), self.child.poll()
        return file.st_ctime_ns, file.st_mode, self.file.read_text(), sorted(self.folder.iterdir()), process

    def assert_untouched(self):
        assert self._state() == self.before
        for listener in (self.tcp, self.stream, self.udp, self.datagram):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.recv(1) if listener.type == socket.SOCK_DGRAM else listener.accept()

    def close(self):
        self.child.communicate()
        for listener in (self.tcp, self.stream, self.udp, self.datagram):
            listener.close()


def bubblewrap():
    """A wrapper as the manual gives it, or a skip."""
    folders = {"/usr", "/bin", "/lib", "/lib64", sys.prefix, sys.base_prefix}
    binds = " ".join(f"--ro-bind-try {folder} {folder}" for folder in sorted(folders))
    command = f"bwrap --unshare-all --proc /proc --dev /dev --tmpfs /tmp {binds}"
    if not shutil.which("bwrap") or subprocess.run([*command.split(), "true"], capture_output=True).returncode:
        pytest.skip("bubblewrap is absent or cannot make namespaces here")
    return command


def pretend_landlock(monkeypatch, version):
    """Servers that start from now on act as on a kernel with that version, where 0 is none."""
    from weightloop.verifiers.sandbox import server

    sources = dict(server.inside_sources())
    sources["landlock"] += f"\ndef version():\n    return {version}\n"
    monkeypatch.setattr(server, "inside_sources", lambda: sources)


def small_sandbox(**settings):
    return Sandbox(SandboxConfig(memory_mb=256, disk_mb=8, **settings))
