#!/usr/bin/env python
"""Time a GRPO step beside TRL's GRPOTrainer: each in its own process, one after the other, on the same work."""

import argparse
import json
import multiprocessing
import os
import platform
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

from benchmarks.sides import Timing, time_trl, time_weightloop
from benchmarks.work import WORKS, Job, load_job


def processor() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return name[1] if name else platform.processor()


def compare(job: Job) -> dict[str, object]:
    timings: list[Timing] = []
    for side in (time_weightloop, time_trl):
        print(f"{job.work}: {side.__name__.removeprefix('time_')}", file=sys.stderr)
        # Whatever the libraries print goes to standard error.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.dup2, (2, 1)) as process:
            timings.append(process.submit(side, job).result())
    ours, trl = timings
    # The first step pays for start-up work, on both sides.
    ratios = [theirs / mine for mine, theirs in zip(ours.seconds[1:], trl.seconds[1:], strict=True)]
    return {
        "work": job.work,
        "ratio": round(sum(trl.seconds[1:]) / sum(ours.seconds[1:]), 2),
        "ratio_range": [round(min(ratios), 2), round(max(ratios), 2)],
        "memory_ratio": round(ours.peak_gb / trl.peak_gb, 2),
        "weightloop": summarize(ours),
        "trl": summarize(trl),
        "precision": ours.precision,
        "processor": processor(),
    }


def summarize(timing: Timing) -> dict[str, float]:
    return {
        "seconds": round(fmean(timing.seconds[1:]), 2),
        "peak_gb": round(timing.peak_gb, 2),
        "prompt_tokens": round(fmean(timing.prompt_tokens[1:])),
        "sampled_tokens": round(fmean(timing.sampled_tokens[1:])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"{' or '.join(WORKS)}; all by default")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each work")
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after one that is not")
    parser.add_argument("--trl-micro-batch", type=int, default=4)
    options = parser.parse_args()
    if unknown := set(options.works) - set(WORKS):
        parser.error(f"unknown work: {', '.join(unknown)}")
    try:
        jobs = [load_job(work, options) for work in options.works or WORKS]
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing; name the data folder with --data (see docs/benchmarks.md)")
    for job in jobs:
        result = compare(job)
        text = "{work}: {ratio}× TRL's speed, in {memory_ratio} of its memory\n  weightloop {weightloop}\n  TRL {trl}"
        print(json.dumps(result) if options.json else text.format(**result), flush=True)


if __name__ == "__main__":
    main()
