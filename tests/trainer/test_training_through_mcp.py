"""A tiny model that mostly asks a real MCP server about the wrong colour learns to ask about the right one."""

import json
import random
from collections import Counter
from pathlib import Path

import torch
from colour_server import DIGITS
from tiny_models import save_tiny_model
from tool_use import tools_of
from transformers import AutoModelForCausalLM, AutoTokenizer

from weightloop.rollouts.chat import ChatFormat
from weightloop.rollouts.protocols import TextProtocol
from weightloop.trainer import evolve, load_config

SERVER = Path(__file__).parents[1] / "colour_server.py"


def question(rng, colour):
    return f"{''.join(rng.choices('xyzvw', k=5))} {colour}"


def pretrain(folder, protocol):
    """It learns to call and to repeat the result. Results are random, so only the server knows the digits."""
    shape = {"hidden_size": 64, "head_dim": 32, "num_attention_heads": 2, "intermediate_size": 64}
    save_tiny_model(folder, **shape, initializer_range=0.1)
    model, chat = AutoModelForCausalLM.from_pretrained(folder), ChatFormat(AutoTokenizer.from_pretrained(folder))
    optimizer, rng = torch.optim.AdamW(model.parameters(), 4e-3), random.Random(0)

    def conversation():
        colour, digit = rng.choice(list(DIGITS)), str(rng.randint(1, 4))
        asked = colour if rng.random() < 0.3 else list(DIGITS)[DIGITS[colour] % 4]
        messages = protocol.introduce([{"role": "user", "content": question(rng, colour)}])
        call = f"```digit\n{asked}\n```\n"
        later = [{"role": "assistant", "content": call}, {"role": "user", "content": f"Result:\n{digit}"}]
        prompt, context = chat.encode_prompt(messages), chat.encode_prompt([*messages, *later])
        tokens = torch.tensor([*context, *chat.encode_text(digit), chat.tokenizer.eos_token_id])
        labels = tokens.clone()
        labels[: len(prompt)] = labels[len(prompt) + len(chat.encode_text(call)) : len(context)] = -100
        return tokens, labels

    pad = torch.nn.utils.rnn.pad_sequence
    for _ in range(200):
        rows, labels = zip(*(conversation() for _ in range(6)), strict=True)
        model(input_ids=pad(rows, True), labels=pad(labels, True, -100)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)


def test_evolve_learns_from_a_real_servers_results(tmp_path, monkeypatch):
    rng = random.Random(1)
    rows = [{"prompt": question(rng, colour), "answer": DIGITS[colour]} for colour in list(DIGITS) * 40]
    (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    monkeypatch.setenv("CALL_LOG", str(log := tmp_path / "calls.log"))
    server = {"command": [str(SERVER)], "tools": ["digit"], "env": ["CALL_LOG"]}
    pretrain(tmp_path / "model", TextProtocol(tools_of(mcp=[server])))
    config = {
        "model": "model",
        "tasks": {"path": "tasks.jsonl"},
        "verifier": {"kind": "math"},
        "agent": {"mcp": [server], "max_turns": 2, "max_turn_tokens": 20, "max_tokens": 24},
        "lora": {"rank": 8, "alpha": 16},
        "stages": ["star"],
        "star": {
            "passes": 1,
            "tasks": 64,
            "samples": 4,
            "temperature": 1.0,
            "epochs": 6,
            "hint": None,
            "learning_rate": 5e-3,
        },
        "hardware": {"precision": "fp32"},
    }
    (tmp_path / "job.yaml").write_text(json.dumps(config))

    summary = evolve(load_config(tmp_path / "job.yaml"), tmp_path / "run", progress=False)

    asked = Counter(log.read_text().split())
    assert min(asked[colour] for colour in DIGITS) >= 10
    assert summary.checkpoints[0].evidence.gain.gain >= 0.25
    assert not any(bytes(log) in file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file())
