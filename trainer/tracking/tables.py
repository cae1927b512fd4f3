"""Gate decisions and transcripts as rows of numbers and plain text."""

from ..lineage.records import Record
from ..results import Transcript
from .text import printable

Row = dict[str, str | float | None]


def decision_row(record: Record) -> Row:
    evidence = record.evidence
    gain = evidence.gain.model_dump(include={"groups", "before", "after", "gain", "low", "high", "p_gain"})
    row: Row = {
        "checkpoint": record.name,
        "run": record.run,
        "parent": record.parent,
        "against": record.incumbent,
        "decision": evidence.decision,
        **(gain if evidence.gain.measured else dict.fromkeys(gain)),
        "alpha": evidence.alpha,
    }
    for probe in evidence.probes:
        figures = probe.model_dump(include={"drop", "bound", "status"})
        row |= {f"{probe.name}_{key}": value for key, value in figures.items()}
    return row | {"reason": evidence.sentence(), "training": record.training}


def transcript_row(step: int, transcript: Transcript) -> Row:
    parts = []
    for turn in transcript.turns:
        parts += [turn.text, *(f"[observation] {observation}" for observation in turn.observations)]
    return {
        "step": step,
        "question": printable(transcript.question),
        "attempt": printable("\n\n".join(parts)),
        "status": transcript.status,
        "reason": printable(transcript.reason),
    }
