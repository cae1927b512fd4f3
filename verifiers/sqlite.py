"""The earlier home of `databases`."""

from .databases import QueryError, Rows, describe_schema, run_query

__all__ = ["QueryError", "Rows", "describe_schema", "run_query"]
