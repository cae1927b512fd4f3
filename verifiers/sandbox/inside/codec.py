"""Turning what crosses between the tests and an answer into JSON, and back."""

import builtins
import sys
from collections.abc import Callable
from operator import is_
from types import CoroutineType
from typing import Any

from . import values
from .proxy import Proxy, awaited, cast
from .twins import twin

_SMALL = 1 << 63
_SCALARS = frozenset({type(None), bool, float, str})
# Not every loaded module: unittest's and pytest's exceptions would let an answer skip a test.
_ERROR_MODULES = ("builtins", "dataclasses", "decimal", "json.decoder", "numpy.linalg", "queue", "re", "statistics")


class Codec:
    """A scalar stands for itself, and anything else is a list that begins with its kind."""

    def __init__(self, link: object, guarded: bool) -> None:
        self._link, self._first_role = link, "object" if guarded else "instance"
        self.exported: list[Any] = []
        self._export_numbers: dict[int, int] = {}
        self._imported: dict[int, Any] = {}
        self._import_numbers: dict[int, int] = {}
        # Containers of which each side has a copy, numbered alike on both, with their contents as last agreed.
        self.shared: list[tuple[Any, list[Any]]] = []
        self._share_numbers: dict[int, int] = {}

    def export(self, value: object) -> int:
        """From now on the value stays here, and the other side gets a proxy."""
        if id(value) not in self._export_numbers:
            self._export_numbers[id(value)] = len(self.exported)
            self.exported.append(value)
        return self._export_numbers[id(value)]

    def is_exported(self, value: object) -> bool:
        return id(value) in self._export_numbers

    def encode(self, value: Any) -> Any:
        if type(value) in _SCALARS or (type(value) is int and -_SMALL < value < _SMALL):
            return value
        if id(value) in self._import_numbers:
            return ["yours", self._import_numbers[id(value)]]
        if id(value) in self._share_numbers:
            return ["shared", self._share_numbers[id(value)]]
        if isinstance(value, type):
            return self._encode_type(value)
        if id(value) in self._export_numbers:
            return ["mine", self.export(value)]
        copy = self._encode_copy(value)
        return ["twin", self.export(value), copy] if values.is_member_or_record(value) else copy

    def _encode_copy(self, value: Any) -> Any:
        if kind := values.container_kind(value):
            setting, items = self.encode(values.setting_of(value, kind)), values.contents(value)
            self._share(value, items)
            return ["container", kind, setting, self.encode_all(items)]
        if parts := values.take_apart(value):
            return ["value", parts[0], self.encode_all(parts[1])]
        if isinstance(value, (str, float)):
            return value
        if isinstance(value, BaseException):
            return ["error", self.encode(type(value)), self.encode_all(list(value.args)), self._encode_details(value)]
        return ["coroutine" if isinstance(value, CoroutineType) else "mine", self.export(value)]

    def _encode_details(self, error: BaseException) -> Any:
        return self.encode({name: value for name, value in vars(error).items() if not name.startswith("_")})

    def _encode_type(self, kind: type) -> Any:
        if values.TYPES.get(kind.__name__) is kind:
            return ["type", kind.__name__]
        if issubclass(kind, BaseException):
            bases = [self.encode(base) for base in kind.__bases__ if issubclass(base, BaseException)]
            if getattr(builtins, kind.__name__, None) is kind:
                return ["error type", 0, "builtins", kind.__name__, []]
            return ["error type", self.export(kind), kind.__module__, kind.__name__, bases]
        return ["mine", self.export(kind)]

    def encode_all(self, items: list[Any]) -> list[Any]:
        kinds = set(map(type, items))
        if kinds <= _SCALARS or (kinds == {int} and min(items) > -_SMALL and max(items) < _SMALL):
            return items
        return [self.encode(item) for item in items]

    def decode(self, data: Any) -> Any:
        if type(data) is not list:
            return data
        match data:
            case ["value", kind, parts]:
                return values.rebuild(kind, self.decode_all(parts))
            case ["container", kind, setting, items]:
                container, agreed = values.new_container(kind, self.decode(setting)), []
                self._share(container, agreed)
                values.refill(container, self.decode_all(items))
                agreed += values.contents(container)
                return container
            case ["shared", number]:
                return self.shared[number][0]
            case ["yours", number]:
                return self.exported[number]
            case ["mine", number]:
                return cast(self._import(number, lambda: Proxy(self._link)), self._first_role)
            case ["twin", number, copy]:
                plain = self.decode(copy)
                return self._import(number, lambda: twin(plain, self._link))
            case ["coroutine", number]:
                return awaited(self.decode(["mine", number]))
            case ["type", name]:
                return values.TYPES[name]
            case ["error type", number, module, name, bases]:
                known = getattr(sys.modules.get(module), name, None) if module in _ERROR_MODULES else None
                if _is_error_type(known):
                    return known
                return self._import(number, lambda: type(name, tuple(map(self._decode_error_type, bases)), {}))
            case ["error", kind, arguments, details]:
                return self._decode_error(self._decode_error_type(kind), self.decode_all(arguments), details)
        raise ValueError("an unknown kind of value")

    def _decode_error_type(self, data: Any) -> Any:
        if not _is_error_type(kind := self.decode(data)):
            raise ValueError("not an exception")
        return kind

    def _decode_error(self, kind: Any, arguments: list[Any], details: Any) -> BaseException:
        try:
            error = kind(*arguments)
        except TypeError:
            error = kind.__new__(kind, *arguments)
        vars(error).update({name: value for name, value in self.decode(details).items() if not name.startswith("_")})
        return error

    def decode_all(self, items: list[Any]) -> list[Any]:
        return [self.decode(item) for item in items] if list in map(type, items) else items

    def changes(self, first: int) -> list[Any]:
        """The new contents of the shared containers, from the one numbered `first`, that were changed in place."""
        changes = []
        for number, (container, agreed) in enumerate(self.shared[first:], first):
            items = values.contents(container)
            if len(items) != len(agreed) or not all(map(is_, items, agreed)):
                agreed[:] = items
                changes.append([number, self.encode_all(items)])
        return changes

    def apply(self, changes: list[Any]) -> None:
        for number, data in changes:
            (container, agreed), items = self.shared[number], self.decode_all(data)
            if values.container_kind(container) != "ndarray" or container.flags.writeable:
                values.refill(container, items)
            agreed[:] = values.contents(container)

    def unshare(self, first: int) -> None:
        for container, _ in self.shared[first:]:
            del self._share_numbers[id(container)]
        del self.shared[first:]

    def _share(self, container: object, agreed: list[Any]) -> None:
        self._share_numbers[id(container)] = len(self.shared)
        self.shared.append((container, agreed))

    def _import(self, number: int, make: Callable[[], object]) -> Any:
        if number not in self._imported:
            self._imported[number] = make()
            self._import_numbers[id(self._imported[number])] = number
        return self._imported[number]


def _is_error_type(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseException)
