"""Small operations on a model's answer that every verifier needs."""

import re

from .task import Verdict

UNFINISHED_THINKING = Verdict(0.0, "the thinking never ends, so there is no answer")
NO_REFERENCE = "the task has no reference; give it an `answer` column, or name yours with tasks.answer_column"

_TAGGED = re.compile(r"<answer>((?:(?!</?answer>).)*+)</answer>", re.DOTALL)
_BOXED = re.compile(r"\\boxed\{(?:\\(?:text|math)\w*\{([^{}]*+)\}|([^{}]*+))\}")
_ANNOUNCED = re.compile(r"\banswer(?: is\b\**:?|\** ?:)(?:\*+(?=\s))?\s*+", re.IGNORECASE)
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


def tagged(text: str) -> list[str]:
    """What stands in `<answer>` tags. An empty pair is only a mention of them."""
    return [content for content in _TAGGED.findall(text) if content.strip()]


def marked_answers(text: str) -> list[str]:
    """What the text marks as its answer: in `<answer>` tags, else in boxes, else the lines after "Answer:".

    More than one is a hedge, unless they mean the same.
    """
    marked = tagged(text) or ["".join(groups) for groups in _BOXED.findall(text)]
    marked = marked or [rest.partition("\n")[0] for rest in _ANNOUNCED.split(text)[1:] if rest]
    return list(dict.fromkeys(answer.strip() for answer in marked))


def excerpt(text: str, width: int = 80) -> str:
    """The text on one short line, for a reason or a message."""
    line = " ".join(text.split())
    return line if len(line) <= width else f"{line[: width - 1]}…"
