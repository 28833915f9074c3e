"""Discord's HTTP side: the routes, the token, rate limits and injected faults."""

import json
import time
from collections import defaultdict
from functools import partial

from aiohttp import web

from tests.standins.chat import BOT

from .channels import Channels
from .listings import Listings
from .records import APP, OWNER, User
from .rules import Refusal

TOKEN = "standin.discord.token"
MESSAGES = "/channels/{holder}/messages"
MEMBERS = "/channels/{holder}/thread-members"
ARCHIVED = "/channels/{holder}/threads/archived"
JOINED = "/channels/{holder}/users/@me/threads/archived/private"


class Bucket:
    """A window that opens with its first call."""

    def __init__(self, name, size, seconds):
        self._name, self._size, self._seconds = name, size, seconds
        self._used, self._ends = 0, 0

    @property
    def wait(self):
        return round(max(self._ends - time.monotonic(), 0) + 0.001, 3)

    def take(self):
        if time.monotonic() >= self._ends:
            self._used, self._ends = 0, time.monotonic() + self._seconds
        self._used += 1
        return self._used <= self._size

    def headers(self):
        return {
            "X-RateLimit-Bucket": self._name,
            "X-RateLimit-Limit": str(self._size),
            "X-RateLimit-Remaining": str(max(self._size - self._used, 0)),
            "X-RateLimit-Reset": str(time.time() + self.wait),
            "X-RateLimit-Reset-After": str(self.wait),
        }


