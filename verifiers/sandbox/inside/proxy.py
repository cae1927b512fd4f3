"""An object that lives in the other process, and what may be asked of it.

The tests never let an answer's object compare itself with one of their values: it would see what is expected, and
could claim to match. It must give up a value of its own instead.
"""

import copy
import operator
from collections.abc import Callable, Mapping, Sequence, Set
from types import GeneratorType
from typing import Any

_UNARY: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in (bool, int, float, str, repr, len, hash, iter, next, reversed, round, format)},
    **{name: getattr(operator, name) for name in ("abs", "neg", "pos", "invert", "index")},
    **{name: getattr(operator, name) for name in ("getitem", "setitem", "delitem")},
    "enter": lambda target: target.__enter__(),
    "copy": copy.copy,
    "instancecheck": lambda kind, value: isinstance(value, kind),
    "subclasscheck": lambda kind, other: issubclass(other, kind),
}
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_ORDER = ("lt", "le", "gt", "ge")
_RESUMERS = ("send", "throw", "close")


def _finish(awaitable: Any) -> Any:
    import asyncio

    async def wait() -> Any:
        return await awaitable

    return asyncio.run(wait())


def _plain(target: Any) -> Any:
    """The built-in value that a container of another type stands for, or None."""
    for kind, builtin in ((Mapping, dict), (Set, set), (tuple, tuple), (Sequence, list)):
        if isinstance(target, kind):
            return builtin(target)
    return None


def _equal(target: Any, other: Any) -> bool:
    try:
        undiscerning = bool(target == object())
    except Exception:
        undiscerning = False
    return not undiscerning and bool(target == other)


OPERATIONS: dict[str, Callable[..., Any]] = {
    **_UNARY,
    **{name: getattr(operator, f"__{name}__") for name in (*_ARITHMETIC, *_ORDER, "contains")},
    **{name: lambda target, names, *rest: _call(target, names, rest) for name in ("call", "make")},
    "getattr": getattr,
    "setattr": setattr,
    "delattr": delattr,
    "exit": lambda target, error: target.__exit__(error and type(error), error, None),
    "deepcopy": copy.deepcopy,
    "await": _finish,
    "plain": _plain,
    "equal": _equal,
    "names": lambda module: tuple(vars(module)),
}


def _call(target: Any, names: tuple[str, ...], arguments: tuple[Any, ...]) -> Any:
    split = len(arguments) - len(names)
    return target(*arguments[:split], **dict(zip(names, arguments[split:], strict=True)))


def check_reach(operation: str, was_given: bool, target: Any, name: Any = None, *_: object) -> None:
    """Keeps an answer from going by way of a callback or a generator to the tests' globals, frames and code."""
    if operation == "names" or not (was_given or operation in _ARITHMETIC):
        raise TypeError("the answer may use only the objects that the tests gave it")
    if operation not in ("getattr", "setattr", "delattr"):
        return
    reads = operation == "getattr"
    if reads and (name in ("__name__", "__qualname__") or (isinstance(target, GeneratorType) and name in _RESUMERS)):
        return
    of_the_interpreter = type(target).__module__ == "builtins" and not (reads and isinstance(target, type))
    if type(name) is not str or name.startswith("__") or name == "mro" or of_the_interpreter:
        raise AttributeError(f"the attribute {name!r} of the tests' object is closed to the answer")


class Proxy:
    __slots__ = ("__dict__", "__weakref__", "_proxy_link", "_proxy_role")

    def __init__(self, link: Any) -> None:
        object.__setattr__(self, "_proxy_link", link)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        makes = self._proxy_role == "class"
        try:
            result = _ask(self, "make" if makes else "call", tuple(named), *arguments, *named.values())
        except StopIteration as error:
            if self._proxy_role == "resumer" or not self._proxy_link.guarded:
                raise
            raise RuntimeError("StopIteration") from error  # it would quietly end a `map` over the test cases
        return cast(result, "instance") if makes else result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array"):  # numpy would take these for addresses in this process
            raise AttributeError(name)
        result = _ask(self, "getattr", name)
        return cast(result, "resumer") if name in (*_RESUMERS, "__next__") else result

    def __setattr__(self, name: str, value: Any) -> None:
        _ask(self, "setattr", name, value)

    def __delattr__(self, name: str) -> None:
        _ask(self, "delattr", name)

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if isinstance(other, Proxy) or not self._proxy_link.guarded:
            return _ask(self, "equal", other) is True
        plain = _ask(self, "plain")
        return type(plain) in (dict, set, tuple, list) and plain == other

    def __contains__(self: Any, item: object) -> bool:
        return _ask(self, "contains", item) if _may_see(self, item) else any(item == each for each in self)

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> Any:
        suppress = _ask(self, "exit", None if isinstance(error, AssertionError) else error)
        return suppress and not isinstance(error, AssertionError)

    def __deepcopy__(self, memo: object) -> Any:
        return cast(_ask(self, "deepcopy"), self._proxy_role)


def cast(value: Any, role: str) -> Any:
    """Notes what the tests know a proxy to be: a "class" that they name, an "instance" that they made of one, a
    "resumer" of an iterator, or any other "object", as each becomes again when the answer hands it back."""
    if isinstance(value, Proxy):
        object.__setattr__(value, "_proxy_role", role)
    return value


def _ask(proxy: Proxy, operation: str, *arguments: Any) -> Any:
    return proxy._proxy_link.ask(operation, proxy, *arguments)


async def awaited(proxy: Proxy) -> Any:
    """A real coroutine, as asyncio insists on, for one in the other process."""
    return _ask(proxy, "await")


def _may_see(proxy: Proxy, operand: object) -> bool:
    """`Vector(1, 2) * 3` may, and `area(2) - 12.57` may not."""
    return isinstance(operand, Proxy) or proxy._proxy_role == "instance"


def _unary(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: _ask(self, name, *arguments)


def _binary(name: str, reflected: bool) -> Callable[..., Any]:
    def method(self: Proxy, other: object) -> Any:
        if not _may_see(self, other):
            return NotImplemented
        role = self._proxy_role
        return cast(self._proxy_link.ask(name, *((other, self) if reflected else (self, other))), role)

    return method


for _name in _UNARY:
    setattr(Proxy, f"__{_name}__", _unary(_name))
for _name in (*_ARITHMETIC, *_ORDER):
    setattr(Proxy, f"__{_name}__", _binary(_name, reflected=False))
for _name in _ARITHMETIC:
    setattr(Proxy, f"__r{_name}__", _binary(_name, reflected=True))
