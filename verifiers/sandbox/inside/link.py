"""The line between the tests' process and the answer's. Either may ask the other to use one of its objects."""

import _thread
import contextlib
import io
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from . import console
from .codec import Codec
from .proxy import OPERATIONS, check_reach

_MAX_KEPT_CONTAINERS = 1000
_dumps = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode
_loads = json.JSONDecoder(object_pairs_hook=lambda _: None).raw_decode


class BrokenLink(BaseException):
    """The other process ended or spoke nonsense."""


class Link:
    def __init__(self, incoming: int, outgoing: int, guarded: bool) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._codec = Codec(self, guarded)
        self._depth = 0
        self._turn = _thread.RLock()  # pyright: ignore[reportAttributeAccessIssue]
        self.guarded = guarded
        """True on the tests' side, which trusts nothing that it is sent."""
        self.on_break: Callable[[str], object] = lambda _: None
        self.passes_exits = False
        """Whether the answer's SystemExit is raised here. Only a caller that catches it may say so."""
        self.last_call: tuple[tuple[Any, ...], Any] | None = None
        """Its arguments and its result."""
        self.actions = 0
        """How many requests did more than read an attribute."""

    def serve(self, load: Callable[[], object]) -> None:
        """The answer's side. The first request is for the module that `load` makes."""
        self._codec.export(load)
        with contextlib.suppress(BrokenLink):
            while True:
                self._answer(self._receive())

    def load(self) -> Any:
        return self._codec.decode(["mine", 0])()

    def ask(self, operation: str, *arguments: Any) -> Any:
        with self._turn:
            self.actions += operation != "getattr"
            codec, first = self._codec, len(self._codec.shared)
            changes = [] if self._depth else codec.changes(0)
            capture = self.guarded and sys.stdout is not sys.__stdout__
            request = [console.replaced() if self.guarded else None, *arguments]
            self._send(["ask", changes, operation, codec.encode_all(request), capture])
            self._depth += 1
            try:
                while (message := self._receive())[0] == "ask":
                    self._answer(message)
            finally:
                self._depth -= 1
            try:
                word, changes, data, printed = message
                codec.apply(changes)
                result = codec.decode(data)
                self._end_exchange(operation, first)
                if capture:
                    sys.stdout.write(printed)
            except Exception as error:
                raise self._broken(f"what the answer sent cannot be read ({type(error).__name__})") from None
        if isinstance(result, SystemExit) and word != "returned" and self.guarded and not self.passes_exits:
            raise self._broken("the answer tried to exit")
        if word != "returned":
            raise result if isinstance(result, BaseException) else self._broken("the answer sent a forged message")
        if operation == "call":
            self.last_call = (arguments[2:], result)
        return result

    def _answer(self, message: list[Any]) -> None:
        codec, first = self._codec, len(self._codec.shared)
        try:
            _, changes, operation, data, capture = message
            codec.apply(changes)
            perform, (stand_ins, *arguments) = OPERATIONS[operation], codec.decode_all(data)
        except Exception:
            raise self._broken("the answer sent a forged message") from None
        printed = io.StringIO()
        self._depth += 1
        try:
            if self.guarded:
                check_reach(operation, codec.is_exported(arguments[0]), *arguments)
            with contextlib.nullcontext() if self.guarded else console.using(stand_ins, printed if capture else None):
                word, result = "returned", perform(*arguments)
            if operation == "make" and not isinstance(result, (tuple, int, float, str)):
                codec.export(result)  # so that a list or a dict of the answer's own class keeps its methods
        except BrokenLink:
            raise
        except BaseException as error:
            if self.guarded and isinstance(error, AssertionError):
                self.on_break("an assertion in a callback failed")  # the answer must not be able to swallow it
            word, result = "raised", error
        finally:
            self._depth -= 1
        self._send([word, codec.changes(first if self._depth else 0), codec.encode(result), printed.getvalue()])
        self._end_exchange(operation, first)

    def _end_exchange(self, operation: str, first: int) -> None:
        """An attribute's containers stay shared, so that `node.children.append(…)` reaches the node."""
        if operation != "getattr":
            self._codec.unshare(first)
        elif not self._depth and len(self._codec.shared) > _MAX_KEPT_CONTAINERS:
            self._codec.unshare(0)

    def _send(self, message: list[Any]) -> None:
        data = memoryview(f"{_dumps(message)}\n".encode())
        try:
            while data:
                data = data[os.write(self._outgoing, data) :]
        except OSError:
            raise self._broken("the answer's process ended") from None

    def _receive(self) -> list[Any]:
        line = bytearray()
        while not line.endswith(b"\n"):
            if not (chunk := os.read(self._incoming, 1 << 16)):
                raise self._broken("the answer's process ended")
            line += chunk
        try:
            message, end = _loads(line.decode())
        except (ValueError, RecursionError):
            message, end = None, 0
        if type(message) is not list or not message or end != len(line) - 1:
            raise self._broken("the answer sent a forged message")
        return message

    def _broken(self, reason: str) -> BrokenLink:
        self.on_break(reason)
        return BrokenLink(reason)
