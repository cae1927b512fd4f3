#!/usr/bin/env python
"""Processor seconds that `check` takes on generated files of arithmetic tasks, after its imports."""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

from weightloop.trainer import check, load_config


def measure(count: int, folder: Path) -> dict[str, float]:
    rng, path = random.Random(0), folder / f"{count}.jsonl"
    with path.open("w") as file:
        for _ in range(count):
            first, second = rng.randrange(10**6), rng.randrange(10**6)
            prompt = f"A shop has {first} pens and buys {second} more. How many pens does it have then?"
            file.write(json.dumps({"prompt": prompt, "answer": first + second}) + "\n")
    started = time.process_time()
    check(load_config("gsm8k", [f"tasks.path={path}", "tasks.limit=null"]))
    return {"tasks": count, "seconds": round(time.process_time() - started, 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[1000, 100_000])
    with tempfile.TemporaryDirectory() as scratch:
        measure(100, Path(scratch))  # Pays for the imports.
        for count in parser.parse_args().counts:
            print(json.dumps(measure(count, Path(scratch))), flush=True)
