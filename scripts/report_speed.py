"""CPU seconds of `report` and `episodes` on a run, and on a copy grown large: python scripts/report_speed.py RUN"""

import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from weightloop.rollouts.episode import Episode, Step
from weightloop.trainer.config import Config
from weightloop.trainer.lineage.folder import RunFolder
from weightloop.trainer.tracking.episodes import EpisodeFile
from weightloop.trainer.tracking.metrics import read_rows
from weightloop.verifiers.task import Task, Verdict

STEPS = 100_000


def measure(label: str, run: RunFolder) -> None:
    for command in (["report"], ["episodes", "--text", "word"]):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        arguments = [sys.executable, "-P", "-m", "weightloop.trainer", *command, run.path]
        subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
        print(f"{label}, {command[0]}: {sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.1f} s")
    print(f"{label}, the page: {(run.path / 'report.html').stat().st_size:,} bytes")


def grow(run: RunFolder) -> None:
    """Repeats the last step, with 64 episodes each time."""
    *_, last = read_rows(run.metrics_path)
    rows = [last | {"step": step, "stage": 1, "progress": step / STEPS} for step in range(1, STEPS + 1)]
    run.metrics_path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    tasks = [Task(str(n), str(n), [{"role": "user", "content": "word " * 20}], "") for n in range(8)]
    steps, verdict = [Step(1, 61, "word " * 50)], Verdict(1.0, "right")
    episodes = [
        Episode(task, "base", [0] * 61, [None] + [0.0] * 60, 1, steps, "answered", "", verdict) for task in tasks
    ]
    shutil.rmtree(run.path / "episodes", ignore_errors=True)
    store = EpisodeFile(
        run.path, Config.model_validate(run.manifest().config | {"stages": ["grpo"], "rounds": 1}), 0, 0
    )
    started = time.process_time()
    for row in rows:
        store.append(row, episodes * 8)
    size = sum(path.stat().st_size for path in (run.path / "episodes").iterdir())
    print(f"Storing {STEPS:,} steps: {time.process_time() - started:.1f} s, {size:,} bytes")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        copy = RunFolder(shutil.copytree(sys.argv[1], Path(folder, "run")))
        measure("As it is", copy)
        grow(copy)
        measure(f"{STEPS:,} steps", copy)
