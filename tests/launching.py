"""Running a command on CPU ranks under the real `accelerate launch`, with the launch files that users get."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

NEEDS_DEEPSPEED = [
    pytest.mark.deepspeed,
    pytest.mark.skipif(find_spec("deepspeed") is None, reason="needs the deepspeed extra"),
]
STRATEGIES = ["ddp", pytest.param("zero2", marks=NEEDS_DEEPSPEED), pytest.param("zero3", marks=NEEDS_DEEPSPEED)]


def launch_command(strategy, *arguments, ranks=2, options=()):
    """`arguments` are a script and its own, or start with `-m` and a module. `options` are the launcher's."""
    launch_file = files("weightloop.configs") / "launch" / f"{strategy}.yaml"
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", launch_file]
    return [str(part) for part in (*launcher, "--num_processes", ranks, *options, *arguments)]


def launch_environment():
    return os.environ | {
        "CUDA_VISIBLE_DEVICES": "",
        "DS_ACCELERATOR": "cpu",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])),
    }


@contextmanager
def launched(strategy, *arguments, ranks=2, options=(), **popen):
    """The launcher's process, with its output piped. On leaving, whatever still runs under it is killed."""
    command = launch_command(strategy, *arguments, ranks=ranks, options=options)
    defaults = {"env": launch_environment(), "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **defaults | popen) as launcher:
        try:
            yield launcher
        finally:
            if launcher.poll() is None:
                for process in [*psutil.Process(launcher.pid).children(recursive=True), launcher]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


def run_on_ranks(strategy, *arguments, timeout=600, **options):
    """As `subprocess.run`. The launcher's status is 1 whatever a failed rank's was."""
    with launched(strategy, *arguments, **options) as launcher:
        stdout, stderr = launcher.communicate(timeout=timeout)
    return subprocess.CompletedProcess(launcher.args, launcher.returncode, stdout, stderr)
