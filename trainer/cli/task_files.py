"""The commands that read task files."""

import json
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from ...verifiers.databases.address import without_secrets
from ...verifiers.files import load_tasks
from ...verifiers.groups import shared_questions
from ...verifiers.splits import split_tasks
from ...verifiers.task import Task
from ...verifiers.tasks_config import SourceConfig, TasksConfig, default_name
from ..starter import write_starter
from ..tracking.text import printable
from .common import AnswerColumn, AsJson, Databases, PromptColumn, app, show
from .views import one_line

_SHOWN_TASKS = 5
_FILE_HELP = "JSONL, JSON, CSV, TSV or Parquet, or hf:OWNER/NAME[:CONFIG]/SPLIT."

Database = Annotated[str | None, typer.Option(help="A SQLite file or PostgreSQL URL, for rows that name none.")]


@app.command()
def init(
    file: Annotated[str, typer.Argument(metavar="FILE", help=_FILE_HELP)],
    out: Annotated[Path | None, typer.Option(metavar="CONFIG", help="By default, the file's name with .yaml.")] = None,
    prompt_column: PromptColumn = None,
    answer_column: AnswerColumn = None,
    database: Database = None,
    databases: Databases = None,
    as_json: AsJson = False,
) -> None:
    """Write a commented config for a task file."""
    config = TasksConfig(
        path=file, prompt_column=prompt_column, answer_column=answer_column, database=database, databases=databases
    )
    starter = write_starter(config, out or Path(f"{default_name(file)}.yaml"))
    graded = f", graded by {starter.verifier}" if starter.verifier else ""
    tools = f", with {', '.join(starter.tools)} as tools" if starter.tools else ""
    wrote = f"Wrote {starter.config} for {starter.tasks:,} tasks{graded}{tools}."
    show(starter, "\n".join([wrote, *starter.to_do, f"Next: weightloop check {shlex.quote(starter.config)}"]), as_json)


@app.command()
def tasks(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help=_FILE_HELP)],
    prompt_column: PromptColumn = None,
    answer_column: AnswerColumn = None,
    database: Database = None,
    databases: Databases = None,
    as_json: AsJson = False,
) -> None:
    """Show the tasks of a file as they are read, or of several as they are mixed."""
    config = TasksConfig(
        path=files[0] if len(files) == 1 else None,
        sources=[SourceConfig(path=file, name=file) for file in dict.fromkeys(files)] if len(files) > 1 else [],
        prompt_column=prompt_column,
        answer_column=answer_column,
        database=database,
        databases=databases,
    )
    loaded = load_tasks(config)
    split_of = {task.id: name for name, members in vars(split_tasks(loaded, config)).items() for task in members}
    if as_json:
        for task in loaded:
            print(json.dumps(_public(task) | {"split": split_of[task.id]}))
    else:
        print(printable(_listing(loaded, split_of)))


def _public(task: Task) -> dict[str, object]:
    values = {key: value for key, value in vars(task).items() if key not in ("row", "ties")}
    if database := task.columns.get("database"):
        values["columns"] = {**task.columns, "database": without_secrets(database)}
    return values


def _listing(loaded: Sequence[Task], split_of: Mapping[str, str]) -> str:
    sizes, groups = Counter(split_of.values()), {task.group for task in loaded}
    lines = [
        f"{task.origin} ({split_of[task.id]})\n"
        f"  prompt: {one_line(task.messages[-1]['content'])}\n  answer: {one_line(task.reference) or '(none)'}"
        for task in loaded[:_SHOWN_TASKS]
    ]
    if shared := shared_questions(loaded):
        first = " and ".join(task.origin for task in shared[0][:2])
        lines.append(f"Questions in more than one file: {len(shared):,}, such as {first}. Each stays in one split.")
    splits = ", ".join(f"{sizes[name]:,} {name}" for name in ("train", "gate", "test"))
    return "\n".join([*lines, f"{len(loaded):,} tasks in {len(groups):,} groups: {splits}. --json lists all."])
