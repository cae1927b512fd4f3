"""The `text` verifier: an answer is right when it is the reference, or one of its aliases."""

import json
import re
import unicodedata
from collections import Counter

from .config import VerifierConfig
from .task import Task, Verdict
from .text import NO_REFERENCE, UNFINISHED_THINKING, after_thinking, excerpt, marked_answers

_ARTICLES = {"a", "an", "the"}
_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:,\d{3})+(?!\d)")
_APOSTROPHE_OR_INITIAL = re.compile(r"(?<=\w)['’](?=\w)|(?<=\b[^\W\d])\.(?!\d)")
_UNSPACED_SCRIPTS = "\u3040-\u30ff\u3400-\u9fff"
# Signs that change the meaning stay: -5 is not 5, 1.5 is not 15, C++ is not C, and the grade A- is not A.
_WORD = re.compile(
    rf"[{_UNSPACED_SCRIPTS}]|[a-z]{{1,2}}-(?![^ .)])"
    rf"|(?:(?<![^ (])[-.](?=\d))?(?:[^ {_UNSPACED_SCRIPTS}./:()+#-]|(?<=\d)[./:](?=\d))+[+#]*"
)


class TextVerifier:
    def __init__(self, config: VerifierConfig) -> None:
        self._match = config.match

    async def __call__(self, task: Task, answer: str) -> Verdict:
        if objection := await self.objection(task):
            return Verdict(None, objection)
        final = after_thinking(answer)
        if final is None:
            return UNFINISHED_THINKING
        references = [task.reference, *(_aliases(task) or [])]
        # The whole text counts too, since a reference may itself hold "Answer:".
        if self._score(final, references) == 1:
            return Verdict(1.0, f"“{excerpt(final)}” matches the reference")
        given = marked_answers(final) or [final]
        score, worst = min((self._score(text, references), text) for text in given)
        shown = f"“{excerpt(worst)}”"
        if score == 1:
            return Verdict(1.0, f"{shown} matches the reference")
        if len(given) > 1:
            return Verdict(0.0, f"several final answers are given: “{excerpt(', '.join(given))}”")
        if not worst:
            return Verdict(0.0, "the answer is empty")
        if self._match == "f1":
            return Verdict(score, f"the words of {shown} overlap the reference's with F1 {score:.2f}")
        if self._match == "exact" and words(worst) in map(words, references):
            return Verdict(0.0, f"{shown} differs from the reference in case, spacing, punctuation or articles")
        return Verdict(0.0, f"{shown} is not the reference; give the answer alone, or after “Answer:”")

    async def objection(self, task: Task) -> str | None:
        if not task.reference.strip():
            return NO_REFERENCE
        if _aliases(task) is None:
            return 'the `aliases` column is not a list of texts, such as ["NYC", "New York"]'
        return None

    def close(self) -> None:
        pass

    def _score(self, answer: str, references: list[str]) -> float:
        if self._match == "exact":
            return float(answer in (reference.strip() for reference in references))
        given = words(answer)
        if self._match == "normalised":
            return float(given in map(words, references))
        return max(_f1(given, words(reference)) for reference in references)


def words(text: str) -> list[str]:
    """Without case, punctuation or articles, unless those are all that there is."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("−", "-")
    bare = _APOSTROPHE_OR_INITIAL.sub("", _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text))
    spaces = {ord(sign): " " for sign in set(bare) if _separates(sign)}
    found = _WORD.findall(bare.translate(spaces))
    # "A" is an article only before something: "vitamin A" is not "vitamin".
    return [word for word in found[:-1] if word not in _ARTICLES] + found[-1:] or text.split()


def _separates(sign: str) -> bool:
    return sign == "`" or (unicodedata.category(sign)[0] in "PZC" and sign not in "-./:#(")


def _f1(given: list[str], expected: list[str]) -> float:
    """A reference of yes or no is all or nothing, or "yes no" would earn two thirds on every such task."""
    if expected in (["yes"], ["no"], ["true"], ["false"]):
        return float(given == expected)
    return 2 * (Counter(given) & Counter(expected)).total() / (len(given) + len(expected))


def _aliases(task: Task) -> list[str] | None:
    """None when the column is malformed. In a CSV file it is JSON text, or one alias."""
    aliases = task.columns.get("aliases")
    if isinstance(aliases, str) and aliases.lstrip().startswith("["):
        try:
            aliases = json.loads(aliases)
        except (ValueError, RecursionError):
            return None
    listed = aliases if isinstance(aliases, list | tuple) else [aliases]
    if not all(isinstance(alias, str | int | float | None) for alias in listed):
        return None
    return [str(alias) for alias in listed if alias is not None and str(alias).strip()]
