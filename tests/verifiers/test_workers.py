import asyncio
import subprocess
import sys

import psutil
import pytest

from weightloop.verifiers.workers import WorkerError, WorkerPool

UNGUARDED_SCRIPT = """
import asyncio, sys
from weightloop.verifiers import files, splits
from weightloop.verifiers.config import VerifierConfig
from weightloop.verifiers.task import Task
from weightloop.verifiers.verifier import build_verifier

with open("runs", "a") as runs:
    runs.write("once")
verifier = build_verifier(VerifierConfig(kind="math"))
print(asyncio.run(verifier(Task("", "", [], "2"), "x = 2")).status, sorted({"torch", "sympy"} & set(sys.modules)))
"""


def test_workers_neither_run_the_users_script_again_nor_load_heavy_modules_into_it(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr, (tmp_path / "runs").read_text()) == ("passed []\n", "", "once")


def test_a_lost_worker_is_our_error_and_close_leaves_no_process(shop):
    pool, others = WorkerPool("weightloop.verifiers.databases.sqlite_worker"), set(psutil.Process().children())

    def select():
        return asyncio.run(pool.call(str(shop), "SELECT 1", seconds=5))

    select()
    (worker,) = set(psutil.Process().children()) - others
    worker.kill()
    with pytest.raises(WorkerError):
        select()
    assert select().rows == [(1,)]
    pool.close()
    assert set(psutil.Process().children()) <= others
