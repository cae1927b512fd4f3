"""The commands that put a checkpoint to use."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from ...verifiers.base import InputError
from ..release import exporting, serving
from ..tracking.text import printable
from .common import AsJson, app, show, stdout_to_stderr
from .views import one_line

Checkpoint = Annotated[str, typer.Argument(help="A run folder, RUN@name, an export, a PEFT adapter, or a model.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Overrides, such as hardware.engine=embedded.")
]
Database = Annotated[str | None, typer.Option(help="A SQLite file or a URL; by default the run's, if it had one.")]
Columns = Annotated[list[str] | None, typer.Option(metavar="NAME=TEXT", help="Fills {NAME} in the agent's templates.")]


@app.command()
def serve(
    checkpoint: Checkpoint,
    overrides: Overrides = None,
    host: Annotated[str, typer.Option(help="Beyond loopback, set WEIGHTLOOP_API_KEY.")] = serving.DEFAULT_HOST,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 is any free one.")] = serving.DEFAULT_PORT,
    database: Database = None,
    column: Columns = None,
    as_json: AsJson = False,
) -> None:
    """Serve OpenAI's chat interface. A run serves its production, or until it has one its latest, and follows both."""

    def ready(server: serving.Serving) -> None:
        text = f"Serving {server.model}@{server.version} at {server.url} ({server.engine} engine). Ctrl-C stops it."
        with redirect_stdout(result):
            show(server, text, as_json)

    options = {"host": host, "port": port, "database": database, "columns": _columns(column)}
    with os.fdopen(os.dup(1), "w", buffering=1) as result, stdout_to_stderr():
        serving.serve(checkpoint, overrides or (), ready=ready, **options)


@app.command()
def ask(
    checkpoint: Checkpoint,
    question: str,
    overrides: Overrides = None,
    database: Database = None,
    column: Columns = None,
    as_json: AsJson = False,
) -> None:
    """Put one question to a checkpoint's agent. Its tool calls go to standard error."""
    with stdout_to_stderr():
        result = serving.ask(checkpoint, question, overrides or (), database=database, columns=_columns(column))
    if not as_json:
        for turn in result.turns[:-1]:
            lines = [f"agent: {one_line(turn.text)}", *(f"tool:  {one_line(text)}" for text in turn.observations)]
            print(printable("\n".join(lines)), file=sys.stderr)
        if not result.finished:
            print("The agent reached its limit of tokens or turns before it had finished.", file=sys.stderr)
    show(result, result.answer, as_json)


@app.command()
def export(
    checkpoint: Checkpoint,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    overrides: Overrides = None,
    merged: Annotated[bool, typer.Option("--merged", help="Write a whole model, not an adapter.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a PEFT adapter or a merged model, with its tokenizer, agent and evidence."""
    with stdout_to_stderr():
        result = exporting.export(checkpoint, out, overrides or (), merged=merged)
    kind = f"a merged model in {result.precision}" if merged else "a PEFT adapter"
    show(result, f"Wrote {result.checkpoint} to {result.out} as {kind}: {', '.join(result.files)}.", as_json)


def _columns(pairs: list[str] | None) -> dict[str, str]:
    if wrong := [pair for pair in pairs or () if "=" not in pair]:
        raise InputError(f"--column {wrong[0]} has no value. Write --column NAME=TEXT.")
    return {name: text for name, _, text in (pair.partition("=") for pair in pairs or ())}
