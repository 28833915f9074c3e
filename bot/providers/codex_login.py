"""forkbot's own login to a ChatGPT subscription: signing in, renewing and signing out.

The requests are those that the Codex CLI makes, in `codex-rs/login` of its source.
"""

import logging
import secrets
import time
from base64 import urlsafe_b64encode
from contextlib import suppress
from hashlib import sha256
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import anyio
import httpx
from pydantic import BaseModel, Field

from bot.logins import Authorize, LoginFile
from bot.problem import Problem
from bot.providers.auth import Credential, codex_claims
from bot.secrets import IssuedTokens

log = logging.getLogger(__name__)

REDIRECT_PORT = 1455  # OpenAI has registered it for the client id, so it is no free choice
_OAUTH_URL = "https://auth.openai.com/oauth"
_REDIRECT_URI = f"http://localhost:{REDIRECT_PORT}/auth/callback"
_CLIENT_ID = "app_EMoamEEZ73f0CkXaXp7hrann"
_REQUEST_SECONDS = 30
_RENEW_EARLY_SECONDS = 300
_FINAL_ERRORS = (
    "invalid_grant",
    "refresh_token_expired",
    "refresh_token_invalidated",
    "refresh_token_reused",
)

_Token = Annotated[str, Field(pattern=r"^[!-~]+$")]


class _Login(BaseModel):
    access_token: _Token
    refresh_token: _Token
    id_token: _Token

    def expires_within(self, seconds: float) -> bool:
        expiry = codex_claims(self.access_token).exp
        return expiry is not None and expiry <= time.time() + seconds


class _Refused(Problem):
    """OpenAI will never accept this code or refresh token."""


class OwnCodexLogin:
    """The login that `forkbot login codex` stores. It renews itself, and fits `Auth`."""

    remedy = "Run `forkbot login codex`, and ask again."

    def __init__(self, file: LoginFile, client: httpx.AsyncClient, issued: IssuedTokens) -> None:
        self._file = file
        self._client = client
        self._issued = issued
        self._refused_token: str | None = None

    async def read(self) -> Credential:
        login = self._load()
        if login.access_token == self._refused_token or login.expires_within(_RENEW_EARLY_SECONDS):
            try:
                login = await self._renew(login)
            except Problem as problem:
                if login.access_token == self._refused_token or login.expires_within(0):
                    raise
                log.warning("%s", problem)
        claims = codex_claims(login.id_token), codex_claims(login.access_token)
        account = claims[0].account.chatgpt_account_id or claims[1].account.chatgpt_account_id
        return Credential(login.access_token, {"chatgpt-account-id": account} if account else {})

    def discard(self, refused: Credential) -> bool:
        self._refused_token = refused.secret
        return True

    async def log_in(self, authorize: Authorize) -> None:
        """Have a person sign in, and store the tokens. A failure leaves an older login as it is."""
        verifier = secrets.token_urlsafe(64)
        final_address = await authorize(_authorization_url(verifier))
        answer = dict(parse_qsl(urlsplit(final_address).query))
        if not answer.get("code"):
            cause = answer.get("error_description") or answer.get("error") or "it sent no code"
            raise Problem(f"OpenAI did not sign you in: {cause}.")
        grant = {
            "grant_type": "authorization_code",
            "client_id": _CLIENT_ID,
            "code": answer["code"],
            "code_verifier": verifier,
            "redirect_uri": _REDIRECT_URI,
        }
        try:
            response = await self._post("token", data=grant)
            login = self._with_tokens({}, response)
        except Problem as problem:
            raise Problem(f"The login failed: {problem}. Try again.") from None
        async with self._file.locked():
            await self._file.write(login.model_dump())

    async def log_out(self) -> bool:
        """Delete the login, and return whether OpenAI has also revoked it."""
        login = None
        async with self._file.locked():
            with suppress(Problem):
                login = self._load()
            await self._file.write({})
        if login:
            token = {"token": login.refresh_token, "token_type_hint": "refresh_token"}
            with suppress(Problem):
                await self._post("revoke", json=token | {"client_id": _CLIENT_ID})
                return True
        return False

    async def _renew(self, old: _Login) -> _Login:
        async with self._file.locked():
            if (current := self._load()) != old:
                return current  # another task or process has renewed it
            # A refresh token works once. So first see that the disk takes a write, and then let
            # nothing come between the request and the storing of its answer.
            await self._file.write(old.model_dump())
            with anyio.CancelScope(shield=True):
                login = await self._request_renewal(old)
                await self._file.write(login.model_dump())
        return login

    async def _request_renewal(self, old: _Login) -> _Login:
        grant = {
            "grant_type": "refresh_token",
            "client_id": _CLIENT_ID,
            "refresh_token": old.refresh_token,
        }
        try:
            response = await self._post("token", json=grant)
            return self._with_tokens(old.model_dump(), response)
        except _Refused as refusal:
            raise Problem(f"The Codex login has expired: {refusal}. {self.remedy}") from None
        except Problem as problem:
            raise Problem(
                f"The Codex login could not be renewed: {problem}. It is kept, so ask again later."
            ) from None

    async def _post(self, endpoint: str, **body: Any) -> httpx.Response:
        """Send a request, or raise a `Problem` whose text is a clause that gives the cause."""
        try:
            with anyio.fail_after(_REQUEST_SECONDS):
                response = await self._client.post(f"{_OAUTH_URL}/{endpoint}", timeout=None, **body)
        except TimeoutError:
            raise Problem(f"OpenAI did not answer in {_REQUEST_SECONDS} s") from None
        except httpx.HTTPError as error:
            raise Problem(f"OpenAI could not be reached ({type(error).__name__})") from None
        if response.is_success:
            return response
        # The body is never quoted, since it may repeat a token.
        code = next((code for code in _FINAL_ERRORS if f'"{code}"' in response.text.lower()), None)
        if code or response.status_code == 401:
            raise _Refused(f"OpenAI refused it ({code or 'HTTP 401'})")
        raise Problem(f"OpenAI answered with HTTP {response.status_code}")

    def _with_tokens(self, old: dict[str, str], response: httpx.Response) -> _Login:
        """Return a login with a response's tokens. A renewal may leave out any of the three."""
        try:
            body = response.json()
            names = "access_token", "refresh_token", "id_token"
            return self._parse(old | {name: body[name] for name in names if body.get(name)})
        except (ValueError, AttributeError):
            raise Problem("OpenAI's answer held no usable tokens") from None

    def _load(self) -> _Login:
        if not (values := self._file.read()):
            raise Problem(f"There is no Codex login any more. {self.remedy}")
        try:
            return self._parse(values)
        except ValueError:
            raise self._file.damaged() from None

    def _parse(self, values: dict[str, str]) -> _Login:
        """Return the login with these values, and have its tokens masked from now on."""
        login = _Login.model_validate(values)
        for token in (login.access_token, login.refresh_token, login.id_token):
            self._issued.add(token)
        return login


def _authorization_url(verifier: str) -> str:
    query = {
        "response_type": "code",
        "client_id": _CLIENT_ID,
        "redirect_uri": _REDIRECT_URI,
        "scope": "openid profile email offline_access",
        "code_challenge": urlsafe_b64encode(sha256(verifier.encode()).digest()).rstrip(b"="),
        "code_challenge_method": "S256",
        "id_token_add_organizations": "true",
        "codex_cli_simplified_flow": "true",
        "originator": "forkbot",
        "state": secrets.token_urlsafe(32),
    }
    return f"{_OAUTH_URL}/authorize?{urlencode(query)}"
