#!/usr/bin/env python
"""Constraints on a real model: whether samples keep them, whether the learner agrees, and what they add to a step.

It uses the quick start's tasks. Constraints change what is sampled, so their cost is also taken on equal tokens: as the
CPU time of all the work on masks, against the rest of the same steps.
"""

import argparse
import asyncio
import json
import re
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import Any

import jsonschema

from weightloop.rollouts.agent import Agent
from weightloop.rollouts.constraints import grammar, turns
from weightloop.rollouts.constraints.config import Constraints
from weightloop.rollouts.embedded import sampling
from weightloop.rollouts.episode import Episode
from weightloop.rollouts.model import head, packing
from weightloop.rollouts.tools.toolbox import open_toolbox
from weightloop.trainer import load_config
from weightloop.trainer.base_model import inspect_model
from weightloop.trainer.credit.samples import policy_sample
from weightloop.trainer.data import load_data
from weightloop.trainer.grading import build_grader
from weightloop.trainer.hardware.plan import actual_placement
from weightloop.trainer.learner.launch import Ranks

STEP_TASKS, STEP_SAMPLES = 4, 8
SCHEMA = {
    "type": "object",
    "properties": {"value": {"type": "string", "maxLength": 30}, "sure": {"type": "boolean"}},
    "required": ["value", "sure"],
    "additionalProperties": False,
}
NUMBER = r"-?\d{1,9}(\.\d{1,2})?"
CASES = {
    "none": None,
    "sql": {"tools": {"sql": {"sql": True}}},
    "json": {"answer": {"json_schema": SCHEMA}},
    "regex": {"answer": {"regex": NUMBER}, "tools": {"sql": {"sql": True}}},
}


class MaskClock:
    seconds = 0.0

    def __init__(self) -> None:
        places = [(sampling, "_masked"), (packing, "masks_at"), (head, "mask_bias"), (sampling.Row, "__init__")]
        for owner, name in [*places, (turns._ConstrainedSampler, "_judge"), (grammar.Grammar, "__init__")]:
            setattr(owner, name, self._timed(getattr(owner, name)))

    def _timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            started = time.process_time()
            result = function(*arguments, **options)
            self.seconds += time.process_time() - started
            return result

        return timed


def is_select(database: str, query: str) -> bool:
    """By SQLite's own word. A column that it misses must at least be in another table, as the constraint promises."""
    reads = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)
    with closing(sqlite3.connect(f"{Path(database).as_uri()}?mode=ro", uri=True)) as connection:
        listing = "SELECT lower(c.name) FROM sqlite_master t, pragma_table_info(t.name) c"
        columns = {name for (name,) in connection.execute(listing)}
        connection.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in reads else sqlite3.SQLITE_DENY)
        try:
            connection.execute(f"EXPLAIN {query}")
        except sqlite3.Error as error:
            if missing := re.fullmatch(r"no such column: (?:.*\.)?(.*)", str(error)):
                is_label = re.search(rf"(?is)order\s+by.*\b{re.escape(missing[1])}\b", query)
                return missing[1].lower() in columns or bool(is_label)
            return not re.search("syntax|token|incomplete|authorized|no such|one statement", str(error))
    return True


def breaks(case: str, episode: Episode) -> bool:
    if not all(is_select(episode.task.columns["database"], c.arguments.get("query", "?")) for c in episode.calls):
        return True
    if episode.answer is None:
        return episode.ending == "constraint"
    if case == "json":
        return not jsonschema.Draft202012Validator(SCHEMA).is_valid(json.loads(episode.answer))
    return case == "regex" and not re.fullmatch(NUMBER, episode.answer)


async def measure(samples: int, cases: list[str], overrides: list[str]) -> None:
    config, ranks, clock = load_config("quickstart", ["hardware.precision=fp32", *overrides]), Ranks(None), MaskClock()
    base = inspect_model(config.model, config.revision, config.hardware.precision, ranks.device)
    placement, _ = actual_placement(config.hardware, 1)
    async with AsyncExitStack() as stack:
        toolbox = await stack.enter_async_context(open_toolbox(config.agent, config.sandbox))
        grader = stack.enter_context(closing(build_grader(config, toolbox)))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        tasks = (await load_data(config, grader)).splits["train"]
        engine = await stack.enter_async_context(base.open_engine(config, placement, scratch, config.lora.rank))
        learner = ranks.learner(base.source, config.lora, 0)
        for case in cases:
            constraints = CASES[case] and Constraints.model_validate(CASES[case])
            # With a tool at hand, a small model calls it until its turns run out, and writes no JSON to check.
            without_tools = {"tools": [], "examples": []} if case == "json" else {}
            settings = config.agent.model_copy(update={"constraints": constraints, **without_tools})
            agent = Agent(settings, base.chat, engine, grader, () if without_tools else toolbox)
            agent.prompt_tokens(tasks[0])  # The vocabulary is made once in a run.
            counts, gap, seconds, clock.seconds = Counter[str](), 0.0, 0.0, 0.0
            for first in range(0, samples, STEP_TASKS * STEP_SAMPLES):
                seeds, started = range(first, min(samples, first + STEP_TASKS * STEP_SAMPLES)), time.process_time()
                runs = (agent.run(tasks[n // STEP_SAMPLES % len(tasks)], None, seed=n, temperature=1) for n in seeds)
                episodes = await asyncio.gather(*runs)
                batch = [policy_sample(episode, [1.0] * len(episode.steps)) for episode in episodes]
                logprobs = learner.backward(batch).logprobs
                seconds += time.process_time() - started
                for episode in (episode for episode in episodes if constraints and breaks(case, episode)):
                    print("Broken:", [step.text for step in episode.steps], file=sys.stderr)
                for index, episode in enumerate(episodes):
                    pairs = zip(logprobs[index].tolist(), batch[index].sampler_logprobs or (), strict=True)
                    gap = max(gap, *(abs(ours - theirs) for ours, theirs in pairs))
                    counts.update(
                        tokens=episode.generated_tokens,
                        answered=episode.ending == "answered",
                        queries=len(episode.calls),
                        queries_that_ran=sum(call.ok for call in episode.calls),
                        broken=breaks(case, episode),
                    )
                    if constraints:  # Under these, a whole turn ends with an end token.
                        cut = [s for s in episode.steps if episode.tokens[s.end - 1] not in base.chat.stop_ids]
                        counts.update(cut_off=len(cut), cut_off_and_run=sum(len(step.calls) for step in cut))
            figures = {"largest_gap": gap, "cpu_seconds": seconds, "ms_a_token": 1000 * seconds / counts["tokens"]}
            if placement.engine == "embedded":  # A server's time is not this process's.
                figures["added_by_masks"] = clock.seconds / (seconds - clock.seconds)
            rounded = {name: float(f"{value:.3g}") for name, value in figures.items()}
            print(
                json.dumps({"case": case, "samples": samples} | {k: int(v) for k, v in counts.items()} | rounded),
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2000, help="of each case")
    parser.add_argument("--cases", type=lambda text: text.split(","), default=list(CASES), help=",".join(CASES))
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    asyncio.run(measure(**vars(parser.parse_args())))
