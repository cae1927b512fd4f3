#!/usr/bin/env python
"""Whether a target 30% below a task's unconstrained cost is met with no tuning, and what it does to accuracy.

Each task is trained twice from one seed: with a slack target, which is also the unconstrained run as long as
its λ stays 0, and then with the tight target. The same command goes on from where it was stopped.
"""

import argparse
import json
import random
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from weightloop.trainer import evolve, load_config
from weightloop.trainer.credit.budgets import TOKENS
from weightloop.trainer.evaluation import Evaluation, attempt_held_out, evaluation_of, held_out_result
from weightloop.trainer.event_loop import run_job
from weightloop.trainer.lineage.checkpoints import find_checkpoint
from weightloop.trainer.tracking.metrics import read_rows
from weightloop.trainer.tracking.progress import Progress
from weightloop.trainer.trial import open_trial
from weightloop.verifiers.storage import write_atomically

CUT, TOLERANCE = 0.3, 0.1
TEST_SAMPLES = 4
NAMES = ["Ada", "Ben", "Cy", "Dee", "Eli", "Fay", "Gus", "Hal"]
THINGS = ["apples", "pens", "coins", "books", "shells", "stamps"]


def sum_task(rng: random.Random) -> dict[str, str]:
    first, second, things = rng.randint(2, 12), rng.randint(2, 9), rng.choice(THINGS)
    question = f"{rng.choice(NAMES)} has {first} {things} and gets {second} more. How many {things} is that in all?"
    return {"prompt": question, "answer": str(first + second)}


def lookup_task(rng: random.Random) -> dict[str, str]:
    owned, things = dict(zip(rng.sample(NAMES, 3), rng.sample(range(2, 99), 3), strict=True)), rng.choice(THINGS)
    facts, asked = " ".join(f"{name} has {count} {things}." for name, count in owned.items()), rng.choice(list(owned))
    return {"prompt": f"{facts} How many {things} does {asked} have?", "answer": str(owned[asked])}


def write_jobs(folder: Path) -> list[Path]:
    """Easy questions with a request to explain, so that a small model is often right and says more than it must."""
    for name, make in (("sums", sum_task), ("lookups", lookup_task)):
        rng = random.Random(0)
        rows = {row["prompt"]: row for row in (make(rng) for _ in range(700))}
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows.values()))
        config = {
            "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
            "tasks": {"path": f"{name}.jsonl"},
            "verifier": {"kind": "math"},
            "agent": {"prompt": "{prompt} Explain, then give the number.", "max_turns": 1, "max_turn_tokens": 96},
            "grpo": {"steps": 40},
        }
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(config))
    return [folder / "sums.yaml", folder / "lookups.yaml"]


def train(job: Path, overrides: list[str], out: Path, target: float) -> list[dict[str, Any]]:
    evolve(load_config(job, [*overrides, f"grpo.token_target={target}"]), out)
    return list(read_rows(out / "metrics.jsonl"))


def last_quarter(rows: list[dict[str, Any]]) -> float:
    return fmean(row[TOKENS.mean_key] for row in rows[-len(rows) // 4 :])


async def scored(job: Path, overrides: list[str], run: Path) -> Evaluation:
    """The trained weights on the test split, whatever the gate made of them."""
    saved = run.with_name(f"{run.name}.json")
    if not saved.exists():
        checkpoint, config = find_checkpoint(f"{run}@candidate"), load_config(job, overrides)
        async with open_trial([checkpoint], config, "test", Progress()) as trial:
            tasks, adapter = trial.data.splits["test"], trial.adapters[0]
            episodes = await attempt_held_out(trial.actor, tasks, adapter, TEST_SAMPLES, 0, f"Scoring {run.name}")
        write_atomically(saved, evaluation_of(episodes, TEST_SAMPLES).model_dump_json().encode())
    return Evaluation.model_validate_json(saved.read_bytes())


def measure(job: Path, overrides: list[str], out: Path) -> dict[str, Any]:
    slack, tight = out / f"{job.stem}-slack", out / f"{job.stem}-tight"
    free = train(job, overrides, slack, load_config(job, overrides).agent.max_tokens)
    target = round((1 - CUT) * last_quarter(free), 2)
    cost = last_quarter(train(job, overrides, tight, target))
    before, after = (run_job(scored(job, overrides, run)) for run in (slack, tight))
    return {
        "task": job.stem,
        "unconstrained": round(last_quarter(free), 2),
        "highest_slack_multiplier": max(row[TOKENS.multiplier_key] for row in free),
        "target": target,
        "cost": round(cost, 2),
        "met": abs(cost / target - 1) <= TOLERANCE,
        "test_tokens": [round(side.accuracy().tokens, 2) for side in (before, after)],
        "accuracy": held_out_result(before, after).model_dump(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the runs")
    parser.add_argument("overrides", nargs="*", help="key=value, for every run")
    parser.add_argument("--config", type=Path, action="append", help="a task of your own, in place of the two built in")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for job in options.config or write_jobs(options.out):
        print(json.dumps(measure(job, ["stages=[grpo]", *options.overrides], options.out)), flush=True)


if __name__ == "__main__":
    main()
