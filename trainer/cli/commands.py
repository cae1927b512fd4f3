"""Each command parses its arguments, calls the API, and prints text or JSON."""

import asyncio
import json
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from pydantic import BaseModel

from ...verifiers.config import TasksConfig, VerifierConfig
from ...verifiers.files import load_completions, load_tasks
from ...verifiers.splits import split_tasks
from ...verifiers.task import Verdict
from ...verifiers.verifier import build_verifier
from .. import api
from ..config_file import load_config
from ..data import task_file
from ..lineage.log import read_log
from ..tracking.text import printable
from . import views

app = typer.Typer(
    help="Train an LLM agent on its own verified work, and keep a checkpoint only when it is shown to be better.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ConfigName = Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML file, or a preset such as quickstart.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Overrides, such as seed=1.")]
TaskFile = Annotated[str, typer.Argument(metavar="FILE", help="A JSONL or JSON task file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
PromptColumn = Annotated[str | None, typer.Option(help="The column that holds the question.")]
AnswerColumn = Annotated[str | None, typer.Option(help="The column that holds the reference.")]
Databases = Annotated[str | None, typer.Option(help="The folder of Spider's databases.")]


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Standard output is for the result alone, and DeepSpeed and gloo write there, from Python and from C."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _show(result: BaseModel, text: str, as_json: bool) -> None:
    print(json.dumps(result.model_dump(mode="json")) if as_json else printable(text))


@app.command()
def evolve(
    config: ConfigName,
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="The run folder; runs/CONFIG by default.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train, gate and record checkpoints. The same command resumes a run that was stopped."""
    with _stdout_to_stderr():
        summary = api.evolve(load_config(config, overrides or ()), out or Path("runs") / Path(config).stem)
    if summary is not None:
        _show(summary, views.summary(summary, shlex.join([config, *(overrides or ())])), as_json)


@app.command()
def check(config: ConfigName, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Check a config, its tasks and its model, without loading weights."""
    with _stdout_to_stderr():
        report = api.check(load_config(config, overrides or ()), [config, *(overrides or ())])
    commands = [f"Test the hardware: {report.self_test}", f"Launch: {report.launch}"]
    _show(report, "\n".join([*report.unusable, report.describe(), *commands]), as_json)


@app.command()
def doctor(config: ConfigName = "quickstart", overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Test a config's model, engine and ranks on this hardware. Launch it as you would `evolve`."""
    with _stdout_to_stderr():
        diagnosis = api.doctor(load_config(config, ["tasks.path=unread", *(overrides or ())]))
    if diagnosis is not None:
        _show(diagnosis, "\n".join(f"{test.status:8}{test.name}: {test.detail}" for test in diagnosis.tests), as_json)
        raise typer.Exit(0 if diagnosis.ok else 1)


@app.command("eval")
def evaluate(
    checkpoint: Annotated[str, typer.Argument(help="A run folder, RUN@name, a PEFT adapter folder, or a model.")],
    config: ConfigName,
    overrides: Overrides = None,
    split: Literal["train", "gate", "test"] = "test",
    samples: Annotated[int, typer.Option(min=1, help="Attempts at each task; 1 is greedy.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Score a checkpoint: pass rate with its interval, pass@k, tokens and turns."""
    with _stdout_to_stderr():
        accuracy = api.evaluate(checkpoint, load_config(config, overrides or ()), split=split, samples=samples)
    _show(accuracy, views.accuracy(accuracy, split), as_json)


@app.command()
def log(run: Annotated[Path, typer.Argument(help="A run folder.")], as_json: AsJson = False) -> None:
    """Show a run's checkpoints and the gate's decisions."""
    lineage = read_log(run)
    _show(lineage, views.log(lineage), as_json)


@app.command()
def tasks(
    file: TaskFile,
    prompt_column: PromptColumn = None,
    answer_column: AnswerColumn = None,
    databases: Databases = None,
    as_json: AsJson = False,
) -> None:
    """Show the tasks of a file as they are read."""
    config = TasksConfig(
        path=task_file(file), prompt_column=prompt_column, answer_column=answer_column, databases=databases
    )
    loaded = load_tasks(config)
    split_of = {task.id: name for name, members in vars(split_tasks(loaded, config)).items() for task in members}
    if as_json:
        for task in loaded:
            print(json.dumps(asdict(task) | {"split": split_of[task.id]}))
    else:
        print(printable(views.tasks(loaded, split_of)))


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
        print(printable(views.verdicts([task.origin for task, _ in rows], verdicts)))
