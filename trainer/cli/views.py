"""Results as text for people."""

import shlex
import textwrap
from datetime import timedelta

from ..results import Accuracy, Log, RunEntry, Summary, Transcript

_SHOWN_CHARACTERS = 240


def one_line(text: str) -> str:
    flat = " ".join(text.split())
    return flat if len(flat) <= _SHOWN_CHARACTERS else flat[:_SHOWN_CHARACTERS] + "…"


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 110, initial_indent="  ", subsequent_indent="  ")


def _transcript(title: str, transcript: Transcript) -> str:
    lines = [f"{title} ({transcript.status}: {one_line(transcript.reason)})"]
    for turn in transcript.turns:
        lines += [f"  agent: {one_line(turn.text)}", *(f"  tool:  {one_line(text)}" for text in turn.observations)]
    return "\n".join(lines)


def _run_heading(run: RunEntry) -> str:
    test = f": its test accuracy went from {run.test.before:.1%} to {run.test.after:.1%}" if run.test else ""
    return f"\nRun {run.number}, from {run.baseline or 'the start'}{test}."


def log(lineage: Log) -> str:
    lines = [f"{lineage.run}: {lineage.model}"]
    for run in lineage.runs:
        lines += [_run_heading(run), *map(_paragraph, map(one_line, run.notes))] if len(lineage.runs) > 1 else []
        for entry in (entry for entry in lineage.checkpoints if entry.run == run.number):
            labels = f" [{', '.join(entry.labels)}]" if entry.labels else ""
            lines += [
                f"{entry.name}{labels}, from {entry.parent or 'the start'}. {entry.training}",
                _paragraph(entry.sentence),
            ]
    lines += lineage.empty_stages
    return "\n".join(lines if len(lines) > 1 else [*lines, "No checkpoint yet."])


def summary(result: Summary, config_arguments: str) -> str:
    test, run = result.test, shlex.quote(result.run)
    took = f"took {timedelta(seconds=round(result.seconds))}"
    title = (
        "A question that training fixed" if result.after.status != result.before.status == "failed" else "A question"
    )
    question = f"{title}: {one_line(result.before.question)}\n{_transcript('Before', result.before)}"
    if (accepted := result.runs[result.number - 1].accepted) is None:
        verdict = (
            f"The gate accepted nothing, so test accuracy stays at {test.before:.1%} ({test.groups} groups; {took})."
        )
        return "\n\n".join(["", verdict, log(result), question, f"Next: weightloop log {run} --json"])[1:]
    low, high = (100 * bound for bound in test.interval)
    verdict = (
        f"Test accuracy went from {test.before:.1%} to {test.after:.1%} ({100 * test.gain:+.1f} points, "
        f"95% interval {low:+.1f} to {high:+.1f}; {test.groups} groups; {took})."
    )
    for name, part in result.test_by_source.items():
        verdict += f"\n  {name}: from {part.before:.1%} to {part.after:.1%} ({part.groups} groups)"
    run += "" if accepted == result.latest else f"@{accepted}"
    example = f"{question}\n{_transcript('After', result.after)}"
    return "\n" + "\n\n".join(
        [verdict, log(result), example, f"Next: weightloop eval {run} {config_arguments} --samples 4"]
    )


def accuracy(result: Accuracy, split: str) -> str:
    low, high = result.interval
    lines = [
        f"Pass rate {result.pass_rate:.1%} (95% interval {low:.1%} to {high:.1%}) "
        f"on {result.tasks} {split} tasks in {result.groups} groups.",
        *(
            f"  {name}: {part.pass_rate:.1%} ({part.interval[0]:.1%} to {part.interval[1]:.1%}) on {part.tasks} tasks"
            for name, part in result.sources.items()
        ),
        ", ".join(f"pass@{k} {value:.1%}" for k, value in result.pass_at_k.items()),
        f"An episode has {result.tokens:.1f} sampled tokens and {result.turns:.2f} turns on average.",
    ]
    if result.errors:
        lines.append(f"{result.errors} episodes could not be graded; their tasks count as not passed.")
    return "\n".join(lines)
