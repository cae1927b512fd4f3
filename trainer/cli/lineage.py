"""The commands that show and sign off a run's checkpoints."""

from pathlib import Path
from typing import Annotated

import typer

from ..lineage.log import read_log
from . import views
from .common import AsJson, app, show


@app.command()
def log(run: Annotated[Path, typer.Argument(help="A run folder.")], as_json: AsJson = False) -> None:
    """Show a run's checkpoints and the gate's decisions."""
    lineage = read_log(run)
    show(lineage, views.log(lineage), as_json)
