#!/usr/bin/env python
"""How often the gate accepts what it should not, and how often what it should, at its default settings.

Scores are drawn from outcomes of real adapters, in scripts/simulation/. The --measure options write those again.
"""

import argparse
import asyncio
import json
import math
from collections.abc import Callable, Iterator

from simulation import runs
from simulation.runs import Scenario, Simulation

_GATE_SHARE = 0.2


def cases() -> Iterator[tuple[str, Scenario, Callable]]:
    for groups in (30, 120, 400):
        for stages in (1, 2, 20):
            title = f"No gain, {groups} groups of 3 paraphrases, {stages} stages: accepts"
            yield title, Scenario(groups, stages, runs.no_gain, paraphrases=3), runs.accepts
    for groups in (30, 120):
        title = f"No gain, a few large losses, {groups} groups, 2 stages: accepts"
        yield title, Scenario(groups, 2, runs.no_gain, lopsided=True), runs.accepts
    for groups in (30, 120):
        for change in (-0.1, 0):
            title = f"10 points sampled and {100 * change:.0f} greedy, {groups} groups, 1 stage: accepts"
            yield title, Scenario(groups, 1, runs.sharpened(change)), runs.accepts
    for probe in (*json.loads(runs.PROBES_FILE.read_bytes()), runs.TASK_PROBE):
        for stages in (1, 20):
            title = f"At the tolerance on {probe}, {stages} stages with repairs: passes"
            yield title, Scenario(30, stages, runs.at_the_tolerance, probe), runs.passes_harm
    title = "An eighth of the tolerance lost in each of 20 stages: passes beyond it"
    yield title, Scenario(120, 20, runs.small_drops, "multiple choice"), runs.passes_harm
    for tasks in (150, 600, 1000, 2000):
        for stages in (2, 20):
            scenario = Scenario(round(tasks * _GATE_SHARE), stages, runs.ten_points_by_stage(stages - 1))
            yield f"10 points, {tasks} tasks in all, {stages} stages: accepts", scenario, runs.accepts_the_gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000, help="For each case; a fifth as many with 20 stages.")
    parser.add_argument("--only", default="", metavar="TEXT", help="The cases whose titles have this.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--measure-tasks", nargs="+", metavar="CHECKPOINT", help="Of the quick start, of mixed skill.")
    parser.add_argument("--measure-probes", nargs="+", metavar="CHECKPOINT", help="Damaged adapters.")
    given = parser.parse_args()
    if given.measure_tasks or given.measure_probes:
        from simulation.measuring import measure_probes, measure_tasks

        if given.measure_tasks:
            asyncio.run(measure_tasks(given.measure_tasks, runs.TASKS_FILE))
        if given.measure_probes:
            asyncio.run(measure_probes(given.measure_probes, runs.PROBES_FILE))
        return
    for title, scenario, happened in (case for case in cases() if given.only in case[0]):
        count = given.runs if scenario.stages < 20 else max(given.runs // 5, 1)
        rate = sum(map(happened, Simulation(scenario, given.seed).runs(count))) / count
        print(f"{title} in {rate:.1%} ± {math.sqrt(rate * (1 - rate) / count):.1%} of {count} runs", flush=True)


if __name__ == "__main__":
    main()
