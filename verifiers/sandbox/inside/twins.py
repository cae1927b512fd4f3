"""Values that cross as copies and yet keep the attributes and identity that their class gives them."""

import functools
from typing import Any

_twins: set[int] = set()


def twin(plain: Any, link: Any) -> Any:
    """A copy of an enum's member or a named tuple. It compares as its plain value, and asks for other attributes."""
    if not isinstance(plain, int | float | str | tuple):
        raise ValueError("not a value that may have a twin")
    kind = _twin_class(type(plain), link)
    made = tuple.__new__(kind, plain) if isinstance(plain, tuple) else kind(plain)
    _twins.add(id(made))  # the codec keeps it alive
    return made


@functools.cache
def _twin_class(base: type, link: Any) -> type:
    def attribute(self: object, name: str) -> Any:
        if name.startswith("__") or id(self) not in _twins:  # one made here from a twin has no original to ask
            raise AttributeError(name)
        return link.ask("getattr", self, name)

    members: dict[str, Any] = {"__getattr__": attribute}
    if not issubclass(base, tuple):
        members |= {
            "__str__": lambda self: link.ask("str", self),
            "__copy__": lambda self: self,
            "__deepcopy__": lambda self, _: self,
        }
    return type(base.__name__, (base,), members)
