"""Streams over one real socket, and what the bot does with a pod that breaks the rules."""

import struct
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from bot.workspace.pods import connection
from bot.workspace.pods.connection import BROKEN, CLOSED, SILENT, Connection, ConnectionLost
from tests.bot.workspace.fixtures import until
from tests.bot.workspace.pods.peers import running, socket_pair

OPEN, DATA, READ, CANCEL, END, POST, HEARTBEAT = range(1, 8)
HEADER = struct.Struct("!BQI")
PIECE = 256 << 10


def frame(kind, number, payload=b""):
    return HEADER.pack(kind, number, len(payload)) + payload


async def never(message, stream):
    await anyio.sleep_forever()


@asynccontextmanager
async def connected(serve, on_post=None):
    """Yield the bot's connection to a pod that has these handlers, and the pod's socket."""
    async with socket_pair() as (accepted, dialled):
        bot, pod = Connection(accepted, has_dialled=False), Connection(dialled, has_dialled=True)
        async with running(partial(bot.run, never, None), partial(pod.run, serve, on_post)) as ends:
            bot.ends = ends
            yield bot, dialled


@asynccontextmanager
async def raw_pod(serve=never, on_post=None):
    """Yield the bot's connection, and a socket on which the test plays the pod."""
    async with socket_pair() as (accepted, dialled):
        bot = Connection(accepted, has_dialled=False)
        async with running(partial(bot.run, serve, on_post)) as bot.ends:
            yield bot, dialled


async def outcome_of(bot, message):
    async with bot.open(message) as stream:
        return await stream.wait_for_end()


async def test_an_unread_stream_holds_up_its_sender_and_no_other_stream():
    pieces, sent = [bytes([number]) * PIECE for number in range(24)], []

    async def serve(message, stream):
        for piece in pieces if message == b"download" else ():
            await stream.send(piece)
            sent.append(piece)
        return message

    async with connected(serve) as (bot, _), bot.open(b"download") as download:
        await until(lambda: len(sent) >= 4)
        assert await outcome_of(bot, b"other") == b"other"
        assert len(sent) == 4
        assert [await download.receive() for _ in pieces] == pieces
        with pytest.raises(anyio.EndOfStream):
            await download.receive()
        assert download.outcome == b"download"


async def test_a_cancelled_stream_has_ended_on_the_other_side_before_the_caller_goes_on():
    steps = []

    async def serve(message, stream):
        if message == b"slow":
            try:
                await stream.send(b"begun")
                await anyio.sleep_forever()
            finally:
                with anyio.CancelScope(shield=True):
                    await outcome_of(bot, b"a clean-up that takes a round trip")
                steps.append("cleaned up")
        return b""

    async with connected(serve) as (bot, _):
        with anyio.CancelScope() as scope:
            async with bot.open(b"slow") as stream:
                await stream.receive()
                scope.cancel()
                await anyio.sleep_forever()
        assert steps == ["cleaned up"] and scope.cancelled_caught


async def test_one_way_messages_are_handled_in_order_and_before_a_later_stream():
    posts, expected = [], [b"%d" % number for number in range(500)]

    async def serve(message, stream):
        return b" ".join(posts)

    async with connected(serve, posts.append) as (bot, _):
        for message in expected:
            bot.post(message)
        assert (await outcome_of(bot, b"")).split() == expected


async def test_every_wait_ends_when_the_socket_closes():
    async def serve(message, stream):
        await stream.send(b"last")
        await anyio.sleep_forever()

    async with connected(serve) as (bot, socket), bot.open(b"") as stream:
        assert await stream.receive() == b"last"
        await stream.send(bytes(4 * PIECE))
        await socket.aclose()
        for wait in stream.receive, stream.wait_for_end, partial(stream.send, b"more"):
            with pytest.raises(ConnectionLost):
                await wait()
        with pytest.raises(ConnectionLost):
            await outcome_of(bot, b"later")
        await until(lambda: len(bot.ends) == 2)
        assert bot.ends == [CLOSED, CLOSED]


async def test_a_pod_that_falls_silent_is_given_up(monkeypatch):
    monkeypatch.setattr(connection, "HEARTBEAT_SECONDS", 0.001)
    async with raw_pod() as (bot, _):
        with pytest.raises(ConnectionLost):
            await outcome_of(bot, b"")
        await until(lambda: bot.ends)
        assert bot.ends == [SILENT]


async def test_a_long_message_that_arrives_slowly_is_no_silence(monkeypatch):
    may_beat, beats = anyio.create_memory_object_stream(1)
    sleep, posts = anyio.sleep, []

    async def sleep_until_told(seconds):
        await (beats.receive() if seconds == connection.HEARTBEAT_SECONDS else sleep(seconds))

    monkeypatch.setattr(anyio, "sleep", sleep_until_told)
    with may_beat, beats:
        async with raw_pod(on_post=posts.append) as (_, socket):
            replies = BufferedByteReceiveStream(socket)
            for byte in frame(POST, 0, bytes(30)):
                assert await replies.receive_exactly(HEADER.size) == frame(HEARTBEAT, 0)
                await socket.send(bytes([byte]))
                may_beat.send_nowait(None)
            await until(lambda: posts)


@pytest.mark.parametrize(
    ("sent", "why"),
    [
        (HEADER.pack(POST, 0, connection.MAX_MESSAGE + 1), "too long a message"),
        (frame(OPEN, 2), "a number that is taken"),
        (frame(OPEN, 1) * 2, "a number that is taken"),
        (b"".join(frame(OPEN, number) for number in range(1, 5000, 2)), "too many streams"),
        (frame(OPEN, 1) + frame(DATA, 1, bytes(PIECE)) * 20, "more than it was asked for"),
        (frame(OPEN, 1) + frame(DATA, 1) * 5000, "more than it was asked for"),
        (frame(OPEN, 1) + frame(READ, 1, b"\xff" * 4), "more than was sent"),
    ],
    ids=["long", "the bot's number", "twice", "streams", "data", "empty data", "false receipt"],
)
async def test_a_pod_that_breaks_a_limit_loses_its_connection(sent, why, monkeypatch):
    monkeypatch.setattr(connection, "_MAX_HELD", 4 << 20)
    async with raw_pod() as (bot, socket):
        with suppress(*BROKEN):
            await socket.send(sent)
        await until(lambda: bot.ends)
        assert why in bot.ends[0]


async def test_a_pod_that_asks_and_never_reads_cannot_fill_the_bots_memory(monkeypatch):
    monkeypatch.setattr(connection, "_MAX_HELD", 4 << 20)

    async def serve(message, stream):
        return bytes(PIECE)

    async with raw_pod(serve) as (bot, socket):
        with suppress(*BROKEN):
            for number in range(1, 2000, 2):
                await socket.send(frame(OPEN, number))
        await until(lambda: bot.ends)
        assert "does not read" in bot.ends[0]


async def test_many_downloads_that_nobody_reads_do_not_end_the_connection(monkeypatch):
    monkeypatch.setattr(connection, "_MAX_HELD", 4 << 20)
    stalled = []

    async def serve(message, stream):
        return await never(message, stream) if message == b"download" else message

    async def download():
        async with bot.open(b"download") as stream:
            for _ in range(4):
                await stream.send(bytes(PIECE))
            stalled.append(stream)
            await anyio.sleep_forever()

    async with connected(serve) as (bot, _), running(*[download] * 20):
        await until(lambda: len(stalled) == 20 or bot.ends)
        assert await outcome_of(bot, b"alive") == b"alive"
