"""One repository on any forge, as the rest of forkbot uses it. A failure is a `Problem`."""

from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass
from functools import partial

import anyio

from bot.forge.api import ForgeServer
from bot.forge.items import Account, ProofPart, PullNews, PullRequest, Quotation
from bot.forge.news import NewsReader
from bot.forge.proof_part import join_body
from bot.forge.quoting import quote_topic
from bot.forge.references import CiReference, Reference, references
from bot.forge.settings import ForgeSettings
from bot.forge.text import shortened
from bot.problem import Problem

_MAX_TITLE = 240  # with a draft's prefix, that fits on every forge
_MAX_BODY = 65_536


@dataclass(frozen=True)
class PolledPull:
    """A pull request as one poll has read it."""

    pull: PullRequest
    news: Callable[[Container[str]], Awaitable[list[PullNews]]]
    """Fetches its news, apart from that with the given keys. After its end, only that is news."""


class Repository:
    """One repository's issues, pull requests and checks."""

    def __init__(self, name: str, settings: ForgeSettings, server: ForgeServer) -> None:
        self.name = name
        self.url = f"{settings.url}/{name}"
        self.settings = settings
        self.has_credentials = server.has_credentials
        self.forge = server.forge_of(name)
        self._news = NewsReader(self.forge)
        self._account: Account | None = None
        self._editing = anyio.Lock()
        """Held from reading a body to writing it, since a forge can only replace the whole."""

    def references(self, text: str) -> list[Reference]:
        """Return what a text names or links to in this repository, in order and once each."""
        return references(text, self.name, self.settings)

    async def quote(self, reference: Reference) -> list[Quotation]:
        """Return an issue, a pull request or a CI run as texts of a bounded total size."""
        if isinstance(reference, CiReference):
            return await self.forge.quote_ci(reference)
        return await quote_topic(self.forge, reference)

    async def account(self) -> Account | None:
        """Return who forkbot is on the forge, if it has credentials that may ask."""
        if self.has_credentials and self._account is None:
            self._account = await self.forge.account()
        return self._account

    async def is_known_writer(self, login: str) -> bool:
        """Return whether someone has write access. It is False if the token may not ask."""
        return await self._news.is_known_writer(login)

    async def pull(self, number: int) -> PullRequest:
        """Return a pull request as it is now."""
        return await self.forge.pull(number)

    async def open_pull(
        self, head: "Repository", branch: str, *, base: str, title: str, body: str
    ) -> PullRequest:
        """Open a pull request from a branch of `head`, as a draft if the repository has drafts.

        If one is open already, it is returned unchanged.
        """
        name, body = await head.forge.present_name(), shortened(body, _MAX_BODY)
        return await self.forge.open_pull(name, branch, base=base, title=_fitted(title), body=body)

    async def update_pull(
        self, number: int, *, title: str | None = None, body: str | None = None
    ) -> PullRequest:
        """Change a pull request's title or body. None leaves one as it is. The proof stays."""
        if title is None and body is None:
            return await self.pull(number)
        async with self._editing:
            if body is not None:
                body = shortened(join_body(body, (await self.pull(number)).proof), _MAX_BODY)
            return await self.forge.edit_pull(number, title and _fitted(title), body)

    async def show_proof(self, number: int, proof: ProofPart) -> bool:
        """Put a proof in a pull request if its head is the proof's commit. Return whether it is."""
        async with self._editing:
            pull = await self.pull(number)
            if pull.commit == proof.commit and pull.proof != proof:
                # A request that was cancelled could still land, after a push has looked for it.
                with anyio.CancelScope(shield=True):
                    await self._set_proof(pull, proof)
            return pull.commit == proof.commit

    async def remove_proof(self, number: int, *, only_stale: bool = False) -> None:
        """Take the proof out of a pull request, if it has one."""
        async with self._editing:
            pull = await self.pull(number)
            if pull.has_stale_proof or (pull.proof and not only_stale):
                await self._set_proof(pull, None)

    async def poll(self, number: int) -> PolledPull:
        """Read a pull request once, both for its own sake and for its news."""
        pull = await self.pull(number)
        return PolledPull(pull, partial(self._news.news, pull))

    async def _set_proof(self, pull: PullRequest, proof: ProofPart | None) -> None:
        """Replace or remove the proof of a pull request that was just read, and keep the rest."""
        body = join_body(pull.body, proof)
        if len(body) > _MAX_BODY:  # a person may have written it, so it is not cut
            raise Problem(f"Its description leaves no room within {self.settings.TITLE}'s limit.")
        await self.forge.edit_pull(pull.number, None, body)


def _fitted(title: str) -> str:
    title = " ".join(title.split())
    return title if len(title) <= _MAX_TITLE else f"{title[: _MAX_TITLE - 1]}…"
