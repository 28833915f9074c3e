"""Strict sign-in servers on loopback: OpenAI's, and that of an MCP server with one tool.

OpenAI's follows the requests and errors in `codex-rs/login` of the Codex CLI's source. In both, a
refresh token works once, and its reuse revokes the whole login.
"""

import asyncio
import json
import secrets
import time
from base64 import urlsafe_b64encode
from hashlib import sha256
from urllib.parse import urlencode

import httpx
from aiohttp import web

from tests.standins.model.logins import ACCOUNT


async def sign_in(url):
    """Do what a person's browser does, and return the address that it is sent back to."""
    async with httpx.AsyncClient() as browser:
        response = await browser.get(url)
    assert response.status_code == 302, response.text
    return response.headers["location"]


def _encoded(data):
    return urlsafe_b64encode(data).decode().rstrip("=")


class _SignInServer:
    def __init__(self):
        self.lifetime = 3600  # of the next access token
        self.declines = False
        self.state_suffix = ""  # ChatGPT has one for some accounts
        self.is_down = False
        self.issued = []  # every token and secret
        self.access_token = self.refresh_token = None  # the valid ones
        self.renewals = 0
        self.renewing = asyncio.Event()  # set once a refresh token has been spent
        self.may_answer = asyncio.Event()
        self.may_answer.set()
        self.asked = {}  # the query of the last sign-in
        self._code = None

    async def __aenter__(self):
        app = web.Application()
        app.router.add_get("/oauth/authorize", self._authorize)
        app.router.add_post("/oauth/token", self._token)
        app.router.add_post("/oauth/revoke", self._revoke)
        self._add_routes(app.router)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exception):
        await self._runner.cleanup()

    async def stop_listening(self):
        [site] = self._runner.sites
        await site.stop()

    def _add_routes(self, router):
        pass

    async def _authorize(self, request):
        asked = self.asked = dict(request.query)
        assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")
        self._check_sign_in(asked)
        self._code = secrets.token_hex(8)
        refusal = {"error": "access_denied", "error_description": "Ask your administrator"}
        answer = refusal if self.declines else {"code": self._code}
        query = urlencode(answer | {"state": asked["state"] + self.state_suffix})
        raise web.HTTPFound(f"{asked['redirect_uri']}?{query}")

    async def _token(self, request):
        if self.is_down:
            return web.Response(status=503)
        grant = await self._fields(request)
        assert grant["client_id"] == self.asked["client_id"]
        if grant["grant_type"] == "authorization_code":
            challenge = _encoded(sha256(grant["code_verifier"].encode()).digest())
            expected = self._code, self.asked["code_challenge"], self.asked["redirect_uri"]
            self._code = None
            if (grant["code"], challenge, grant["redirect_uri"]) != expected:
                return web.json_response({"error": "invalid_grant"}, status=400)
            return web.json_response(self._issue())
        if grant["refresh_token"] != self.refresh_token:
            self.access_token = self.refresh_token = None
            return self._refusal()
        tokens = self._issue()
        self.renewals += 1
        self.renewing.set()
        await self.may_answer.wait()
        return web.json_response(tokens)

    async def _revoke(self, request):
        if (await self._fields(request))["token"] == self.refresh_token:
            self.access_token = self.refresh_token = None
        return web.Response()

    def _issue(self):
        self.access_token, self.refresh_token = self._new_access_token(), secrets.token_hex(16)
        self.issued += [self.access_token, self.refresh_token]
        return {"access_token": self.access_token, "refresh_token": self.refresh_token}


