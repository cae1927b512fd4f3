"""Rank 0 leads and the other ranks serve. Importing this loads no heavy library."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from ..config import LoraSettings
from .environment import local_world_size, rank, world_size

if TYPE_CHECKING:
    import torch

    from ...rollouts.model.loading import ModelSource
    from .commands import Commander
    from .interface import Learning

__all__ = ["Ranks", "lead_ranks", "local_world_size", "rank", "serve_commands", "world_size"]

_LAUNCHER_POLL_SECONDS = 0.5


class Ranks:
    """All the ranks, as rank 0 sees them."""

    def __init__(self, commander: "Commander | None") -> None:
        self._commander = commander

    @property
    def device(self) -> "torch.device":
        """Rank 0's."""
        from .group import own_device

        if self._commander:
            self._commander.assemble()
        return own_device()

    def learner(
        self, source: "ModelSource", lora: LoraSettings, seed: int, pack_tokens: int | None = None
    ) -> "Learning":
        """A learner on every rank, in place of any earlier one."""
        from .commands import SpreadLearner, build_learner

        if self._commander:
            return SpreadLearner(self._commander, source, lora, seed, pack_tokens)
        return build_learner(source, lora, seed, pack_tokens)


@contextmanager
def lead_ranks() -> Iterator[Ranks]:
    """For rank 0, or the only process. The other ranks end when this is left."""
    if world_size() == 1:
        yield Ranks(None)
        return
    if "TORCHELASTIC_RUN_ID" in os.environ:
        threading.Thread(target=_end_with_launcher, args=(os.getppid(),), daemon=True).start()
    from .commands import Commander

    with closing(Commander()) as commander:
        yield Ranks(commander)


def serve_commands() -> None:
    """For every rank but 0: obey it until it ends."""
    from .commands import obey

    obey()


def _end_with_launcher(launcher: int) -> None:
    """Ranks have sessions of their own, so they would outlive a killed launcher and keep their GPUs."""
    while os.getppid() == launcher:
        time.sleep(_LAUNCHER_POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)
