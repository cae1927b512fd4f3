import json
import random
import sqlite3
from contextlib import closing

import pytest
from constrained import agent_of, task_of, write_database
from tiny_tokenizers import tiny_tokenizer

from weightloop.rollouts.chat import ChatFormat
from weightloop.rollouts.tools.sql import SQL_TOOLS
from weightloop.verifiers.base import InputError

SOME = {"tables": {"staff": ["id", "NAME", "the team"], "teams": None}}


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return write_database(tmp_path_factory.mktemp("sql") / "a.db")


def allows(database, sql, query, template="smollm2"):
    chat = ChatFormat(tiny_tokenizer(template))
    grammar = agent_of(chat, None, {"tools": {"sql": {"sql": sql}}}, [SQL_TOOLS["sql"]]).rules.grammar(
        task_of(database=database)
    )
    native = f"<tool_call>\n{json.dumps({'name': 'sql', 'arguments': {'query': query}})}\n</tool_call>"
    return grammar.accepts(chat.encode_markup(f"```sql\n{query}\n```\n" if template == "smollm2" else native))


@pytest.mark.parametrize("template", ["smollm2", "qwen3"])
@pytest.mark.parametrize(
    ("query", "whole", "some"),
    [
        ("SELECT count(*) FROM staff;", True, True),
        (
            "select T1.name, \"the team\"\nFROM staff AS T1 LEFT JOIN teams t ON t.id = T1.id WHERE city = 'a''\"b'",
            True,
            True,
        ),
        ("SELECT name FROM staff WHERE id NOT IN (SELECT id FROM teams) ORDER BY id DESC LIMIT 3", True, True),
        ("SELECT city, AVG(id) AS mean FROM teams GROUP BY city HAVING COUNT(*) > -1 ORDER BY mean", True, False),
        ("SELECT pay FROM staff", True, False),
        ("SELECT * FROM staff", True, False),
        ("SELECT id FROM staff ORDER BY pay", True, False),
        ("SELECT code FROM keys", True, False),
        ("SELECT wage FROM staff", False, False),
        ("SELECT name FROM sqlite_master", False, False),
        ("SELECT load_extension('x')", False, False),
        ("SELECT 1; DROP TABLE staff", False, False),
        ("SELECT 1 --1", False, False),
        ("SELECT date_part('year', name) FROM staff", False, False),
        ("SELECT id FROM staff WHERE name ILIKE 'a'", False, False),
        ("DELETE FROM staff", False, False),
    ],
)
def test_what_is_allowed(database, template, query, whole, some):
    assert (allows(database, True, query, template), allows(database, SOME, query, template)) == (whole, some)


def test_sqlite_finds_that_random_queries_parse_and_read_only_what_is_allowed(database):
    chat, rng = ChatFormat(tiny_tokenizer("smollm2")), random.Random(0)
    grammar = agent_of(chat, None, {"answer": {"sql": SOME}}).rules.grammar(task_of(database=database))
    words = """SELECT FROM WHERE JOIN ON AND IN AS ORDER BY GROUP LIMIT UNION staff teams keys id name pay city code
    count max t t. ( ) ) , * - = 1 'a' ; DELETE""".split()  # noqa: SIM905
    pieces = [chat.encode_text(space + word) for word in words for space in ("", " ")]
    actions, ran, finished = set(), 0, 0
    with closing(sqlite3.connect(database)) as connection:
        connection.set_authorizer(lambda *action: actions.add(action[:3]) or sqlite3.SQLITE_OK)
        for _ in range(400):
            matcher = grammar.matcher()
            tokens = chat.encode_text(rng.choice(["", "SELECT", "SELECT 1 FROM staff WHERE", "SELECT 1 FROM staff t"]))
            matcher.consume_tokens(tokens)
            while len(tokens) < 120 and not (matcher.is_accepting() and rng.random() < 0.15):
                shuffled = rng.sample(pieces, len(pieces))
                if not (piece := next((p for p in shuffled if matcher.validate_tokens(p) == len(p)), None)):
                    break
                matcher.consume_tokens(piece)
                tokens += piece
            if matcher.is_accepting():
                finished += 1
                try:
                    connection.execute(chat.decode(tokens))
                    ran += 1
                except sqlite3.OperationalError as error:
                    assert "syntax" not in str(error) and "token" not in str(error), chat.decode(tokens)
    assert finished > 50
    assert ran > 20
    assert {action for action, _, _ in actions} <= {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION}
    read = {(table, column) for action, table, column in actions if action == sqlite3.SQLITE_READ and column}
    assert read
    assert read <= {("staff", "id"), ("staff", "name"), ("teams", "id"), ("teams", "city")}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (["stuff"], "no table `stuff`. It has staff"),
        ({"staff": ["wage"]}, "staff has no column `wage`"),
        ({"staff": []}, "no column that"),
        ({"staff": ["name"], "teams": None}, "would also read what it leaves out of `staff`"),
    ],
)
def test_an_allow_list_that_cannot_hold_is_refused(database, tables, message):
    with pytest.raises(InputError, match=message):
        allows(database, {"tables": tables}, "")
