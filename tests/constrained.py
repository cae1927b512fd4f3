"""Constrained agents on tiny models, and validators that owe nothing to llguidance."""

import asyncio
import json
import re
import sqlite3
from contextlib import closing

import jsonschema
from transformers import AutoTokenizer

from weightloop.rollouts.agent import Agent
from weightloop.rollouts.chat import ChatFormat
from weightloop.rollouts.config import AgentConfig
from weightloop.rollouts.tools.tool import Tool
from weightloop.trainer.credit.samples import policy_sample
from weightloop.verifiers.task import Task, Verdict

SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer", "minimum": 3, "maximum": 40}, "s": {"type": "string", "maxLength": 3}},
    "required": ["n"],
    "additionalProperties": False,
}
REGEX = r"[a-c ]{2,4}(\n\d)?|cat"
BRACKETS = 'start: "x" | "(" start ")" | "[" start "]"'


def is_brackets(text):
    return text == "x" or (text[:1] + text[-1:] in ("()", "[]") and is_brackets(text[1:-1]))


def is_schema(value):
    return jsonschema.Draft202012Validator(SCHEMA).is_valid(value)


KINDS = {
    "json_schema": (SCHEMA, lambda text: is_schema(json.loads(text))),
    "regex": (REGEX, lambda text: re.fullmatch(REGEX, text, re.ASCII)),
    "grammar": (BRACKETS, is_brackets),
}


def write_database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            'CREATE TABLE staff (id, name, pay, "the team"); CREATE TABLE teams (id, city); CREATE TABLE keys (code)'
        )
    return str(path)


def recording_tools(ran):
    """`note` takes one text, and `pick` an object."""

    async def run(task, arguments):
        ran.append(arguments)
        return "ok"

    text = {"properties": {"text": {"type": "string"}}, "required": ["text"]}
    pair = {"properties": {"n": {"type": "integer"}, "s": {"type": "string"}}}
    return [Tool.from_schema("note", "Note.", text, run), Tool.from_schema("pick", "Pick.", pair, run)]


def chat_of(source):
    return ChatFormat(AutoTokenizer.from_pretrained(source.name))


def agent_of(chat, engine, constraints, tools=(), **settings):
    async def verifier(task, answer):
        return Verdict(1.0, "")

    settings = {"max_turns": 2, "max_turn_tokens": 24, "max_thinking_tokens": 6} | settings
    return Agent(AgentConfig(constraints=constraints, **settings), chat, engine, verifier, tools)


def task_of(**columns):
    return Task("t", "t", [{"role": "user", "content": "Go."}], "", columns)


async def attempts(agent, count, adapter=None, temperature=1.0, task=None):
    runs = (agent.run(task or task_of(), adapter, seed=seed, temperature=temperature) for seed in range(count))
    return await asyncio.gather(*runs)


def samples_of(episodes):
    return [policy_sample(episode, [number % 3 - 0.7] * len(episode.steps)) for number, episode in enumerate(episodes)]


def largest_gap(learner, samples, adapter=None, temperature=1.0):
    scores = learner.logprobs(samples, adapter, temperature)
    pairs = zip(scores, samples, strict=True)
    return max(abs(a - b) for ours, sample in pairs for a, b in zip(ours, sample.sampler_logprobs, strict=True))
