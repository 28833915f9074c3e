"""OAuth for an MCP server, done by the SDK and kept in forkbot's store of logins.

The SDK renews one token at a time across processes, keeps the tokens after a passing error, and
holds a cancellation back until a renewal is stored.
"""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from urllib.parse import quote

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    Discovery,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    StoredTokens,
    StoreKey,
    UserAuth,
)

from bot.logins import Authorize, DamagedLogin, LoginFile
from bot.problem import Problem
from bot.secrets import IssuedTokens

_TOKENS = "tokens"
_CHALLENGE = "challenge"
"""The server's last demand for more scopes, which the next login meets."""
_SESSION = "terminal"
_MAX_QUOTE = 300
# The end of some of the SDK's messages, which tells a programmer how to turn a check off.
_SDK_ADVICE = re.compile(r"(, or|\. [^.,]*,) set .*ServerSettings.*")


class LoginProblem(Problem, OAuthError):
    """A request could not be authorized. The SDK fails only that request for an `OAuthError`."""


@dataclass(frozen=True)
class OwnClient:
    """The OAuth client that the operator has registered with the server."""

    id: str
    secret: str | None = field(default=None, repr=False)


class McpLogin(httpx2.Auth):
    """The login of one MCP server. As an `httpx2.Auth`, it adds its token to each request."""

    def __init__(self, file: LoginFile, issued: IssuedTokens) -> None:
        self._file = file
        self._name = file.name.removeprefix("mcp.")
        self._store = _TokenStore(file, issued)
        self._auth = self._sdk_auth(ServerSettings())

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        try:
            async with aclosing(self._auth.async_auth_flow(request)) as flow:
                with suppress(StopAsyncIteration):
                    request = await anext(flow)
                    while True:
                        request = await flow.asend((yield request))
        except OAuthError as error:
            if demand := _demand_for_scopes(error):
                await self._remember(demand)
            raise LoginProblem(self._explain(error)) from None

    async def log_in(
        self, authorize: Authorize, port: int, scopes: Sequence[str], client: OwnClient | None
    ) -> None:
        """Have a person sign in, and store the tokens. A failure leaves an older login as it is.

        The browser is sent back to `port` on localhost. Without `scopes`, the server chooses them,
        and those that a call has lacked since the last attempt are added.
        """
        # Each authorization server needs a path of its own, or one could pass another's code off
        # as its own. An operator must know the path beforehand, so theirs has the server's name.
        callback = f"http://localhost:{port}/callback"
        fixed_redirect = f"{callback}/{quote(self._name, safe='')}"
        settings = ServerSettings(
            redirect_uri=fixed_redirect if client else f"{callback}/{{issuer_hash}}",
            allow_fixed_redirect_uri=bool(client),
            scopes=scopes or None,
        )
        auth = self._sdk_auth(settings, _OwnClientSteps(client) if client else None)
        try:
            demand = None if scopes else self._remembered()
            request = await auth.start_authorization(demand, session_id=_SESSION)
            # A scope that is never granted would otherwise fail every later sign-in too.
            await self._remember(None)
            await auth.finish_authorization(await authorize(request.url), session_id=_SESSION)
        except PreRegistrationRequiredError as error:
            raise Problem(
                f"{error.issuer} does not let programs register themselves. Register an app there "
                f"with the redirect address {fixed_redirect}, and put "
                f"`redirect_port = {port}`, its `client_id` and any `client_secret_env` under "
                f"[mcp.{self._name}]."
            ) from None
        except OAuthError as error:
            # Only the operator sees this, so it may quote the server.
            said = (
                f" The server says: {error.description[:_MAX_QUOTE]}" if error.description else ""
            )
            raise Problem(f"The login to `{self._name}` failed: {_cause(error)}.{said}") from None

    async def log_out(self) -> bool:
        """Delete the login, and return whether the server has also revoked it."""
        is_revoked = False
        with suppress(OAuthError):
            is_revoked = await self._auth.delete_tokens()
        await self._file.delete()  # the SDK leaves a value that it cannot parse
        return is_revoked

    async def has_expired(self) -> bool:
        """Return whether the login is known to be beyond renewal. This asks no server."""
        try:
            return (await self._auth.status()).state != "authorized"
        except OAuthError as error:
            raise Problem(f"{self._file.path} cannot be used: {_cause(error)}.") from None

    def _explain(self, error: OAuthError) -> str:
        """Return why a request could not be authorized, and what to do about it."""
        login, run = f"The login to `{self._name}`", f"The operator must run {self._file.command}"
        if isinstance(error, OAuthUnavailableError):
            return f"{login} could not be renewed: {_cause(error)}. It is kept, so try again later."
        if not isinstance(error, AuthorizationRequiredError):
            return f"{login} does not work: {_cause(error)}. {run}."
        if not (url := self._file.stored_url()):
            return f"`{self._name}` needs a login. {run}, or give the server a `token_env`."
        if url != self._file.url:
            return f"{login} was made for another address, so it is not sent. {run}."
        if demand := _demand_for_scopes(error):
            needed = " ".join(demand.scopes)[:_MAX_QUOTE] or "the server does not say which"
            return (
                f"{login} lacks a permission that this call needs ({needed}). {run}, after adding "
                "it to the server's `scopes` if those are set."
            )
        return f"{login} has expired or was revoked ({_cause(error)}). {run}."

    def _sdk_auth(self, settings: ServerSettings, steps: OAuthSteps | None = None) -> UserAuth:
        url = self._file.url
        app = OAuthApp("forkbot", store=self._store, server_settings={url: settings}, steps=steps)
        try:
            return app.auth(url, user_id="forkbot")
        except OAuthError:
            raise Problem(f"`mcp.{self._name}.url` is not a valid address.") from None

    def _remembered(self) -> Challenge | None:
        stored = self._store.values().get(_CHALLENGE)
        return Challenge.model_validate_json(stored) if stored else None

    async def _remember(self, challenge: Challenge | None) -> None:
        async with self._file.locked():
            if tokens := self._store.values().get(_TOKENS):
                demand = {_CHALLENGE: challenge.model_dump_json()} if challenge else {}
                await self._file.write({_TOKENS: tokens} | demand)


