"""The interface must stay fit to be served from another machine."""

import dataclasses
import inspect
from collections import abc
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import pytest
from anyio.abc import ByteStream
from pydantic import BaseModel

from bot.workspace import api

SCALARS = {str, bytes, int, float, bool, NoneType}
CONTAINERS = {tuple, list, set, frozenset, abc.Sequence, abc.Collection, abc.Mapping}
STREAMS = {abc.AsyncIterator, abc.AsyncGenerator, AbstractAsyncContextManager}
HANDLES = {
    "Workspaces.open": api.Workspace,
    "Workspaces.open_temporary": AbstractAsyncContextManager[api.Workspace],
    "Workspaces.open_trial": AbstractAsyncContextManager[api.Workspace],
    "Workspaces.open_fresh": AbstractAsyncContextManager[api.Workspace],
    "Workspaces.open_isolated": AbstractAsyncContextManager[api.Program],
    "Workspace.open_program": AbstractAsyncContextManager[api.Program],
    "Program.stream": ByteStream,
}
MEMBERS = {
    f"{protocol.__name__}.{name}": member
    for protocol in (api.Workspaces, api.Workspace, api.Program)
    for name, member in vars(protocol).items()
    if not name.startswith("_")
}


def is_plain(hint, containers=CONTAINERS):
    origin = get_origin(hint)
    if hint in SCALARS or hint is None or origin is Literal:
        return True
    if origin in containers or origin in (Union, UnionType):
        return all(each is ... or is_plain(each, containers) for each in get_args(hint))
    if dataclasses.is_dataclass(hint):
        fields = get_type_hints(hint).values()
        return hint.__dataclass_params__.frozen and all(map(is_plain, fields))
    if origin is None and inspect.isclass(hint) and issubclass(hint, BaseModel):
        fields = [field.annotation for field in hint.model_fields.values()]
        return hint.model_config.get("frozen", False) and all(map(is_plain, fields))
    return False


@pytest.mark.parametrize("name", MEMBERS)
def test_only_plain_data_and_streams_of_it_cross_the_interface(name):
    member = MEMBERS[name]
    if isinstance(member, property):
        assert member.fset is None
        member = member.fget
    hints = get_type_hints(member)
    result = hints.pop("return")
    assert {"self", *hints} == set(inspect.signature(member).parameters)
    assert [argument for argument, hint in hints.items() if not is_plain(hint)] == []
    assert result == HANDLES[name] if name in HANDLES else is_plain(result, CONTAINERS | STREAMS)


def test_the_interface_has_no_attribute_that_a_caller_could_assign():
    assert get_type_hints(api.Workspaces) == get_type_hints(api.Workspace) == {}
    assert get_type_hints(api.Program) == {}


@dataclasses.dataclass(frozen=True)
class WithAPath:
    folders: tuple[Path, ...]


@dataclasses.dataclass
class Mutable:
    name: str


@pytest.mark.parametrize(
    "hint",
    [Path, Callable[[], None], Any, object, list, WithAPath | None, Mutable, api.Workspace],
    ids=str,
)
def test_the_check_knows_what_is_not_plain(hint):
    assert not is_plain(hint, CONTAINERS | STREAMS)
