"""The server, and the script that it follows."""

import asyncio
from collections import defaultdict, deque
from dataclasses import replace
from functools import partial
from http import HTTPStatus

from aiohttp import web

from . import errors, logins, rules, streams
from .replies import Break, Cut, Fail, Pings, Raw, Say
from .request import Request
from .signatures import Signatures

_PATHS = {
    "anthropic": "/messages",
    "openai-chat": "/chat/completions",
    "openai-responses": "/responses",
    "google": "/models/{model:.+}:streamGenerateContent",
    "mistral": "/mistral/chat/completions",
}
APIS = tuple(_PATHS)
_VERTEX = "/projects/acme/locations/global/publishers"
_OTHER_PATHS = (
    ("openai-responses", "/codex/responses"),
    ("anthropic", f"{_VERTEX}/anthropic/models/{{model}}:streamRawPredict"),
    ("google", f"{_VERTEX}/google{_PATHS['google']}"),
)
_PING_SECONDS = 0.02
_OPENROUTER_OUTPUT = 65_536  # what it holds credit for when a request sets no limit


class ModelStandin:
    """Serves the names in `models`. Each reply reports 100 tokens in (40 cached) and 20 out.

    `requests` holds what was accepted. `refused` says what a vendor would have turned down.
    A valid request that the model cannot take goes to `overflows` or `image_refusals` instead.
    Responses takes on Codex's manner when a request shows any sign of being meant for Codex.
    """

    def __init__(self, ip="127.0.0.1"):
        self._ip = ip
        self.env = {"TEST_MODEL_KEY": logins.KEY}
        self.codex_login = logins.codex_login()
        self.keys = {logins.KEY}
        self.workspace = None  # what `anthropic-workspace-id` must be, for a key that needs it
        self.models = {"test-model"}
        self.window = None  # in tokens; with it, usage gives the real size, two fifths of it cached
        self.output_shares_window = False  # as for older Claude models: `max_tokens` must fit too
        self.tokens_a_minute = None  # the account's limit, which Mistral holds each request to
        self.affordable = None  # the output tokens that the credit at OpenRouter covers
        self.ollama = None  # an Ollama, for chat completions that are cut to fit without an error
        self.takes_images = True
        self.respond = None  # from Request to reply, for when nothing is scripted
        self.title = "A fitting title"
        self.requests = []
        self.title_requests = []  # these come at no fixed moment, so they take no scripted reply
        self.refused = []
        self.overflows = []
        self.truncated = []  # those of `requests` that the model did not read whole
        self.image_refusals = []
        self._queue = deque()
        self._marked = defaultdict(deque)
        self._signatures = Signatures()

    async def __aenter__(self):
        app = web.Application(client_max_size=32 * 2**20)
        app.on_response_prepare.append(_drop_default_type)
        for api, path in [*_PATHS.items(), *_OTHER_PATHS]:
            app.router.add_post(f"/v1{path}", partial(self._serve, api))
        app.router.add_get("/api/ps", self._loaded_models)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, self._ip, 0).start()
        self.url = f"http://{self._ip}:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *exception):
        await self._runner.cleanup()

    def base_url(self, api):
        """Mistral's path is the same as OpenAI's, so it has a base of its own."""
        return f"{self.url}/mistral" if api == "mistral" else self.url

    def vertex_url(self, api):
        """The base of a project on Vertex AI, which takes only a bearer token."""
        return f"{self.url}{_VERTEX}/{api}"

    def settings(self, api, name="test"):
        """The TOML that makes this server the provider `name`."""
        return (
            f'[providers.{name}]\napi = "{api}"\nbase_url = "{self.base_url(api)}"\n'
            'api_key_env = "TEST_MODEL_KEY"\n'
        )

    def script(self, *replies):
        self._queue.extend(replies)

    def when(self, marker, *replies):
        """Queue replies for requests with `marker` in a prompt. The latest prompt counts first."""
        self._marked[marker].extend(replies)

    async def _serve(self, api, http):
        request = Request({}, api, headers=http.headers, codex=_is_codex(api, http))
        request.vertex = _VERTEX in http.path
        match self._decide(request, http, await http.read()):
            case Fail() as fail:
                return _failure(request, fail)
            case Raw() as raw:
                return await _play(http, raw)
            case say:
                size = self._count(request)
                reply = streams.Reply(request, say, len(self.requests), size, self._signatures)
                reply.fingerprint = "fp_ollama" if self.ollama else None
                headers = {} if request.codex else {"content-type": "text/event-stream"}
                return await _play(http, Raw(streams.write(reply), headers=headers))

    def _count(self, request):
        if not self.ollama:
            return 100 if self.window is None else request.tokens
        if (kept := self.ollama.count(request)) < request.tokens:
            self.truncated.append(request)
        return kept

    async def _loaded_models(self, http):
        if not (self.ollama and self.ollama.lists_models):
            raise web.HTTPNotFound
        names = {f"{request.model}:latest" for request in self.requests}
        models = [{"name": name, "context_length": self.ollama.window} for name in names]
        return web.json_response({"models": models})

    def _decide(self, request, http, content):
        try:
            rules.admit(request, http, content, self.models, self._signatures, self.keys)
            if self.workspace and request.headers.get("anthropic-workspace-id") != self.workspace:
                raise rules.Refusal(errors.no_workspace())
        except rules.Refusal as refusal:
            self.refused.append(f"{refusal.fail.status} {refusal.fail.message}")
            return refusal.fail
        if request.images and not self.takes_images:
            self.image_refusals.append(request)
            return errors.no_images(request)
        if self.window is not None and request.tokens > self.window:
            self.overflows.append(request)
            fail = errors.overflow(request, self.window)
            # Codex has sent its 200 by the time that it counts.
            return Say(Break(fail.message, fail.code)) if request.codex else fail
        if fail := self._beyond_a_limit(request):
            self.overflows.append(request)
            return fail
        if request.system.startswith("You name chat threads"):
            self.title_requests.append(request)
            return Say(self.title)
        self.requests.append(request)
        return self._next_reply(request)

    def _beyond_a_limit(self, request):
        output = request.max_output or _OPENROUTER_OUTPUT
        if self.output_shares_window and request.tokens + output > self.window:
            return errors.no_room_for_output(request, self.window)
        if self.tokens_a_minute and request.tokens > self.tokens_a_minute:
            return errors.over_the_minute(self.tokens_a_minute)
        if self.affordable and output > self.affordable:
            return errors.unaffordable(output, self.affordable)
        if self.ollama and self.ollama.needs_a_prompt and self.ollama.drops_every_prompt(request):
            return Fail(500, "no user query found in messages")
        return None

    def _next_reply(self, request):
        for prompt in reversed(request.prompts):
            for marker, replies in self._marked.items():
                if replies and marker in prompt:
                    return replies.popleft()
        if self._queue:
            return self._queue.popleft()
        return self.respond(request) if self.respond else Say("OK.")


