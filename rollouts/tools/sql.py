"""The built-in SQL tool."""

from pydantic import Field

from ...verifiers.base import Settings
from ...verifiers.sqlite import QueryError, run_query
from ...verifiers.task import Task
from .tool import Tool, ToolError, shorten

_MAX_ROWS = 20
_MAX_VALUE_CHARACTERS = 200
_QUERY_SECONDS = 5.0


class _SqlArguments(Settings):
    query: str = Field(description="One SELECT statement.")


async def _run_sql(task: Task, arguments: _SqlArguments) -> str:
    try:
        rows = (await run_query(task.columns["database"], arguments.query, _QUERY_SECONDS)).rows
    except QueryError as error:
        raise ToolError(str(error)) from error
    lines = [" | ".join(map(_show_value, row)) for row in rows[:_MAX_ROWS]]
    if len(rows) > _MAX_ROWS:
        lines.append(f"({len(rows) - _MAX_ROWS} more rows)")
    return "\n".join(lines) if lines else "(no rows)"


def _show_value(value: object) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        return f"({len(value)} bytes)"
    return " ".join(shorten(str(value), _MAX_VALUE_CHARACTERS).splitlines())


SQL_TOOLS = {"sql": Tool("sql", "Run a SQLite query on the database.", _SqlArguments, _run_sql)}
