import asyncio

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from weightloop.verifiers.base import InputError
from weightloop.verifiers.config import VerifierConfig
from weightloop.verifiers.databases import QueryError, Rows, describe_schema, run_query
from weightloop.verifiers.databases.address import without_secrets
from weightloop.verifiers.task import Task
from weightloop.verifiers.verifier import build_verifier

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
COUNT = "SELECT count(*) FROM item"
NO_CUPS = "SELECT count(*) FROM item WHERE name = 'Cup'"
BY_PRICE = "SELECT id FROM item ORDER BY price"


def task_on(database, gold):
    return Task("id", "group", [], gold, {"database": str(database)})


@pytest.fixture
def grade(shop):
    def grade(gold, answer, **options):
        return asyncio.run(build_verifier(VerifierConfig(kind="sql", **options))(task_on(shop, gold), answer))

    return grade


@pytest.mark.parametrize(
    ("gold", "answer", "score"),
    [
        (COUNT, "select count(id) from item;", 1),
        (COUNT, f"Answer: {COUNT}", 1),
        (COUNT, f"First\n```sql\nSELECT 1\n```\nthen\n```SQL\n{COUNT}\n```\n```text\n6\n```", 1),
        (COUNT, f"```\n{COUNT}\n```", 1),
        (COUNT, f"```sql {COUNT}", 1),
        (COUNT, f"Answer: `{COUNT}`", 1),
        (COUNT, f"```sql\nSELECT 1\n```\nis wrong. <answer>{COUNT}</answer>", 1),
        (COUNT, f"```sql\n{COUNT}\n```\nis wrong. <answer>```sql\nSELECT 1\n```</answer>", 0),
        (COUNT, f"<think>```sql\nSELECT 1\n```</think>{COUNT}", 1),
        (COUNT, f"<think>```sql\n{COUNT}\n```", 0),
        (COUNT, f"SELECT 1; {COUNT}", 0),
        (COUNT, "SELECT count(*), 1 FROM item", 0),
        (COUNT, "", 0),
        (COUNT, "SELECT 6", 0),
        (COUNT, "VALUES (6) -- item", 0),
        (COUNT, "SELECT DISTINCT 6.0 AS n FROM item", 0),
        (COUNT, "SELECT 1 * count(1) FROM item", 1),
        ("SELECT name FROM item WHERE id = 1", "SELECT 'Pen'", 0),
        (COUNT, "SELECT 6\0", 0),
        (COUNT, "SELECT '\ud800'", 0),
        (COUNT, "SELECT ?", 0),
        ("SELECT 0.3, 4", "SELECT 0.1 + 0.2, 4.0", 1),
        ("SELECT 12345678901234", "SELECT 12345678901235", 0),
        ('SELECT id FROM item WHERE name = "Pen"', "SELECT id FROM item WHERE id = 1", 1),
        ("VALUES (1), (1), (2)", "VALUES (1), (2)", 0),
        ("VALUES (1), (1), (2)", "VALUES (1), (2), (2)", 0),
        ("VALUES (1, 'a'), (2, 'b')", "VALUES ('b', 2), ('a', 1)", 1),
        ("VALUES (1, 'a'), (2, 'b')", "VALUES (1, 'b'), (2, 'a')", 0),
        ("VALUES (1, 2), (3, 4)", "VALUES (1, 2), (4, 3)", 0),
        ("SELECT id FROM item ORDER BY id", "SELECT id FROM item ORDER BY id DESC", 0),
        ("SELECT id FROM (SELECT id FROM item ORDER BY id) -- order by", "SELECT id FROM item ORDER BY id DESC", 1),
        (f"{BY_PRICE}; -- cheapest first", f"{BY_PRICE}, id DESC", 1),
        (BY_PRICE, "SELECT id FROM item", 0),
        (f"{BY_PRICE} DESC LIMIT 1", "SELECT id FROM item WHERE id = 4", 1),
        (f"{BY_PRICE} DESC LIMIT 1", "SELECT id FROM item WHERE id = 5", 1),
        (f"{BY_PRICE} DESC LIMIT 1", "SELECT id FROM item WHERE id = 3", 0),
        (f"{BY_PRICE} DESC LIMIT 1", "SELECT id FROM item WHERE id IN (4, 5)", 0),
        (f"{BY_PRICE} LIMIT 2, 1", "SELECT id FROM item WHERE id = 3", 1),
        (f"{BY_PRICE} LIMIT 1 OFFSET 0 + 1", "SELECT id FROM item WHERE id = 1", 1),
        ("SELECT 1 UNION SELECT 2 ORDER BY 1 DESC", "VALUES (1), (2)", 0),
        (NO_CUPS, "SELECT count(id) FROM \"Item\" WHERE lower(name) LIKE '%cup%'", 1),
        (NO_CUPS, "SELECT 0", 0),
        (NO_CUPS, f"SELECT 0 -- {NO_CUPS}", 0),
        (NO_CUPS, "SELECT count(*) FROM item WHERE 0", 0),
        (NO_CUPS, "SELECT count(*) FROM item WHERE name = 'Saucer'", 0),
        ("SELECT max(price) FROM item WHERE id > 9", "SELECT max(price) FROM item WHERE id >= 10", 1),
        ("SELECT max(price) FROM item WHERE id > 9", "SELECT NULL", 0),
        ("VALUES (1), (2)", "SELECT value FROM json_each('[1, 2]')", 1),
    ],
)
def test_queries(grade, gold, answer, score):
    assert grade(gold, answer).score == score


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (
            COUNT,
            ["6", "Answer: 6.", '"6"', "6.0", "hmm</think>\n6"],
            ["", "6 or 7", "6, 6", "not 6", "16", "-6", ".6", "6 items", COUNT, "<think>6"],
        ),
        ("SELECT 1200", ["1,200", "1.2e3"], ["1, 200", "1.200"]),
        ("VALUES (1), (200)", ["1,200", "200\r\n1", "1 | 200", "1,\n200"], ["1", "1200", "1, 200, 3"]),
        ("VALUES (1200), (7)", ["1,200, 7"], ["1, 200, 7"]),
        (
            "SELECT name FROM item WHERE id > 2",
            ["mug, large, Acme Inc., 007, CAFÉ", "'Café', '007', 'Mug, large', 'Acme Inc.'."],
            ["large, Mug, Acme Inc., 007, Café", "Mug, large, Acme Inc., 7, Café"],
        ),
        (
            "SELECT name, stock FROM item WHERE id < 3",
            ["Pen | 1200\nInk | 7", "7, Ink, 1200, Pen"],
            ["Pen | 7\nInk | 1200"],
        ),
        ("SELECT name FROM item WHERE id < 3 ORDER BY name", ["Ink, Pen"], ["Pen, Ink"]),
        (f"{BY_PRICE} DESC LIMIT 1", ["4", "5"], ["4, 5"]),
        ("SELECT avg(price) FROM item", ["4.683333333333334", "4.68", "4.6833"], ["4.7", "5", "4.69"]),
        ("SELECT 0.00123456", ["0.00123"], ["0.00", "0"]),
        ("SELECT NULL", ["NULL", "None"], ["", "0"]),
        ("SELECT ''", ['""'], ["", "Answer:"]),
    ],
)
def test_stated_results(grade, gold, right, wrong):
    scores = {answer: grade(gold, answer, expects="result").score for answer in right + wrong}
    assert scores == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


