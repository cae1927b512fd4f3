"""Rank 0's calls to its learner, repeated on every other rank.

`InputError` and `TrainingError` follow from values that all ranks share, so all raise them together and can go on.
Any other exception is one rank's own, and ends the run.
"""

import gc
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from traceback import format_exc
from typing import Any

import torch
from torch import distributed

from ...rollouts.model.adapter import Adapter
from ...rollouts.model.loading import ModelSource
from ...verifiers.base import InputError
from ..config import LoraSettings
from ..errors import TrainingError
from .bell import Listener, Ringer
from .environment import rank
from .group import join_group, own_device
from .interface import Update
from .learner import Learner
from .passes import StrandedError
from .sample import Sample, require_trainable

_BUILD = "build"


def build_learner(source: ModelSource, lora: LoraSettings, seed: int, pack_tokens: int | None) -> Learner:
    return Learner(replace(source, device=own_device()) if rank() else source, lora, join_group(), seed, pack_tokens)


class _Member:
    """One rank's part in each command."""

    def __init__(self) -> None:
        self._learner: Learner | None = None

    def take_part(self, *command: Any) -> Any:
        """Rank 0 gives the command, and the others get it here."""
        device = own_device()
        # The current device belongs to the thread, and collectives on objects use it.
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            message = [command]
            distributed.broadcast_object_list(message)
            name, arguments, options = message[0]
            if name != _BUILD:
                return getattr(self._learner, name)(*arguments, **options)
            self._learner = None
            gc.collect()  # Frees the old weights first.
            self._learner = build_learner(*arguments)
            distributed.all_reduce(torch.zeros(1, device=device))  # A rank that could not load shows now.


class Commander:
    """On rank 0."""

    def __init__(self) -> None:
        self._ringer = Ringer()
        self._member = _Member()
        self._lock = threading.RLock()
        self._assembled = False
        self._failure: str | None = None

    def assemble(self) -> None:
        """The first ring is the call to join the process group."""
        with self._lock:
            if not self._assembled:
                self._ring()
                join_group()
                self._assembled = True

    def call(self, name: str, *arguments: Any, **options: Any) -> Any:
        with self._lock:
            self.assemble()
            self._ring()
            try:
                return self._member.take_part(name, arguments, options)
            except (InputError, TrainingError):
                raise
            except BaseException as error:
                # A collective whose peer is gone raises a RuntimeError that says nothing of why.
                words = self._ringer.last_words(wait=True) if isinstance(error, RuntimeError) else None
                self._failure = words or _describe(error)
                self._ringer.close()
                if words or isinstance(error, StrandedError):
                    raise TrainingError(self._failure) from error
                raise

    def close(self) -> None:
        with self._lock:
            self._ringer.close()
            if self._failure is None:
                _leave_group()
            self._failure = "The other ranks have ended."

    def _ring(self) -> None:
        self._failure = self._failure or self._ringer.last_words(wait=False)
        if self._failure:
            raise TrainingError(self._failure)
        self._ringer.ring()


class SpreadLearner:
    """A learner on every rank, called as one. Calls from several threads take turns."""

    def __init__(
        self, commander: Commander, source: ModelSource, lora: LoraSettings, seed: int, pack_tokens: int | None
    ) -> None:
        self.dtype = source.dtype
        self._call = commander.call
        self._call(_BUILD, source, lora, seed, pack_tokens)

    def adapter(self) -> Adapter:
        return self._call("adapter")

    def optimizer_state(self) -> dict[str, Any]:
        return self._call("optimizer_state")

    def load(self, adapter: Adapter | None, optimizer_state: dict[str, Any] | None = None) -> None:
        self._call("load", adapter, optimizer_state)

    def logprobs(self, samples: Sequence[Sample], adapter: Adapter | None, temperature: float) -> list[list[float]]:
        return self._call("logprobs", samples, adapter, temperature)

    def step(self, samples: Sequence[Sample], learning_rate: float, **options: Any) -> Update:
        require_trainable(samples)
        return self._call("step", samples, learning_rate, **options)


def obey() -> None:
    """On the other ranks. They end quietly with rank 0, so that the launcher reports its failure and not theirs."""
    with closing(Listener()) as listener:
        # Only now is rank 0's end sure to be noticed. It needs us while it saves.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        rings, member = listener.rings(), _Member()
        try:
            if next(rings, None):
                join_group()
            for _ in rings:
                with suppress(InputError, TrainingError):
                    member.take_part()
                torch.cuda.empty_cache()  # A vLLM server may be about to wake on this GPU.
        except Exception as error:
            if isinstance(error, RuntimeError) and listener.leader_is_gone():
                return
            print(_describe(error) if isinstance(error, StrandedError) else format_exc(), file=sys.stderr, flush=True)
            listener.give_up(_describe(error))
        _leave_group()


def _describe(error: BaseException) -> str:
    return f"Rank {rank()} failed: {error if isinstance(error, StrandedError) else repr(error)}"


def _leave_group() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
