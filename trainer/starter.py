"""Writes a first config for a task file, from what is in it."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import median

import yaml
from pydantic import BaseModel

from ..verifiers.base import InputError
from ..verifiers.databases import describe_schema
from ..verifiers.databases.address import is_url, without_secrets
from ..verifiers.files import load_tasks
from ..verifiers.layouts.reader import SourceReader
from ..verifiers.records import is_named, is_sqlite
from ..verifiers.splits import split_tasks
from ..verifiers.task import Task
from ..verifiers.tasks_config import TasksConfig
from .starter_prompt import question_template
from .starter_text import NO_GRADER, RECIPES, TEMPLATE, TOOLS, Recipe

_QUERY = re.compile(r"[\s(]*(?:select|with)\b.*\bfrom\b", re.IGNORECASE | re.DOTALL)
# Leading zeros make a code, and two hyphens or slashes a date or a phone number.
_MATH = re.compile(r"(?!0\d|(?:\d+[-/.]){2}\d)(?=.*\d)(?:[^A-Za-z]|\\[A-Za-z]+|(?<![A-Za-z])[a-z](?![A-Za-z]))+")
_JSON = re.compile(r'(?:\[\s*)?\{\s*"|\[\s*"')
_DECIMAL_COMMA = re.compile(r"-?\d+,\d\d?")
_SAMPLE = 2000
_LONG_ANSWER_WORDS = 8
_LARGE_SCHEMA_CHARACTERS = 6000


class Starter(BaseModel):
    config: str
    tasks: int
    verifier: str | None
    """None when the tasks have no references, or each row's layout decides."""
    tools: list[str]
    to_do: list[str]
    """What must be done before the config can run."""


def write_starter(tasks_config: TasksConfig, out: Path) -> Starter:
    """Never replaces a file."""
    assert tasks_config.path is not None
    _require_task_file(tasks_config.path)
    if os.path.lexists(out):
        raise InputError(f"{out} exists, and is left as it is. Name another file with --out, or delete it.")
    tasks = load_tasks(tasks_config)
    recipe, tools = _plan(tasks[:: -(-len(tasks) // _SAMPLE)])
    question = question_template(tasks, recipe.kind == "choice")
    to_do = [] if recipe is not NO_GRADER else [_no_references(tasks[0], out)]
    to_do += _doubts(tasks, tasks_config, recipe, question)
    if tasks_config.database and without_secrets(tasks_config.database) != tasks_config.database:
        to_do.append("The database's password is not written to the config. Put it in the PGPASSWORD variable.")
    agent = TOOLS[tools]
    text = TEMPLATE.format(
        tasks=_tasks_section(tasks_config, out),
        grading=recipe.grading,
        # verl's prompts already say how to answer.
        prompt=_quoted("{prompt}" if "reward_model" in tasks[0].columns else f"{question}\n\n{recipe.request}".strip()),
        tools=agent.text,
        turns=agent.turns,
        turn_tokens=recipe.tokens,
        tokens=recipe.tokens * agent.turns,
        hint=_quoted(recipe.hint) if all(task.reference for task in tasks) and recipe.hint else "null",
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("x", encoding="utf-8") as file:
        file.write(text)
    return Starter(config=str(out), tasks=len(tasks), verifier=recipe.kind, tools=list(agent.names), to_do=to_do)


def _require_task_file(path: str) -> None:
    if is_url(path) or is_sqlite(Path(path)):
        shown = without_secrets(path)
        raise InputError(
            f"{shown} is a database, and training also needs questions about it. Write some hundreds in a CSV or JSONL "
            "file, with each question as `prompt` and the query that answers it as `answer`. "
            f"Then run: weightloop init FILE --database {shown}"
        )


def _plan(tasks: Sequence[Task]) -> tuple[Recipe, str]:
    kinds = {task.kind for task in tasks}
    if kinds == {"sql"}:
        if not _are_queries([task.reference for task in tasks]):
            return _by_references(tasks), "query"
        databases = {task.columns["database"] for task in tasks}
        is_large = any(len(describe_schema(database)) > _LARGE_SCHEMA_CHARACTERS for database in databases)
        return RECIPES["sql"], "explore" if is_large else "schema"
    if kinds == {None} and _are_queries([task.reference or str(task.columns.get("query")) for task in tasks]):
        raise InputError(f"{tasks[0].origin}: the answer is a query, but on no database. Add --database PATH_OR_URL.")
    tools = "search" if all(task.columns.get("documents") for task in tasks) else "none"
    if None not in kinds:
        return RECIPES[str(tasks[0].kind) if len(kinds) == 1 else "mixed"], tools
    return _by_references(tasks), tools


def _are_queries(texts: Sequence[str]) -> bool:
    return 2 * sum(bool(_QUERY.match(text)) for text in texts) > len(texts)


def _by_references(tasks: Sequence[Task]) -> Recipe:
    references = [task.reference for task in tasks]
    if all(task.columns.get("json_schema") or _JSON.match(task.reference) for task in tasks):
        return RECIPES["json"]
    if not all(references):
        return NO_GRADER
    if all(re.fullmatch("[A-J]", text) for text in references):
        return RECIPES["choice"]
    if sum(bool(_MATH.fullmatch(text[:200])) for text in references) >= 0.8 * len(references):
        return RECIPES["math"]
    return RECIPES["long text" if median(len(text.split()) for text in references) > _LONG_ANSWER_WORDS else "text"]


def _doubts(tasks: Sequence[Task], config: TasksConfig, recipe: Recipe, question: str) -> Iterator[str]:
    """What the config cannot put right, since it lies in the file."""
    if question != "{prompt}" and (lost := len(SourceReader(config.each_source()[0]).rows()) - len(tasks)):
        yield (
            f"{lost:,} rows have another's question and answer, and are dropped as repeats. "
            "If their passages or options differ, make those part of the question's column."
        )
    if recipe.kind == "math" and not any(task.kind or "." in task.reference for task in tasks):
        for task in islice((task for task in tasks if _DECIMAL_COMMA.fullmatch(task.reference)), 1):
            yield f"{task.origin}: the answer {task.reference} is read as a list. Write decimals with a point."
    if empty := [name for name, members in vars(split_tasks(tasks, config)).items() if not members]:
        groups = len({task.group for task in tasks})
        few = f"{len(tasks):,}" + (f" tasks in {groups:,} groups" if groups < len(tasks) else "")
        yield f"Add tasks: {few} leave the {' and '.join(empty)} split empty. Some hundreds work well."


def _no_references(task: Task, out: Path) -> str:
    advice = f"The tasks have no references, so choose a reward function or a judge in {out}."
    if task.columns:
        advice += f" If one of the columns ({', '.join(task.columns)}) is the answer, start again with --answer-column."
    return advice


def _tasks_section(config: TasksConfig, out: Path) -> str:
    values = config.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
    for key in values.keys() & {"path", "database", "databases"}:
        if not (is_url(values[key]) or is_named(values[key]) or values[key].startswith(("/", "~"))):
            values[key] = os.path.relpath(values[key], out.absolute().parent.resolve())
    ordered = {"path": values.pop("path")} | values
    return "\n".join(f"  {key}: {_quoted(value)}" for key, value in ordered.items())


def _quoted(text: str) -> str:
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=float("inf")).strip()
