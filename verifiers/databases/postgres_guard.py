"""Refuses a query that names a function or catalog which reaches past the database's own data.

A read-only transaction is not enough: it lets a query change its role, read the server's files, open connections,
signal other sessions and see their queries. Names are looked for in the whole text, strings and comments included,
so nothing rests on our splitting it as the server does. The server's own catalog then says what they are.
"""

import re
import string

import psycopg

from .results import QueryError

MAX_QUERY_CHARACTERS = 100_000

_BARE_NAME = re.compile(r"([A-Za-z_\x80-\U0010ffff][\w$\x80-\U0010ffff]*)")
# Any double quote may be an opening one. The server reads only a name's first 63 bytes.
_QUOTED_NAME = re.compile(r'(?="((?:[^"]|""){1,64}+)"?)')
_ESCAPED_NAME = re.compile(r'u&"', re.IGNORECASE)
_CALL = re.compile(r"\s*+(?:\(|/\*|--)")
_FIELD = re.compile(r"\.\s*+")
_COMMENTED_FIELD = re.compile(r"\.\s*+(?:/\*|--)")
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)

_HARMLESS = """
    random random_normal gen_random_uuid clock_timestamp timeofday unaccent
    pg_catalog pg_typeof pg_size_pretty pg_input_is_valid pg_table_is_visible
    pg_get_constraintdef pg_get_expr pg_get_indexdef pg_get_viewdef
    pg_attrdef pg_attribute pg_class pg_constraint pg_description pg_enum pg_index pg_indexes pg_inherits pg_matviews
    pg_namespace pg_tables pg_timezone_abbrevs pg_timezone_names pg_type pg_views
""".split()  # noqa: SIM905

# A STABLE function that is neither built in nor plain SQL may run its argument as a query, as crosstab does.
_FORBIDDEN = """
    SELECT proname::text, pronamespace <> 'pg_catalog'::regnamespace FROM pg_catalog.pg_proc
    WHERE proname = ANY(%(called)s::text[]::name[])
      AND prorettype NOT IN ('trigger'::regtype, 'tsm_handler'::regtype)
      AND (provolatile = 'v'
        OR proname ~ '^(pg_|txid_|current_setting$)|_to_xml'
        OR provolatile = 's' AND oid >= 16384 AND prolang <> (SELECT oid FROM pg_language WHERE lanname = 'sql'))
    UNION ALL
    SELECT relname::text, false FROM pg_catalog.pg_class
    WHERE relname = ANY(%(named)s::text[]::name[])
      AND (relname ~ '^_?pg_' OR relnamespace = to_regnamespace('information_schema') AND relname ~ '_options$')
    LIMIT 1
"""


def check_text(sql: str) -> None:
    if len(sql) > MAX_QUERY_CHARACTERS:
        raise QueryError(f"the query is longer than {MAX_QUERY_CHARACTERS:,} characters")
    if re.search(r"[\0\ud800-\udfff]", sql):
        raise QueryError("the query has a null character or is not valid Unicode")
    if _ESCAPED_NAME.search(sql):
        raise QueryError('names written as U&"…" are not allowed')


def check_names(connection: psycopg.Connection, sql: str) -> None:
    named, called = _names(sql)
    if found := connection.execute(_FORBIDDEN, {"named": named, "called": called}).fetchone():
        name, added = found
        cure = ". A function of your own must be IMMUTABLE, or STABLE and in SQL" if added else ""
        raise QueryError(f"{name} is not allowed: a query may only read the database's tables{cure}")


def _names(sql: str) -> tuple[list[str], list[str]]:
    """All that may be a name, and those that may be called: as `f(x)`, or as a field, `(x).f`."""
    named, called = set(), set()
    fields, any_may_be_field = {dot.end() for dot in _FIELD.finditer(sql)}, _COMMENTED_FIELD.search(sql)
    for pattern in (_BARE_NAME, _QUOTED_NAME):
        for match in pattern.finditer(sql):
            name, quoted = match[1], pattern is _QUOTED_NAME
            # Whether the server folds letters beyond ASCII depends on its encoding.
            spellings = {name.replace('""', '"')} if quoted else {name.lower(), name.translate(_ASCII_LOWER)}
            named |= spellings
            if any_may_be_field or match.start() in fields or len(name) > 63 or _CALL.match(sql, match.end(1) + quoted):
                called |= spellings
    return list(named.difference(_HARMLESS)), list(called.difference(_HARMLESS))