class _TokenStore:
    """An `OAuthStore` that keeps tokens in a `LoginFile`, and has each one that passes masked.

    All else serves only a sign-in that is under way, and stays in memory.
    """

    def __init__(self, file: LoginFile, issued: IssuedTokens) -> None:
        self._file = file
        self._issued = issued
        self._memory = InMemoryOAuthStore()

    def values(self) -> dict[str, str]:
        """Return the file's values. A damaged file has none, so that a new login can replace it."""
        try:
            return self._file.read()
        except DamagedLogin:
            return {}

    async def get(self, key: StoreKey, /) -> str | None:
        if key.kind != _TOKENS:
            return await self._memory.get(key)
        value = self.values().get(_TOKENS)
        self._mask(value)
        return value

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        if key.kind != _TOKENS:
            return await self._memory.compare_and_set(key, expected, value, ttl)
        self._mask(value)
        async with self._file.locked():
            values = self.values()
            if values.get(_TOKENS) != expected:
                return False
            await self._file.write(values | {_TOKENS: value} if value else {})
        return True

    def _mask(self, value: str | None) -> None:
        with suppress(ValueError):  # the SDK ignores a value that it cannot parse
            if tokens := StoredTokens.model_validate_json(value or "").tokens:
                client_secret = tokens.client.client_secret if tokens.client else None
                id_token = tokens.extra.get("id_token")
                for secret in (tokens.access_token, tokens.refresh_token, id_token, client_secret):
                    if isinstance(secret, str):
                        self._issued.add(secret)


class _OwnClientSteps(OAuthSteps):
    """Signs in as the operator's client, whose secret is then stored with the tokens.

    The SDK's own setting for a client needs the issuer's address, which operators rarely know.
    """

    def __init__(self, client: OwnClient) -> None:
        self._client = client

    async def get_client(
        self, ctx: StepContext, discovery: Discovery, scopes: Sequence[str], /
    ) -> RegisteredClient:
        issuer = discovery.authorization_server.issuer
        earlier = ctx.tokens.client if ctx.tokens else None
        if earlier and earlier.client_id == self._client.id and earlier.issuer != issuer:
            raise OAuthError(
                f"its `client_id` belongs to {earlier.issuer}, but the server now names {issuer}. "
                "If that is right, log out first"
            )
        return RegisteredClient(
            issuer=issuer, client_id=self._client.id, client_secret=self._client.secret
        )


def _demand_for_scopes(error: OAuthError) -> Challenge | None:
    """Return the server's challenge if it refused a valid token for lack of a scope."""
    challenge = error.challenge if isinstance(error, AuthorizationRequiredError) else None
    return challenge if challenge and challenge.insufficient_scope else None


def _cause(error: OAuthError) -> str:
    """Return an error's cause as a clause, with the details that the SDK has wrapped."""
    wrapped: BaseException | None = error.__cause__
    while isinstance(wrapped, OAuthError):
        wrapped = wrapped.__cause__
    if isinstance(wrapped, Problem):  # with the file
        return str(wrapped).rstrip(".")
    text = _SDK_ADVICE.sub("", str(error)).rstrip(".")
    # The text of any other network error can quote a request.
    return f"{text} ({wrapped})" if isinstance(wrapped, httpx2.ConnectError) else text
