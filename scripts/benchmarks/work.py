"""The work that both trainers are given."""

import json
import random
import sqlite3
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROMPTS, SAMPLES = 4, 8
RANK, ALPHA, LEARNING_RATE = 16, 32, 1e-5


@dataclass(frozen=True)
class Job:
    work: str
    model: str
    precision: str
    steps: list[list[str]]
    """The prompts of each step."""
    max_tokens: int
    trl_micro_batch: int
    trl_prompts_at_once: int
    """TRL pads to the longest prompt that it samples together, so unequal prompts are faster one at a time."""


def reward(tokens: Sequence[int]) -> float:
    """Arbitrary but fixed, and different for different completions, so that no group can be skipped."""
    return random.Random(str(list(tokens))).random()


def trl_settings(folder: str, device: Any, dtype: Any, **sizes: Any) -> Any:
    """The same loss as ours, with nothing logged, saved or recomputed."""
    import torch
    from trl import GRPOConfig

    return GRPOConfig(
        folder,
        temperature=1.0,
        beta=0.0,
        loss_type="dapo",
        scale_rewards="none",
        learning_rate=LEARNING_RATE,
        shuffle_dataset=False,
        gradient_checkpointing=False,
        bf16=dtype == torch.bfloat16,
        use_cpu=device.type == "cpu",
        report_to="none",
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        **sizes,
    )


def trl_lora() -> Any:
    from peft import LoraConfig

    return LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear", task_type="CAUSAL_LM")


def _gsm8k(data: Path, count: int) -> list[str]:
    rows = [json.loads(line) for line in (data / "gsm8k" / "train.jsonl").read_bytes().splitlines()]
    instruction = "Solve this step by step, and put the final answer in \\boxed{}."
    return [f"{row['question']}\n\n{instruction}" for row in random.Random(0).sample(rows, count)]


def _spider(data: Path, count: int) -> list[str]:
    prompts = []
    for row in random.Random(0).sample(json.loads((data / "spider" / "dev.json").read_bytes()), count):
        path = data.resolve() / "spider" / "database" / row["db_id"] / f"{row['db_id']}.sqlite"
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            tables = [" ".join(sql.split()) for (sql,) in database.execute("SELECT sql FROM sqlite_master") if sql]
        prompts.append("\n".join([*tables, "", f"Write one SQLite query that answers: {row['question']}"]))
    return prompts


WORKS = {"gsm8k": (_gsm8k, 128, PROMPTS), "spider": (_spider, 48, 1)}


def load_job(work: str, options: Namespace) -> Job:
    read, max_tokens, at_once = WORKS[work]
    prompts = read(options.data, PROMPTS * (options.steps + 1))
    steps = [prompts[start : start + PROMPTS] for start in range(0, len(prompts), PROMPTS)]
    return Job(work, options.model, options.precision, steps, max_tokens, options.trl_micro_batch, at_once)
