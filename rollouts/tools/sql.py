"""The built-in SQL tools."""

import asyncio
import difflib

from pydantic import Field

from ...verifiers.base import Settings
from ...verifiers.databases import QueryError, Table, read_tables, run_query, schema_heading
from ...verifiers.task import Task
from .tool import Tool, ToolError, shorten

_MAX_ROWS = 20
_MAX_VALUE_CHARACTERS = 200
_QUERY_SECONDS = 5.0
_MAX_LISTING_CHARACTERS = 1800
"""Leaves room in an observation to say what is left out."""


class _SqlArguments(Settings):
    query: str = Field(description="One SELECT statement.")


class _ListArguments(Settings):
    containing: str = Field(default="", description="Only tables with this text in their name or a column's.")


class _DescribeArguments(Settings):
    table: str = Field(description="The table's name.")
    containing: str = Field(default="", description="Only columns with this text in their name.")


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


async def _list_tables(task: Task, arguments: _ListArguments) -> str:
    wanted = arguments.containing.casefold()
    names = [
        table.name
        for table in await _tables(task)
        if any(wanted in name.casefold() for name in [table.name, *table.columns])
    ]
    return schema_heading(task.columns["database"]) + _listing(names, "tables")


async def _describe_table(task: Task, arguments: _DescribeArguments) -> str:
    table, wanted = _find(await _tables(task), arguments.table), arguments.containing.casefold()
    columns = [f"{name} {kind}".strip() for name, kind in table.columns.items() if wanted in name.casefold()]
    return _listing(columns + [key for key in table.keys if wanted in key.casefold()], "columns and keys")


async def _tables(task: Task) -> list[Table]:
    return await asyncio.to_thread(read_tables, task.columns["database"])


def _find(tables: list[Table], name: str) -> Table:
    def loosely(name: str) -> str:
        return name.replace('"', "").strip(" '`[]").casefold()

    exact, loose = {table.name: table for table in tables}, {loosely(table.name): table for table in tables}
    if table := exact.get(name) or loose.get(loosely(name)):
        return table
    near = [loose[match].name for match in difflib.get_close_matches(loosely(name)[:200], loose)]
    raise ToolError(f"there is no table {shorten(name, 80)!r}" + (f"; the nearest: {', '.join(near)}" if near else ""))


def _listing(lines: list[str], things: str) -> str:
    size = 0
    for shown, line in enumerate(lines):
        if (size := size + len(line) + 1) > _MAX_LISTING_CHARACTERS:
            return "\n".join([*lines[:shown], f"({len(lines) - shown} more {things}: narrow them with `containing`)"])
    return "\n".join(lines) or f"(no {things})"


SQL_TOOLS = {
    tool.name: tool
    for tool in [
        # Checkpoints were trained on this wording, so it is the schema's heading that names another dialect.
        Tool("sql", "Run a SQLite query on the database.", _SqlArguments, _run_sql),
        Tool("list_tables", "List the database's tables.", _ListArguments, _list_tables),
        Tool(
            "describe_table", "Show a table's columns, their types and its keys.", _DescribeArguments, _describe_table
        ),
    ]
}
