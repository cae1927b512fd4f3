"""The commands that check a config and its verifier."""

import asyncio
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from typing import Annotated, Literal

import typer

from ...verifiers.config import VerifierConfig
from ...verifiers.files import load_completions
from ...verifiers.task import Verdict
from ...verifiers.tasks_config import TasksConfig
from ...verifiers.verifier import build_verifier
from .. import api
from ..config_file import load_config
from ..tracking.text import printable
from .common import (
    AnswerColumn,
    AsJson,
    ConfigName,
    Databases,
    Overrides,
    TaskFile,
    app,
    show,
    stdout_to_stderr,
)
from .views import one_line


@app.command()
def check(config: ConfigName, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Check a config, its tasks and its model, without loading weights."""
    with stdout_to_stderr():
        report = api.check(load_config(config, overrides or ()), [config, *(overrides or ())])
    commands = [f"Test the hardware: {report.self_test}", f"Launch: {report.launch}"]
    show(report, "\n".join([*report.unusable, report.describe(), *commands]), as_json)


@app.command()
def verify(
    file: TaskFile,
    verifier: Annotated[Literal["sql", "math"], typer.Option(metavar="KIND", help="sql or math.")],
    expects: Annotated[Literal["query", "result"], typer.Option(help="What an answer to an sql task is.")] = "query",
    answer_column: AnswerColumn = None,
    databases: Databases = None,
    as_json: AsJson = False,
) -> None:
    """Score each row's `completion` column, with no model."""
    rows = load_completions(TasksConfig(path=file, answer_column=answer_column, databases=databases))

    async def score() -> list[Verdict]:
        with closing(build_verifier(VerifierConfig(kind=verifier, expects=expects))) as judge:
            return await asyncio.gather(*(judge(task, completion) for task, completion in rows))

    verdicts = asyncio.run(score())
    if as_json:
        for verdict in verdicts:
            print(json.dumps({"score": verdict.score, "status": verdict.status, "reason": verdict.reason}))
    else:
        print(printable(_listing([task.origin for task, _ in rows], verdicts)))


def _listing(origins: Sequence[str], results: Sequence[Verdict]) -> str:
    counts = Counter(verdict.status for verdict in results)
    lines = [f"{origin}: {v.status}: {one_line(v.reason)}" for origin, v in zip(origins, results, strict=True)]
    return "\n".join([*lines, f"{counts['passed']} passed, {counts['failed']} failed, {counts['error']} errors."])
