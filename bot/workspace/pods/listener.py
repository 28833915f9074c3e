"""Where pods dial the bot: a TLS server that admits each pod once, by its token."""

import hashlib
import logging
import secrets
import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from tempfile import NamedTemporaryFile

import anyio
from anyio.abc import ByteStream, Listener, SocketAttribute, SocketStream
from anyio.streams.buffered import BufferedByteStream
from anyio.streams.tls import TLSStream
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bot.problem import Problem
from bot.tasks import BackgroundTasks
from bot.workspace.pods.connection import BROKEN
from bot.workspace.pods.protocol import WELCOME, Invitation, source_digest

log = logging.getLogger(__name__)

_GREETING_SECONDS = 20
_MAX_GREETING = 256
_MAX_UNKNOWN = 256
"""How many connections may have yet to show a token. For each further one, the oldest is closed."""
_ACCEPT_RETRY_SECONDS = 0.5

Arrival = Callable[[ByteStream | None], None]
"""Gets a pod's connection, or None if the pod runs other code than the bot."""


class PodListener:
    """Hands out invitations, and passes each pod's connection to whoever invited it."""

    def __init__(self, address: str, port: int) -> None:
        self._address = address
        self._port = port
        self._tls, self._certificate = _new_identity()
        self._expected: dict[bytes, Arrival] = {}
        """By the digest of the token, so that the time of a look-up tells nothing about it."""
        self._greetings: list[anyio.CancelScope] = []

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        address, tasks = self._address, BackgroundTasks()
        try:
            listener = await anyio.create_tcp_listener(local_host=address, local_port=self._port)
        except OSError as error:
            raise Problem(
                f"forkbot cannot listen for its pods at {address}, port {self._port} ({error}). "
                "Check `address` and `port` in [kubernetes]."
            ) from None
        self._port = listener.extra(SocketAttribute.local_port)
        async with listener, tasks.running():
            tasks.start(lambda: self._accept_forever(listener), "listen for pods")
            yield

    @contextmanager
    def invite(self, on_arrival: Arrival) -> Iterator[Invitation]:
        """Yield an invitation that is good for one connection, within the block."""
        token = secrets.token_urlsafe(32)
        self._expected[key := _digest(token.encode())] = on_arrival
        try:
            yield Invitation(
                address=self._address, port=self._port, certificate=self._certificate, token=token
            )
        finally:
            self._expected.pop(key, None)

    async def _accept_forever(self, listener: Listener[SocketStream]) -> None:
        while True:
            try:
                await listener.serve(self._greet)
            except* OSError as errors:
                log.warning("A pod's connection cannot be accepted: %s", errors.exceptions[0])
            await anyio.sleep(_ACCEPT_RETRY_SECONDS)

    async def _greet(self, socket: SocketStream) -> None:
        is_admitted, greeting = False, anyio.move_on_after(_GREETING_SECONDS)
        self._greetings.append(greeting)
        for oldest in self._greetings[:-_MAX_UNKNOWN]:
            oldest.cancel()
        try:
            with greeting, suppress(*BROKEN, anyio.DelimiterNotFound):
                is_admitted = await self._admit(socket)
        finally:
            self._greetings.remove(greeting)
            if not is_admitted:
                await anyio.aclose_forcefully(socket)

    async def _admit(self, socket: SocketStream) -> bool:
        secured = await TLSStream.wrap(
            socket, server_side=True, ssl_context=self._tls, standard_compatible=False
        )
        stream = BufferedByteStream(secured)
        token, _, source = (await stream.receive_until(b"\n", _MAX_GREETING)).partition(b" ")
        is_same_code = source == source_digest().encode()
        if is_same_code and _digest(token) in self._expected:
            await stream.send(WELCOME)
        if on_arrival := self._expected.pop(_digest(token), None):
            on_arrival(stream if is_same_code else None)
        return bool(on_arrival) and is_same_code


def _digest(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()


def _new_identity() -> tuple[ssl.SSLContext, str]:
    """Return a server's TLS context with a new key, and its self-signed certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "forkbot")])
    # The key ends with this process, so the dates need only spare a node whose clock is wrong.
    first, last = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, first, last)
    pem = serialization.Encoding.PEM
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(pem)
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.minimum_version, tls.num_tickets = ssl.TLSVersion.TLSv1_3, 0
    with NamedTemporaryFile(buffering=0) as file:  # `ssl` takes a key only from a file
        file.write(private + certificate)
        tls.load_cert_chain(file.name)
    return tls, certificate.decode()
