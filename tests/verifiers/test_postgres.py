"""The sql verifier and tools on a real server, as its superuser unless a test says otherwise."""

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest
from postgres_server import PASSWORD

from weightloop.rollouts.tools.sql import SQL_TOOLS
from weightloop.rollouts.tools.tool import Attempt, run_call
from weightloop.verifiers.base import InputError
from weightloop.verifiers.config import VerifierConfig
from weightloop.verifiers.databases import QueryError, describe_schema, end_idle_workers, run_query
from weightloop.verifiers.sql import SqlVerifier
from weightloop.verifiers.task import Task

pytestmark = pytest.mark.postgres

SHOP = """
CREATE EXTENSION dblink; CREATE EXTENSION tablefunc; CREATE EXTENSION adminpack; CREATE EXTENSION citext;
CREATE TABLE item(id serial PRIMARY KEY, name text, price numeric(8, 2), added date, tags text[], system jsonb);
INSERT INTO item(name, price, added, tags, system) VALUES
    ('Pen', 1.50, '2024-01-01', '{a,b}', '{"x": 1, "y": [true]}'), ('Ink', 4, '2024-01-15', '{}', NULL),
    ('Café', 4, 'infinity', NULL, '"new"');
CREATE SCHEMA sales; CREATE TABLE sales."Order"("item id" int REFERENCES item, "user" text);
CREATE FUNCTION doubled(numeric) RETURNS numeric IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1';
CREATE FUNCTION "run ""it"" now"(q text) RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN EXECUTE q; RETURN 1; END';
CREATE FUNCTION a_name_so_long_that_the_server_keeps_only_its_first_63_bytes_xy() RETURNS int
    LANGUAGE sql AS 'SELECT 1';
CREATE VIEW sticky AS SELECT pg_advisory_lock(1)::text AS held, set_config('search_path', 'sales', false) AS path;
CREATE VIEW whoami AS SELECT current_user::text AS role, pg_backend_pid() AS pid;
CREATE ROLE reader LOGIN PASSWORD 'reader-word'; GRANT SELECT (id, name) ON item TO reader;
"""
COUNT = "SELECT count(*) FROM item"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
STATE = """SELECT (SELECT array_agg(item::text) FROM item), (SELECT last_value FROM item_id_seq),
    (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_largeobject_metadata),
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')"""


@pytest.fixture(scope="module")
def url(cluster):
    return cluster.create("shop", SHOP)


@pytest.fixture
def owner(cluster, url):
    with cluster.connect("shop") as connection:
        yield connection


def rows(url, sql, timeout=5):
    return asyncio.run(run_query(url, sql, timeout)).rows


def task_on(url, gold=COUNT):
    return Task("id", "group", [], gold, {"database": url})


def grade(url, gold, answer, **options):
    return asyncio.run(SqlVerifier(VerifierConfig(kind="sql", **options))(task_on(url, gold), answer))