class RestApi:
    def __init__(self, discord, messages, interactions):
        channels, listings = Channels(discord, messages), Listings(discord.guild)
        self.faults = defaultdict(list)  # call: (status, retry_after) for its next requests
        self.losses = defaultdict(list)  # call: a status for its next replies, or None for no reply
        self._discord = discord
        self._interactions = interactions
        self._everything = Bucket("global", 50, 1)
        # Whether posts and edits share a bucket is undocumented, so assume the worse.
        self.message_buckets = defaultdict(lambda: Bucket("messages", 5, 5))
        self._buckets = dict.fromkeys(("post", "edit", "upload"), self.message_buckets)
        # Undocumented. By public reports, the first thread leaves 49 for the next 300 s.
        self._buckets["thread"] = defaultdict(lambda: Bucket("threads", *self.thread_limit))
        self.thread_limit = 50, 300
        self._routes = [
            ("login", "GET /users/@me", self._log_in),
            ("application", "GET /oauth2/applications/@me", self._application),
            ("sync", "PUT /applications/{app}/commands", interactions.sync),
            ("channel", "GET /channels/{holder}", channels.get),
            ("rename", "PATCH /channels/{holder}", channels.change),
            ("servers", "GET /users/@me/guilds", discord.guild.list_guilds),
            ("server", "GET /guilds/{guild}", discord.guild.get_guild),
            ("channels", "GET /guilds/{guild}/channels", discord.guild.list_channels),
            ("person", "GET /guilds/{guild}/members/{user}", discord.guild.get_member),
            ("message", f"GET {MESSAGES}/{{post}}", messages.message),
            ("history", f"GET {MESSAGES}", messages.history),
            ("post", f"POST {MESSAGES}", messages.post),
            ("edit", f"PATCH {MESSAGES}/{{post}}", messages.edit),
            ("delete", f"DELETE {MESSAGES}/{{post}}", messages.delete),
            ("receipt", f"PUT {MESSAGES}/{{post}}/reactions/{{emoji}}/@me", messages.react),
            ("thread", f"POST {MESSAGES}/{{post}}/threads", channels.thread_under),
            ("thread", "POST /channels/{holder}/threads", channels.thread),
            ("active", "GET /guilds/{guild}/threads/active", listings.active),
            ("archived", f"GET {ARCHIVED}/public", listings.public),
            ("archived", f"GET {ARCHIVED}/private", listings.private),
            ("archived", f"GET {JOINED}", listings.joined),
            ("members", f"GET {MEMBERS}", channels.members),
            ("member", f"GET {MEMBERS}/{{user}}", channels.member),
            ("invite", f"PUT {MEMBERS}/{{user}}", channels.add_member),
            ("ack", "POST /interactions/{interaction_id}/{token}/callback", interactions.callback),
            ("follow_up", "POST /webhooks/{app}/{token}", interactions.follow_up),
            (
                "dismiss",
                "DELETE /webhooks/{app}/{token}/messages/@original",
                interactions.delete_original,
            ),
        ]

    def add_to(self, router):
        for call, route, handler in self._routes:
            method, path = route.split()
            router.add_route(method, f"/api/v10{path}", partial(self._serve, call, handler))
        router.add_route("*", "/api/{rest:.*}", self._unknown)

    async def _serve(self, call, handler, request):
        try:
            return await self._answer(call, handler, request)
        except ConnectionError:  # The bot died while it was sending.
            return cut(request)

    async def _answer(self, call, handler, request):
        if call == "post" and request.content_type == "multipart/form-data":
            body, parts = await read_form(request)
            call, handler = "upload", partial(handler, parts=parts)
        elif request.method == "GET":
            body = dict(request.query)
        else:
            body = await request.json() if request.can_read_body else {}
        if call == "rename" and "name" not in body:
            call = "reopen"
        self._discord.calls.append(call)
        by_token, headers = "token" not in request.match_info, {}
        try:
            if by_token and request.headers.get("Authorization") != f"Bot {TOKEN}":
                raise Refusal(401, 0, "401: Unauthorized")
            if self.faults[call]:
                return failure(*self.faults[call].pop(0))
            if by_token and not self._everything.take():
                self._discord.refused.append(f"{call}: 429 global")
                return failure(429, self._everything.wait, everywhere=True)
            if call in self._buckets:
                bucket = self._buckets[call][request.match_info["holder"]]
                admitted, headers = bucket.take(), bucket.headers()
                if not admitted:
                    self._discord.refused.append(f"{call}: 429")
                    return failure(429, bucket.wait, headers)
            answer = handler(body, **request.match_info)
            if self.losses[call]:
                status = self.losses[call].pop(0)
                return failure(status, 0) if status else cut(request)
            return respond(204 if answer is None else 200, answer, headers)
        except Refusal as refusal:
            self._discord.refused.append(f"{call}: {refusal}")
            return respond(refusal.status, refusal.body, headers)

    async def _unknown(self, request):
        self._discord.refused.append(f"{request.method} {request.path}: no such route")
        return respond(404, {"code": 0, "message": "404: Not Found"})

    def _log_in(self, _):
        self._interactions.synced = False
        return self._discord.guild.users[BOT].wire()

    def _application(self, _):
        return {
            "id": APP,
            "name": "forkbot",
            "description": "",
            "icon": None,
            "bot_public": False,
            "bot_require_code_grant": False,
            "owner": User(OWNER, "Owner", []).wire(),
            "verify_key": "",
            "interactions_endpoint_url": self._discord.interactions_url,
            "flags": self._discord.members_intent << 15 | self._discord.content_intent << 19,
        }


async def read_form(request):
    """The JSON payload, and the filename and bytes of each other field."""
    body, parts = {}, {}
    async for part in await request.multipart():
        if part.name == "payload_json":
            body = await part.json()
        else:
            parts[part.name] = part.filename, bytes(await part.read())
    return body, parts


def respond(status, answer, headers=None):
    # discord.py wants this content type with no charset, and takes a 429 without Via for a ban.
    headers = {"Via": "1.1 google", **(headers or {})}
    if answer is None:
        return web.Response(status=status, headers=headers)
    body = json.dumps(answer).encode()
    return web.Response(status=status, body=body, content_type="application/json", headers=headers)


def cut(request):
    if request.transport:
        request.transport.abort()
    return web.Response()


def failure(status, retry_after, headers=None, *, everywhere=False):
    if status != 429:
        return web.Response(status=status, text="<html>Server error</html>")
    body = {"message": "You are being rate limited.", "retry_after": retry_after}
    headers = {"Retry-After": str(retry_after), **(headers or {})}
    return respond(429, body | {"global": everywhere}, headers)
