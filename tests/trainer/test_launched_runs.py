"""The toy job through the real launcher, servers and W&B client."""

import json
import os
import signal
import subprocess
import sys
import time
from importlib.resources import files
from pathlib import Path

import psutil
import pytest
from launching import NEEDS_DEEPSPEED, launch_environment, launched, run_on_ranks
from vllm_support import VLLM_PYTHON, require_vllm
from wandb_reading import read_sessions

from weightloop.trainer import evolve, load_config

WEIGHTLOOP = ("-m", "weightloop.trainer")
WANDB = ("wandb.project=toy", "wandb.offline=true")


def metrics(folder):
    path = folder / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def wait_for_steps(launcher, folder, steps):
    while len(metrics(folder)) < steps:
        assert launcher.poll() is None, launcher.communicate()[1]
        time.sleep(0.05)


def printed_json(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.vllm
def test_two_ranks_learn_through_vllm_that_is_killed_on_the_way(toy_job, tmp_path):
    require_vllm()
    settings = (f"hardware.vllm.python={VLLM_PYTHON}", "hardware.lag=1", "wandb.transcripts=2", *WANDB)
    with launched("ddp", *WEIGHTLOOP, "evolve", toy_job, *settings, "--out", tmp_path, "--json") as launcher:
        wait_for_steps(launcher, tmp_path, 12)
        family = psutil.Process(launcher.pid).children(recursive=True)
        servers = [process for process in family if "EngineCore" in " ".join(process.cmdline())]
        assert servers
        for server in servers:
            server.kill()
        stdout, stderr = launcher.communicate(timeout=1200)
    assert launcher.returncode == 0, stderr
    summary, rows = json.loads(stdout), [row for row in metrics(tmp_path) if row["kind"] == "grpo"]
    assert summary["test"]["before"] < 0.1 < 0.6 < summary["test"]["after"]
    assert {row["lag"] for row in rows} == {0, 1}
    assert max(row["sampler_gap"] for row in rows) < 1e-3
    assert sum(row["errors"] for row in rows) == 0

    (session,) = read_sessions(tmp_path)
    assert session.config["hardware"]["lag"] == 1
    assert session.curve("grpo/reward") == [(row["step"], row["reward"]) for row in rows]
    assert len(session.checkpoints) == len(session.tables("gate/decisions")[-1]) == 2
    assert session.tables("transcripts")


@pytest.mark.parametrize("strategy", ["ddp", pytest.param("zero3", marks=NEEDS_DEEPSPEED)])
def test_sigterm_to_the_launcher_saves_and_one_process_resumes_the_same_wandb_run(toy_job, tmp_path, strategy):
    with launched(strategy, *WEIGHTLOOP, "evolve", toy_job, *WANDB, "--out", tmp_path) as launcher:
        wait_for_steps(launcher, tmp_path, 10)
        launcher.send_signal(signal.SIGTERM)
        _, stderr = launcher.communicate(timeout=120)
    assert "Stopped and saved" in stderr
    before = metrics(tmp_path)
    assert len(before) < 31

    summary = evolve(load_config(toy_job, WANDB), tmp_path, progress=False)
    assert summary.test.after > 0.9
    assert metrics(tmp_path)[: len(before)] == before
    first, second = read_sessions(tmp_path)
    assert first.run.run_id == second.run.run_id
    expected = [(row["step"], row["reward"]) for row in metrics(tmp_path) if row["kind"] == "grpo"]
    assert first.curve("grpo/reward") + second.curve("grpo/reward") == expected


def test_two_slurm_nodes_finish_although_wandb_is_broken(toy_job, tmp_path):
    """Slurm itself is a stand-in: `srun` starts both nodes' commands on this machine."""
    stand_ins = {
        "scontrol": "#!/bin/sh\necho 127.0.0.1",
        "srun": '#!/bin/sh\nshift\nSLURM_NODEID=1 "$@" &\nSLURM_NODEID=0 "$@" && wait $!',
        "wandb.py": "import sys\nif 'accelerate' not in sys.modules:\n    raise RuntimeError('out of order')",
    }
    for name, text in stand_ins.items():
        (tmp_path / name).write_text(text + "\n")
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    job = {"PATH": path, "PYTHONPATH": str(tmp_path), "SLURM_NNODES": "2", "SLURM_JOB_NODELIST": "n[1-2]"}
    folder, run = files("weightloop.configs") / "launch", tmp_path / "run"
    command = ["bash", folder / "slurm.sbatch", folder / "ddp.yaml", "1", "evolve", toy_job, *WANDB, "--out", run]
    environment = launch_environment() | job | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run([*command, "--json"], env=environment, capture_output=True, text=True, timeout=600)
    assert printed_json(done)["test"]["after"] > 0.9
    assert done.stderr.count("out of order") == 1
    assert len(metrics(run)) == 31


@pytest.mark.parametrize("strategy", [pytest.param("zero2", marks=NEEDS_DEEPSPEED)])
def test_doctor_passes_on_two_ranks(toy_job, strategy):
    diagnosis = printed_json(run_on_ranks(strategy, *WEIGHTLOOP, "doctor", toy_job, "--json"))
    assert diagnosis["ok"]
    assert any("2 ranks" in test["detail"] for test in diagnosis["tests"])
