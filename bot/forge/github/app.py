"""forkbot as a GitHub App: its installations, and the narrowed tokens that it gets for them."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import httpx
from pydantic import AwareDatetime, BaseModel, Field

from bot.forge.errors import AccessDenied, NotFound
from bot.forge.github.api import ApiClient, permission_label
from bot.forge.github.app_key import JWT_SECONDS, KEY_VARIABLE, signed_jwt
from bot.forge.github.client import Redirected
from bot.forge.github.settings import GitHubSettings
from bot.problem import Problem
from bot.secrets import IssuedTokens

Purpose = Literal["api", "fetch", "push"]

APP_PERMISSIONS = {
    "actions": "read",
    "checks": "read",
    "contents": "write",  # GitHub also wants it for marking a draft ready
    "issues": "write",
    "metadata": "read",
    "pull_requests": "write",
    "statuses": "read",
}
"""What forkbot's App needs. Workflows can read a repository's secrets, so those are opt-in."""

_PERMISSIONS: Mapping[Purpose, Mapping[str, str]] = {
    "api": APP_PERMISSIONS,
    "fetch": {"contents": "read", "metadata": "read"},
    "push": {"contents": "write", "metadata": "read", "workflows": "write"},
}
_RENEW_SECONDS_AHEAD = 20 * 60  # a token must outlast the longest fetch
_JWT_REUSE_SECONDS = 240


class AppDetails(BaseModel):
    id: int
    slug: str
    html_url: str

    @property
    def install_url(self) -> str:
        return f"{self.html_url}/installations/new"


class Installation(BaseModel):
    id: int
    app_slug: str
    html_url: str
    permissions: dict[str, str]
    suspended_at: str | None = None

    def lacks(self, wanted: Mapping[str, str]) -> list[str]:
        """Return those of the permissions that it does not have in full, as GitHub labels them."""
        held = narrowed(wanted, self.permissions)
        pairs = (f"{name}={level}" for name, level in wanted.items() if held.get(name) != level)
        return [*map(permission_label, pairs)]

    def remedy(self, permissions: str) -> str:
        """Say how to grant permissions, which takes two steps on GitHub."""
        return (
            f"Give the GitHub App `{self.app_slug}` the permission {permissions} in its settings, "
            f"and then accept the change at {self.html_url}"
        )


class _NewToken(BaseModel):
    token: str = Field(pattern=r"^[!-~]+$")
    expires_at: AwareDatetime


@dataclass(frozen=True)
class InstallationToken:
    value: str = field(repr=False)
    expires: float
    installation: Installation


def narrowed(wanted: Mapping[str, str], granted: Mapping[str, str]) -> dict[str, str]:
    """Return as much of `wanted` as is granted. GitHub refuses a request for more."""
    return {
        name: "read" if granted[name] == "read" else level
        for name, level in wanted.items()
        if name in granted
    }


class GitHubApp:
    """Gets tokens that are each good for one repository and one purpose. All of them are masked.

    It holds no HTTP client and no lock, so it can serve several event loops in turn. Callers that
    find a token expired at the same moment each get a new one, and none spoils another.
    """

    def __init__(self, settings: GitHubSettings, key: str, issued: IssuedTokens) -> None:
        self.settings = settings
        self.issued = issued
        self._key = key
        self._jwt, self._signed_at = "", 0.0
        self._tokens: dict[tuple[Purpose, str, str | None], InstallationToken] = {}

    async def details(self, client: httpx.AsyncClient) -> AppDetails:
        return await self._api(client).request(AppDetails, "GET", "/app", "the GitHub App")

    async def installation(self, client: httpx.AsyncClient, name: str) -> Installation:
        """Return the installation that covers a repository, or raise `NotInstalled`."""
        return (await self._locate(client, name))[0]

    def fresh_token(
        self, purpose: Purpose, name: str, fork: str | None = None
    ) -> InstallationToken | None:
        """Return the token that `new_token` last got for these, unless it expires soon."""
        token = self._tokens.get((purpose, name, fork))
        return token if token and time.time() < token.expires - _RENEW_SECONDS_AHEAD else None

    def discard(self, value: str) -> None:
        """Forget a token that GitHub has refused, so that the next caller gets a new one."""
        self._tokens = {key: each for key, each in self._tokens.items() if each.value != value}

    async def new_token(
        self, client: httpx.AsyncClient, purpose: Purpose, name: str, fork: str | None = None
    ) -> InstallationToken:
        """Get a token for a repository, and for its `fork` too if one installation has both."""
        installation, moved_id = await self._locate(client, name)
        if installation.suspended_at:
            raise Problem(
                f"The GitHub App `{installation.app_slug}` is suspended for {name}. "
                f"An owner can lift that at {installation.html_url}"
            )
        wanted = _PERMISSIONS[purpose]
        if purpose != "api" and (lacking := installation.lacks({"contents": wanted["contents"]})):
            raise AccessDenied(installation.remedy(lacking[0]))
        names = [name]
        if fork and (await self.installation(client, fork)).id == installation.id:
            names.append(fork)
        data: dict[str, object] = {"permissions": narrowed(wanted, installation.permissions)}
        if moved_id:
            data["repository_ids"] = [moved_id]
        else:
            data["repositories"] = [each.partition("/")[2] for each in names]
        path = f"/app/installations/{installation.id}/access_tokens"
        new = await self._api(client).request(_NewToken, "POST", path, f"a token for {name}", data)
        token = InstallationToken(new.token, new.expires_at.timestamp(), installation)
        self.issued.add(token.value, token.expires)
        self._tokens[purpose, name, fork] = token
        return token

    async def _locate(
        self, client: httpx.AsyncClient, name: str
    ) -> tuple[Installation, int | None]:
        """Return a repository's installation and, if the name is a former one, its id."""
        api, what = self._api(client), f"the App's installation on {name}"
        try:
            try:
                path = f"/repos/{name}/installation"
                return await api.request(Installation, "GET", path, what), None
            except Redirected as moved:
                if not (found := re.search(r"/repositories/(\d+)/installation$", moved.location)):
                    raise
                return await api.request(Installation, "GET", moved.location, what), int(found[1])
        except NotFound:
            raise NotInstalled(await self.details(client), name) from None

    def _api(self, client: httpx.AsyncClient) -> "_AppClient":
        assert self.settings.app_id
        if not self._key:
            raise Problem(
                f"[github] has an `app_id`, but {KEY_VARIABLE} is not set. Put the App's private "
                "key in forkbot's environment or its `.env`, and restart forkbot."
            )
        if not 0 <= (now := time.time()) - self._signed_at < _JWT_REUSE_SECONDS:
            self._jwt, self._signed_at = signed_jwt(self.settings.app_id, self._key, now), now
            self.issued.add(self._jwt, now + JWT_SECONDS)
        return _AppClient(self.settings, self._jwt, client)


