"""A toy job: each colour has a digit. The tiny base model mostly gives the wrong one, and can copy a hint."""

import json
import random

import torch
import yaml
from tiny_models import save_tiny_model
from transformers import AutoModelForCausalLM, AutoTokenizer

DIGITS = {"red": 1, "blue": 2, "gold": 3, "pink": 4}
SYSTEM = "Colours"


def question_and_digit(rng):
    colour = rng.choice(list(DIGITS))
    return f"{''.join(rng.choices('xyzvw', k=5))} {colour}", DIGITS[colour]


def _pretraining_chat(rng):
    (question, digit), kind = question_and_digit(rng), rng.random()
    if kind < 0.1:
        text = "".join(rng.choices("abcdefghijklmnopqrstuvwxyz  ", k=rng.randint(10, 40))) + rng.choice(".?")
        return [{"role": "system", "content": "You"}, {"role": "user", "content": text}], "ok"
    if kind < 0.35:
        question += "\n\nIt is " + str(digit := rng.randint(1, 4))
    elif kind < 0.85:
        digit = digit % 4 + 1
    # Another number comes first, since STaR drops hinted traces that only announce the answer.
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}], f"0 to {digit}"


def pretrain(folder, chat):
    save_tiny_model(
        folder, hidden_size=64, head_dim=32, num_attention_heads=2, intermediate_size=64, initializer_range=0.1
    )
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder).eval(), AutoTokenizer.from_pretrained(folder)
    optimizer, rng = torch.optim.AdamW(model.parameters(), 3e-3), random.Random(0)
    for _ in range(200):
        rows, labels = [], []
        for messages, answer in (chat(rng) for _ in range(12)):
            prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
            reply = [*tokenizer.encode(answer), tokenizer.eos_token_id]
            rows.append(torch.tensor(prompt + reply))
            labels.append(torch.tensor([-100] * len(prompt) + reply))
        pad = torch.nn.utils.rnn.pad_sequence
        model(input_ids=pad(rows, True), labels=pad(labels, True, -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)


def write_toy_job(folder):
    """Returns the config's path."""
    pretrain(folder / "model", _pretraining_chat)
    rng = random.Random(1)
    rows = [dict(zip(("prompt", "answer"), question_and_digit(rng), strict=True)) for _ in range(240)]
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    config = {
        "model": "model",
        "tasks": {"path": "tasks.jsonl"},
        "verifier": {"kind": "math"},
        "agent": {"system": SYSTEM, "max_turns": 1, "max_turn_tokens": 8, "max_tokens": 8},
        "lora": {"rank": 8, "alpha": 16},
        "star": {"passes": 1, "tasks": 48, "hint": "It is {reference}", "learning_rate": 2e-3},
        "grpo": {"steps": 24, "tasks": 8, "samples": 4, "learning_rate": 2e-3},
        "hardware": {"precision": "fp32"},
    }
    (folder / "toy.yaml").write_text(yaml.safe_dump(config))
    return folder / "toy.yaml"
