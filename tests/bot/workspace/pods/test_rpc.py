"""Calls between two peers on a real socket."""

import socket
import struct
from collections.abc import Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Protocol

import anyio
import pytest
from anyio.abc import SocketAttribute

from bot.problem import Problem
from bot.workspace.environments import SetupFailed
from bot.workspace.folders import DiskFull
from bot.workspace.pods.encoding import Garbled
from bot.workspace.pods.protocol import Text
from bot.workspace.pods.rpc import CallEnded, Channel, ChannelBytes, pump
from bot.workspace.sandbox.backend import LimitReached, SandboxEnded
from bot.workspace.sandbox.channel import RequestRefused
from bot.workspace.worker import TooMuchData
from tests.bot.workspace.fixtures import until
from tests.bot.workspace.pods.peers import peers, running, socket_pair


class Api(Protocol):
    async def join(self, words: Sequence[str], *, glue: Text = " ") -> str: ...

    async def fail(self) -> None: ...

    async def count(self, channel: Channel[Any], up_to: int) -> str: ...

    async def echo(self, channel: Channel[Any]) -> None: ...

    def note(self, text: Text) -> None: ...

    async def _private(self) -> None: ...


class Served:
    def __init__(self):
        self.calls, self.error = [], None

    async def join(self, words, *, glue=" "):
        self.calls.append(words)
        return glue.join(words) if words else ["not", "a", "text"]

    async def fail(self):
        raise self.error

    async def count(self, channel, up_to):
        for number in range(up_to):
            await channel.send(number)
        if self.error:
            raise self.error
        return "done"

    async def echo(self, channel):
        stream = ChannelBytes(channel)
        await stream.send(b"".join([piece async for piece in stream]))

    def note(self, text):
        self.calls.append(text)

    async def _private(self):
        self.calls.append("private")

    async def undeclared(self):
        self.calls.append("undeclared")


@asynccontextmanager
async def calling():
    """Yield what the bot serves, and the pod's way to it."""
    async with peers() as (bot, pod):
        bot.expose(7, Api, served := Served())
        served.peer, served.caller = bot, pod
        yield served, pod.remote(7)


async def test_each_kind_of_method_is_called_with_its_arguments():
    async with calling() as (served, remote):
        remote.post(Api.note, "first")
        assert await remote.call(Api.join, ["a", "caf\udce9"]) == "a caf\udce9"
        assert await remote.call(Api.join, words=["a", "b"], glue="-") == "a-b"
        assert served.calls[0] == "first"

        numbers = []
        async with remote.open(Api.count, 3) as channel:
            assert await channel.follow(int, numbers.append) == "done"
            with pytest.raises(CallEnded):
                await channel.receive(int)
        assert numbers == [0, 1, 2]

        with pytest.raises(Garbled):
            await remote.call(Api.join, [])
        served.peer.withdraw(7, Api)
        with pytest.raises(Problem, match="has ended"):
            await remote.call(Api.join, ["late"])


async def test_what_is_posted_at_the_end_of_a_call_arrives_before_its_result():
    async with calling() as (served, remote):
        served.caller.expose(7, Api, in_pod := Served())
        served.peer.before_outcome = lambda number: served.peer.remote(number).post(Api.note, "end")
        await remote.call(Api.join, ["a"])
        assert in_pod.calls == ["end"]


@pytest.mark.parametrize(
    ("error", "kind", "text"),
    [
        *((kind("why"), kind, "why") for kind in (RequestRefused, LimitReached, SandboxEnded)),
        (SetupFailed("caf\udce9"), SetupFailed, "caf\udce9"),
        (TooMuchData("why"), SandboxEnded, "why"),
        (DiskFull("x" * 20_000), Problem, "^x{10000}$"),
        (OSError(28, "No space left on device"), Problem, "No space left"),
        (KeyError("a detail"), Problem, "^forkbot hit an unexpected KeyError(?!.*a detail)"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
async def test_an_error_crosses_as_the_class_that_callers_catch(error, kind, text):
    async with calling() as (served, remote):
        served.error = error
        with pytest.raises(Problem, match=text) as raised:
            await remote.call(Api.fail)
        assert raised.type is kind

        async with remote.open(Api.count, 1) as channel:
            assert await channel.receive(int) == 0
            for operation in partial(channel.receive, int), partial(channel.send, None):
                with pytest.raises(kind):
                    await operation()


BAD_REQUESTS = {
    "unknown": [7, "Api.undeclared", {}],
    "private": [7, "Api._private", {}],
    "special": [7, "Api.__init__", {}],
    "no method": [7, "Api", {}],
    "no request": {"Api.note": "text"},
    "wrong type": [7, "Api.note", {"text": ["a"]}],
    "wrong item": [7, "Api.join", {"words": [1]}],
    "too long": [7, "Api.note", {"text": "x" * 10_001}],
    "unknown argument": [7, "Api.note", {"text": "a", "self": 1}],
    "the channel": [7, "Api.count", {"up_to": 1, "channel": None}],
    "missing in a call": [7, "Api.join", {"glue": "-"}],
    "missing in a post": [7, "Api.note", {}],
}


@pytest.mark.parametrize("bad", [*BAD_REQUESTS, "wrong kind"])
async def test_a_bad_call_is_refused_and_the_next_one_works(bad, caplog):
    async with calling() as (served, remote):
        request, pod = BAD_REQUESTS.get(bad, [7, "Api.note", {"text": "a"}]), served.caller
        async with pod.connection.open(pod.codec.encode(request)) as stream:
            with pytest.raises(Problem, match="garbled"):
                await Channel(pod, stream).result()
        assert (served.calls, caplog.records) == ([], [])
        assert await remote.call(Api.join, ["next"]) == "next"


@pytest.mark.parametrize("bad", [*BAD_REQUESTS, "wrong kind"])
async def test_a_bad_one_way_message_ends_the_connection(bad):
    async with calling() as (served, _):
        request, pod = BAD_REQUESTS.get(bad, [7, "Api.join", {"words": ["a"]}]), served.caller
        pod.connection.post(pod.codec.encode(request))
        await until(lambda: len(served.peer.ends) == 2)
        assert "was ended, because it sent a garbled message" in served.peer.ends
        assert served.calls == []


async def test_a_socket_is_joined_to_a_channel_and_each_direction_ends_by_itself():
    data = bytes(range(256)) * 12_000
    async with (
        calling() as (_, remote),
        socket_pair() as (accepted, client),
        remote.open(Api.echo) as channel,
        running(partial(pump, accepted, ChannelBytes(channel))) as ended,
    ):
        await client.send(data)
        await client.send_eof()
        assert b"".join([piece async for piece in client]) == data
        await until(lambda: ended)


async def test_a_client_that_resets_its_connection_frees_the_channel():
    async with (
        calling() as (_, remote),
        socket_pair() as (accepted, client),
        remote.open(Api.echo) as channel,
    ):
        raw = client.extra(SocketAttribute.raw_socket)
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        async with running(partial(pump, accepted, ChannelBytes(channel))) as ended:
            await anyio.aclose_forcefully(client)
            await until(lambda: ended)
