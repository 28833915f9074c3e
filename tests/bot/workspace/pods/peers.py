"""Two ends of a real TCP connection on loopback, and peers that run on them."""

from contextlib import asynccontextmanager

import anyio
from anyio.abc import SocketAttribute

from bot.workspace.pods.protocol import peer_on


@asynccontextmanager
async def socket_pair():
    """Yield the end that accepted and the end that dialled."""
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
        dialled = await anyio.connect_tcp("127.0.0.1", listener.extra(SocketAttribute.local_port))
        accepted = await listener.listeners[0].accept()
    async with accepted, dialled:
        yield accepted, dialled


@asynccontextmanager
async def running(*loops):
    """Run functions for the block, and yield a list of what they return. Errors come unwrapped."""
    results = []

    async def run(loop):
        results.append(await loop())

    try:
        with anyio.fail_after(120):
            async with anyio.create_task_group() as tasks:
                for loop in loops:
                    tasks.start_soon(run, loop)
                yield results
                tasks.cancel_scope.cancel()
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


@asynccontextmanager
async def peers():
    """Yield the bot's peer and the pod's. `bot.ends` collects how the connection ended for each."""
    async with socket_pair() as (accepted, dialled):
        bot, pod = peer_on(accepted, is_pod=False), peer_on(dialled, is_pod=True)
        async with running(bot.run, pod.run) as bot.ends:
            yield bot, pod
