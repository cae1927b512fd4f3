"""How `runs.tar.xz` was made. With commit e051fe3's package and tests on the path, run this in an empty folder."""

import os
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import torch
import yaml
from doomed_run import _signal_at
from toy import write_toy_job
from transformers import AutoModelForCausalLM

from weightloop.trainer import Config, evolve


def run(name):
    if name == "stopped":
        _signal_at("updating", 20, signal.SIGKILL)
    # Not `load_config`, which would make the paths this machine's.
    evolve(Config.model_validate(yaml.safe_load(Path("toy.yaml").read_text())), name)


def main():
    job = write_toy_job(Path())
    AutoModelForCausalLM.from_pretrained("model").to(torch.bfloat16).save_pretrained("model")  # Half the size.
    small = {"lora": {"rank": 4, "alpha": 16}, "hardware": {"precision": "fp32", "save_seconds": 0}}
    job.write_text(yaml.safe_dump(yaml.safe_load(job.read_text()) | small))
    for name, status in (("finished", 0), ("stopped", -signal.SIGKILL)):
        assert subprocess.run([sys.executable, __file__, name], check=False).returncode == status
    with tarfile.open("runs.tar.xz", "w:xz") as archive:
        for name in ("model", "tasks.jsonl", "toy.yaml", "finished", "stopped"):
            archive.add(name, filter=lambda member: member.replace(uname="", gname="", mtime=0, deep=False))


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    run(sys.argv[1]) if sys.argv[1:] else main()
