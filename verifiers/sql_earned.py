"""Queries that give the right result without working it out."""

import re

from .databases import Table
from .sql_gold import Gold
from .sql_text import normalise_query

_NAME = re.compile(r"\w+")
_COMPARED_TEXT = re.compile(r"(?:(?<![!<>] )=|(?<!not )\bi?like) '([^']*)'(?! \.)")
_NUMBER = r"(?:- )?\d+(?: \. \d+)?(?: as \w+)?"
_SELECTS_NUMBERS = re.compile(rf"select (?:distinct )?{_NUMBER}(?: , {_NUMBER})* from ")


def unearned(gold: Gold, gold_query: str, query: str, tables: list[Table]) -> str | None:
    """Why a query whose result matches cannot be about what the gold query is about."""
    gold_query, query = normalise_query(gold_query), normalise_query(query)
    gold_names, names = set(_NAME.findall(gold_query)), set(_NAME.findall(query))
    spelt = [set(_NAME.findall(table.name.casefold().rpartition(".")[2])) for table in tables]
    read = [table for table in spelt if table <= gold_names]
    # An agent with the sql tool can look the result up, and paste it.
    if read and not any(table <= names for table in spelt):
        return "the query states its result, and reads no table"
    if _SELECTS_NUMBERS.match(query) and not _SELECTS_NUMBERS.match(gold_query):
        return "the query states its result, and selects no column"
    if not _is_blank(gold):
        return None
    if read and not any(table <= names for table in read):
        return "the result is a lone 0 or NULL, and the query reads none of the gold query's tables"
    if any(not set(_NAME.findall(text)) <= names for text in _COMPARED_TEXT.findall(gold_query)):
        return "the result is a lone 0 or NULL, and the query does not filter on the values that the gold query does"
    return None


def _is_blank(gold: Gold) -> bool:
    """A lone 0 or NULL is what most wrong filters give, so there the result alone proves little."""
    return gold.length == 1 and any(not any(row) for row in gold.stretches[0].choices)