@pytest.mark.parametrize(
    ("gold", "answer", "score"),
    [
        (COUNT, "```postgresql\nselect count(id)::numeric from public.item; -- all\n```", 1),
        (
            COUNT,
            "SELECT count(*) FROM item TABLESAMPLE SYSTEM (100) WHERE name NOT LIKE '%s%(nextval)' OR random() < 2",
            1,
        ),
        (COUNT, "SELECT max(i.id) FROM item i WHERE i.system IS NOT NULL", 1),
        ("SELECT 3", "SELECT count(*) FROM information_schema.tables WHERE table_schema = 'public'", 1),
        (COUNT, "SELECT 3", 0),
        (COUNT, "SELECT", 0),
        (COUNT, "SELECT $1", 0),
        (COUNT, "SELECT 3\0", 0),
        (COUNT, "SELECT '\ud800'", 0),
        (COUNT, "SELECT 1 / 0", 0),
        (COUNT, "", 0),
        ("SELECT avg(price) FROM item", "SELECT sum(price::float8) / 3 FROM item", 1),
        ("SELECT doubled(1.5)", "SELECT 3", 1),
        ("SELECT 12345678901234567890.0", "SELECT 12345678901234567891", 0),
        ("SELECT 'NaN'::numeric, 'Infinity'::numeric", "SELECT 'NaN'::float8, 'Infinity'::float8", 1),
        ("SELECT 1e400", "SELECT 2e400", 0),
        ("SELECT '?'", """SELECT '"\\ud800"'::json""", 1),
        ("SELECT true", "SELECT 1", 0),
        ("SELECT 'a'::char(3)", "SELECT lower('A'::citext)", 1),
        ("SELECT added FROM item", "SELECT added::timestamp FROM item", 1),
        ("SELECT DATE '2024-01-01'", "SELECT date_trunc('month', added) FROM item WHERE id = 2", 1),
        ("SELECT DATE '2024-01-01'", "SELECT TIMESTAMP '2024-01-01 00:00:01'", 0),
        ("SELECT ARRAY[1, 2]", "SELECT ARRAY[1.0, 2.0]", 1),
        ("SELECT ARRAY[1, 2]", "SELECT ARRAY[2, 1]", 0),
        ("SELECT array_agg(added) FROM item", "SELECT json_agg(added) FROM item", 1),
        ("SELECT system FROM item WHERE id = 1", """SELECT '{"y":[true],"x":1.0}'::json FROM item LIMIT 1""", 1),
        ("SELECT system FROM item WHERE id = 1", """SELECT '{"y":[1],"x":1}'::json FROM item LIMIT 1""", 0),
        ("SELECT ROW(1, 'a'), int4range(1, 3), '\\x00'::bytea", "SELECT '(1,a)', '[1,3)', '\\x00'::bytea", 1),
        ("VALUES (1), (1), (2)", "VALUES (1), (2)", 0),
        ("SELECT id FROM item ORDER BY id", "SELECT id FROM item ORDER BY id DESC", 0),
        ("SELECT id FROM item ORDER BY price DESC LIMIT 1", "SELECT id FROM item WHERE id = 3", 1),
        ("SELECT id FROM item ORDER BY price DESC FETCH FIRST 1 ROW ONLY", "SELECT id FROM item WHERE id = 3", 1),
        ("SELECT id FROM item ORDER BY price OFFSET 1 LIMIT 1", "SELECT id FROM item WHERE id = 3", 1),
        ("SELECT id FROM item ORDER BY price OFFSET 1", "VALUES (1), (2)", 0),
        ("SELECT count(*) FROM item WHERE name = 'Cup'", "SELECT 0", 0),
    ],
)
def test_queries(url, gold, answer, score):
    assert grade(url, gold, answer).score == score


def test_stated_results(url):
    gold = "SELECT price, added, price > 2, tags FROM item WHERE id = 1"
    assert grade(url, gold, '1.50 | 2024-01-01 | False | ["a", "b"]', expects="result").score == 1
    assert grade(url, gold, '1.50 | 2024-01-02 | False | ["a", "b"]', expects="result").score == 0
    verifier, task = SqlVerifier(VerifierConfig(kind="sql", expects="result")), task_on(url, "SELECT * FROM item")
    assert asyncio.run(verifier(task, asyncio.run(verifier.model_answer(task)))).score == 1


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM item RETURNING id",
        "WITH gone AS (DELETE FROM item RETURNING id) SELECT * FROM gone",
        "SELECT * INTO copied FROM item",
        "SELECT * FROM item FOR UPDATE",
        "SELECT 1; COMMIT; DROP TABLE item CASCADE",
        "SET TRANSACTION READ WRITE",
        "RESET ROLE",
        "SHOW ALL",
        "EXPLAIN ANALYZE SELECT 1",
        "DO 'BEGIN END'",
        "COPY item TO '{folder}/out'",
        "COPY item TO PROGRAM 'touch {folder}/out'",
        "SELECT set_config('role', 'postgres', true)",
        "SELECT PG_CATALOG . SET_CONFIG /* */ ('statement_timeout', '0', false)",
        "SELECT \"set_config\" -- \n ('role', 'postgres', true)",
        "SELECT U&\"set\\005fconfig\"('role', 'postgres', true)",
        "SELECT E'\\'', '\"', $x$'$x$, \"set_config\"('role', 'postgres', true)",
        "SELECT ('item_id_seq'::regclass).nextval",
        "SELECT (0.5::float8)./**/setseed",
        'SELECT (0.5::float8). "setseed"',
        "SELECT setval('item_id_seq', 99)",
        "SELECT pg_read_file('{folder}/password')",
        "SELECT * FROM pg_ls_dir('{folder}')",
        "SELECT pg_file_write('{folder}/out', 'x', false)",
        "SELECT lo_import('{folder}/password')",
        "SELECT lo_create(0)",
        "SELECT dblink_exec('{url}', 'DELETE FROM item')",
        "SELECT query_to_xml('SELECT set_' || 'config(''role'', ''postgres'', true)', true, true, '')",
        "SELECT table_to_xml(('pg_auth' || 'id')::regclass, true, true, '')",
        "SELECT * FROM ts_stat('SELECT to_tsvector(rolpassword) FROM pg_auth' || 'id')",
        "SELECT * FROM crosstab('SELECT rolname::text, 1, rolpassword FROM pg_auth' || 'id') AS t(a text, b text)",
        'SELECT "run ""it"" now"(\'SELECT 1\')',
        "SELECT a_name_so_long_that_the_server_keeps_only_its_first_63_bytes_xy_and_more()",
        'SELECT "a_name_so_long_that_the_server_keeps_only_its_first_63_bytes_xy and more"()',
        "SELECT pg_terminate_backend({pid})",
        "SELECT pg_cancel_backend({pid})",
        "SELECT pg_notify('channel', 'x')",
        "SELECT pg_logical_emit_message(false, 'a', 'b')",
        "SELECT pg_advisory_lock(1)",
        "SELECT pg_sleep(0)",
        "SELECT txid_current()",
        "SELECT current_setting('data_directory')",
        "SELECT rolpassword FROM pg_authid",
        'TABLE pg_catalog."pg_shadow"',
        "SELECT * FROM pg_toast.pg_toast_1260",
        "SELECT * FROM pg_user_mappings",
        "SELECT * FROM information_schema.user_mapping_options",
        "SELECT query FROM pg_stat_activity",
        "SELECT (pg_stat_get_activity(NULL)).query",
    ],
)
def test_a_query_reaches_nothing_else_and_changes_nothing(cluster, url, owner, sql):
    before = owner.execute(STATE).fetchall()
    with pytest.raises(QueryError, match=r"allowed|read-only"):
        rows(url, sql.format(folder=cluster.folder, url=url, pid=owner.info.backend_pid))
    assert owner.execute(STATE).fetchall() == before
    assert not (cluster.folder / "out").exists()


