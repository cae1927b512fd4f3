"""The inside of a `WorkerPool` process."""

import contextlib
import os
import pickle
import resource
import signal
import sys
from collections.abc import Callable

MAX_MEMORY_BYTES = 1 << 30


def serve(function: Callable[..., object]) -> None:
    """Answers calls until the parent closes the pipe or dies."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    sys.stdout = sys.stderr  # a library's stray print would corrupt the replies
    with contextlib.suppress(ValueError):  # macOS has no such limit, and a lower one may be in force
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    # The kernel counts processor time alone, and the signal's default action ends even a stuck C call.
    for number in (signal.SIGPROF, signal.SIGALRM, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    while sys.stdin.buffer.peek():  # pyright: ignore[reportAttributeAccessIssue]
        arguments, seconds = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            result = function(*arguments)
        except Exception as error:
            result = error
        signal.setitimer(signal.ITIMER_PROF, 0)
        pickle.dump(result, replies)
        replies.flush()
