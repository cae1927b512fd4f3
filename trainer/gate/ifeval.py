"""IFEval's instructions, checked by rule. Words and sentences are split more simply than in its own scorer."""

import json
import re
from collections.abc import Callable
from typing import Any

from ...verifiers.task import Task, Verdict

_CONSTRAINED = ("My answer is yes.", "My answer is no.", "My answer is maybe.")


def _meets(count: int, relation: str, limit: int) -> bool:
    return {"less than": count < limit, "at least": count >= limit}[relation]


def _count(pattern: str, text: str) -> int:
    return len(re.findall(pattern, text, re.MULTILINE))


def _parts(text: str, divider: str) -> list[str]:
    return [part.strip() for part in text.split(divider) if part.strip()]


def _is_json(text: str) -> bool:
    try:
        json.loads(re.sub(r"(?i)\A```(json)?", "", text).removesuffix("```"))
    except (ValueError, RecursionError):
        return False
    return True


def _paragraph_opens(text: str, num_paragraphs: int, nth_paragraph: int, first_word: str) -> bool:
    openings = [re.findall(r"\w+", part.lower())[:1] for part in _parts(text, "\n\n")]
    return len(openings) == num_paragraphs and openings[nth_paragraph - 1 : nth_paragraph] == [[first_word.lower()]]


# By the part of an instruction's id after the colon. Each takes the reply, and the row's `kwargs` by name.
_RULES: dict[str, Callable[..., bool]] = {
    "capital_word_frequency": lambda text, capital_relation, capital_frequency: _meets(
        sum(word.isupper() for word in text.split()), capital_relation, capital_frequency
    ),
    "english_capital": lambda text: text.isupper(),
    "english_lowercase": lambda text: text.islower(),
    "repeat_prompt": lambda text, prompt_to_repeat: text.lower().startswith(prompt_to_repeat.strip().lower()),
    "two_responses": lambda text: len(parts := _parts(text, "******")) == len(set(parts)) == 2,
    "number_placeholders": lambda text, num_placeholders: _count(r"\[[^\[\]\n]*\]", text) >= num_placeholders,
    "postscript": lambda text, postscript_marker: postscript_marker.lower() in text.lower().replace(". ", "."),
    "constrained_response": lambda text: any(option in text for option in _CONSTRAINED),
    "json_format": _is_json,
    "multiple_sections": lambda text, section_spliter, num_sections: (
        _count(rf"{re.escape(section_spliter)}\s?\d+", text) >= num_sections
    ),
    "number_bullet_lists": lambda text, num_bullets: _count(r"^[ \t]*(?:\*[^*]|-)", text) == num_bullets,
    "number_highlighted_sections": lambda text, num_highlights: _count(r"\*[^*\s][^*\n]*\*", text) >= num_highlights,
    "title": lambda text: _count(r"<<[^<>\n]+>>", text) > 0,
    "existence": lambda text, keywords: all(word.lower() in text.lower() for word in keywords),
    "forbidden_words": lambda text, forbidden_words: (
        not any(_count(rf"(?i)\b{re.escape(word)}\b", text) for word in forbidden_words)
    ),
    "frequency": lambda text, keyword, relation, frequency: _meets(
        text.lower().count(keyword.lower()), relation, frequency
    ),
    "letter_frequency": lambda text, letter, let_relation, let_frequency: _meets(
        text.lower().count(letter.lower()), let_relation, let_frequency
    ),
    "nth_paragraph_first_word": _paragraph_opens,
    "number_paragraphs": lambda text, num_paragraphs: len(_parts(text, "***")) == num_paragraphs,
    "number_sentences": lambda text, relation, num_sentences: _meets(
        _count(r"(?<=[.!?])\s+", text) + 1, relation, num_sentences
    ),
    "number_words": lambda text, relation, num_words: _meets(_count(r"\w+", text), relation, num_words),
    "no_comma": lambda text: "," not in text,
    "end_checker": lambda text, end_phrase: text.strip('"').lower().endswith(end_phrase.strip().lower()),
    "quotation": lambda text: len(text) > 1 and text[0] == text[-1] == '"',
}


def _followed(task: Task, text: str) -> list[bool]:
    instructions: list[tuple[str, dict[str, Any]]] = list(
        zip(task.columns["instruction_id_list"], task.columns["kwargs"], strict=True)
    )
    # The Hub's copy spells out every argument of every instruction, with nulls.
    return [
        _RULES[name.partition(":")[2]](text, **{key: value for key, value in arguments.items() if value is not None})
        for name, arguments in instructions
    ]


class InstructionVerifier:
    """The score is the share of a prompt's instructions that the reply follows."""

    async def __call__(self, task: Task, answer: str) -> Verdict:
        if objection := await self.objection(task):
            return Verdict(None, objection)
        if not answer.strip():
            return Verdict(0.0, "the reply is empty")
        followed = _followed(task, answer.strip())
        return Verdict(sum(followed) / len(followed), f"follows {sum(followed)} of {len(followed)} instructions")

    async def objection(self, task: Task) -> str | None:
        try:
            return None if _followed(task, "A reply.") else "it has no instruction"
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            return f"no rule can check one of its instructions ({error})"

    def close(self) -> None:
        pass
