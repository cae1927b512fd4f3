"""The commands that run a model."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from .. import api
from ..config_file import load_config
from . import views
from .common import AsJson, ConfigName, Overrides, app, show, stdout_to_stderr


@app.command()
def evolve(
    config: ConfigName,
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="The run folder; runs/CONFIG by default.")] = None,
    continue_: Annotated[
        bool, typer.Option("--continue", help="Train on from RUN's latest, with new tasks or settings.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train, gate and record checkpoints. The same command resumes a run that was stopped."""
    with stdout_to_stderr():
        folder = out or Path("runs") / Path(config).stem
        summary = api.evolve(load_config(config, overrides or ()), folder, continue_=continue_)
    if summary is not None:
        show(summary, views.summary(summary, shlex.join([config, *(overrides or ())])), as_json)


@app.command()
def doctor(config: ConfigName = "quickstart", overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Test a config's model, engine and ranks on this hardware. Launch it as you would `evolve`."""
    with stdout_to_stderr():
        diagnosis = api.doctor(load_config(config, ["tasks.path=unread", "tasks.sources=[]", *(overrides or ())]))
    if diagnosis is not None:
        show(diagnosis, "\n".join(f"{test.status:8}{test.name}: {test.detail}" for test in diagnosis.tests), as_json)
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
    with stdout_to_stderr():
        accuracy = api.evaluate(checkpoint, load_config(config, overrides or ()), split=split, samples=samples)
    show(accuracy, views.accuracy(accuracy, split), as_json)
