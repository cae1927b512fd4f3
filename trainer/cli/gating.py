"""The gate as a command of its own."""

from typing import Annotated

import typer

from ..config_file import load_config
from ..gate.evidence import Evidence
from ..lone_gate import judge
from .common import AsJson, ConfigName, Overrides, app, show, stdout_to_stderr

_EXIT_STATUS = {"accepted": 0, "rejected": 3, "inconclusive": 4}


class _Report(Evidence):
    reason: str


@app.command()
def gate(
    candidate: Annotated[str, typer.Argument(help="A PEFT adapter folder from any trainer, a run folder or RUN@name.")],
    config: ConfigName,
    overrides: Overrides = None,
    against: Annotated[
        str | None, typer.Option(metavar="CHECKPOINT", help="What to beat; by default the base.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Gate one adapter. Exits with 0 if it is accepted, 3 if rejected, and 4 if inconclusive."""
    with stdout_to_stderr():
        evidence = judge(candidate, load_config(config, overrides or ()), against=against)
    lines = [evidence.sentence(), *(f"  {probe.status:14}{probe.describe()}" for probe in evidence.probes)]
    show(_Report(**dict(evidence), reason=evidence.sentence()), "\n".join(lines), as_json)
    raise typer.Exit(_EXIT_STATUS[evidence.decision])
