"""A lone 0 or NULL is what `SELECT 0` gives, and most wrong filters too, so there the result alone proves little."""

import re

from .databases import Table
from .sql_gold import Gold
from .sql_text import normalise_query

_NAME = re.compile(r"\w+")
_COMPARED_TEXT = re.compile(r"(?:(?<![!<>] )=|(?<!not )\bi?like) '([^']*)'(?! \.)")


def is_blank(gold: Gold) -> bool:
    return gold.length == 1 and any(not any(row) for row in gold.stretches[0].choices)


def unearned(gold_query: str, query: str, tables: list[Table]) -> str | None:
    """Why the query cannot be about what the gold query is about: it lacks all its tables, or a text that it seeks."""
    gold_query, query = normalise_query(gold_query), normalise_query(query)
    gold_names, names = set(_NAME.findall(gold_query)), set(_NAME.findall(query))
    spelt = [set(_NAME.findall(table.name.casefold().rpartition(".")[2])) for table in tables]
    read = [table for table in spelt if table <= gold_names]
    if read and not any(table <= names for table in read):
        return "the result is a lone 0 or NULL, and the query reads none of the gold query's tables"
    if any(not set(_NAME.findall(text)) <= names for text in _COMPARED_TEXT.findall(gold_query)):
        return "the result is a lone 0 or NULL, and the query does not filter on the values that the gold query does"
    return None
