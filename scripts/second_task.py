#!/usr/bin/env python
"""Does learning a second task after the quick start keep the first?

It continues the quick start on a task that competes with it, once with rehearsal and once without, and scores every
checkpoint on the quick start's test split. Whatever is finished in WORK is not done again.
"""

import argparse
import asyncio
import shutil
from pathlib import Path

from second_company import write_job

from weightloop.trainer import evolve, load_config
from weightloop.trainer.evaluation import Evaluation, held_out_result
from weightloop.trainer.held_out import HeldOut
from weightloop.trainer.lineage.checkpoints import find_checkpoint
from weightloop.trainer.results import HeldOutResult, Summary
from weightloop.trainer.tracking.progress import Progress
from weightloop.trainer.trial import open_trial

_ARMS = {"with-rehearsal": [], "without-rehearsal": ["rehearsal=0"]}


async def first_task(checkpoint: str, cache: Path) -> Evaluation:
    found = find_checkpoint(checkpoint)
    async with open_trial([found], load_config("quickstart"), "test", Progress(True)) as trial:
        test = HeldOut(trial.actor, trial.data.splits["test"], 0, cache / trial.base.precision, "test")
        return await test.evaluate(trial.adapters[0], 1, f"Scoring {checkpoint} on the first task")


def change(result: HeldOutResult) -> str:
    low, high = (100 * end for end in result.interval)
    return (
        f"{result.before:.1%} to {result.after:.1%} ({100 * result.gain:+.1f} points, "
        f"95% interval {low:+.1f} to {high:+.1f}; {result.groups} groups)"
    )


def describe(summary: Summary, cache: Path) -> str:
    before = asyncio.run(first_task(f"{summary.run}@{summary.runs[-1].baseline}", cache))
    lines = [f"{Path(summary.run).name}: latest is {summary.latest}. Second task: {change(summary.test)}"]
    for entry in (entry for entry in summary.checkpoints if entry.run == summary.number):
        after = asyncio.run(first_task(f"{summary.run}@{entry.name}", cache))
        lines += [f"  {entry.name}, first task: {change(held_out_result(before, after))}", f"    {entry.sentence}"]
        for attempt in entry.evidence.attempts or [entry.evidence]:
            shown = [probe for probe in attempt.probes if probe.name.startswith("run ") or not probe.clears]
            lines += [f"    At {attempt.scale:.0%} of its change, {probe.describe()}." for probe in shown]
    return "\n".join(lines)


def main(work: Path, first: Path | None, seed: int) -> None:
    if first is None:
        evolve(load_config("quickstart"), first := work / "quickstart")
    job = write_job(work / "second")
    for arm, overrides in _ARMS.items():
        if not (run := work / f"{arm}-{seed}").exists():
            shutil.copytree(first, work / ".partial", ignore=shutil.ignore_patterns(".lock")).rename(run)
        summary = evolve(load_config(job, [*overrides, f"seed={seed}"]), run, continue_=True)
        assert summary
        print(describe(summary, work / "first-task"), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--first", type=Path, help="a finished quick start, which is copied; by default one is trained")
    parser.add_argument("--seed", type=int, default=0, help="of the second task's runs")
    given = parser.parse_args()
    shutil.rmtree(given.work / ".partial", ignore_errors=True)
    main(given.work, given.first, given.seed)
