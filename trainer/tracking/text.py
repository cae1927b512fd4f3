"""Text from tasks and models, made safe to print."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Characters that would command a terminal, or reorder what a reader sees, are shown as escapes."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def clipped(text: str, most: int) -> str:
    """The middle goes, since an answer is at the end."""
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]} [… {len(text) - 2 * half:,} characters left out …] {text[-half:]}"
