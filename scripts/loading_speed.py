"""Processor time and peak memory to load and split a task file, in each format.

python scripts/loading_speed.py [TASKS ...]
"""

import json
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

FORMATS = ("jsonl", "csv", "parquet")


def write_files(folder: Path, count: int) -> None:
    """Word problems of about 250 characters, the length of GSM8K's."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 8))) for _ in range(5000)]
    rows = [
        {"prompt": f"{' '.join(rng.choices(words, k=40))}, {index}?", "answer": str(index), "level": index % 5}
        for index in range(count)
    ]
    with (folder / "tasks.jsonl").open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    table = pa.Table.from_pylist(rows)
    pyarrow.csv.write_csv(table, str(folder / "tasks.csv"))
    pyarrow.parquet.write_table(table, folder / "tasks.parquet")


def measure(path: Path) -> dict[str, float]:
    """Imports count too."""
    started = time.process_time()
    from weightloop.verifiers.files import load_tasks
    from weightloop.verifiers.splits import split_tasks
    from weightloop.verifiers.tasks_config import TasksConfig

    config = TasksConfig(path=str(path))
    splits = split_tasks(load_tasks(config), config)
    return {
        "tasks": sum(map(len, vars(splits).values())),
        "cpu_seconds": round(time.process_time() - started, 2),
        "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "file_mib": round(path.stat().st_size / 2**20),
    }


def in_fresh_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or ["100000", "1000000"]):
        with tempfile.TemporaryDirectory() as folder:
            in_fresh_process(write_files, Path(folder), count)
            for suffix in FORMATS:
                figures = in_fresh_process(measure, Path(folder) / f"tasks.{suffix}")
                print(json.dumps({"format": suffix} | figures), flush=True)
