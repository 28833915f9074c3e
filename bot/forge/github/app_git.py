"""Logs git in as a GitHub App. The App's code is imported when git first needs a token."""

from functools import cached_property
from typing import TYPE_CHECKING

import httpx

from bot.forge.github.settings import GitHubSettings
from bot.problem import Problem
from bot.secrets import IssuedTokens

if TYPE_CHECKING:
    from bot.forge.github.app import GitHubApp


class AppGitTokens:
    """Implements `TokenIssuer`. A token for a fetch cannot push."""

    advice = "Check that the GitHub App is installed on this repository, and may write Contents."

    def __init__(self, settings: GitHubSettings, key: str, issued: IssuedTokens) -> None:
        self._settings, self._key, self._issued = settings, key, issued

    async def token(self, url: str, *, writes: bool) -> str:
        if not (name := self._settings.repository_name(url)):
            raise Problem("A GitHub App logs in only to an address that ends in OWNER/NAME.")
        # A push always gets a new token, with what has been granted by then, such as Workflows.
        if not (token := None if writes else self._app.fresh_token("fetch", name)):
            async with httpx.AsyncClient() as client:
                token = await self._app.new_token(client, "push" if writes else "fetch", name)
        return token.value

    def discard(self, token: str) -> None:
        self._app.discard(token)

    @cached_property
    def _app(self) -> "GitHubApp":
        from bot.forge.github.app import GitHubApp

        return GitHubApp(self._settings, self._key, self._issued)