@pytest.mark.parametrize(
    ("sql", "timeout", "cause"),
    [
        (f"{ENDLESS} SELECT count(*) FROM n", 0.3, "more than 0.3 s"),
        (f"{ENDLESS} SELECT i FROM n", 30, "larger than"),
        (f"{ENDLESS} SELECT repeat('x', 1000000) FROM n", 30, "larger than"),
        ("SELECT repeat('x', 40000000)", 30, "larger than"),
        ("SELECT (repeat('[', 5000) || repeat(']', 5000))::json", 30, "nested"),
        ("SELECT " + "1 + " * 30_000 + "1", 30, "longer than"),
    ],
    ids=range(6),
)
def test_a_runaway_query_fails_and_the_next_one_runs(url, owner, sql, timeout, cause):
    with pytest.raises(QueryError, match=cause):
        rows(url, sql, timeout)
    busy = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'weightloop' AND state <> 'idle'"
    assert (owner.execute(busy).fetchone(), rows(url, COUNT)) == ((0,), [(3,)])


@contextmanager
def starved(pid):
    """The server's process gets at most a sixth of a processor."""
    over = threading.Event()

    def pause_and_resume():
        while not over.wait(0.01):
            os.kill(pid, signal.SIGSTOP)
            time.sleep(0.05)
            os.kill(pid, signal.SIGCONT)

    with ThreadPoolExecutor(1) as threads:
        threads.submit(pause_and_resume)
        try:
            yield
        finally:
            over.set()


def test_waiting_for_a_busy_server_does_not_count_against_a_query(url):
    slow, ((_, pid),) = f"{ENDLESS} SELECT count(*) FROM (SELECT FROM n LIMIT 600000) AS few", rows(url, "TABLE whoami")
    before = sum(psutil.Process(pid).cpu_times()[:2])
    rows(url, slow)
    timeout = 3 * (sum(psutil.Process(pid).cpu_times()[:2]) - before)
    with starved(pid):
        assert rows(url, slow, timeout) == [(600_000,)]
        with pytest.raises(QueryError, match=r"more than 0\.1 s"):
            rows(url, f"{ENDLESS} SELECT count(*) FROM n", 0.1)
    assert rows(url, "TABLE whoami")[0][1] == pid


