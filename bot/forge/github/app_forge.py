"""GitHub behind the `Forge` protocol, when forkbot works as a GitHub App."""

from collections.abc import Mapping
from urllib.parse import quote

import httpx

from bot.forge.errors import AccessDenied, NotFound
from bot.forge.github import payloads
from bot.forge.github.api import ApiClient, ResponseCache, accepted_permissions
from bot.forge.github.app import APP_PERMISSIONS, GitHubApp, Installation, InstallationToken
from bot.forge.github.app_key import KEY_VARIABLE
from bot.forge.github.client import graphql_url
from bot.forge.github.forge import GitHubForge, account_from
from bot.forge.github.settings import GitHubSettings
from bot.forge.items import Account, PullRequest
from bot.problem import Problem
from bot.secrets import IssuedTokens, Secrets


class AppServer:
    """Implements `ForgeServer`. Its repositories share a cache, and each has its own tokens."""

    has_credentials = True

    def __init__(
        self,
        settings: GitHubSettings,
        variables: Mapping[str, str],
        client: httpx.AsyncClient,
        issued: IssuedTokens,
    ) -> None:
        self._app = GitHubApp(settings, variables.get(KEY_VARIABLE, ""), issued)
        self._client, self._cache = client, ResponseCache()

    def forge_of(self, name: str) -> "AppForge":
        api = InstallationClient(self._app, self._client, self._cache, name)
        return AppForge(name, self._app, api)


class InstallationClient(ApiClient):
    """Sends each request with a fresh token for one repository, and perhaps for its fork."""

    def __init__(
        self,
        app: GitHubApp,
        client: httpx.AsyncClient,
        cache: ResponseCache,
        name: str,
        fork: str | None = None,
    ) -> None:
        super().__init__(app.settings.api, None, client, cache)
        self.has_token = True
        self.secrets = Secrets(issued=app.issued)
        self._app, self._name, self._fork = app, name, fork
        self._installation: Installation | None = None

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes
    ) -> httpx.Response:
        token = await self._token()
        response = await super().send(method, url, _with_token(headers, token), body)
        # A refused request has done nothing, so even a write can be sent again.
        if response.status_code == 401 or await self._lacks_a_new_permission(token, response):
            self._app.discard(token.value)
            token = await self._token()
            response = await super().send(method, url, _with_token(headers, token), body)
        return response

    async def _token(self) -> InstallationToken:
        app, names = self._app, (self._name, self._fork)
        token = app.fresh_token("api", *names) or await app.new_token(self.client, "api", *names)
        self._installation = token.installation
        return token

    async def _lacks_a_new_permission(
        self, token: InstallationToken, response: httpx.Response
    ) -> bool:
        """Return whether a token was denied, and the App has been granted more since its issue."""
        lacking = token.installation.lacks(APP_PERMISSIONS)
        # GraphQL denies with the status 200. Its replies here hold no text that a person wrote.
        may_be_denial = response.status_code == 403 or response.url == graphql_url(self.base_url)
        if not (lacking and may_be_denial and "not accessible by integration" in response.text):
            return False
        installation = await self._app.installation(self.client, self._name)
        return installation.lacks(APP_PERMISSIONS) != lacking

    def permission_remedy(self, permissions: str) -> str:
        assert self._installation
        return self._installation.remedy(permissions)

    def denial(self, response: httpx.Response, reason: str, what: str) -> Problem | None:
        assert self._installation
        app = f"the GitHub App `{self._installation.app_slug}`"
        check = f"Check its installation at {self._installation.html_url}"
        match response.status_code:
            case 401:
                return Problem(f"GitHub refused a new token of {app} ({reason}). {check}")
            case 403:
                needed = accepted_permissions(response.headers)
                remedy = self.permission_remedy(needed) if needed else check
                return AccessDenied(f"GitHub denied access to {what} ({reason}). {remedy}")
            case 404:
                return NotFound(f"GitHub did not find {what}, or hides it from {app}.")
        return None


def _with_token(headers: Mapping[str, str], token: InstallationToken) -> dict[str, str]:
    return {**headers, "authorization": f"Bearer {token.value}"}


class AppForge(GitHubForge):
    """Differs from a token's forge in who forkbot is, and in reaching a fork."""

    def __init__(self, name: str, app: GitHubApp, api: InstallationClient) -> None:
        super().__init__(name, app.settings, api)
        self._app, self._api = app, api

    async def account(self) -> Account:
        login = f"{(await self._app.details(self._api.client)).slug}[bot]"
        # The address takes the id of the App's bot user, which is not the App's own id.
        path = f"/users/{quote(login)}"
        user = await self._api.request(payloads.TokenAccount, "GET", path, "the App's account")
        return account_from(user, self._app.settings)

    async def require_right_to_open_pulls(self, head: str) -> None:
        head = await AppForge(head, self._app, self._client_for(head)).present_name()
        await (await self._forge_with(head)).require_right_to_open_pulls(head)

    async def open_pull(
        self, head: str, branch: str, *, base: str, title: str, body: str
    ) -> PullRequest:
        forge = await self._forge_with(head)
        return await forge.open_pull(head, branch, base=base, title=title, body=body)

    async def _forge_with(self, head: str) -> GitHubForge:
        """Return this forge with a token that can also read `head`, as a private fork requires."""
        name = await self.present_name()
        api = self._api if head == name else self._client_for(name, head)
        return GitHubForge(name, self._app.settings, api)

    def _client_for(self, name: str, fork: str | None = None) -> InstallationClient:
        return InstallationClient(self._app, self._api.client, self._api.responses, name, fork)
