"""The commands that show and sign off a run's checkpoints."""

from pathlib import Path
from typing import Annotated

import typer

from ..lineage import sign_off
from ..lineage.log import read_log
from ..lineage.records import SignOff
from . import views
from .common import AsJson, app, show

Run = Annotated[Path, typer.Argument(help="A run folder.")]
Reason = Annotated[str | None, typer.Option(help="Why, for the record.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who signs; your user name by default.")]


@app.command()
def log(run: Run, as_json: AsJson = False) -> None:
    """Show a run's checkpoints, the gate's decisions, and who signed off what."""
    lineage = read_log(run)
    show(lineage, "\n".join([views.log(lineage), *map(_move, lineage.sign_offs)]), as_json)


@app.command()
def promote(
    checkpoint: Annotated[str, typer.Argument(help="A run folder (its latest) or RUN@name.")],
    reason: Reason = None,
    by: By = None,
    as_json: AsJson = False,
) -> None:
    """Put a checkpoint in production. One whose gain is unproven needs --reason."""
    result = sign_off.promote(checkpoint, reason=reason, by=by)
    show(result, _signed_off(result), as_json)


@app.command()
def rollback(run: Run, reason: Reason = None, by: By = None, as_json: AsJson = False) -> None:
    """Put back what was in production before the last promotion."""
    result = sign_off.rollback(run, reason=reason, by=by)
    show(result, _signed_off(result), as_json)


def _signed_off(result: sign_off.SignedOff) -> str:
    lines = []
    if evidence := result.evidence:
        lines = [f"{result.production}: {evidence.sentence()}", *(f"  {p.describe()}" for p in evidence.probes)]
    already = [] if result.changed else [f"{result.production} was in production already."]
    return "\n".join([*lines, *already, _move(result.sign_off)])


def _move(move: SignOff) -> str:
    did = (
        f"promoted {move.checkpoint}"
        if move.action == "promote"
        else f"rolled {move.previous} back to {move.checkpoint}"
    )
    reason = f": {views.one_line(move.reason)}" if move.reason else "."
    return f"{move.at:%Y-%m-%d %H:%M:%S} UTC: {views.one_line(move.by)} {did}{reason}"