def test_the_connection_is_reused_without_the_superusers_rights_or_any_state(url, owner):
    ((role, pid),), before = rows(url, "TABLE whoami"), owner.execute(STATE).fetchall()
    assert rows(url, "TABLE sticky") == [("", "sales")]
    assert (role, rows(url, "TABLE whoami"), owner.execute(STATE).fetchall()) == (
        "pg_read_all_data",
        [(role, pid)],
        before,
    )


def test_answers_submitted_together_from_threads_all_pass(url):
    verifier = SqlVerifier(VerifierConfig(kind="sql"))
    with ThreadPoolExecutor(50) as threads:
        verdicts = threads.map(lambda _: asyncio.run(verifier(task_on(url), COUNT)), range(200))
    assert [verdict.score for verdict in verdicts] == [1] * 200


def test_row_security_never_hides_rows_from_a_superusers_task(url, owner):
    owner.execute("CREATE TABLE sales.guarded AS SELECT 1 AS n; ALTER TABLE sales.guarded ENABLE ROW LEVEL SECURITY")
    verdict = grade(url, "SELECT count(*) FROM sales.guarded", "SELECT count(*) FROM sales.guarded")
    owner.execute("DROP TABLE sales.guarded")
    assert verdict.status == "error" and "row-level security" in verdict.reason


def test_another_sessions_lock_is_an_error(url, owner):
    with owner.transaction():
        owner.execute("LOCK item")
        assert grade(url, "SELECT 3", COUNT, timeout=1).status == "error"


def test_a_server_that_is_down_is_an_error_until_it_is_back(cluster, url):
    verifier, task = SqlVerifier(VerifierConfig(kind="sql")), task_on(url)
    assert asyncio.run(verifier(task, COUNT)).score == 1
    cluster.stop()
    try:
        verdict = asyncio.run(verifier(task, COUNT))
        objection = asyncio.run(verifier.objection(task_on(url, "SELECT 2")))
    finally:
        cluster.start()
    assert verdict.status == "error" and "cannot be read" in objection and PASSWORD not in verdict.reason + objection
    assert asyncio.run(verifier(task_on(url, "SELECT 2"), "SELECT 2")).score == 1


def test_a_connection_that_the_server_dropped_is_replaced(url, owner):
    ((_, pid),) = rows(url, "TABLE whoami")
    owner.execute("SELECT pg_terminate_backend(%s, 5000)", [pid])
    assert rows(url, COUNT) == [(3,)]


def test_a_connection_that_went_silent_is_not_the_querys_fault(url):
    ((_, pid),) = rows(url, "TABLE whoami")
    os.kill(pid, signal.SIGSTOP)
    try:
        assert rows(url, COUNT, 1) == [(3,)]
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("password", ["sesame", "open@sesame", "open/sesame", "sesame%zz", "sesame?x=1", "ses ame%00"])
def test_a_wrong_or_malformed_password_is_never_shown(cluster, url, password):
    with pytest.raises(InputError) as error:
        rows(cluster.url("shop", password=password), COUNT)
    assert "ses" not in str(error.value) and "open" not in str(error.value)


@pytest.mark.parametrize("variable", ["PGPASSWORD", "PGPASSFILE"])
def test_the_password_may_come_from_the_environment(cluster, url, tmp_path, monkeypatch, variable):
    (tmp_path / "pgpass").write_text("*:*:*:reader:reader-word\n")
    (tmp_path / "pgpass").chmod(0o600)
    monkeypatch.setenv(variable, "reader-word" if variable == "PGPASSWORD" else str(tmp_path / "pgpass"))
    end_idle_workers()
    reader = cluster.url("shop", "reader", None)
    assert rows(reader, "SELECT name FROM item WHERE id = 1") == [("Pen",)]
    assert describe_schema(reader).splitlines()[1:] == ["item(id, name)"]


def test_schema_and_tools(url):
    def call(name, **arguments):
        return asyncio.run(run_call(Attempt(name, arguments), SQL_TOOLS, task_on(url))).observation

    heading, item, *_, order = describe_schema(url).splitlines()
    assert "PostgreSQL" in heading
    assert (item, order) == ("item(id, name, price, added, tags, system)", 'sales."Order"("item id", "user")')
    assert call("list_tables", containing="USER") == f'{heading}\nsales."Order"'
    assert call("describe_table", table="sales.order").splitlines() == [
        '"item id" integer',
        '"user" text',
        'FOREIGN KEY ("item id") REFERENCES item(id)',
    ]
    assert call("sql", query="SELECT name, price, added FROM item WHERE id = 1") == "Pen | 1.5 | 2024-01-01"
