"""Small operations on a model's answer that every verifier needs."""

import re

from .task import Verdict

UNFINISHED_THINKING = Verdict(0.0, "the thinking never ends, so there is no answer")

_LEAD = re.compile(r"\A\s*(?:final )?answer ?:", re.IGNORECASE)


def after_thinking(text: str) -> str | None:
    """What follows the last `</think>`, or None when a `<think>` is never closed.

    The opening tag may be absent, since some chat templates put it in the prompt.
    """
    answer = text.rpartition("</think>")[2]
    return None if "<think>" in answer else answer.strip()


def without_lead(text: str) -> str:
    """The text without an opening "Answer:"."""
    return _LEAD.sub("", text).strip()


def excerpt(text: str, width: int = 80) -> str:
    """The text on one short line, for a reason or a message."""
    line = " ".join(text.split())
    return line if len(line) <= width else f"{line[: width - 1]}…"
