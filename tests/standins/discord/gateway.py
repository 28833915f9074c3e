"""The gateway: sessions that outlive a connection, intents, and replay on RESUME."""

import asyncio
import json
from contextlib import suppress
from uuid import uuid4

from aiohttp import WSMsgType, web

from tests.standins.chat import BOT

from .records import APP, BOT_USER, GUILD

DISPATCH, HEARTBEAT, IDENTIFY, RESUME, INVALID_SESSION, HELLO, ACK = 0, 1, 2, 6, 9, 10, 11
GUILDS, GUILD_MESSAGES, MESSAGE_CONTENT = 1, 1 << 9, 1 << 15
MEMBERS_AND_PRESENCES = 1 << 1 | 1 << 8


class Session:
    def __init__(self, intents):
        self.id = uuid4().hex
        self.intents = intents
        self.socket = None
        self._frames = []
        self._grew = asyncio.Event()

    def add(self, event, data):
        if event.startswith("MESSAGE_") and not self.intents & GUILD_MESSAGES:
            return
        if event in ("MESSAGE_CREATE", "MESSAGE_UPDATE"):
            named = BOT_USER in [user["id"] for user in (data["author"], *data["mentions"])]
            if not self.intents & MESSAGE_CONTENT and not named:
                data = data | {"content": "", "attachments": [], "embeds": [], "components": []}
        frame = {"op": DISPATCH, "t": event, "s": len(self._frames) + 1, "d": data}
        self._frames.append(json.dumps(frame))
        self._grew.set()

    async def flush(self, socket, sent):
        """Return how many frames the socket has had."""
        while sent < len(self._frames):
            await socket.send_str(self._frames[sent])
            sent += 1
        return sent

    async def feed(self, socket, sent):
        """Until the session loses this socket."""
        with suppress(ConnectionError):
            while self.socket is socket:
                self._grew.clear()
                sent = await self.flush(socket, sent)
                await self._grew.wait()


class Gateway:
    def __init__(self, discord):
        self.identifies = self.resumes = 0
        self.stalling = False  # take a RESUME and ack heartbeats, but replay nothing
        self._discord = discord
        self._sessions = {}
        self._open, self._silent = {}, set()  # socket: its transport; those that carry nothing

    @property
    def live(self):
        return any(session.socket is not None for session in self._sessions.values())

    def dispatch(self, event, data):
        for session in self._sessions.values():
            session.add(event, data)

    @property
    def sockets(self):
        """How many are open, silent ones too."""
        return len(self._open)

    def go_silent(self):
        self._silent.update(self._open)
        for session in self._sessions.values():
            session.socket = None

    async def drop(self, *, resumable=True):
        for session in self._sessions.values():
            session.socket = None
        if not resumable:
            self._sessions.clear()
        for socket, transport in list(self._open.items()):
            if socket in self._silent:
                transport.abort()
            else:
                await socket.close(code=4000)

    async def serve(self, request):
        if faults := self._discord.api.faults["gateway"]:
            return web.Response(status=faults.pop(0)[0])
        # aiohttp would answer a close by itself, which a silent socket must not.
        socket, session, feeding = web.WebSocketResponse(timeout=1, autoclose=False), None, None
        try:
            await socket.prepare(request)
            self._open[socket] = request.transport
            hello = {"heartbeat_interval": round(self._discord.heartbeat_interval * 1000)}
            await socket.send_json({"op": HELLO, "d": hello})
            async for received in socket:
                if socket in self._silent:
                    continue
                frame = received.json() if received.type is WSMsgType.TEXT else {"op": None}
                if frame["op"] == HEARTBEAT:
                    await socket.send_json({"op": ACK})
                elif frame["op"] == IDENTIFY or (frame["op"] == RESUME and not self.stalling):
                    session = await self._admit(socket, frame["op"], frame["d"])
                    if session:
                        sent = await session.flush(socket, frame["d"].get("seq", 0))
                        session.socket = socket
                        feeding = asyncio.create_task(session.feed(socket, sent))
            while socket in self._silent and request.transport:
                await asyncio.sleep(0.02)
        except ConnectionError:
            pass
        finally:
            self._open.pop(socket, None)
            self._silent.discard(socket)
            if feeding:
                feeding.cancel()
            if session and session.socket is socket:
                session.socket = None
        return socket if socket.prepared else web.Response()

    async def _admit(self, socket, op, data):
        if data["token"] != self._discord.env["DISCORD_TOKEN"]:
            return await self._turn_away(socket, 4004, "Authentication failed")
        if op == RESUME:
            if session := self._sessions.get(data["session_id"]):
                self.resumes += 1
                session.add("RESUMED", {})
            else:
                await socket.send_json({"op": INVALID_SESSION, "d": False})
            return session
        barred = MEMBERS_AND_PRESENCES | (0 if self._discord.content_intent else MESSAGE_CONTENT)
        if data["intents"] & barred:
            return await self._turn_away(socket, 4014, "Disallowed intents")
        return self._start(data["intents"])

    def _start(self, intents):
        self.identifies += 1
        session, guild = Session(intents), self._discord.guild
        # Otherwise the session of each killed bot would gather events for ever.
        self._sessions = {key: s for key, s in self._sessions.items() if s.socket is not None}
        self._sessions[session.id] = session
        ready = {
            "user": guild.users[BOT].wire(),
            "application": {"id": APP, "flags": 0},
            "guilds": [{"id": GUILD, "unavailable": True}],
            "session_id": session.id,
            "resume_gateway_url": self._discord.gateway_url,
        }
        session.add("READY", ready)
        if intents & GUILDS:
            session.add("GUILD_CREATE", guild.wire())
        return session

    async def _turn_away(self, socket, code, reason):
        self._discord.refused.append(f"gateway: {code} {reason}")
        await socket.close(code=code, message=reason.encode())
