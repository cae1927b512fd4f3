"""The columns that a question cannot be answered without, which `init` puts into the prompt."""

import re
from collections.abc import Sequence
from itertools import takewhile
from string import ascii_uppercase

from ..verifiers.task import Task

_PASSAGE = re.compile(r"\s*(?:context|passage|article|input)\s*", re.IGNORECASE)
_OPTION = re.compile(r"\s*((?:option|choice)[ _]?)?([A-Z])\s*", re.IGNORECASE)


def question_template(tasks: Sequence[Task], is_choice: bool) -> str:
    """`{prompt}`, after any passage and before any options that have a column each."""
    names = [name for name in tasks[0].columns if all(task.columns.get(name) is not None for task in tasks)]
    passages = [f"{{{name}}}" for name in names if _PASSAGE.fullmatch(name)]
    # Columns called `a` and `b` are options only where the answers are letters.
    named = {found[2].upper(): found[0] for found in map(_OPTION.fullmatch, names) if found and (found[1] or is_choice)}
    options = "\n".join(f"{letter}. {{{named[letter]}}}" for letter in takewhile(named.__contains__, ascii_uppercase))
    return "\n\n".join(filter(None, [*passages, "{prompt}", options]))
