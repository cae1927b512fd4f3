"""Times requests through the server beside the same episodes on the bare embedded engine.

    python scripts/serving_overhead.py CHECKPOINT CONFIG [KEY=VALUE]...

CONFIG gives the questions: its test split. The client runs in this process, so its work counts as the server's.
"""

import argparse
import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from statistics import median

import aiohttp

from weightloop.trainer import load_config
from weightloop.trainer.lineage.checkpoints import find_checkpoint
from weightloop.trainer.release.serving import open_server
from weightloop.trainer.tracking.progress import Progress
from weightloop.trainer.trial import open_trial
from weightloop.verifiers.task import Task

Ask = Callable[[Task], Awaitable[str | None]]


async def timed(ask: Ask, tasks: Sequence[Task], clients: int) -> tuple[dict[str, float], dict[str, str | None]]:
    """Milliseconds a request, and the answers."""
    queue, answers = iter(tasks), {}

    async def client() -> None:
        for task in queue:
            answers[task.id] = await ask(task)

    clocks = {"wall": time.perf_counter, "cpu": time.process_time, "event_loop_cpu": time.thread_time}
    before = {name: clock() for name, clock in clocks.items()}
    await asyncio.gather(*(client() for _ in range(clients)))
    return {name: 1000 * (clock() - before[name]) / len(tasks) for name, clock in clocks.items()}, answers


async def main(arguments: argparse.Namespace) -> None:
    overrides = ["hardware.engine=embedded"]
    config = load_config(arguments.config, [*arguments.overrides, *overrides])
    async with (
        open_trial([find_checkpoint(arguments.checkpoint)], config, "test", Progress(False)) as trial,
        open_server(arguments.checkpoint, overrides, port=0) as server,
        aiohttp.ClientSession(raise_for_status=True) as http,
    ):

        async def bare(task: Task) -> str | None:
            return (await trial.actor.agent.run(task, trial.adapters[0], seed=0, temperature=0)).answer

        async def whole(task: Task) -> str | None:
            async with http.post(f"{server.url}/chat/completions", json={"messages": task.messages}) as response:
                choice = (await response.json())["choices"][0]
            return choice["message"]["content"] if choice["finish_reason"] == "stop" else None

        tasks, size = trial.data.splits["test"], arguments.questions
        for ask in (bare, whole):
            await ask(tasks[-1])
        for clients in (1, 16):
            rounds = []
            for _ in range(arguments.rounds):
                lot, tasks = tasks[:size], tasks[size:] + tasks[:size]  # New questions, which no cache holds.
                rounds.append([await timed(ask, lot, clients) for ask in (bare, whole)])
            figures = {
                side: {name: round(median(r[index][0][name] for r in rounds), 1) for name in rounds[0][index][0]}
                for index, side in enumerate(("bare_ms", "served_ms"))
            }
            same = [answer == served[1][task] for plain, served in rounds for task, answer in plain[1].items()]
            print(
                json.dumps({"clients": clients, **figures, "same_answers": f"{sum(same)} of {len(same)}"}), flush=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint")
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--questions", type=int, default=16, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    asyncio.run(main(parser.parse_args()))
