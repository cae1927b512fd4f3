"""A toy job with slack to cut: the tiny model hums for a while, then gives a colour's digit, mostly the right one."""

import json
import random

import yaml
from toy import DIGITS, pretrain, question_and_digit

QUICK_GATE = ["gate.max_groups=8", "gate.samples=1"]


def _pretraining_chat(rng):
    question, digit = question_and_digit(rng)
    hum = "m" * (2 + sum(1 for _ in iter(lambda: rng.random() < 0.85, False)))
    said = digit if rng.random() < 0.75 else rng.choice(list(DIGITS.values()))
    return [{"role": "system", "content": "Hum"}, {"role": "user", "content": question}], f"{hum} {said}"


def write_wordy_job(folder):
    """Returns the config's path. The hard cap on tokens is the default, far above any cost."""
    pretrain(folder / "model", _pretraining_chat)
    rng = random.Random(1)
    rows = [dict(zip(("prompt", "answer"), question_and_digit(rng), strict=True)) for _ in range(240)]
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    config = {
        "model": "model",
        "tasks": {"path": "tasks.jsonl"},
        "verifier": {"kind": "math"},
        "agent": {"system": "Hum", "max_turns": 1, "max_turn_tokens": 40},
        "stages": ["grpo"],
        "rehearsal": 0,
        "lora": {"rank": 8, "alpha": 16},
        "grpo": {"steps": 48, "learning_rate": 1e-3},
        "hardware": {"precision": "fp32"},
    }
    (folder / "wordy.yaml").write_text(yaml.safe_dump(config))
    return folder / "wordy.yaml"
