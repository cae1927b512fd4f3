"""The commands that read task files."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

from ...verifiers.databases.address import without_secrets
from ...verifiers.files import load_tasks
from ...verifiers.splits import split_tasks
from ...verifiers.task import Task
from ...verifiers.tasks_config import TasksConfig
from ..data import count_groups
from ..tracking.text import printable
from .common import AnswerColumn, AsJson, Databases, PromptColumn, TaskFile, app
from .views import one_line

_SHOWN_TASKS = 5


@app.command()
def tasks(
    file: TaskFile,
    prompt_column: PromptColumn = None,
    answer_column: AnswerColumn = None,
    databases: Databases = None,
    as_json: AsJson = False,
) -> None:
    """Show the tasks of a file as they are read."""
    config = TasksConfig(path=file, prompt_column=prompt_column, answer_column=answer_column, databases=databases)
    loaded = load_tasks(config)
    split_of = {task.id: name for name, members in vars(split_tasks(loaded, config)).items() for task in members}
    if as_json:
        for task in loaded:
            print(json.dumps(_shown(task) | {"split": split_of[task.id]}))
    else:
        print(printable(_listing(loaded, split_of)))


def _shown(task: Task) -> dict[str, object]:
    values = {key: value for key, value in vars(task).items() if key != "row"}
    if database := task.columns.get("database"):
        values["columns"] = {**task.columns, "database": without_secrets(database)}
    return values


def _listing(loaded: Sequence[Task], split_of: Mapping[str, str]) -> str:
    sizes = Counter(split_of.values())
    shown = [
        f"{task.origin} ({split_of[task.id]})\n"
        f"  prompt: {one_line(str(task.messages[-1]['content']))}\n  answer: {one_line(task.reference)}"
        for task in loaded[:_SHOWN_TASKS]
    ]
    splits = ", ".join(f"{sizes[name]:,} {name}" for name in ("train", "gate", "test"))
    return "\n".join([*shown, f"{len(loaded):,} tasks in {count_groups(loaded):,} groups: {splits}. --json lists all."])
