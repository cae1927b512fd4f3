"""What the commands share. Each parses its arguments, calls the API, and prints text or JSON."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Annotated

import typer
from pydantic import BaseModel

from ..tracking.text import printable

app = typer.Typer(
    help="Train an LLM agent on its own verified work, and keep a checkpoint only when it is shown to be better.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ConfigName = Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML file, or a preset such as quickstart.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Overrides, such as seed=1.")]
TaskFile = Annotated[str, typer.Argument(metavar="FILE", help="A task file, or hf:NAME.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
PromptColumn = Annotated[str | None, typer.Option(help="The column that holds the question.")]
AnswerColumn = Annotated[str | None, typer.Option(help="The column that holds the reference.")]
Databases = Annotated[str | None, typer.Option(help="The folder of Spider's databases.")]


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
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


def show(result: BaseModel, text: str, as_json: bool) -> None:
    print(json.dumps(result.model_dump(mode="json")) if as_json else printable(text))
