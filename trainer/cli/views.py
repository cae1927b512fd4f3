"""Results as text for people."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta

from ...verifiers.task import Task, Verdict
from ..data import count_groups
from ..results import Accuracy, Log, Summary, Transcript

_SHOWN_TASKS = 5
_SHOWN_CHARACTERS = 240


def _line(text: str) -> str:
    flat = " ".join(text.split())
    return flat if len(flat) <= _SHOWN_CHARACTERS else flat[:_SHOWN_CHARACTERS] + "…"


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 110, initial_indent="  ", subsequent_indent="  ")


def _transcript(title: str, transcript: Transcript) -> str:
    lines = [f"{title} ({transcript.status}: {_line(transcript.reason)})"]
    for turn in transcript.turns:
        lines += [f"  agent: {_line(turn.text)}", *(f"  tool:  {_line(text)}" for text in turn.observations)]
    return "\n".join(lines)


def log(lineage: Log) -> str:
    lines = [f"{lineage.run}: {lineage.model}"]
    for entry in lineage.checkpoints:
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
    question = f"{title}: {_line(result.before.question)}\n{_transcript('Before', result.before)}"
    if result.latest is None:
        verdict = (
            f"The gate accepted nothing, so test accuracy stays at {test.before:.1%} ({test.groups} groups; {took})."
        )
        return "\n\n".join(["", verdict, log(result), question, f"Next: weightloop log {run} --json"])[1:]
    low, high = (100 * bound for bound in test.interval)
    verdict = (
        f"Test accuracy went from {test.before:.1%} to {test.after:.1%} ({100 * test.gain:+.1f} points, "
        f"95% interval {low:+.1f} to {high:+.1f}; {test.groups} groups; {took})."
    )
    example = f"{question}\n{_transcript('After', result.after)}"
    return "\n" + "\n\n".join(
        [verdict, log(result), example, f"Next: weightloop eval {run} {config_arguments} --samples 4"]
    )


def accuracy(result: Accuracy, split: str) -> str:
    low, high = result.interval
    lines = [
        f"Pass rate {result.pass_rate:.1%} (95% interval {low:.1%} to {high:.1%}) "
        f"on {result.tasks} {split} tasks in {result.groups} groups.",
        ", ".join(f"pass@{k} {value:.1%}" for k, value in result.pass_at_k.items()),
        f"An episode has {result.tokens:.1f} sampled tokens and {result.turns:.2f} turns on average.",
    ]
    if result.errors:
        lines.append(f"{result.errors} episodes could not be graded; their tasks count as not passed.")
    return "\n".join(lines)


def tasks(loaded: Sequence[Task], split_of: Mapping[str, str]) -> str:
    sizes = Counter(split_of.values())
    shown = [
        f"{task.origin} ({split_of[task.id]})\n"
        f"  prompt: {_line(str(task.messages[-1]['content']))}\n  answer: {_line(task.reference)}"
        for task in loaded[:_SHOWN_TASKS]
    ]
    splits = ", ".join(f"{sizes[name]:,} {name}" for name in ("train", "gate", "test"))
    return "\n".join([*shown, f"{len(loaded):,} tasks in {count_groups(loaded):,} groups: {splits}. --json lists all."])


def verdicts(origins: Sequence[str], results: Sequence[Verdict]) -> str:
    counts = Counter(verdict.status for verdict in results)
    lines = [f"{origin}: {v.status}: {_line(v.reason)}" for origin, v in zip(origins, results, strict=True)]
    return "\n".join([*lines, f"{counts['passed']} passed, {counts['failed']} failed, {counts['error']} errors."])
