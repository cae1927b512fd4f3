"""Running a job's coroutine from ordinary code, in a notebook too."""

import asyncio
import signal
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from .interruption import Interruption

Result = TypeVar("Result")


def run_job(job: Coroutine[Any, Any, Result], interruption: Interruption | None = None) -> Result:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # A notebook's thread already has a loop, and gets the interrupt.
        with ThreadPoolExecutor(1) as thread:
            outcome = thread.submit(asyncio.run, job)
            try:
                return outcome.result()
            except KeyboardInterrupt:
                if interruption is None:
                    raise
                interruption.request(signal.SIGINT)
                return outcome.result()
    return asyncio.run(job)
