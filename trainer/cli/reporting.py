"""The commands that show what happened in a run."""

import json
from collections import deque
from pathlib import Path
from typing import Annotated

import typer

from ..report.browsing import Split, Status, find_episodes
from ..report.terminal import describe
from .common import AsJson, app, show

Run = Annotated[Path, typer.Argument(help="A run folder, finished or not.")]
Number = Annotated[int | None, typer.Option("--run", metavar="N", min=1, help="One run of a continued lineage.")]


@app.command()
def report(
    run: Run,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default, report.html in the run.")] = None,
    number: Number = None,
    as_json: AsJson = False,
) -> None:
    """Write one HTML page on a run: its verdict, test results, decisions, curves and transcripts."""
    from ..report.page import write_report

    result = write_report(run, out, number)
    show(result, f"{result.headline}. {result.verdict}\nWrote {result.path}", as_json)


@app.command()
def episodes(
    run: Run,
    split: Annotated[Split, typer.Option(help="Training episodes, or transcripts of held-out tasks.")] = "train",
    number: Number = None,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose held-out transcripts; by default the newest scored.")
    ] = None,
    stage: Annotated[int | None, typer.Option(min=1, help="Only this stage, counted from 1.")] = None,
    step: Annotated[int | None, typer.Option(min=1, help="Only this step of metrics.jsonl.")] = None,
    status: Annotated[Status | None, typer.Option(help="Fixed and broken compare a checkpoint with the start.")] = None,
    task: Annotated[str, typer.Option(metavar="ID", help="A task's id, or the start of it.")] = "",
    source: Annotated[str | None, typer.Option(metavar="NAME", help="Only this source of tasks.")] = None,
    text: Annotated[str, typer.Option(help="Found anywhere in the transcript, in any case.")] = "",
    limit: Annotated[int, typer.Option(min=0, max=10**9, help="Show the last so many; 0 is all.")] = 20,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten long texts.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show training episodes with their rewards, or held-out transcripts. In JSON, a line each."""
    found = find_episodes(
        run,
        split=split,
        number=number,
        checkpoint=checkpoint,
        stage=stage,
        step=step,
        status=status,
        task=task,
        source=source,
        text=text,
    )
    numbered, total = enumerate(found, 1), 0
    for total, episode in deque(numbered, limit) if limit else numbered:  # noqa: B007  (the last number is the total)
        print(json.dumps(episode.model_dump()) if as_json else describe(episode, full) + "\n")
    if as_json:
        return
    if limit and total > limit:
        print(f"The last {limit:,} of {total:,} that match. --limit 0 shows all.")
    elif total or split != "train":
        print(f"{total:,} found.")
    else:
        print("None found. A run keeps a sample of its training episodes; --split test or gate shows held-out ones.")