def _is_codex(api, http):
    return api == "openai-responses" and (
        "/codex/" in http.path
        or "chatgpt-account-id" in http.headers
        or logins.bearer(http.headers) == logins.CODEX_TOKEN
    )


def _failure(request, fail):
    if not fail.message:
        words = "Overloaded" if fail.status == 529 else HTTPStatus(fail.status).phrase
        fail = replace(fail, message=words)
    headers = dict(fail.headers)
    if fail.retry_after is not None and request.api != "google":  # Gemini's is in the body
        headers["retry-after"] = str(fail.retry_after)
    return web.json_response(errors.body(request, fail), status=fail.status, headers=headers)


async def _drop_default_type(http, response):
    """aiohttp makes up a Content-Type where none is given, and Codex sends none."""
    if response.headers.get("content-type") == "application/octet-stream":
        del response.headers["content-type"]


async def _play(http, raw):
    response = web.StreamResponse(status=raw.status, headers=raw.headers)
    try:
        await response.prepare(http)
        for item in raw.chunks:
            match item:
                case asyncio.Event():
                    await item.wait()
                case Pings():
                    for _ in range(round(item.seconds / _PING_SECONDS)):
                        await response.write(item.ping)
                        await asyncio.sleep(_PING_SECONDS)
                case Cut():
                    http.transport.close()  # what was written is still delivered
                    break
                case _:
                    await response.write(item)
                    await asyncio.sleep(0)
    except ConnectionError:  # the client stopped listening
        pass
    return response
