"""Live progress with time left, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from .text import printable

Show = Callable[[float, str], None]
_LOG_SECONDS = 15
_SETTLED_SHARE, _SETTLED_SECONDS = 0.1, 60


class Progress:
    """Bars in a terminal, and an occasional line in a log file."""

    def __init__(self, visible: bool = True) -> None:
        self._console = Console(stderr=True, quiet=not visible, markup=False, highlight=False, emoji=False)
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(20),
            bars.TextColumn("{task.fields[detail]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
        )

    def say(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)

    @contextmanager
    def phase(self, label: str | None, resumed_at: float = 0.0) -> Iterator[Show]:
        """Yields a function that takes the share done and a few words. Without a label nothing is shown."""
        if label is None:
            yield lambda share, detail: None
            return
        live = self._console.is_interactive
        bar = self._bars.add_task(label, total=1, completed=0, detail="")
        started = logged = time.monotonic()

        def show(share: float, detail: str) -> None:
            nonlocal logged
            now = time.monotonic()
            # Episodes of one batch end together, so the first few say little about the rest.
            if share - resumed_at >= _SETTLED_SHARE or (share > resumed_at and now - started > _SETTLED_SECONDS):
                left = timedelta(seconds=round((now - started) * (1 - share) / (share - resumed_at)))
                detail = f"{share:.0%}, {left} left; {detail}"
            self._bars.update(bar, completed=share, detail=detail)
            if not live and now - logged >= _LOG_SECONDS:
                logged = now
                self.say(f"{label}: {detail}")

        if live:
            self._bars.start()
        try:
            yield show
        finally:
            self._bars.remove_task(bar)
            if live and not self._bars.tasks:
                self._bars.stop()
