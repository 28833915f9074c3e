"""Who is admitted at the bot's TLS port."""

import ssl
from contextlib import AsyncExitStack

import anyio
import pytest

from bot.problem import Problem
from bot.workspace.pods import listener as listener_module
from bot.workspace.pods import main
from bot.workspace.pods.connection import BROKEN
from bot.workspace.pods.listener import PodListener
from tests.bot.workspace.fixtures import until


@pytest.fixture
async def listener():
    listener = PodListener("127.0.0.1", 0)
    async with listener.listening():
        yield listener


@pytest.fixture
async def dial():
    """Dials as a pod does, and returns None if that is refused."""
    async with AsyncExitStack() as streams:

        async def dial(invitation):
            try:
                return await streams.enter_async_context(await main._dial(invitation))
            except Problem as problem:
                assert "no longer expects this pod" in str(problem)

        yield dial


async def is_closed(socket):
    with anyio.fail_after(60), pytest.raises(BROKEN):
        while True:
            await socket.receive()
    return True


async def test_a_token_admits_one_connection_to_whoever_gave_it_out(listener, dial):
    ours, others = [], []
    with listener.invite(ours.append) as invitation, listener.invite(others.append):
        pod = await dial(invitation)
        assert await dial(invitation) is None
    async with ours.pop() as bot:
        await pod.send(b"hello")
        assert await bot.receive() == b"hello"
    assert ours == others == []


async def test_of_two_that_dial_at_once_only_one_is_admitted(listener, dial):
    arrived = []
    with listener.invite(arrived.append) as invitation:
        async with anyio.create_task_group() as tasks:
            for _ in range(2):
                tasks.start_soon(dial, invitation)
        await until(lambda: arrived)
    [bot] = arrived
    await bot.aclose()


async def test_a_withdrawn_or_unknown_token_is_refused(listener, dial):
    arrived = []
    with listener.invite(arrived.append) as withdrawn:
        pass
    with listener.invite(arrived.append) as invitation:
        for token in withdrawn.token, "", invitation.token[:-1], "x" * 1000:
            assert await dial(invitation.model_copy(update={"token": token})) is None
    assert arrived == []


async def test_a_pod_with_other_code_is_refused_and_reported(listener, dial, monkeypatch):
    monkeypatch.setattr(main, "source_digest", lambda: "0" * 64)
    arrived = []
    with listener.invite(arrived.append) as invitation:
        assert await dial(invitation) is None
    assert arrived == [None]


async def test_the_certificate_is_that_of_this_listener_alone(listener):
    with listener.invite(None) as invitation, PodListener("127.0.0.1", 0).invite(None) as other:
        tls = ssl.create_default_context(cadata=other.certificate)
        tls.check_hostname = False
        with pytest.raises(ssl.SSLCertVerificationError):
            await anyio.connect_tcp("127.0.0.1", invitation.port, ssl_context=tls)


async def test_strangers_neither_pile_up_nor_keep_a_pod_out(listener, dial, monkeypatch):
    monkeypatch.setattr(listener_module, "_MAX_UNKNOWN", 3)
    monkeypatch.setattr(listener_module, "_GREETING_SECONDS", 3600)
    arrived = []
    with listener.invite(arrived.append) as invitation:
        async with AsyncExitStack() as stack:
            oldest, second, *_ = [
                await stack.enter_async_context(
                    await anyio.connect_tcp("127.0.0.1", invitation.port)
                )
                for _ in range(5)
            ]
            assert await is_closed(oldest) and await is_closed(second)
            assert await dial(invitation)
    await arrived.pop().aclose()


async def test_a_connection_that_is_not_tls_is_closed(listener):
    with listener.invite(None) as invitation:
        async with await anyio.connect_tcp("127.0.0.1", invitation.port) as socket:
            await socket.send(f"{invitation.token}\n".encode())
            assert await is_closed(socket)


async def test_a_port_that_is_taken_is_named(listener):
    with (
        listener.invite(None) as invitation,
        pytest.raises(Problem, match=rf"port {invitation.port} .*Check `address` and `port`"),
    ):
        async with PodListener("127.0.0.1", invitation.port).listening():
            pass
