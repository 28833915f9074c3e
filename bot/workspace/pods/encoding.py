"""Turns plain data into MessagePack and back. What comes back is checked against a type."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Set, Sized
from functools import cache
from types import ModuleType
from typing import Any, TypeVar

import msgpack
from pydantic import BaseModel, PydanticUserError, TypeAdapter

from bot.problem import Problem
from bot.workspace.pods.connection import MAX_MESSAGE

C = TypeVar("C", bound=Sized)

_CLASS = "\0class"
"""The key under which a map names its class. No variable's or file's name can be that."""
_TEXT_ERRORS = "surrogatepass"  # a file's name need not be UTF-8
_MAX_ITEMS = 4_000_000
"""In all the lists and maps of one message. An item of one byte can take 70 once it is decoded."""

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Garbled(Problem):
    """A message is not what its place in the protocol calls for."""

    def __init__(self) -> None:
        super().__init__("A message between forkbot and the pod was garbled.")


class Codec:
    """Encodes values, and decodes those that are built of a fixed set of classes."""

    def __init__(self, modules: Iterable[ModuleType]) -> None:
        """The classes are the dataclasses and the models that these modules define or import."""
        self._classes = {
            name: value
            for module in modules
            for name, value in vars(module).items()
            if isinstance(value, type)
            and (dataclasses.is_dataclass(value) or issubclass(value, BaseModel))
        }

    def encode(self, value: object) -> bytes:
        message: bytes = msgpack.packb(value, default=_plain, unicode_errors=_TEXT_ERRORS)
        if len(message) > MAX_MESSAGE:
            raise Problem(f"No more than {MAX_MESSAGE >> 20} MB can go to or from a pod at once.")
        return message

    def decode(self, message: bytes, kind: Any) -> Any:
        items = 0

        def counted(container: C) -> C:
            nonlocal items
            if (items := items + len(container)) > _MAX_ITEMS:
                raise Garbled
            return container

        try:
            value = msgpack.unpackb(
                message,
                list_hook=counted,
                object_hook=lambda fields: self._built(counted(fields)),
                max_array_len=min(len(message), _MAX_ITEMS),
                max_map_len=min(len(message), _MAX_ITEMS),
                unicode_errors=_TEXT_ERRORS,
            )
        except (ValueError, KeyError, TypeError, PydanticUserError):  # the last for a wrong class
            raise Garbled from None
        return checked(value, kind)

    def _built(self, fields: dict[str, Any]) -> object:
        name = fields.pop(_CLASS, None)
        return fields if name is None else checked(fields, self._classes[name])


def checked(value: object, kind: Any) -> Any:
    """Return a value as one of this type, such as a list as a tuple, or raise `Garbled`."""
    try:
        return _adapter(kind).validate_python(value)
    except ValueError:
        raise Garbled from None


def _plain(value: object) -> object:
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return {_CLASS: type(value).__name__, **vars(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return [*value]
    raise TypeError(f"a {type(value).__name__} is not plain data")
