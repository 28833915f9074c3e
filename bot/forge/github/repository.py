"""One repository on GitHub.

Whatever goes wrong is raised as a `Problem`.
"""

from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass
from functools import partial

import anyio

from bot.forge.github import pulls
from bot.forge.github.activity import ActivityReader
from bot.forge.github.checks import CheckReader
from bot.forge.github.client import RepositoryClient
from bot.forge.github.quoting import ReferenceQuoter
from bot.forge.github.references import Reference, references
from bot.forge.github.settings import GitHubSettings
from bot.forge.items import ProofPart, PullNews, PullRequest, Quotation
from bot.forge.proof_part import join_body


@dataclass(frozen=True)
class PolledPull:
    """A pull request as one poll has read it."""

    pull: PullRequest
    news: Callable[[Container[str]], Awaitable[list[PullNews]]]
    """Fetches its news, apart from that with the given keys. After its end, only that is news."""


class GitHubRepository:
    """One repository's issues, pull requests and checks."""

    def __init__(self, name: str, settings: GitHubSettings, client: RepositoryClient) -> None:
        self.name = name
        self.url = f"{settings.url}/{name}"
        self._settings = settings
        self._client = client
        checks = CheckReader(client)
        self._quoter = ReferenceQuoter(client, checks)
        self._activity = ActivityReader(client, checks)
        self._editing = anyio.Lock()
        """Held from reading a body to writing it, since GitHub can only replace the whole."""

    def references(self, text: str) -> list[Reference]:
        """Return what a text names or links to in this repository, in order and once each."""
        return references(text, self.name, self._settings)

    async def quote(self, reference: Reference) -> list[Quotation]:
        """Return an issue, a pull request or a CI run as texts of a bounded total size."""
        return await self._quoter.quote(reference)

    async def is_known_writer(self, login: str) -> bool:
        """Return whether someone has write access. It is False if the token may not ask."""
        return await self._activity.is_known_writer(login)

    async def pull(self, number: int) -> PullRequest:
        """Return a pull request as it is now."""
        return pulls.from_payload(await pulls.read(self._client, number))

    async def open_pull(
        self, head: "GitHubRepository", branch: str, *, base: str, title: str, body: str
    ) -> PullRequest:
        """Open a pull request from a branch of `head`, as a draft if the repository has drafts.

        If one is open already, it is returned unchanged.
        """
        name = await head.present_name()
        return await pulls.create(self._client, name, branch, base, title, body)

    async def present_name(self) -> str:
        """Ask GitHub for the repository's current OWNER/NAME."""
        return await self._client.present_name()

    async def require_right_to_open_pulls(self, head: "GitHubRepository") -> None:
        """Raise a `Problem` unless the token may open pull requests from `head`."""
        await pulls.require_right_to_open(self._client, head._client)

    async def update_pull(
        self, number: int, *, title: str | None = None, body: str | None = None
    ) -> PullRequest:
        """Change a pull request's title or body. None leaves one as it is. The proof stays."""
        async with self._editing:
            if body is not None:
                body = join_body(body, (await self.pull(number)).proof)
            return await pulls.update(self._client, number, title, body)

    async def show_proof(self, number: int, proof: ProofPart) -> bool:
        """Put a proof in a pull request if its head is the proof's commit. Return whether it is."""
        async with self._editing:
            pull = await self.pull(number)
            if pull.commit == proof.commit and pull.proof != proof:
                # A request that was cancelled could still land, after a push has looked for it.
                with anyio.CancelScope(shield=True):
                    await pulls.set_proof(self._client, pull, proof)
            return pull.commit == proof.commit

    async def remove_proof(self, number: int, *, only_stale: bool = False) -> None:
        """Take the proof out of a pull request, if it has one."""
        async with self._editing:
            pull = await self.pull(number)
            if pull.has_stale_proof or (pull.proof and not only_stale):
                await pulls.set_proof(self._client, pull, None)

    async def poll(self, number: int) -> PolledPull:
        """Read a pull request once, both for its own sake and for its news."""
        details = await pulls.read(self._client, number)
        return PolledPull(pulls.from_payload(details), partial(self._activity.news, details))
