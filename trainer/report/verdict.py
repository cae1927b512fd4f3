"""What a run came to, in plain words."""

from dataclasses import dataclass
from typing import Literal

from ..lineage.folder import START
from ..lineage.log import RunLog
from ..results import RunEntry
from .comparison import Comparison


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "doubtful", "bad", "waiting"]
    headline: str
    sentences: list[str]


def verdict_of(log: RunLog, run: RunEntry, test: Comparison | None, done: int, stages: int) -> Verdict:
    """`log` has the checkpoints and the `latest` of this run alone."""
    rest = [*_forgetting(log), *_production(log, run, test)]
    if len(log.runs) > 1:
        start = f", whose start is {run.baseline}" if run.baseline else ""
        rest += [f"This is run {run.number} of {len(log.runs)}{start}.", *run.notes]
    if test and (missing := test.overall.gain.missing):
        rest.append(f"{_count(missing, 'test task')} could not be graded, and counted as the worst case.")
    if done < stages:
        kept = f"So far the gate has accepted {log.latest or 'nothing'}."
        state = f"{done} of its {stages} stages {'is' if done == 1 else 'are'} done. {kept}"
        return Verdict("waiting", "This run has not finished", [state, *rest])
    if log.latest is None:
        return _nothing_kept(log, test, rest)
    if test is None:
        cure = "If the run has stopped, the same evolve command scores it."
        sentences = [f"The gate accepted {log.latest}.", *rest, cure]
        return Verdict("waiting", "A checkpoint was accepted, and has no test result yet", sentences)
    gain = test.overall.gain
    figures = (
        f"On {test.overall.tasks:,} test tasks that played no part in training or in choosing it, "
        f"checkpoint {log.latest} scores {gain.after:.1%}, against {gain.before:.1%} at the start."
    )
    worse = [name for name, part in test.sources.items() if part.gain.high < 0]
    if gain.high < 0:
        return Verdict("bad", "The accepted checkpoint did worse on the test tasks", [figures, *rest])
    if worse:
        headline = f"Training made the agent {'better overall, but ' if gain.low > 0 else ''}worse on some tasks"
        return Verdict("doubtful", headline, [figures, f"It scores lower on {', '.join(worse)}.", *rest])
    if gain.low > 0:
        return Verdict("good", "Training made the agent better", [figures, *rest])
    doubt = "The 95% interval of the change in score includes zero."
    return Verdict("doubtful", "The test does not confirm the gain that the gate found", [figures, *rest, doubt])


def _nothing_kept(log: RunLog, test: Comparison | None, rest: list[str]) -> Verdict:
    decisions = [entry.decision for entry in log.checkpoints]
    rejected, unproven = decisions.count("rejected"), decisions.count("inconclusive")
    sentences = [] if decisions else ["No stage found anything to learn from."]
    if rejected:
        sentences.append(f"The gate rejected {_count(rejected, 'checkpoint')}, for a failed check or a proven loss.")
    if unproven:
        sentences.append(f"The evidence on {_count(unproven, 'checkpoint')} was inconclusive.")
    if test:
        sentences.append(f"The start scores {test.overall.after.score:.1%} on {test.overall.tasks:,} test tasks.")
    tone = "bad" if rejected and not unproven else "doubtful"
    return Verdict(tone, "No improvement was proven, so nothing was accepted", [*sentences, *rest])


def _forgetting(log: RunLog) -> list[str]:
    if log.latest is None:
        return []
    probes = next(entry.evidence.probes for entry in log.checkpoints if entry.name == log.latest)
    passed = sum(probe.passed for probe in probes)
    if not passed:
        return ["No check for forgetting could tell anything about this model."]
    if idle := len(probes) - passed:
        return [f"It passed {_count(passed, 'check')} for forgetting; {idle} more could tell nothing about this model."]
    checks = {1: "the one check", 2: "both checks"}.get(passed, f"all {passed} checks")
    return [f"It passed {checks} for forgetting."]


def _production(log: RunLog, run: RunEntry, test: Comparison | None) -> list[str]:
    if log.production is None:
        return ["Nothing has been signed off for production."] if log.latest else []
    start = "The lineage's start" if run.baseline else "The start"
    name = start if log.production == START else f"Checkpoint {log.production}"
    is_untested = test is not None and log.production not in (log.latest, run.baseline or START)
    return [f"{name} is in production{', and the test figures here are not for it' if is_untested else ''}."]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