def values(rows):
    listed = ", ".join(f"({', '.join(map(str, row))})" for row in rows)
    return f"SELECT * FROM (VALUES {listed}) WHERE EXISTS (SELECT * FROM item)"


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(*[st.integers(0, 2)] * 2), min_size=1, max_size=7), st.data())
def test_an_ordered_answer_passes_exactly_when_some_way_of_breaking_ties_gives_it(grade, table, data):
    rows = [(key, 10 + value) for key, value in table]
    offset, limit = data.draw(st.integers(0, len(rows) - 1)), data.draw(st.integers(1, len(rows)))
    gold = f"SELECT * FROM ({values(rows)}) ORDER BY column1 LIMIT {limit} OFFSET {offset}"
    shuffled = data.draw(st.permutations(rows))
    right = sorted(shuffled, key=lambda row: row[0])[offset : offset + limit]
    assert grade(gold, values(row[::-1] for row in right)).score == 1
    guess = shuffled[: len(right)]
    assert grade(gold, values(guess)).score == ([key for key, _ in guess] == [key for key, _ in right])


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.text("aB ,|'1.\n", max_size=6).map(lambda text: f"x{text}y") | st.integers(), min_size=1, max_size=4)
)
def test_values_stated_as_they_are_pass_and_one_more_fails(grade, cells):
    gold = values(["'" + cell.replace("'", "''") + "'" if isinstance(cell, str) else f"'{cell}'"] for cell in cells)
    for separator in ("\n", ", ", " | "):
        answer = separator.join(map(str, cells))
        assert grade(gold, answer, expects="result").score == 1
        assert grade(gold, f"{answer}{separator}extra", expects="result").score == 0


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM item RETURNING id",
        "DROP TABLE item",
        "CREATE TEMP TABLE item(id)",
        "UPDATE sqlite_master SET sql = ''",
        "BEGIN",
        "PRAGMA query_only = 0",
        "SELECT * FROM pragma_database_list",
        "ATTACH '{folder}/new.db' AS new",
        "VACUUM INTO '{folder}/new.db'",
        "SELECT load_extension('{folder}/none')",
        "SELECT zeroblob(900000000)",
        f"{ENDLESS} SELECT i FROM n",
        f"{ENDLESS} SELECT zeroblob(1000000) FROM n",
        f"{ENDLESS} SELECT count(*) FROM n",
        f"{ENDLESS} SELECT randomblob(1000000) FROM n ORDER BY 1",
        "SELECT instr(hex(zeroblob(8000000)), hex(zeroblob(4000000)) || 'x')",
    ],
)
def test_writing_and_runaway_queries_fail_and_change_nothing(shop, sql):
    before = shop.read_bytes()
    with pytest.raises(QueryError):
        asyncio.run(run_query(str(shop), sql.format(folder=shop.parent), 0.3))
    assert asyncio.run(run_query(str(shop), COUNT, 5)) == Rows(("count(*)",), [(6,)])
    assert (shop.read_bytes(), list(shop.parent.iterdir())) == (before, [shop])


