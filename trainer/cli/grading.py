"""The commands that check a config and its verifier."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Annotated, Any, get_args

import typer

from ...verifiers.background import map_bounded
from ...verifiers.base import InputError
from ...verifiers.config import Kind, RewardConfig, VerifierConfig
from ...verifiers.files import load_completions
from ...verifiers.grader import Grader
from ...verifiers.sandbox.config import SandboxConfig
from ...verifiers.task import Task, Verdict
from ...verifiers.tasks_config import TasksConfig
from .. import api
from ..config_file import load_config, settings_from_options
from ..grading import build_any_verifier, warn
from ..tracking.text import printable
from .common import (
    AnswerColumn,
    AsJson,
    ConfigName,
    Databases,
    Overrides,
    PromptColumn,
    TaskFile,
    app,
    show,
    stdout_to_stderr,
)
from .views import one_line

_KINDS = ", ".join(get_args(Kind))
_MAX_LISTED = 50
_TASKS_AT_ONCE = 64


@app.command()
def check(config: ConfigName, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Check a config, its tasks, its grading and its model, without loading the model's weights."""
    with stdout_to_stderr():
        report = api.check(load_config(config, overrides or ()), [config, *(overrides or ())])
    flawed = [task for audit in report.audits for task in audit.flawed]
    listed = [line for tasks in (report.unusable, flawed, report.overlap) for line in _at_most(tasks)]
    commands = [f"Test the hardware: {report.self_test}", f"Launch: {report.launch}"]
    show(report, "\n".join([*listed, report.describe(), *commands]), as_json)


@app.command()
def verify(
    file: TaskFile,
    verifier: Annotated[
        str | None, typer.Option(metavar="KIND", help=f"{_KINDS}, or file.py:name. By default, as the layout implies.")
    ] = None,
    expects: Annotated[str | None, typer.Option(help="sql: the answer is a query, or states the result.")] = None,
    match: Annotated[str | None, typer.Option(help="text: exact, normalised or f1.")] = None,
    json_schema: Annotated[str | None, typer.Option(help="json: the file that holds the schema.")] = None,
    command: Annotated[str | None, typer.Option(help="command: exits with 0 when the answer is right.")] = None,
    files: Annotated[str | None, typer.Option(help="command: the folder that it runs in a copy of.")] = None,
    answer_file: Annotated[str | None, typer.Option(help="command: where the answer is written.")] = None,
    rubric: Annotated[str | None, typer.Option(help="judge: what a good answer is.")] = None,
    model: Annotated[str | None, typer.Option(help="judge: its model.")] = None,
    url: Annotated[str | None, typer.Option(help="judge: an OpenAI-compatible address.")] = None,
    api_key_env: Annotated[str | None, typer.Option(help="judge: the variable that holds the key.")] = None,
    value_range: Annotated[
        tuple[float, float] | None, typer.Option("--range", metavar="LOW HIGH", help="file.py:name: what it returns.")
    ] = None,
    pass_mark: Annotated[float | None, typer.Option(help="judge, file.py:name: the least value that passes.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds for one answer.")] = None,
    python: Annotated[str | None, typer.Option(help="python: the interpreter that runs the answers.")] = None,
    prompt_column: PromptColumn = None,
    answer_column: AnswerColumn = None,
    database: Annotated[str | None, typer.Option(help="sql: a SQLite file or URL, for rows that name none.")] = None,
    databases: Databases = None,
    as_json: AsJson = False,
) -> None:
    """Score each row's `completion` column, with no policy."""
    options = {"expects": expects, "match": match, "json_schema": json_schema, "range": value_range}
    options |= {"command": command, "files": files, "answer_file": answer_file, "timeout": timeout}
    options |= {"rubric": rubric, "model": model, "url": url, "api_key_env": api_key_env, "pass_mark": pass_mark}
    default, rewards = _grading(verifier, {name: value for name, value in options.items() if value is not None})
    columns = {"prompt_column": prompt_column, "answer_column": answer_column}
    tasks = TasksConfig.model_validate({"path": file, "database": database, "databases": databases} | columns)
    build = partial(build_any_verifier, sandbox=settings_from_options(SandboxConfig, {"python": python}))
    with stdout_to_stderr():
        rows = load_completions(tasks, default.kind if default else None)
        if verifier is None and (unknown := next((task for task, _ in rows if task.kind is None), None)):
            raise InputError(f"{unknown.origin}: the layout implies no verifier. Give --verifier: {_KINDS}.")
        with closing(Grader(default, {}, rewards, build, warn)) as grader:
            verdicts = asyncio.run(_score(grader, rows))
    if as_json:
        for verdict in verdicts:
            print(json.dumps({"score": verdict.score, "status": verdict.status, "reason": verdict.reason}))
    else:
        print(printable(_listing([task.origin for task, _ in rows], verdicts)))


def _grading(name: str | None, options: dict[str, Any]) -> tuple[VerifierConfig | None, list[RewardConfig]]:
    if name is None:
        if options:
            raise InputError("Give --verifier, since the other options are its settings.")
        return None, []
    if ":" in name:
        return None, [settings_from_options(RewardConfig, {"function": name} | options)]
    if name not in get_args(Kind):
        raise InputError(f"`{name}` is no verifier. Use one of {_KINDS}, or file.py:name for your own function.")
    return settings_from_options(VerifierConfig, {"kind": name} | options), []


async def _score(grader: Grader, rows: Sequence[tuple[Task, str]]) -> list[Verdict]:
    """Rows that differ only in their completion are graded as one group, as they would be in training."""
    grader.admit([task for task, _ in rows])
    groups: dict[object, list[int]] = defaultdict(list)
    for index, (task, _) in enumerate(rows):
        others = [item for item in task.row.items() if item[0] != "completion"]
        groups[(task.id, repr(others)) if grader.functions else index].append(index)

    async def score(indices: list[int]) -> dict[int, Verdict]:
        grades = await grader.grade_texts(rows[indices[0]][0], [rows[index][1] for index in indices])
        return {index: grade.verdict for index, grade in zip(indices, grades, strict=True)}

    scored = await map_bounded(score, groups.values(), _TASKS_AT_ONCE)
    return [verdict for _, verdict in sorted(item for group in scored for item in group.items())]


def _listing(origins: Sequence[str], results: Sequence[Verdict]) -> str:
    counts = Counter(verdict.status for verdict in results)
    lines = [f"{origin}: {v.status}: {one_line(v.reason)}" for origin, v in zip(origins, results, strict=True)]
    return "\n".join([*lines, f"{counts['passed']} passed, {counts['failed']} failed, {counts['error']} errors."])


def _at_most(lines: list[str]) -> list[str]:
    more = len(lines) - _MAX_LISTED
    return lines if more <= 0 else [*lines[:_MAX_LISTED], f"…and {more:,} more, which --json lists."]
