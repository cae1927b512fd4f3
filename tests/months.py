"""The toy job's colours, spread over the months of one lineage."""

import json
import random

from toy import DIGITS

from weightloop.trainer import evolve, load_config

QUICK = ("stages=[star]", "star.tasks=8", "star.learning_rate=1e-7")
"""A run that changes nothing, and so is inconclusive."""


def rows_of(colours, count=240, seed=0):
    rng = random.Random(f"{colours} {seed}")
    chosen = (rng.choice(colours) for _ in range(count))
    return [{"prompt": f"{''.join(rng.choices('xyzvw', k=5))} {c}", "answer": DIGITS[c]} for c in chosen]


def write_rows(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def month(toy_job, run, tasks, *overrides, continue_=True):
    settings = ["stages=[star]", "star.epochs=3", "gate.samples=1", f"tasks.path={tasks}", *overrides]
    return evolve(load_config(toy_job, settings), run, continue_=continue_, progress=False)


def files_of(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
