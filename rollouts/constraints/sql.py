"""The grammar of one SELECT over some tables and columns. Its clauses are those of both SQLite and PostgreSQL."""

from collections.abc import Iterable, Mapping, Sequence

from ...verifiers.base import InputError
from ...verifiers.databases import read_tables
from ...verifiers.databases.address import is_url
from .config import ReadOnlySql
from .lark import either, literal

_FUNCTIONS = """count sum avg min max abs round ceil floor sqrt power mod length lower upper trim ltrim rtrim substr
substring replace coalesce nullif date row_number rank dense_rank lag lead"""
_SQLITE_FUNCTIONS = "total instr ifnull iif time datetime strftime julianday group_concat"
_POSTGRES_FUNCTIONS = "concat strpos greatest least date_trunc date_part to_char string_agg"
_TYPES = "integer int real float numeric decimal text date timestamp boolean"

# Spaces are spelt out, since ignored ones would let two words run together into a name that is not allowed. No rule
# puts two minus signs together, which would open a comment and turn a later string into code.
_RULES = r"""
start: query ";"?
query: select (S ("union"i (S "all"i)? | "intersect"i | "except"i) S select)* (S order)? (S limit)?
select: "select"i S ("distinct"i S)? results (S "from"i S sources)? (S "where"i S test)? (S group)?
results: result (comma result)*
labelled: test (S "as"i S LABEL)?
sources: source (comma source | S (JOIN_KIND S ("outer"i S)?)? "join"i S source (S "on"i S test)?)*
source: (TABLE | subquery) (S ("as"i S)? ALIAS)?
subquery: "(" S? query S? ")"
group: "group"i S "by"i S tests (S "having"i S test)?
order: "order"i S "by"i S key (comma key)*
key: sorted (S ("asc"i | "desc"i))? (S "nulls"i S ("first"i | "last"i))?
limit: "limit"i S COUNT (S "offset"i S COUNT)?
tests: test (comma test)*
test: condition (S ("and"i | "or"i) S condition)*
condition: ("not"i S)? (sum comparison? | "exists"i S? subquery)
comparison: S? COMPARE S? sum | S "is"i S ("not"i S)? "null"i | S ("not"i S)? membership
membership: LIKE S sum | "between"i S sum S "and"i S sum | "in"i S? (subquery | "(" S? tests S? ")")
sum: "-"? term (S? OPERATOR S? term)*
term: NUMBER | STRING | CONSTANT | qualifier? COLUMN | subquery | "(" S? test S? ")" | call | case | cast
qualifier: (TABLE | ALIAS) "."
call: ("count"i S? "(" S? "*" S? ")" | FUNCTION S? "(" S? (("distinct"i S)? tests S?)? ")") (S window)?
window: "over"i S? "(" S? ("partition"i S "by"i S tests (S order)? | order)? S? ")"
case: "case"i S (sum S)? ("when"i S test S "then"i S test S)+ ("else"i S test S)? "end"i
cast: "cast"i S? "(" S? test S "as"i S TYPE S? ")"
comma: S? "," S?
JOIN_KIND: "inner"i | "left"i | "right"i | "full"i | "cross"i
CONSTANT: "null"i | "true"i | "false"i | "current_date"i
COMPARE: "=" | "!=" | "<>" | "<" | "<=" | ">" | ">="
OPERATOR: "+" | "-" | "*" | "/" | "%" | "||"
COUNT: /[0-9]{1,9}/
NUMBER: /[0-9]{1,18}(\.[0-9]{1,18})?/
LABEL: /[A-Za-z_][A-Za-z0-9_]{0,39}/
ALIAS: /[A-Za-z][0-9]?/ & ~COLUMN
"""
_PLAIN = r"""
S: /[ \n]{1,9}/
STRING: /'([^'\x00-\x1f]|'')*'/
"""
_IN_JSON = r"""
S: / {1,9}|\\n {0,9}/
STRING: /'([^'"\\\x00-\x1f]|''|\\["\\])*'/
"""


def select_grammar(settings: ReadOnlySql, database: str, in_json: bool = False) -> str:
    """With `in_json`, of the query as it stands between the quotes of a JSON string."""
    every = {table.name: list(table.columns) for table in read_tables(database)}
    allowed = _allowed(settings, every)
    columns = [column for columns in allowed.values() for column in columns]
    if not columns:
        raise InputError("agent.constraints: the database has no column that `sql` allows. Allow one.")
    hidden = {_plain(column): table for table in allowed for column in every[table] if column not in allowed[table]}
    # A grammar cannot tell which table a name is read from. PostgreSQL reads a table's bare name as its whole row.
    ambiguous = hidden | {_plain(table.rpartition(".")[2]): table for table in hidden.values()}
    if clash := next((column for column in columns if _plain(column) in ambiguous), None):
        raise InputError(
            f"agent.constraints: `sql` allows a column `{clash}`, and that name would also read what it leaves out of "
            f"`{ambiguous[_plain(clash)]}`. Allow the name in every table or in none, or allow a view instead."
        )

    def names(listed: Iterable[str]) -> str:
        spelt = (literal(literal(name)[1:-1] if in_json else name) + "i" * ('"' not in name) for name in listed)
        return either(dict.fromkeys(spelt))

    functions, like = (_POSTGRES_FUNCTIONS, "ilike") if is_url(database) else (_SQLITE_FUNCTIONS, "glob")
    lines = [
        f"TABLE: {names(allowed)}",
        f"COLUMN: {names(columns)}",
        f"FUNCTION: {names([*_FUNCTIONS.split(), *functions.split()])}",
        f"LIKE: {names(['like', like])}",
        f"TYPE: {names(_TYPES.split())}",
        # A star, or a free name in ORDER BY, could reach a column that is left out.
        "result: labelled" if hidden else 'result: labelled | qualifier? "*"',
        "sorted: sum" if hidden else "sorted: sum | LABEL",
    ]
    return _RULES + (_IN_JSON if in_json else _PLAIN) + "\n".join(lines)


def _allowed(settings: ReadOnlySql, every: Mapping[str, list[str]]) -> Mapping[str, list[str]]:
    if settings.tables is None:
        return every
    allowed = {}
    for name, columns in settings.tables.items():
        table = _find(name, list(every), "the database has no table")
        listed = (
            every[table] if columns is None else [_find(c, every[table], f"{table} has no column") for c in columns]
        )
        allowed[table] = listed
    return allowed


def _find(name: str, known: Sequence[str], lack: str) -> str:
    if found := name if name in known else next((each for each in known if _plain(each) == _plain(name)), None):
        return found
    raise InputError(f"agent.constraints: {lack} `{name}`. It has {', '.join(known[:30])}.")


def _plain(name: str) -> str:
    return name.replace('"', "").casefold()
