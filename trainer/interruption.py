"""Stopping on SIGTERM or Ctrl-C at a moment when the run can be saved."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .errors import Stopped

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Interruption:
    """Sampling is cancelled at once. An update is finished first, since it changes weights and state together."""

    def __init__(self) -> None:
        self._signal: int | None = None
        self._held = False
        self._stopping = False
        self._wake: Callable[[], object] = lambda: None

    def hold(self) -> None:
        self._held = True

    def release(self) -> None:
        self._held = False
        if self._signal is not None:
            self._stopping = True  # A second cancellation would cut the clean-up short.
            raise asyncio.CancelledError

    @property
    def held(self) -> bool:
        return self._held

    def request(self, number: int) -> None:
        """Safe from a signal handler or another thread."""
        self._signal = number
        self._wake()

    @contextmanager
    def listening(self) -> Iterator[None]:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()

        def cancel() -> None:
            if task is not None and not self._held and not self._stopping:
                self._stopping = True
                task.cancel()

        def handle(number: int, _: object) -> None:
            if self._signal is None:
                self.request(number)
            elif number == signal.SIGINT:
                raise KeyboardInterrupt  # A second Ctrl-C does not wait.

        self._wake = lambda: loop.call_soon_threadsafe(cancel)
        if self._signal is not None:
            self._wake()
        in_main_thread = threading.current_thread() is threading.main_thread()
        previous = {number: signal.signal(number, handle) for number in _SIGNALS if in_main_thread}
        try:
            yield
        except asyncio.CancelledError:
            if self._signal is None:
                raise
            raise Stopped(self._signal) from None
        finally:
            self._wake = lambda: None
            for number, handler in previous.items():
                signal.signal(number, handler)