class NotInstalled(Problem):
    """The App has no access to a repository. Callers may ignore a `NotFound`, but not this."""

    def __init__(self, app: AppDetails, name: str) -> None:
        super().__init__(
            f"The GitHub App `{app.slug}` is not installed on {name}, or there is no such "
            f"repository. Install it there, with this repository selected: {app.install_url}"
        )


class _AppClient(ApiClient):
    """Asks GitHub as the App itself, which can do little more than get tokens."""

    def __init__(self, settings: GitHubSettings, jwt: str, client: httpx.AsyncClient) -> None:
        super().__init__(settings.api, jwt, client)
        self._app_id = settings.app_id

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes
    ) -> httpx.Response:
        bearer = {**headers, "authorization": f"Bearer {self.oauth_token}"}
        return await super().send(method, url, bearer, body)

    def denial(self, response: httpx.Response, reason: str, what: str) -> Problem | None:
        status = response.status_code
        if status == 401 and re.search(r"\('(exp|iat)'\)", reason):
            return Problem(f"GitHub refused the App's login ({reason}). Set this machine's clock.")
        # GitHub answers 404 to a JWT that names no App.
        if status == 401 or (status == 404 and response.url.path.endswith("/app")):
            return Problem(
                f"GitHub refused the key of App {self._app_id} ({reason}). Check `app_id` in "
                "[github]. If the key was deleted, generate one in the App's settings, run "
                "`forkbot init --github-app-key FILE`, and restart forkbot."
            )
        if status == 403:
            remedy = "Check the App's installation, and any list of allowed IP addresses."
            return Problem(f"GitHub denied the App {what} ({reason}). {remedy}")
        return None
