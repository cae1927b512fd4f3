#!/usr/bin/env python
"""Confined checks a second against a fresh, unconfined interpreter for each, at equal concurrency.

Give a file of Python tasks whose references you trust, such as MBPP: the unconfined side runs them as they are.
Only references that run in under 100 ms count. Starting the sandbox is part of its time.
"""

import argparse
import asyncio
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median

from weightloop.verifiers.config import VerifierConfig
from weightloop.verifiers.files import load_tasks
from weightloop.verifiers.python import PythonVerifier
from weightloop.verifiers.sandbox import SandboxConfig
from weightloop.verifiers.sandbox.sandbox import MAX_SERVERS
from weightloop.verifiers.task import Task
from weightloop.verifiers.tasks_config import TasksConfig

QUICK_SECONDS = 0.1
CONCURRENCY = min(MAX_SERVERS, os.cpu_count() or 1)


def program(task: Task) -> str:
    return "\n".join([task.reference, task.columns.get("setup") or "", *task.columns["tests"]])


def run_fresh(python: str, source: str) -> str:
    return subprocess.run([python, "-c", source], capture_output=True, text=True, check=True).stdout


def is_quick(python: str, task: Task) -> bool:
    clock = "__import__('time').process_time()"
    printed = run_fresh(python, f"_began = {clock}\n{program(task)}\nprint('\\n', {clock} - _began)")
    return float(printed.split()[-1]) < QUICK_SECONDS


async def fresh(python: str, tasks: list[Task]) -> None:
    with ThreadPoolExecutor(CONCURRENCY) as threads:
        list(threads.map(lambda task: run_fresh(python, program(task)), tasks))


async def confined(python: str, tasks: list[Task]) -> None:
    with closing(PythonVerifier(VerifierConfig(kind="python"), SandboxConfig(python=python))) as verifier:
        verdicts = await asyncio.gather(*(verifier(task, task.reference) for task in tasks))
    for task, verdict in zip(tasks, verdicts, strict=True):
        if verdict.status != "passed":
            sys.exit(f"{task.origin}: {verdict.reason}")


def processor_seconds() -> float:
    """Of this process and all that have ended below it."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def timed(side: Callable[[str, list[Task]], Awaitable[None]], python: str, tasks: list[Task]) -> tuple[float, float]:
    wall, processor = time.perf_counter(), processor_seconds()
    asyncio.run(side(python, tasks))
    return time.perf_counter() - wall, processor_seconds() - processor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks")
    parser.add_argument("--python", default=sys.executable, help="the interpreter for both sides")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--limit", type=int, help="use only the first tasks")
    options = parser.parse_args()
    loaded = load_tasks(TasksConfig(path=options.tasks))[: options.limit]
    tasks = [task for task in loaded if is_quick(options.python, task)]
    rounds = [[timed(side, options.python, tasks) for side in (fresh, confined)] for _ in range(options.repeats)]
    result: dict[str, object] = {"tasks": len(tasks), "concurrency": CONCURRENCY}
    for clock, name in enumerate(("per_second", "per_processor_second")):
        slow, fast = (median(len(tasks) / times[side][clock] for times in rounds) for side in (0, 1))
        result[name] = {"fresh": round(slow, 1), "confined": round(fast, 1), "ratio": round(fast / slow, 2)}
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
