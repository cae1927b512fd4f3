#!/usr/bin/env python
"""Check and time weightloop on a GPU, with no network. Without one it rehearses on the CPU, with a tiny model."""

import argparse
import json
import os
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import torch
from benchmarks.sampling import generate_sampling, our_sampling
from benchmarks.shapes import SHAPES, Batch, RandomModel, Timed
from benchmarks.updates import our_updates, trl_updates

PARTS = ("checks", "update", "sampling")
BATCHES = {
    "update": [Batch(4, 8, 1024, 128), Batch(4, 8, 256, 256), Batch(2, 8, 16, 1024), Batch(4, 8, 64, 32)],
    "sampling": [Batch(4, 8, 1024, 128), Batch(32, 8, 128, 128), Batch(1, 1, 128, 128)],
}
# Liger comes last, since it patches transformers' classes for good.
SIDES = {
    "weightloop": {"update": our_updates, "sampling": our_sampling},
    "generate": {"sampling": generate_sampling},
    "compiled-generate": {"sampling": partial(generate_sampling, cache_implementation="static")},
    "TRL": {"update": trl_updates},
    "TRL-Liger": {"update": partial(trl_updates, liger=True)},
}


def checks_pass() -> bool:
    root = Path(__file__).resolve().parents[1]
    workers = ["--numprocesses", str(min(8, os.cpu_count() or 1))] if find_spec("xdist") else []
    command = [sys.executable, "-P", "-m", "pytest", "-q", "--tb=short", *workers, "tests/gpu"]
    return subprocess.run(command, cwd=root, stdout=sys.stderr).returncode == 0


def race(options: argparse.Namespace, device: torch.device) -> list[dict[str, Any]]:
    results: dict[tuple[str, str, Batch], dict[str, Timed]] = {}
    for side in (side for side in SIDES if side in options.sides):
        for part in (part for part in SIDES[side] if part in options.parts):
            for shape in options.shapes:
                batches = [Batch(2, 2, 12, 4)] if shape == "tiny" else BATCHES[part]
                timings = SIDES[side][part](RandomModel(shape, None, device, torch.bfloat16), batches, options.repeats)
                for batch, timed in zip(batches, timings, strict=True):
                    print(side, part, shape, batch, timed, flush=True)
                    results.setdefault((part, shape, batch), {})[side] = timed
    return [
        {"work": part, "shape": shape, "batch": str(batch), "sides": {s: summary(sides, s) for s in sides}}
        for (part, shape, batch), sides in results.items()
    ]


def summary(sides: dict[str, Timed], side: str) -> dict[str, Any]:
    seconds = median(sides[side].seconds)
    ratio = seconds / median(sides["weightloop"].seconds) if "weightloop" in sides else None
    return asdict(sides[side]) | {"median": seconds, "ratio": ratio}


def describe(side: str, found: dict[str, Any]) -> str:
    parts = [f"{found['median']:.3f} s ({min(found['seconds']):.3f} to {max(found['seconds']):.3f})"]
    parts += [f"{found['ratio']:.2f}× ours"] if found["ratio"] and side != "weightloop" else []
    parts += [f"{found['peak_gb']:.1f} GB"] if found["peak_gb"] else []
    return f"  {side}: {', '.join(filter(None, [*parts, found['settings']]))}"


def main() -> None:
    cuda = torch.cuda.is_available()
    peers = ["generate", "TRL", *(["TRL-Liger"] if cuda and find_spec("liger_kernel") else [])]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["0.6B", "4B"] if cuda else ["tiny"])
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=["weightloop", *peers])
    parser.add_argument("--repeats", type=int, default=2, help="timed repeats, after one that is not")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each work")
    options = parser.parse_args()
    os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")
    if "checks" in options.parts and not checks_pass():
        sys.exit("The checks failed, so nothing was timed.")
    with redirect_stdout(sys.stderr):
        rows = race(options, torch.device("cuda" if cuda else "cpu"))
    device = torch.cuda.get_device_name() if cuda else "CPU"
    for row in rows:
        title = f"{row['work']}, {row['shape']}, {row['batch']}, on {device}"
        text = "\n".join([title, *(describe(side, found) for side, found in row["sides"].items())])
        print(json.dumps(row | {"device": device}) if options.json else text)


if __name__ == "__main__":
    main()
