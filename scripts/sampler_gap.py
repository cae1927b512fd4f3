#!/usr/bin/env python
"""The gap between sampler and learner when the sampler holds the right adapter, and when it holds a wrong one.

Give a finished quick start. The learner holds its newest checkpoint after one more GRPO step.
"""

import argparse
import asyncio
import json
import tempfile
from contextlib import AsyncExitStack, closing
from pathlib import Path
from statistics import fmean

from weightloop.rollouts.agent import Agent
from weightloop.rollouts.tools.toolbox import open_toolbox
from weightloop.trainer import load_config
from weightloop.trainer.actor import Actor
from weightloop.trainer.agreement import sampler_gap
from weightloop.trainer.base_model import inspect_model
from weightloop.trainer.data import load_data
from weightloop.trainer.grading import build_grader
from weightloop.trainer.hardware.plan import actual_placement
from weightloop.trainer.learner.launch import Ranks
from weightloop.trainer.lineage.checkpoints import find_checkpoint
from weightloop.trainer.stages.grpo import Grpo, GrpoState
from weightloop.trainer.stages.stage import Workbench
from weightloop.trainer.tracking.progress import Progress


async def measure(run: str, overrides: list[str]) -> None:
    config, ranks = load_config("quickstart", overrides), Ranks(None)
    base = inspect_model(config.model, config.revision, config.hardware.precision, ranks.device)
    placement, _ = actual_placement(config.hardware, 1)
    star, newest = (find_checkpoint(f"{run}@{name}").load_adapter() for name in ("01-star", "candidate"))
    async with AsyncExitStack() as stack:
        toolbox = await stack.enter_async_context(open_toolbox(config.agent, config.sandbox))
        grader = stack.enter_context(closing(build_grader(config, toolbox)))
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        tasks = (await load_data(config, grader)).splits["train"]
        async with base.open_engine(config, placement, Path(scratch), config.lora.rank) as engine:
            actor = Actor(Agent(config.agent, base.chat, engine, grader, toolbox), Progress(visible=False))
            learner = ranks.learner(base.source, config.lora, 0)
            learner.load(newest)
            await Grpo(Workbench(config, tasks, actor, learner, [], newest, 0), GrpoState()).advance()
            right = learner.adapter()
            held = {"right": right, "one step stale": newest, "one stage stale": star, "base": None}
            for name, adapter in held.items():
                episodes = await actor.attempt(tasks[:40], adapter, 1, 1.0, seed=0)
                gaps = [sampler_gap(learner, episodes[first::4], right, 1.0) for first in range(4)]
                figures = {"mean": fmean(gaps), "least": min(gaps), "most": max(gaps)}
                print(
                    json.dumps({"sampler_holds": name} | {k: float(f"{v:.2g}") for k, v in figures.items()}), flush=True
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    asyncio.run(measure(**vars(parser.parse_args())))
