"""Socket Mode: connections, envelopes and their acknowledgements."""

import asyncio
import json
from contextlib import suppress
from uuid import uuid4

from aiohttp import WSMsgType, web

ACK_SECONDS = 3
MOST_SOCKETS = 10


class Sockets:
    def __init__(self, refused):
        self.turned_on = True  # the switch for Socket Mode in the app's settings
        self._refused = refused
        self._open = {}  # socket: {envelope id: its awaited ack}, oldest socket first
        self._silent = set()
        self._pongs = set()
        self._deliveries = set()

    @property
    def count(self):
        """The number of open sockets. A silent one counts until the bot closes its end."""
        return len(self._open)

    async def serve(self, request):
        socket = web.WebSocketResponse(autoping=False, autoclose=False, timeout=1)
        await socket.prepare(request)
        if self.count >= MOST_SOCKETS:
            self._refused.append("socket: too_many_websockets")
            await socket.send_json({"type": "disconnect", "reason": "too_many_websockets"})
            return socket
        self._open[socket] = {}
        try:
            await socket.send_json({"type": "hello", "num_connections": self.count})
            async for frame in socket:
                if socket not in self._silent:
                    await self._read(socket, frame)
            self._give_up(socket)
            while socket in self._silent and request.transport and not socket.closed:
                await asyncio.sleep(0.02)  # not even a close frame is answered
        except ConnectionError:
            pass
        finally:
            self._give_up(socket)
            self._silent.discard(socket)
            del self._open[socket]
        return socket

    def go_silent(self):
        for socket in self._open:
            self._silent.add(socket)
            self._give_up(socket)

    async def warn(self, reason):
        await self.newest().send_json({"type": "disconnect", "reason": reason})

    async def live(self):
        """Wait for an answer to a new ping: a dead process's socket looks open for a moment."""
        nonce = uuid4().bytes
        while nonce not in self._pongs:
            if socket := self.newest():
                with suppress(ConnectionError):
                    await socket.ping(nonce)
            await asyncio.sleep(0.02)

    def send(self, kind, payload, attempt=0):
        """Start a delivery. The task's result is the bot's ack, or None."""
        task = asyncio.create_task(self._deliver(kind, payload, attempt))
        self._deliveries.add(task)
        task.add_done_callback(self._deliveries.discard)
        return task

    async def drop(self):
        await asyncio.gather(*(socket.close() for socket in self._open))

    async def close(self):
        for task in self._deliveries:
            task.cancel()
        await asyncio.gather(*self._deliveries, return_exceptions=True)
        await self.drop()

    def newest(self):
        working = (each for each in reversed(self._open) if each not in self._silent)
        return next((socket for socket in working if not socket.closed), None)

    async def _read(self, socket, frame):
        match frame.type:
            case WSMsgType.PING:
                await socket.pong(frame.data)
            case WSMsgType.PONG:
                self._pongs.add(bytes(frame.data))
            case WSMsgType.TEXT:
                ack = json.loads(frame.data)
                if future := self._open[socket].pop(ack.get("envelope_id"), None):
                    future.set_result(ack)

    def _give_up(self, socket):
        while self._open[socket]:
            self._open[socket].popitem()[1].set_result(None)

    async def _deliver(self, kind, payload, attempt):
        is_event = kind == "events_api"
        envelope = {"type": kind, "payload": payload, "accepts_response_payload": not is_event}
        if is_event:
            envelope |= {"retry_attempt": attempt, "retry_reason": "timeout" if attempt else ""}
        while self.turned_on and (socket := self.newest()):
            try:
                ack = await self._exchange(socket, envelope)
            except TimeoutError:
                what = payload.get("event", payload).get("type", "")
                self._refused.append(f"{kind} {what}: no ack in {ACK_SECONDS} s")
                return None
            if ack or not is_event:
                return ack
            # The connection went away, which is no fault of the bot's. Only events are retried.
            envelope |= {"retry_attempt": attempt + 1, "retry_reason": "timeout"}
        return None  # Slack would retry for a few minutes, but a bot cannot count on that

    async def _exchange(self, socket, envelope):
        """Send an envelope. Return its ack, or None if the connection ends first."""
        envelope_id = str(uuid4())
        ack = self._open[socket][envelope_id] = asyncio.get_running_loop().create_future()
        with suppress(ConnectionError):
            await socket.send_json({"envelope_id": envelope_id, **envelope})
        async with asyncio.timeout(ACK_SECONDS):
            return await asyncio.shield(ack)