class OpenAiSignIn(_SignInServer):
    def _check_sign_in(self, asked):
        assert asked["client_id"] == "app_EMoamEEZ73f0CkXaXp7hrann"
        assert asked["redirect_uri"] == "http://localhost:1455/auth/callback"
        assert {"openid", "offline_access"} <= set(asked["scope"].split())

    async def _fields(self, request):
        is_json = request.content_type == "application/json"
        fields = await (request.json() if is_json else request.post())
        assert is_json != (fields.get("grant_type") == "authorization_code")
        return fields

    def _refusal(self):
        return web.json_response({"error": {"code": "refresh_token_reused"}}, status=401)

    def _new_access_token(self):
        return self._jwt({"exp": time.time() + self.lifetime})

    def _issue(self):
        id_token = self._jwt({"https://api.openai.com/auth": {"chatgpt_account_id": ACCOUNT}})
        self.issued.append(id_token)
        return super()._issue() | {"id_token": id_token}

    def _jwt(self, claims):
        return f"e30.{_encoded(json.dumps(claims).encode())}.{secrets.token_hex(8)}"


class ProtectedMcpServer(_SignInServer):
    """Serves MCP at /mcp, with the tool `whoami`."""

    def __init__(self):
        super().__init__()
        self.clients = {}  # from id to secret
        self.registers_clients = True
        self.needed_scope = "read"
        self.pkce_methods = ["S256"]
        self.refused = asyncio.Queue()  # the Authorization header of each request that got a 401

    def _add_routes(self, router):
        router.add_get("/.well-known/oauth-protected-resource/mcp", self._resource)
        router.add_get("/.well-known/oauth-authorization-server", self._metadata)
        router.add_post("/oauth/register", self._register)
        router.add_post("/mcp", self._mcp)
        router.add_post("/moved", self._mcp)

    async def _resource(self, request):
        document = {"resource": f"{self.url}/mcp", "authorization_servers": [self.url]}
        return web.json_response(document)

    async def _metadata(self, request):
        paths = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
        paths |= {"registration": "register"} if self.registers_clients else {}
        document = {f"{kind}_endpoint": f"{self.url}/oauth/{path}" for kind, path in paths.items()}
        document |= {"issuer": self.url, "code_challenge_methods_supported": self.pkce_methods}
        document["token_endpoint_auth_methods_supported"] = ["client_secret_post"]
        return web.json_response(document)

    async def _register(self, request):
        client, secret = secrets.token_hex(4), secrets.token_hex(16)
        self.clients[client] = secret
        self.issued.append(secret)
        document = await request.json() | {"client_id": client, "client_secret": secret}
        document["token_endpoint_auth_method"] = "client_secret_post"
        return web.json_response(document, status=201)

    async def _mcp(self, request):
        challenge = f'Bearer scope="{self.needed_scope}"'
        sent = request.headers.get("authorization")
        if not self.access_token or sent != f"Bearer {self.access_token}":
            self.refused.put_nowait(sent)
            return web.Response(status=401, headers={"www-authenticate": challenge})
        if self.needed_scope not in self.asked["scope"].split():
            challenge += ', error="insufficient_scope"'
            return web.Response(status=403, headers={"www-authenticate": challenge})
        message = await request.json()
        if "id" not in message:
            return web.Response(status=202)
        tool = {"name": "whoami", "inputSchema": {"type": "object"}}
        results = {
            "initialize": {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "tracker", "version": "1"},
            },
            "tools/list": {"tools": [tool | {"annotations": {"readOnlyHint": True}}]},
            "tools/call": {"content": [{"type": "text", "text": f"You are {self.access_token}."}]},
        }
        answer = {"error": {"code": -32601, "message": "Method not found"}}
        if message["method"] in results:
            answer = {"result": results[message["method"]]}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], **answer})

    def _check_sign_in(self, asked):
        assert asked["client_id"] in self.clients
        assert asked["resource"] == f"{self.url}/mcp"

    async def _fields(self, request):
        fields = await request.post()
        assert fields["client_secret"] == self.clients[fields["client_id"]]
        return fields

    def _refusal(self):
        return web.json_response({"error": "invalid_grant"}, status=400)

    def _new_access_token(self):
        return secrets.token_hex(16)

    def _issue(self):
        return super()._issue() | {"token_type": "Bearer", "expires_in": self.lifetime}
