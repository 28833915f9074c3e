"""Slack's HTTP side: tokens, arguments, rate limits, injected faults, response and upload URLs."""

import time
from collections import Counter
from uuid import uuid4

from aiohttp import web

from .faults import Faults
from .methods import METHODS
from .rates import Rates
from .rules import Refusal, read_content

BOT_TOKEN, APP_TOKEN = "xoxb-standin-bot", "xapp-standin-app"
OTHER_APP_TOKEN = "xapp-1-A0OTHER-1234-abcd"  # valid, but of another app


class WebApi:
    def __init__(self, slack):
        self.faults = Faults()
        self.calls = Counter()
        self._slack = slack
        self.rates = Rates()
        self._responders = {}  # key in a response URL: the user, once for each use left

    async def call(self, request):
        method, args = request.match_info["method"], await read_arguments(request)
        self._slack.methods_called.add(method)
        self.calls[method] += 1
        try:
            if method not in METHODS:
                raise Refusal("unknown_method")
            bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
            check_token(method, bearer or args.get("token"))
            if scope := self._missing_scope(method):
                self._slack.refused.append(f"{method}: missing_scope")
                answer = {"ok": False, "error": "missing_scope", "needed": scope}
                return web.json_response(answer)
            if fault := self.faults.failure(method, args):
                return failure(*fault)
            if wait := self.rates.admit(method, args.get("channel"), time.monotonic()):
                self._slack.refused.append(f"{method}: ratelimited")
                return failure(429, wait)
            answer = METHODS[method](self._slack, args)
            if self.faults.loses_reply(method, args) and request.transport:
                request.transport.abort()
            scopes = {"X-OAuth-Scopes": ",".join(sorted(self._slack.scopes))}
            return web.json_response({"ok": True, **answer}, headers=scopes)
        except Refusal as refusal:
            self._slack.refused.append(f"{method}: {refusal}")
            return web.json_response({"ok": False, "error": refusal.error})

    async def transfer(self, request):
        data = await request.read()
        if fault := self.faults.failure("transfer"):
            return failure(*fault)
        try:
            self._slack.uploads.receive(request.match_info["file"], data)
        except Refusal as refusal:
            self._slack.refused.append(f"transfer: {refusal}")
            return web.Response(status=400, text=refusal.error)
        return web.Response(text=f"OK - {len(data)}")

    async def download(self, request):
        if fault := self.faults.failure("download"):
            return failure(*fault)
        has_token = request.headers.get("Authorization") == f"Bearer {BOT_TOKEN}"
        if not (authorised := has_token and self._slack.can_download):
            self._slack.refused.append(
                f"download: {'missing_scope' if has_token else 'not_authed'}"
            )
        return self._slack.files.serve(request, authorised=authorised)

    def _missing_scope(self, method):
        if method == "files.info":
            return None if self._slack.can_download else "files:read"
        if method in ("conversations.history", "conversations.replies"):
            return None if self._slack.can_read_threads else "channels:history"
        return "files:write" if method.startswith("files.") and not self._slack.can_upload else None

    def response_url(self, user):
        key = uuid4().hex
        self._responders[key] = [user] * 5
        return f"http://{self._slack.address}/respond/{key}"

    async def respond(self, request):
        uses = self._responders.get(request.match_info["key"])
        if not uses:
            self._slack.refused.append("response_url: used_url")
            return web.Response(status=404, text="used_url")
        if error := self.show_response(uses.pop(), await request.json()):
            return web.Response(status=400, text=error)
        return web.Response(text="ok")

    def show_response(self, user, response):
        """Show the response to a command or a click, or return what is wrong with it."""
        try:
            public = response.get("response_type") == "in_channel"
            if public or response.get("replace_original") or response.get("delete_original"):
                raise Refusal("unsupported", "the stand-in takes only new, ephemeral responses")
            self._slack.ephemeral_replies.append((user, read_content(response).shown))
        except Refusal as refusal:
            self._slack.refused.append(f"response: {refusal}")
            return refusal.error
        return None


async def read_arguments(request):
    is_json = request.content_type == "application/json" and request.can_read_body
    body = await request.json() if is_json else await request.post()
    return {key: value for key, value in {**request.query, **body}.items() if value is not None}


def check_token(method, token):
    if not token:
        raise Refusal("not_authed")
    if token not in (BOT_TOKEN, APP_TOKEN, OTHER_APP_TOKEN):
        raise Refusal("invalid_auth")
    if token.startswith("xapp-") != (method == "apps.connections.open"):
        raise Refusal("not_allowed_token_type")


def failure(status, retry_after):
    if status != 429:
        return web.Response(status=status, text="<html>Server error</html>")
    body = {"ok": False, "error": "ratelimited"}
    return web.json_response(body, status=429, headers={"Retry-After": str(retry_after)})
