"""A socket from rank 0 to each worker, for what collectives cannot do: wait for ever, and notice a death at once.

Commands themselves travel by collectives. Rank 0 only rings, and a worker only says why it is giving up.
"""

import os
import select
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NoReturn

from torch.distributed import PrefixStore, rendezvous

from .environment import on_one_machine, world_size

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 1800
# A dying rank breaks a collective and closes its socket in no fixed order.
_LAST_WORDS_SECONDS = 2
_EXIT_GRACE_SECONDS = 3
_MAX_LAST_WORDS = 4096


def _launcher_store() -> Any:
    store, _, _ = next(rendezvous("env://"))
    return PrefixStore(f"weightloop/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)


class Ringer:
    """Rank 0's end."""

    def __init__(self) -> None:
        self._store = _launcher_store()  # Some launchers leave it to rank 0 to keep the store alive.
        address = _LOOPBACK if on_one_machine() else ""
        family = socket.AF_INET6 if not address and socket.has_dualstack_ipv6() else socket.AF_INET
        with socket.create_server((address, 0), family=family, dualstack_ipv6=family == socket.AF_INET6) as server:
            server.settimeout(_CONNECT_SECONDS)
            self._store.set("port", str(server.getsockname()[1]))
            self._workers = [server.accept()[0] for _ in range(world_size() - 1)]
        # A forked child that kept the sockets open would hide our death.
        os.register_at_fork(after_in_child=self.close)

    def ring(self) -> None:
        for worker in self._workers:
            worker.sendall(b"!")

    def last_words(self, *, wait: bool) -> str | None:
        """Why a worker is gone, or None while all are there."""
        for worker in select.select(self._workers, [], [], _LAST_WORDS_SECONDS if wait else 0)[0]:
            with suppress(ConnectionError):
                if words := worker.recv(_MAX_LAST_WORDS, socket.MSG_PEEK):
                    return words.decode(errors="replace")
            return "A rank died without a word, perhaps killed for want of memory."
        return None

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


class Listener:
    """A worker's end."""

    def __init__(self) -> None:
        port = int(_launcher_store().get("port"))
        self._leader = socket.create_connection((_LOOPBACK if on_one_machine() else os.environ["MASTER_ADDR"], port))
        self._leader.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._rings: SimpleQueue[bytes] = SimpleQueue()
        self._closed = threading.Event()
        self._leader_ended = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    def rings(self) -> Iterator[bytes]:
        """Ends when rank 0 does."""
        return iter(self._rings.get, b"")

    def leader_is_gone(self) -> bool:
        return self._leader_ended.wait(_LAST_WORDS_SECONDS)

    def give_up(self, reason: str) -> NoReturn:
        """Exits at once: the others wait in a collective until then, and an orderly exit could wait for them."""
        with suppress(OSError):
            self._leader.sendall(reason.encode()[:_MAX_LAST_WORDS])
        os._exit(1)

    def close(self) -> None:
        self._closed.set()

    def _listen(self) -> None:
        with suppress(OSError):
            while ring := self._leader.recv(1):
                self._rings.put(ring)
        self._leader_ended.set()
        self._rings.put(b"")
        # Nothing else can get a thread out of a collective whose peer is gone.
        if not self._closed.wait(_EXIT_GRACE_SECONDS):
            os._exit(0)
