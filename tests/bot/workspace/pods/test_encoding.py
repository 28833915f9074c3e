"""Plain data there and back, and messages that are not what they should be."""

import dataclasses
from collections import abc
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import msgpack
import pytest
from pydantic import BaseModel

from bot.problem import Problem
from bot.workspace import api
from bot.workspace.checkpointer import Template
from bot.workspace.git.submodules import Extras
from bot.workspace.pods import encoding, protocol
from bot.workspace.pods.encoding import Garbled
from bot.workspace.pods.file_sync import FileSet
from bot.workspace.setup import StoredStart

CODEC = protocol.peer_on(None, is_pod=False).codec
SCALARS = {str: "caf\udce9 é", bytes: b"\xff\0", int: 3, float: 0.5, bool: True, NoneType: None}
FIELDS = {"tree": "a" * 40, "checkpoint": "b" * 40, "saved_path": None}
CLASSES = [
    kind
    for kind in vars(api).values()
    if getattr(kind, "__module__", None) == api.__name__
    and isinstance(kind, type)
    and (dataclasses.is_dataclass(kind) or issubclass(kind, BaseModel))
] + [Template, Extras, StoredStart, FileSet, protocol.PodSettings]


def examples(hint):
    """Return values of a type, with one for each member of each union in it."""
    origin, inner = get_origin(hint), get_args(hint)
    if hint in SCALARS:
        return [SCALARS[hint]]
    if origin is Literal:
        return [*inner]
    if origin in (Union, UnionType):
        return [value for each in inner for value in examples(each)]
    if origin is abc.Mapping:
        return [{key: examples(inner[1])[0] for key in examples(inner[0])}]
    if origin is tuple and inner[-1] is not ...:
        return [tuple(examples(each)[0] for each in inner)]
    if origin:
        return [(list if origin is abc.Sequence else origin)(examples(inner[0]))]
    hints = get_type_hints(hint)
    fields = {
        name: [FIELDS[name]] if name in FIELDS else examples(hints[name])
        for name in (hint.model_fields if issubclass(hint, BaseModel) else hints)
    }
    return [
        hint(**{name: values[number % len(values)] for name, values in fields.items()})
        for number in range(max(map(len, fields.values()), default=1))
    ]


def test_every_kind_of_plain_data_comes_back_equal():
    assert len(CLASSES) > 50
    for kind in (*CLASSES, list[api.Found], api.NoticeBody, api.QuestionAnswer):
        for value in examples(kind):
            assert CODEC.decode(CODEC.encode(value), kind) == value


def named(name, **fields):
    return msgpack.packb({"\0class": name, **fields})


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        (b"", Any),
        (b"\xc1", Any),
        (msgpack.packb("text")[:-1], str),
        (msgpack.packb(1) * 2, int),
        (b"\x91" * 100_000 + b"\xc0", Any),
        (b"\xdd\xff\xff\xff\xff", Any),
        (b"\x81\x90\xc0", Any),
        (b"\xa1\xff", str),
        (msgpack.packb(msgpack.ExtType(1, b"")), bytes),
        (named("Popen", args="true"), Any),
        (named(["Size"]), Any),
        (named("Size", files=-1), api.Size),
        (named("Size", unknown=1), api.Size),
        (named("StartPoint", commit="a"), api.StartPoint),
        (named("StartPoint", commit="a", branch=1), api.StartPoint),
        (named("Snapshot", tree="../x", change={}, total={}), api.Snapshot),
        (named("HostUnreachable", entry="a", why="b"), api.SetupProgress | api.SandboxTrouble),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_message_is_garbled(message, kind):
    with pytest.raises(Garbled):
        CODEC.decode(message, kind)


def test_a_class_that_is_not_plain_data_is_garbled():
    for name in "SubmoduleFetcher", "Remote", "LfsStore", "Frozen", "BaseModel":
        with pytest.raises(Garbled):
            CODEC.decode(named(name), api.Size)


def test_a_short_message_cannot_unfold_into_too_many_objects(monkeypatch):
    monkeypatch.setattr(encoding, "_MAX_ITEMS", 1000)
    assert CODEC.decode(msgpack.packb([[]] * 900), Any) == [[]] * 900
    for value in [None] * 1001, [[[]] * 100] * 100, [{"a": {}, "b": {}}] * 400:
        with pytest.raises(Garbled):
            CODEC.decode(msgpack.packb(value), Any)


def test_what_is_too_big_or_not_plain_is_not_sent(monkeypatch, tmp_path):
    monkeypatch.setattr(encoding, "MAX_MESSAGE", 1 << 20)
    with pytest.raises(Problem, match="No more than 1 MB"):
        CODEC.encode(bytes(1 << 20))
    with pytest.raises(TypeError, match="not plain data"):
        CODEC.encode([tmp_path])
