"""Values that cross between the tests and an answer as plain data, to be rebuilt from the receiver's own types.

Nothing here is pickle: no message can name a function to call or an attribute to set.
"""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from importlib import import_module
from typing import Any

CONTAINERS: dict[str, Any] = {
    kind.__name__: kind for kind in (Counter, OrderedDict, defaultdict, dict, list, set, deque, bytearray)
}
"""Subclasses come before their bases."""
TYPES: dict[str, type] = CONTAINERS | {
    kind.__name__: kind for kind in (bool, int, float, complex, str, bytes, tuple, frozenset, range, type(None))
}

Parts = list[Any]


def _loaded(module: str, name: str) -> Any:
    """A type that nothing is an instance of, where its module was never imported."""
    return getattr(sys.modules.get(module), name, ())


def _named_tuple(name: str, fields: tuple[str, ...], *items: object) -> tuple[Any, ...]:
    from collections import namedtuple

    if (name, fields) not in _named_tuples:
        _named_tuples[name, fields] = namedtuple(name, fields, rename=True)  # pyright: ignore
    return _named_tuples[name, fields](*items)


def _zone(value: Any) -> Any:
    return None if value.utcoffset() is None else import_module("datetime").timezone(value.utcoffset())


def _clock(value: Any) -> Parts:
    return [value.hour, value.minute, value.second, value.microsecond, _zone(value)]


def _numpy_array(dtype: str, shape: tuple[int, ...], content: bytes | tuple[Any, ...]) -> Any:
    numpy = import_module("numpy")
    if isinstance(content, tuple):
        return numpy.fromiter(content, object, len(content)).reshape(shape)
    return (numpy.frombuffer(content, str(dtype)).copy() if content else numpy.empty(0, str(dtype))).reshape(shape)


def _numpy_parts(value: Any) -> Parts:
    value = import_module("numpy").asarray(value)
    return [value.dtype.str, value.shape, tuple(value.flat) if value.dtype.hasobject else value.tobytes()]


_named_tuples: dict[tuple[str, tuple[str, ...]], Any] = {}
_KEYS, _VALUES, _ITEMS = type({}.keys()), type({}.values()), type({}.items())

# Each is a module and a type in it, how to take a value apart, and how to rebuild it if not by calling the type.
_LIBRARY: list[tuple[str, str, Callable[[Any], Parts], Callable[..., Any] | None]] = [
    ("numpy", "generic", _numpy_parts, lambda *parts: _numpy_array(*parts)[()]),
    ("builtins", "complex", lambda x: [x.real, x.imag], None),
    ("builtins", "frozenset", list, lambda *items: frozenset(items)),
    ("builtins", "range", lambda x: [x.start, x.stop, x.step], None),
    ("builtins", "slice", lambda x: [x.start, x.stop, x.step], None),
    ("decimal", "Decimal", lambda x: [str(x)], None),
    ("fractions", "Fraction", lambda x: [x.numerator, x.denominator], None),
    ("datetime", "datetime", lambda x: [x.year, x.month, x.day, *_clock(x)], None),
    ("datetime", "date", lambda x: [x.year, x.month, x.day], None),
    ("datetime", "time", _clock, None),
    ("datetime", "timedelta", lambda x: [x.days, x.seconds, x.microseconds], None),
    ("datetime", "timezone", lambda x: [x.utcoffset(None)], None),
    ("array", "array", lambda x: [x.typecode, tuple(x)], None),
    ("pathlib", "Path", lambda x: [str(x)], None),
    ("uuid", "UUID", lambda x: [x.hex], None),
]
_BUILDERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "namedtuple": _named_tuple,
    "int": lambda digits: int(digits, 16),
    "bytes": lambda text: text.encode("latin-1"),
    "keys": lambda *keys: dict.fromkeys(keys).keys(),
    "values": lambda *items: dict(enumerate(items)).values(),
    "items": lambda *pairs: dict(pairs).items(),
    "ellipsis": lambda: ...,
    "ndarray": _numpy_array,
    **{
        name: build or (lambda *parts, module=module, name=name: getattr(import_module(module), name)(*parts))
        for module, name, _, build in _LIBRARY
    },
}


def take_apart(value: Any) -> tuple[str, Parts] | None:
    """An unchanging value's kind and parts. A subclass gives its base's value, without its own idea of equality."""
    if isinstance(value, tuple):
        items = list(tuple.__iter__(value))
        fields = getattr(type(value), "_fields", None)
        return ("namedtuple", [type(value).__name__, tuple(fields), *items]) if fields else ("tuple", items)
    for module, name, parts, _ in _LIBRARY:
        if isinstance(value, _loaded(module, name)):
            return name, parts(value)
    if isinstance(value, int):
        return "int", [hex(value)]  # JSON refuses more than 4,300 decimal digits
    if isinstance(value, bytes):
        return "bytes", [bytes.decode(value, "latin-1")]
    for name, view in (("keys", _KEYS), ("values", _VALUES), ("items", _ITEMS)):
        if isinstance(value, view):
            return name, list(value)
    return ("ellipsis", []) if value is ... else None


def is_member_or_record(value: Any) -> bool:
    """An enum's member or a named tuple, whose value cannot change but whose class may add to it."""
    if isinstance(value, _loaded("enum", "Enum")):
        return isinstance(value, (int, float, str))
    return isinstance(value, tuple) and hasattr(type(value), "_fields") and _is_frozen(value)


def _is_frozen(items: tuple[Any, ...]) -> bool:
    return not any(container_kind(item) or (isinstance(item, tuple) and not _is_frozen(item)) for item in items)


def rebuild(kind: str, parts: Parts) -> Any:
    return _BUILDERS[kind](*parts)


def container_kind(value: object) -> str | None:
    for name, kind in CONTAINERS.items():
        if isinstance(value, kind):
            return name
    return "ndarray" if isinstance(value, _loaded("numpy", "ndarray")) else None


def new_container(kind: str, setting: Any) -> Any:
    if kind == "ndarray":
        return import_module("numpy").empty(setting[1], str(setting[0]))
    return deque(maxlen=setting) if kind == "deque" else defaultdict(setting) if setting else CONTAINERS[kind]()


def setting_of(container: Any, kind: str) -> Any:
    """What is needed to make an empty one like it."""
    if kind == "ndarray":
        return (container.dtype.str, container.shape)
    return container.maxlen if kind == "deque" else container.default_factory if kind == "defaultdict" else None


def contents(container: Any) -> Parts:
    if isinstance(container, dict):
        return [*container.keys(), *container.values()]
    return list(container) if isinstance(container, (list, set, deque, bytearray)) else _numpy_parts(container)


def refill(container: Any, items: Parts) -> None:
    if isinstance(container, dict):
        container.clear()
        for key, value in zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True):
            container[key] = value
    elif isinstance(container, (list, set, deque, bytearray)):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items)
    else:
        container[...] = _numpy_array(*items)
