"""What can be read from a query's text, without running it."""

import re
from dataclasses import dataclass

from .text import tagged, without_lead

_TOKEN = re.compile(r"""\w+|'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--.*|/\*[\s\S]*?(?:\*/|\Z)|[^\s;]""")
_COMMENT_STARTS = ("--", "/*")
_FENCE = re.compile(
    r"```(?:(sql(?:ite)?|p(?:g|ostgre)?sql|postgres)\b|(\w*)[ \t\r]*\n)?(.*?)(?:```|\Z)", re.IGNORECASE | re.DOTALL
)


@dataclass(frozen=True)
class OrderedQuery:
    without_limit: str
    """Ends with the last sort key, so more can be appended."""
    offset: int | None
    """None when it is an expression."""


def extract_query(answer: str) -> str:
    """Within the last `<answer>` tags, if any: the last ```sql block, else the last unlabelled one, else the text."""
    answer = (tagged(answer) or [answer])[-1]
    blocks = _FENCE.findall(answer)
    queries = [body for sql, _, body in blocks if sql] or [body for _, other, body in blocks if body and not other]
    query = (queries[-1] if queries else without_lead(answer.removesuffix("```"))).strip()
    return query[1:].removesuffix("`") if query.startswith("`") else query  # Markdown's inline code.


def normalise_query(sql: str) -> str:
    """The same for queries that differ only in letter case, spacing, comments, semicolons or style of quotes."""
    tokens = _TOKEN.findall(sql.casefold())
    return " ".join(token for token in tokens if not token.startswith(_COMMENT_STARTS)).replace('"', "'")


def top_level_order(sql: str) -> OrderedQuery | None:
    """None unless the query as a whole has an ORDER BY. One in a subquery or window does not order the result."""
    tokens = [token for token in _TOKEN.finditer(sql) if not token[0].startswith(_COMMENT_STARTS)]
    words = [token[0].lower() for token in tokens]
    depth, ordered, limit_at = 0, False, len(words)
    for index, word in enumerate(words):
        depth += (word == "(") - (word == ")")
        if depth == 0 and word == "order":
            ordered = True
        elif depth == 0 and ordered and _opens_limit(words[index : index + 2]):
            limit_at = min(limit_at, index)
    if not ordered:
        return None
    return OrderedQuery(sql[: tokens[limit_at - 1].end()], _offset(" ".join(words[limit_at:])))


def _opens_limit(words: list[str]) -> bool:
    """`offset` and `fetch` may also be columns' names."""
    return bool(re.match(r"limit\b|offset [\d(]|fetch (?:first|next)$", " ".join(words)))


def _offset(clauses: str) -> int | None:
    count = r"(?:limit \w+|fetch \w+(?: \d+)? rows? (?:only|with ties))"
    found = re.fullmatch(rf"limit (\d+) , \w+|{count}? ?(?:offset (\d+)(?: rows?)?)? ?{count}?", clauses)
    return found and int(found[1] or found[2] or 0)
