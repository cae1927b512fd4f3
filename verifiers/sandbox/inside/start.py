"""Splitting a new interpreter into the supervisor and the forker."""

# ruff: noqa: PTH102

import os
import socket
import sys
from typing import Any


def start(settings: dict[str, Any]) -> None:
    if sys.platform != "linux":
        sys.exit("the interpreter must run on Linux")
    scratch = os.path.realpath(f"{settings['temporary'] or '/tmp'}/weightloop-sandbox-{os.urandom(8).hex()}")
    os.mkdir(scratch, 0o700)
    outer, inner = socket.socketpair(type=socket.SOCK_SEQPACKET)
    # Each imports only its own half, since every page of the forker is paid for in every job.
    if forker := os.fork():
        inner.close()
        from .supervisor import supervise

        supervise(forker, outer, scratch, settings)
    else:
        outer.close()
        from .forker import serve

        serve(inner, scratch, settings)
