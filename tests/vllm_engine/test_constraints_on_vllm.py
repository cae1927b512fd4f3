import asyncio
import re

import pytest
from constrained import (
    KINDS,
    REGEX,
    SCHEMA,
    agent_of,
    attempts,
    is_schema,
    largest_gap,
    recording_tools,
    samples_of,
    task_of,
    write_database,
)
from tiny_models import new_learner, random_adapter
from transformers import AutoTokenizer
from vllm_support import open_engine, save_vllm_model

from weightloop.rollouts.chat import ChatFormat


@pytest.mark.vllm
def test_real_vllm_keeps_the_constraints_and_agrees_with_the_learner(vllm_settings, tmp_path):
    source = save_vllm_model(tmp_path / "model", "qwen3")
    tokenizer = AutoTokenizer.from_pretrained(source.name)
    chat, learner, ran = (
        ChatFormat(tokenizer, [tokenizer.convert_tokens_to_ids("<|endoftext|>")]),
        new_learner(source),
        [],
    )
    adapter, task = random_adapter(learner), task_of(database=write_database(tmp_path / "a.db"))
    on_tools = {"answer": {"regex": "no"}, "tools": {"note": {"regex": REGEX}, "pick": {"json_schema": SCHEMA}}}

    async def sample():
        async with open_engine(vllm_settings, source, tmp_path) as engine:
            agents = {kind: agent_of(chat, engine, {"answer": {kind: value}}) for kind, (value, _) in KINDS.items()}
            agents["sql"] = agent_of(chat, engine, {"answer": {"sql": True}})
            agents["tools"] = agent_of(chat, engine, on_tools, recording_tools(ran), max_turn_tokens=80)
            return {kind: await attempts(agent, 24, adapter, 0.9, task) for kind, agent in agents.items()}

    episodes = asyncio.run(sample())
    for kind, (_, is_valid) in KINDS.items():
        answers = [episode.answer for episode in episodes[kind] if episode.answer]
        assert answers
        assert all(map(is_valid, answers))
    assert ran
    assert all(re.fullmatch(REGEX, call["text"]) if "text" in call else is_schema(call) for call in ran)
    every = [episode for some in episodes.values() for episode in some]
    assert all(episode.verdict.score is not None for episode in every)
    assert any(len(episode.spans) > len(episode.steps) for episode in every), "none thought first"
    assert largest_gap(learner, samples_of(every), adapter, 0.9) < 1e-3
