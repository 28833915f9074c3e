"""`forkbot-pod`: dials the bot, and serves it until the connection ends.

It never dials twice. A pod that has lost the bot may have been replaced, so its files are void.
"""

import asyncio
import gc
import logging
import os
import ssl
import sys
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteStream

from bot.problem import Problem
from bot.workspace.pods.connection import BROKEN
from bot.workspace.pods.protocol import (
    DATA_DIR,
    INVITATION_VARIABLE,
    WELCOME,
    BotApi,
    Invitation,
    PodApi,
    peer_on,
    source_digest,
)
from bot.workspace.pods.rpc import Remote
from bot.workspace.pods.server import PodServer

_DIAL_SECONDS = 30
_MAX_LOG_LENGTH = 10_000


def main() -> None:
    """Run the pod. An argument names a folder to use in place of the pod's disk."""
    if INVITATION_VARIABLE not in os.environ:
        sys.exit("This is the program of a session's pod. Only `forkbot serve` starts it.")
    invitation = Invitation.model_validate_json(os.environ.pop(INVITATION_VARIABLE))
    gc.freeze()
    try:
        anyio.run(_serve, invitation, Path(sys.argv[1] if sys.argv[1:] else DATA_DIR))
    except Problem as problem:
        sys.exit(str(problem))  # Kubernetes keeps this in the pod's status, where the bot reads it


async def _serve(invitation: Invitation, data_dir: Path) -> None:
    peer = peer_on(await _dial(invitation), is_pod=True)
    logging.getLogger().addHandler(_BotLog(peer.remote(0)))
    server = PodServer(peer, data_dir)
    peer.expose(0, PodApi, server)
    async with server.running():
        await peer.run()


async def _dial(invitation: Invitation) -> ByteStream:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False  # no other server has this certificate
    tls.load_verify_locations(cadata=invitation.certificate)
    address, port, socket = invitation.address, invitation.port, None
    with anyio.move_on_after(_DIAL_SECONDS):
        while socket is None:  # a NetworkPolicy takes a moment to let a new pod through
            try:
                socket = await anyio.connect_tcp(
                    address, port, ssl_context=tls, tls_standard_compatible=False
                )
            except BROKEN:
                await anyio.sleep(0.5)
    if socket is None:
        raise Problem(
            f"It cannot reach forkbot at {address}, port {port}. "
            "Check `kubernetes.address` and the NetworkPolicies."
        )
    stream = BufferedByteStream(socket)
    with suppress(*BROKEN):
        await stream.send(f"{invitation.token} {source_digest()}\n".encode())
        if await stream.receive_exactly(len(WELCOME)) == WELCOME:
            return stream
    raise Problem("forkbot no longer expects this pod.")


class _BotLog(logging.Handler):
    """Passes warnings to the bot's log, since the pod's own goes with the pod."""

    def __init__(self, bot: Remote) -> None:
        super().__init__(logging.WARNING)
        self._bot = bot
        self._loop = asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record)[-_MAX_LOG_LENGTH:].encode(errors="replace").decode()
        with suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(self._bot.post, BotApi.log, text)
