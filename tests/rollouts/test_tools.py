import asyncio
import sqlite3
from contextlib import closing

import pytest

from weightloop.rollouts.tools.sql import SQL_TOOLS
from weightloop.rollouts.tools.tool import Attempt, run_call
from weightloop.verifiers.task import Task

COUNT_TO_100 = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100) "


@pytest.fixture
def call(tmp_path):
    with closing(sqlite3.connect(tmp_path / "pets.sqlite")) as connection:
        connection.executescript("CREATE TABLE pets (name, age); INSERT INTO pets VALUES ('Tom', 3.5), ('Rex', NULL)")
        connection.execute('CREATE TABLE "vet visit" (id INTEGER PRIMARY KEY, pet TEXT REFERENCES pets(name))')
        connection.execute(f"CREATE TABLE wide ({', '.join(f'column_{n} INT' for n in range(300))})")
    task = Task("id", "group", [], "", {"database": str(tmp_path / "pets.sqlite")})
    return lambda tool="sql", **arguments: asyncio.run(run_call(Attempt(tool, arguments), SQL_TOOLS, task))


@pytest.mark.parametrize(
    ("query", "shown"),
    [
        ("SELECT * FROM pets", "Tom | 3.5\nRex | NULL"),
        ("SELECT * FROM pets WHERE 0", "(no rows)"),
        ("SELECT 'a' || char(10) || 'b', x'0000'", "a b | (2 bytes)"),
    ],
)
def test_rows(call, query, shown):
    result = call(query=query)
    assert (result.ok, result.observation) == (True, shown)


def test_the_sql_tool_is_described_as_checkpoints_were_trained_on_it():
    query = {"description": "One SELECT statement.", "type": "string"}
    assert SQL_TOOLS["sql"].schema["function"] == {
        "name": "sql",
        "description": "Run a SQLite query on the database.",
        "parameters": {"type": "object", "properties": {"query": query}, "required": ["query"]},
    }


def test_tables_are_listed_and_found_by_their_columns(call):
    assert call("list_tables").observation == 'pets\n"vet visit"\nwide'
    assert call("list_tables", containing="PET").observation == 'pets\n"vet visit"'
    assert call("list_tables", containing="%").observation == "(no tables)"


def test_a_table_is_described_with_its_types_and_keys(call):
    described = call("describe_table", table="Vet Visit").observation
    assert described == "id INTEGER\npet TEXT\nPRIMARY KEY (id)\nFOREIGN KEY (pet) REFERENCES pets(name)"
    missing = call("describe_table", table="pet")
    assert (missing.ok, missing.observation) == (False, "there is no table 'pet'; the nearest: pets")


def test_a_long_listing_says_how_to_see_the_rest(call):
    assert call("describe_table", table="wide").observation.endswith("narrow them with `containing`)")
    assert call("describe_table", table="wide", containing="299").observation == "column_299 INT"


def test_results_are_bounded(call):
    assert call(query=COUNT_TO_100 + "SELECT i FROM n").observation.endswith("\n20\n(80 more rows)")
    wide = call(query=COUNT_TO_100 + "SELECT hex(zeroblob(500)) FROM n")
    assert wide.ok and len(wide.observation) <= 2000


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"query": 1},
        {"query": "SELECT 1", "limit": 1},
        {"query": "SELECT '\ud800'"},
        {"query": "SELECT 1\0"},
        {"query": "SELECT colour FROM pets"},
        {"query": "SELECT 1; SELECT 2"},
        {"query": "DELETE FROM pets"},
    ],
)
def test_a_bad_call_is_an_observation(call, arguments):
    result = call(**arguments)
    assert not result.ok and result.observation
