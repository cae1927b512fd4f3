"""The `choice` verifier: an answer is right when it picks the reference's option, and no other."""

import re
import string

from .config import VerifierConfig
from .task import Task, Verdict
from .text import NO_REFERENCE, UNFINISHED_THINKING, after_thinking, excerpt, marked_answers
from .text_match import words

_LEAD = r"[\s*_`\"'$(\[]*+(?:(?i:option|choice|letter)\b[\s*:(\[]*+)?"
_LONE_LETTER = re.compile(rf"{_LEAD}([A-Za-z])[\W_]*+")
# "A" or "I" before a word is more likely to open a sentence than to be a pick.
_STANDS_ALONE = r"(?![\w'’]|[.-]\w)(?!(?<=[AaIi]) +(?!(?:is|because|or|and)\b)\w\w)"
_OPENING_LETTER = re.compile(rf"{_LEAD}(?:([A-Za-z])(?=[)\]]|[.:]\s)|([A-Z]){_STANDS_ALONE})")
_NOT_DISMISSED = r"(?!\)? (?:is|are) (?:not|wrong|incorrect|false)\b)"
_LETTER = re.compile(rf"(?<![\w'’°.-])[A-Z]{_STANDS_ALONE}{_NOT_DISMISSED}")
_OFFERED_LETTER = re.compile(
    rf"(?:\b(?i:or|and|maybe|perhaps|possibly|also)\b|[/,;&|+\n(])[ *(\[]{{0,9}}(?i:option )?([A-Za-z]){_STANDS_ALONE}"
    + _NOT_DISMISSED
)
_RIGHT_OPTION = re.compile(r"\b(?:correct|right|best) (?:option|choice)\b", re.IGNORECASE)
_DOUBT = re.compile(r"[\W_]*+(?:or\b|is(?: not|n['’]t| wrong| incorrect| false)\b)", re.IGNORECASE)


class ChoiceVerifier:
    def __init__(self, config: VerifierConfig) -> None:
        pass

    async def __call__(self, task: Task, answer: str) -> Verdict:
        if objection := await self.objection(task):
            return Verdict(None, objection)
        final = after_thinking(answer)
        if final is None:
            return UNFINISHED_THINKING
        options, right = _options(task), task.reference.strip().upper()
        marked = marked_answers(final) or marked_answers(_RIGHT_OPTION.sub("answer", final))
        picks = {text: _picks(text, options) for text in marked or [final]}
        picked = set().union(*picks.values())
        # A letter that is named and then doubted is a hedge, whatever is named after it.
        if not picked or any(not found and _OPENING_LETTER.match(text) for text, found in picks.items()):
            return Verdict(0.0, f"“{excerpt(final)}” picks no option; give its letter alone, or after “Answer:”")
        if len(picked) > 1:
            return Verdict(0.0, f"several options are picked: {', '.join(sorted(picked))}")
        (letter,) = picked
        return Verdict(1.0, f"{letter} is the right option") if letter == right else Verdict(0.0, f"{letter} is wrong")

    async def objection(self, task: Task) -> str | None:
        if not task.reference.strip():
            return NO_REFERENCE
        choices = task.columns.get("choices")
        if choices is not None and not (isinstance(choices, list | tuple) and 2 <= len(choices) <= 26):
            return "the `choices` column is not a list of 2 to 26 texts"
        options = _options(task)
        if task.reference.strip().upper() not in options:
            return f"the reference “{excerpt(task.reference)}” is not an option's letter, A to {max(options)}"
        return None

    def close(self) -> None:
        pass


def _options(task: Task) -> dict[str, str]:
    """Each letter's text. Without a `choices` column, only the letters are known."""
    return dict(zip(string.ascii_uppercase, map(str, task.columns.get("choices") or [""] * 26), strict=False))


def _picks(text: str, options: dict[str, str]) -> set[str]:
    if (lone := _LONE_LETTER.fullmatch(text)) and lone[1].upper() in options:
        return {lone[1].upper()}
    if named := _named(text, options):
        return named
    if opening := _OPENING_LETTER.match(text):
        return _opening_picks((opening[1] or opening[2]).upper(), text[opening.end() :], options)
    # Reasoning may end with the letter on a line of its own.
    lines = [lone[1].upper() for line in text.splitlines() if (lone := _LONE_LETTER.fullmatch(line))]
    ends_so = _LONE_LETTER.fullmatch(text.rpartition("\n")[2])
    return set(lines) & options.keys() if ends_so and not re.search(r"\bor\W*\n\W*\w\W*\Z", text[-40:]) else set()


def _opening_picks(letter: str, rest: str, options: dict[str, str]) -> set[str]:
    """The letter, and any option that the rest offers beside it. An explanation may follow."""
    if letter not in options:
        return set()
    line = rest.partition("\n")[0]
    named = _named(line, options)
    if letter in named:
        rest, named = rest[len(line) :], set()
    elif doubt := _DOUBT.match(rest):
        others = {other.upper() for other in _OFFERED_LETTER.findall(rest)} | _named(line[doubt.end() :], options)
        others = others & options.keys() - {letter}
        return others and others | {letter}
    offered = {other.upper() for other in _OFFERED_LETTER.findall(rest)}
    first_sentence = re.split(r"(?<=\w)\.\s|\n", rest, maxsplit=1)[0]
    return {letter} | named | offered.union(_LETTER.findall(first_sentence)) & options.keys()


def _named(text: str, options: dict[str, str]) -> set[str]:
    """The options whose text this is. Case and punctuation count only where they alone tell options apart."""
    bare, given = text.strip(" )].:*-"), words(text)
    alike = {letter for letter, option in options.items() if given and words(option) == given}
    return {letter for letter in alike if options[letter].strip(" )].:*-") == bare} or alike