def test_a_failed_query_gives_sqlites_message(grade):
    assert grade(COUNT, "SELECT colour FROM item").reason == "the query failed: no such column: colour"


def test_waiting_behind_runaway_queries_is_not_counted(shop):
    verifier = build_verifier(VerifierConfig(kind="sql", timeout=0.1))

    async def grade_together():
        answers = [f"{ENDLESS} SELECT count(*) FROM n"] * 8 + [COUNT] * 200
        return await asyncio.gather(*(verifier(task_on(shop, COUNT), answer) for answer in answers))

    assert [verdict.score for verdict in asyncio.run(grade_together())] == [0] * 8 + [1] * 200


@pytest.mark.parametrize(
    ("database", "gold", "cause"),
    [
        ("shop.sqlite", "SELECT id FROM item WHERE 0", "no rows"),
        ("shop.sqlite", "SELECT colour FROM item", "no such column"),
        ("gone.sqlite", COUNT, "cannot be read"),
        ("notes.txt", "SELECT 1", "not a database"),
    ],
)
def test_an_ungradable_task_is_an_error_and_never_a_score(shop, database, gold, cause):
    shop.with_name("notes.txt").write_text("not a database " * 20)
    verifier, task = build_verifier(VerifierConfig(kind="sql")), task_on(shop.with_name(database), gold)
    assert cause in asyncio.run(verifier.objection(task))
    assert asyncio.run(verifier(task, gold)).status == "error"
    assert asyncio.run(verifier.objection(task_on(shop, COUNT))) is None


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://me:pw@host:5432/db?sslmode=require", "postgresql://me@host:5432/db?sslmode=require"),
        ("postgres://me:p@w/x:y@host/db", "postgres://me@host/db"),
        ("postgres://me:p?w=1@host/db", "postgres://me@host/db"),
        (
            "postgres://host:5432/db?password=p@w&x&user=a@b&sslpassword=pw&%70assword=pw",
            "postgres://host:5432/db?user=a@b",
        ),
        ("postgresql:///db?host=/run", "postgresql:///db?host=/run"),
        ("data/me:pw@shop.sqlite", "data/me:pw@shop.sqlite"),
    ],
)
def test_an_address_is_shown_without_secrets(url, shown):
    assert without_secrets(url) == without_secrets(shown) == shown


def test_another_kind_of_server_is_refused():
    with pytest.raises(InputError, match=r"mysql://me@/shop: .* postgresql:// URL"):
        asyncio.run(run_query("mysql://me:pw@/shop", COUNT, 5))


def test_schema_quotes_only_the_names_that_need_it(shop):
    assert describe_schema(str(shop)) == 'item(id, name, kind, price, stock)\n"order"("item id", key, "group")'
    with pytest.raises(InputError, match="cannot be read"):
        describe_schema(str(shop.with_name("gone.sqlite")))
