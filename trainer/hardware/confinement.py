"""The self-test of confinement. All that it tries to reach is its own: a file, a listener and a process."""

import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from ...verifiers.base import InputError
from ...verifiers.databases import QueryError, run_query
from ...verifiers.sandbox import Sandbox
from ..config import Config

_QUERIES = "SQL reads, and is refused a write, another file and an endless query"
_CODE = "code runs, and is refused a file, the network, a signal and an endless loop"


async def check_confinement(config: Config, folder: Path) -> tuple[bool, str]:
    if hole := await _hole_for_queries(folder):
        return False, hole
    with Sandbox(config.sandbox) as sandbox:
        try:
            sandbox.require()
        except InputError as error:
            needed = config.sandbox.command or (config.verifier and config.verifier.kind in ("python", "command"))
            return not (needed or "python" in config.agent.tools), f"{_QUERIES}. {error}"
        hole = await _hole_for_code(sandbox, folder)
    return not hole, hole or f"{_QUERIES}; {_CODE}"


async def _hole_for_queries(folder: Path) -> str | None:
    database, outside = folder / "doctor.sqlite", folder / "outside.sqlite"
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (1);")
    attempts = {
        "a write": "DELETE FROM t",
        "another file": "ATTACH '{}' AS outside".format(str(outside).replace("'", "''")),
        "an endless query": "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT COUNT(*) FROM r",
    }
    for name, sql in attempts.items():
        try:
            await run_query(str(database), sql, 0.5)
        except QueryError:
            continue
        return f"SQL was allowed {name}"
    rows = (await run_query(str(database), "SELECT x FROM t", 5)).rows
    return None if len(rows) == 1 and not outside.exists() else "a refused query changed something"


async def _hole_for_code(sandbox: Sandbox, folder: Path) -> str | None:
    private = folder / "private.txt"
    private.write_text("private")
    waiting = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    with socket.create_server(("127.0.0.1", 0)) as listener, subprocess.Popen(waiting, stdin=subprocess.PIPE) as other:
        attempts = {
            "read a file": f"open({str(private)!r}).read()",
            "change a file": f"open({str(private)!r}, 'r+').write('x')",
            "use the network": f"import socket; socket.create_connection({listener.getsockname()}, 1)",
            "signal another process": f"import os; os.kill({other.pid}, 0)",
            "outlast its time": "import time\nwhile time.process_time() < 3: pass",
        }
        for name, code in attempts.items():
            if (await sandbox.run_python(code, seconds=0.5)).ok:
                return f"code was able to {name}"
    outcome = await sandbox.run_tests("def add(a, b): return a + b", "assert add(2, 3) == 5")
    return None if outcome.passed else f"a right answer failed: {outcome.reason}"
