import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from pydantic import ValidationError

from weightloop.rollouts.agent import opening_messages
from weightloop.rollouts.config import AgentConfig
from weightloop.verifiers.base import InputError
from weightloop.verifiers.files import load_tasks
from weightloop.verifiers.task import Task
from weightloop.verifiers.tasks_config import TasksConfig


def task_with(*messages, **columns):
    messages = [{"role": role, "content": content} for role, content in messages or [("user", "Q")]]
    return Task("id", "group", messages, "42", columns, "tasks.jsonl:3")


def filled(template, **columns):
    return opening_messages(AgentConfig(prompt=template), task_with(**columns))[-1]["content"]


def test_order_of_system_examples_history_question_and_hint():
    examples = [{"role": "user", "content": "{x}"}, {"role": "assistant", "content": "y"}]
    config = AgentConfig(system="On {topic}.", prompt="Solve: {prompt}", examples=examples)
    task = task_with(("system", "Own."), ("user", "A"), ("assistant", "B"), ("user", "{topic}"), topic="cats")
    contents = [message["content"] for message in opening_messages(config, task, hint="Try 42.")]
    assert contents == ["On cats.\n\nOwn.", "{x}", "y", "A", "B", "Solve: {topic}\n\nTry 42."]
    assert task.messages[-1]["content"] == "{topic}"


@pytest.mark.parametrize("text", [r"\boxed{}", r"\boxed{answer}", r"\frac{a}{b}", '{"a": {"b": 1}}', "{1, 2}", "{"])
def test_other_braces_stay(text):
    assert filled(text + " {prompt}") == text + " Q"


def test_columns_and_doubled_braces():
    assert filled("{{name}} {Unit price} {choices}", **{"Unit price": 3, "choices": ["é"]}) == '{name} 3 ["é"]'


def test_schema(tmp_path):
    with closing(sqlite3.connect(tmp_path / "pets.sqlite")) as connection:
        connection.execute("CREATE TABLE pets (name TEXT, age INTEGER)")
    assert "pets" in filled("{schema}", database=str(tmp_path / "pets.sqlite"))


@pytest.mark.parametrize(
    "name",
    [
        "answer",
        "Answer",
        "reference",
        "query",
        "gold_sql",
        "solution",
        "test_list",
        "tests",
    ],
)
def test_what_is_graded_against_cannot_be_shown(name):
    with pytest.raises(InputError, match="graded against"):
        filled(f"{{{name}}}", **{name: "42"})


@pytest.mark.parametrize(
    ("name", "value", "beside"),
    [
        ("setup", "import os", {"tests": ["assert f()"]}),
        ("cases", [{"input": "", "output": "1"}], {}),
        ("aliases", "NYC", {}),
    ],
)
def test_a_column_that_some_verifiers_read_is_hidden_only_from_their_tasks(tmp_path, name, value, beside):
    def shown(kind, **row):
        (path := tmp_path / f"{kind}.jsonl").write_text(json.dumps({"prompt": "?", "answer": "4", name: value, **row}))
        (task,) = load_tasks(TasksConfig.model_validate({"path": str(path)}), kind)
        return opening_messages(AgentConfig(prompt=f"{{{name}}}"), task)[-1]["content"]

    assert shown("math") in (value, json.dumps(value))
    with pytest.raises(InputError, match="graded against"):
        shown("text" if name == "aliases" else "python", **beside)


def test_unknown_placeholder_names_the_task_and_what_is_known():
    with pytest.raises(InputError, match=r"agent.prompt uses \{topik\}.*tasks.jsonl:3.*schema, topic, or"):
        filled("{topik}", topic="cats", solution="42")


@pytest.mark.parametrize("config", [AgentConfig(tools=["sql"]), AgentConfig(system="{schema}")])
def test_missing_database(config):
    with pytest.raises(InputError, match=r"tasks.jsonl:3.*needs a database"):
        opening_messages(config, task_with())


@pytest.mark.parametrize(
    "settings",
    [
        {"tools": ["sql"], "max_turns": 1},
        {"environment": "game.py:Game", "max_turns": 1},
        {"tools": ["shell"]},
        {"documents": "notes"},
        {"max_tokens": 0},
        {"examples": [{"role": "assistant", "content": 4}]},
        {"template_arguments": {"tokenize": True}},
    ],
)
def test_bad_config(settings):
    with pytest.raises(ValidationError):
        AgentConfig(**settings)


def test_the_agent_imports_no_heavy_library():
    heavy = {"torch", "transformers", "trl", "numpy", "mcp", "bm25s", "jsonschema"}
    code = f"import sys, weightloop.rollouts.agent; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
