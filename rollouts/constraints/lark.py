"""Pieces of a grammar in llguidance's dialect of Lark. llguidance is imported only where one is used."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

ANY_TEXT = "/(?s:.*)/"
MAX_CHARACTERS = 1_000_000
# With free whitespace, a small model can fill its turn with it.
_JSON_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def either(options: Iterable[str]) -> str:
    return f"({' | '.join(options)})"


def regex(pattern: str) -> str:
    from llguidance import regex_to_lark

    return f"/(?:{regex_to_lark(pattern, 'd')})/"


def json_value(schema: Mapping[str, Any]) -> str:
    return f"%json {json.dumps({'x-guidance': _JSON_LAYOUT, **schema})}"


def nested(grammar: str) -> str:
    """A whole grammar as the body of a rule, with names of its own."""
    return f"%lark {{\n{grammar}\n}}"


def require_valid(grammar: str, what: str) -> None:
    from llguidance import LLMatcher

    if len(grammar) > MAX_CHARACTERS:
        raise ValueError(f"{what} is longer than {MAX_CHARACTERS} characters. Shorten it")
    if problem := LLMatcher.validate_grammar(LLMatcher.grammar_from_lark(grammar)):
        raise ValueError(f"{what} cannot be enforced: {summary(problem)}")


def require_valid_schema(schema: Mapping[str, Any]) -> None:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
        require_valid(f"start: {json_value(schema)}", "the schema")
    except SchemaError as error:
        raise ValueError(f"the schema is wrong at {error.json_path}: {error.message}") from None
    except (TypeError, RecursionError) as error:
        raise ValueError(f"the schema is not plain JSON: {error}") from None


def summary(problem: str) -> str:
    return " ".join(problem.split())[:400]
