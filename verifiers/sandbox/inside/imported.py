"""For a command whose suite imports the answer: the import yields proxies, and the answer runs in a fork."""

# ruff: noqa: PTH119, PTH122

import builtins
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from .link import Link
from .proxy import cast


class AnswerFinder:
    def __init__(self, path: str) -> None:
        self._path = os.path.realpath(path)
        self._last_name = os.path.splitext(os.path.basename(path))[0]

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.rpartition(".")[2] == self._last_name else None
        if not spec or not spec.origin or os.path.realpath(spec.origin) != self._path:
            return None
        return ModuleSpec(name, _Loader(spec), origin=spec.origin)  # pyright: ignore[reportArgumentType]


class _Loader:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real.loader, name)  # `python -m answer` asks for the code, and runs it as a program

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        requests, replies = os.pipe(), os.pipe()
        sys.stdout.flush()
        if not os.fork():
            try:
                os.close(requests[1])
                os.close(replies[0])
                Link(requests[0], replies[1], guarded=False).serve(lambda: self._load(module))
            finally:
                os._exit(0)
        os.close(requests[0])
        os.close(replies[1])
        link = Link(replies[0], requests[1], guarded=True)
        link.on_break = _fail
        answer = link.load()

        def fetch(name: str) -> Any:
            if name == "__all__":  # `from answer import *` must not replace the suite's tools
                taken = {*sys._getframe(1).f_globals, *dir(builtins), *sys.stdlib_module_names, "load_tests"}
                return [each for each in link.ask("names", answer) if each not in taken and not each.startswith("_")]
            if name.startswith("__"):
                raise AttributeError(name)
            return cast(getattr(answer, name), "class" if name[0].isupper() and "_" not in name else "object")

        vars(module).update(__getattr__=fetch, __file__=self._real.origin)

    def _load(self, module: ModuleType) -> ModuleType:
        module.__file__ = self._real.origin
        self._real.loader.exec_module(module)
        return module


def _fail(reason: str) -> None:
    os.write(2, f"{reason}\n".encode())
    os._exit(1)
