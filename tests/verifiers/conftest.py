import json
import sqlite3
from contextlib import closing

import pytest
from postgres_server import programs, running_cluster

from weightloop.verifiers.databases import end_idle_workers

SHOP = """
CREATE TABLE item(id INTEGER, name TEXT, kind TEXT, price REAL, stock INTEGER);
INSERT INTO item VALUES
    (1, 'Pen', 'office', 1.5, 1200), (2, 'Ink', 'office', 4, 7), (3, 'Mug, large', 'home', 4, 7),
    (4, 'Acme Inc.', 'home', 9.25, NULL), (5, '007', 'toy', 9.25, 0), (6, 'Café', 'toy', 0.1, 3);
CREATE TABLE "order"("item id" INTEGER, key TEXT, "group" TEXT);
"""


@pytest.fixture
def shop(tmp_path):
    path = tmp_path / "shop.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(SHOP)
    return path


@pytest.fixture
def write_rows(tmp_path):
    def write(rows, name="tasks.jsonl"):
        path = tmp_path / name
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(path)

    return write


@pytest.fixture(scope="session")
def cluster():
    if not programs():
        pytest.skip("PostgreSQL is not installed; scripts/test.sh --servers installs it")
    with running_cluster() as cluster:
        yield cluster
        end_idle_workers()
